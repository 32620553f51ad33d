"""Every badge and message on the pages for providers, models and routing says what is so."""

import re

from gateway.base.messages import Message
from tests.console.messages import uses
from tests.console.test_true_state import badges
from tests.routing.conftest import entry, listed, load_catalog
from tests.support import Error, Raw, Turn, Vendor

ADMIN = "/console/admin"
PRICES = "--input-price=1", "--output-price=2"


def _provider(world, name, vendor, *keys):
    """A new provider's path."""
    world.run("provider", "add", name, "--base-url", vendor.url(), *(f"--key={key}" for key in keys or ["k"]))
    return f"{ADMIN}/providers/{world.gateway.sql('SELECT id FROM providers WHERE name = ?', name)[0][0]}"


def _words(world, path):
    return [word for _, word in badges(world.admin.get(path))]


def _model_state(world, name):
    tone, word = badges(world.admin.get(f"{ADMIN}/models?search={name}"))[-1]
    [(model_id,)] = world.gateway.sql("SELECT id FROM mappings WHERE name = ?", name)
    assert (tone == "good") == (word == "Ready") and _words(world, f"{ADMIN}/models/{model_id}")[0] == word
    return word


def test_a_key_that_failed_its_test_shows_that_until_it_works(world, vendor):
    path = _provider(world, "tested", vendor)
    world.run("model", "add", "m-tested", "--provider", "tested", *PRICES)
    vendor.reply(Error(401, "Wrong key."))
    world.admin.send(path, "/test")
    world.admin.send(path, "/settings", idle_timeout="9")
    assert _words(world, path) == ["No working key", "Failed"] and "Wrong key." in world.admin.get(path).text
    assert _model_state(world, "m-tested") == "No working key"
    assert "0 of 1 ready" in world.admin.get(f"{ADMIN}/providers").text
    assert "has failed at tested" in world.admin.get(ADMIN).text
    world.admin.send(path, "/test")
    assert _words(world, path) == ["Enabled", "Ready"] and _model_state(world, "m-tested") == "Ready"


def test_a_refused_key_shows_that_after_its_cooldown_until_it_serves_a_request(world, vendor):
    path = _provider(world, "refusing", vendor)
    world.run("model", "add", "m-refused", "--provider", "refusing", *PRICES)
    vendor.reply(Error(401))
    assert world.call(world.key, "m-refused").status_code >= 500
    assert _words(world, path) == ["No working key", "Set aside"]
    world.admin.send(path, f"/keys/{world.gateway.json('provider', 'show', 'refusing')['keys'][0]['id']}")
    assert _words(world, path) == ["No working key", "Failed"]
    assert world.call(world.key, "m-refused").status_code == 200
    assert _words(world, path) == ["Enabled", "Ready"]


def test_a_model_is_ready_only_if_each_target_would_serve_a_customer(world, vendor):
    for name in ("first", "spare"):
        _provider(world, name, vendor)
    steps = (
        ("model add m-two --provider first", "No price"),
        ("model set m-two --input-price 1 --output-price 2", "Ready"),
        ("model target add m-two --provider spare", "A fallback has no price"),
        ("provider set spare --input-price 1 --output-price 2", "Ready"),
        ("provider set first --disable", "A target is not working"),
        ("provider set spare --disable", "Not served"),
        ("model set m-two --disable", "Disabled"),
    )
    for command, state in steps:
        world.run(*command.split())
        assert _model_state(world, "m-two") == state, command


def test_a_rule_says_when_it_is_switched_off_or_shadowed(world, vendor):
    def states():
        return [(rule["state"], rule["shadowed_by"]) for rule in world.gateway.json("rule", "list")[-2:]]

    for name in ("older", "newer"):
        _provider(world, name, vendor)
        world.run("rule", "add", "zed-", "--provider", name)
    assert states() == [("ready", None), ("shadowed", "older")]
    assert "Shadowed older" in world.admin.get(f"{ADMIN}/routing").text
    world.run("provider", "set", "older", "--disable")
    assert states() == [("unserved", None), ("ready", None)]
    world.run("model", "alias", "ze*", world.model)
    assert states()[1] == ("shadowed", "ze*")
    page = world.admin.send(f"{ADMIN}/routing", "/tiers", prefix=None)
    assert [word for _, word in badges(page)].count("Switched off") == len(world.gateway.json("rule", "list"))


def test_a_default_says_when_it_does_not_serve(world, vendor):
    _provider(world, "host", vendor)
    steps = (
        ("model add m-default --provider host --default", "Default"),
        ("rule tiers --no-default", "Default, but switched off"),
        ("rule tiers --default", "Default"),
        ("model alias * m-default", "Default, but shadowed by *"),
        ("model remove *", "Default"),
        ("model set m-default --disable", "Default, but cannot serve"),
    )
    for command, state in steps:
        world.run(*command.split())
        for path in ("/models?search=m-default", "/routing"):
            assert state in _words(world, ADMIN + path), command


def test_the_providers_list_says_what_an_import_would_do_and_at_what_price(world, vendor):
    path = _provider(world, "lister", vendor)
    vectors = listed(cost={"input": 0.25})
    load_catalog(world.gateway, lister=entry(vendor.url(), {"known": listed(4), "text-embedding-x": vectors}))
    world.run("provider", "set", "lister", "--catalog-entry", "lister")
    world.run("model", "add", "mine", "--provider", "lister")
    world.run("model", "add", "renamed", "--provider", "lister", "--upstream-model", "other")
    with Vendor() as elsewhere:
        _provider(world, "elsewhere", elsewhere)
    world.run("model", "add", "theirs", "--provider", "elsewhere", *PRICES)
    ids = "known", "mine", "renamed", "text-embedding-x", "theirs", "unknown"
    vendor.reply(Raw({"data": [{"id": name} for name in ids]}))
    text = world.admin.send(path, "/list").text
    assert "mine Already added" in text and text.count("Already added") == 1
    assert "renamed left out, as that name leads to other here" in text
    assert "theirs Becomes a further target · $1.00 / $2.00" in text
    assert re.search(r"known \$4.*text-embedding-x \$0.25", text) and text.count("No price") == 1


def test_a_test_has_a_result_for_each_key_even_if_none_may_list_the_models(world, vendor):
    path = _provider(world, "locked", vendor, *"abcdefgh")
    vendor.always(Error(401, "Wrong key."))
    page = world.admin.send(path, "/test")
    assert page.text.count("The vendor refuses this key") == 8 and "--" not in page.text
    assert _words(world, path) == ["No working key"] + ["Failed"] * 8


def test_a_test_finds_a_chat_model_with_whichever_key_works(world, vendor):
    path = _provider(world, "mixed", vendor, *"abcdefgh")
    models = Raw({"data": [{"id": name} for name in ("whisper-1", "text-embedding-y", "talker")]})
    vendor.always(lambda request: Error(401) if request.key != "h" else Turn("Hi") if request.format else models)
    page = world.admin.send(path, "/test")
    assert [word for _, word in badges(page)][1:9] == ["Failed"] * 7 + ["OK"] and vendor.last.model == "talker"
    vendor.always(Error(404))
    refused = world.admin.send(path, "/test")
    assert "name a model" in refused.problem and "--" not in refused.problem


def test_no_message_on_a_page_names_a_command_or_an_option():
    naming = re.compile(r"(?<!\w)--\w|`gateway ")
    assert not [use.place for use in uses() if use.on_pages and naming.search(use.template or "")]
    inner = Message("no URL", code="inner", hint="Give --url.")
    outer = Message("It failed: {why}", code="outer", why=inner)
    assert (outer, outer.without_hint) == ("It failed: no URL Give --url.", "It failed: no URL")
