"""What is inferred never changes what already worked: formats, URLs and prices, with the real catalog."""

import random
from decimal import Decimal

import pytest
import requests

from gateway.routing import describe
from gateway.routing.catalog import models_dev
from gateway.routing.table import RoutingTable
from gateway.services import models
from gateway.services.actors import SCRIPT
from gateway.services.models import ModelChange, TargetChange
from tests.support import CHAT, FORMATS, MESSAGES, RESPONSES, Error, Gateway, Raw, Route, Turn, wait_until

from .conftest import add, picked

NO_ROUTE = Raw("404 page not found", status=404, content_type="text/plain")


@pytest.fixture(scope="module")
def site(tmp_path_factory, shared):
    """One running gateway with the real catalog. Each test uses providers and model names of its own."""
    gateway = Gateway(tmp_path_factory.mktemp("catalog"), GATEWAY_WORKERS="1")
    gateway.run("catalog", "refresh", "--from", shared / "catalog" / "models-dev-api.json.gz")
    yield gateway.start()
    gateway.kill()


def only_chat(vendor, refusal=NO_ROUTE):
    vendor.always(lambda request: Turn("Hello.") if request.format == CHAT else refusal)


def formats_sent(vendor):
    sent = [request.format for request in vendor.requests]
    vendor.requests.clear()
    return sent


def at(site, provider, model):
    return Route(site, provider, model, *site.customer())


def named(site, provider, name, upstream, *options):
    site.run("model", "add", name, "--provider", provider, "--upstream-model", upstream, *options)
    return at(site, provider, name)


def test_a_host_that_serves_only_chat_answers_for_every_model_and_that_is_remembered(site, vendor):
    only_chat(vendor)
    add(site, "chat-only", vendor.url())
    for model in ("gpt-4o", "gpt-4o-mini"):
        site.run("model", "add", model, "--provider", "chat-only")
        route = at(site, "chat-only", model)
        assert "guess" in site.json("route", model)["decided_by"]["format"]
        assert route.conversation(MESSAGES, stream=True).say("Hi").text == "Hello."
        assert formats_sent(vendor) == [RESPONSES, CHAT] and len(route.ledger()) == 2
        found = site.json("route", model)
        assert found["format"] == CHAT and "learnt" in found["decided_by"]["format"]
    for model in ("gpt-4o", "gpt-4o-mini"):
        assert all(at(site, "chat-only", model).post(format).ok for format in FORMATS)
    assert set(formats_sent(vendor)) == {CHAT}
    shown = site.json("provider", "show", "chat-only")
    assert (shown["chat_fallbacks"], shown["keys"][0]["state"]) == (["gpt-4o", "gpt-4o-mini"], "ready")
    site.run("provider", "set", "chat-only", "--forget-formats")
    assert site.json("route", "gpt-4o")["format"] == RESPONSES
    assert site.json("provider", "test", "chat-only", "--model", "gpt-4o")[0]["format"] == CHAT
    assert site.json("route", "gpt-4o")["format"] == CHAT


def test_hosts_say_in_many_ways_that_they_lack_a_route(site, vendor):
    add(site, "varied", vendor.url())
    route = named(site, "varied", "varied-claude", "claude-sonnet-4-5")
    for refusal in (
        Raw({"detail": "Not Found"}, status=404),
        Raw({"error": {"message": "Invalid URL (POST /v1/messages)", "type": "invalid_request_error"}}, status=404),
        Raw("", status=405),
        Raw("", status=302, headers={"Location": "/login"}),
        Raw("<!doctype html><html></html>", content_type="text/html"),
        Raw({"error": {"message": "not implemented", "code": "convert_request_failed"}}, status=500),
    ):
        only_chat(vendor, refusal)
        assert "Hello." in route.post(MESSAGES).text, refusal
        assert formats_sent(vendor) == [MESSAGES, CHAT]
        site.sql("DELETE FROM chat_fallbacks WHERE model = 'claude-sonnet-4-5'")
        site.sql("UPDATE versions SET config = config + 1")


def test_nothing_is_learnt_from_an_outage_a_bad_request_or_a_typed_format(site, vendor):
    add(site, "steady", vendor.url())
    route = named(site, "steady", "steady-gpt", "gpt-4o")
    for refusal, status in ((Error(500), 503), (Error(400, "Bad temperature."), 400)):
        only_chat(vendor, refusal)
        assert (route.post(CHAT).status_code, formats_sent(vendor)) == (status, [RESPONSES])
    vendor.always(NO_ROUTE)
    assert (route.post(CHAT).ok, formats_sent(vendor)) == (False, [RESPONSES, CHAT])
    only_chat(vendor)
    typed = named(site, "steady", "steady-typed", "gpt-4.1", "--format", RESPONSES)
    assert (typed.post(CHAT).ok, formats_sent(vendor)) == (False, [RESPONSES])
    assert site.json("provider", "show", "steady")["chat_fallbacks"] == []


def test_a_price_at_an_unknown_host_is_the_makers_whatever_else_is_added(site):
    add(site, "reseller", "https://reseller.example/v1", "deepseek-v4-pro")
    for model in ("deepseek-v4-flash", "gemini-2.5-pro", "gpt-4.1-nano", "a-private-name"):
        site.run("model", "add", model, "--provider", "reseller")
        found = site.json("route", "deepseek-v4-pro")
        assert (found["prices"]["input"], found["price_entry"]) == ("0.66", "deepseek")
    assert "maker, deepseek" in found["decided_by"]["price"]
    assert site.json("route", "a-private-name")["prices"] is None


@pytest.mark.parametrize(
    ("provider", "url", "upstreams"),
    [
        ("zai", "https://api.z.ai/api/coding/paas/v4", ["glm-5.3", "glm-4.6", "glm-4.5v"]),
        ("mm", "https://api.minimaxi.com/v1", ["MiniMax-M2.5", "MiniMax-M3"]),
    ],
)
def test_a_typed_path_and_its_format_are_kept(site, provider, url, upstreams):
    add(site, provider, url, *upstreams)
    for model in upstreams:
        found = site.json("route", model)
        assert picked(found, "format", "url") == (CHAT, url + "/chat/completions") and found["prices"]


def test_a_makers_prefix_finds_the_model_and_another_kind_never_gets_the_default(site, vendor):
    add(site, "named", vendor.url(), "gpt-5-nano", options=["--format", CHAT])
    named(site, "named", "the-default", "dear", "--default", "--input-price", "9", "--output-price", "9")
    for name in ("openai/gpt-5-nano", "OpenAI/GPT-5-nano", "openrouter/openai/gpt-5-nano"):
        assert at(site, "named", name).post(CHAT).ok and vendor.last.model == "gpt-5-nano"
    assert at(site, "named", "someone/unheard-of").post(CHAT).ok and formats_sent(vendor)
    for name in ("whisper-1", "openai/whisper-1", "text-embedding-3-small", "sora-2", "tts-1", "dall-e-3"):
        assert at(site, "named", name).post(CHAT).status_code in (400, 404), name
    assert not vendor.requests


def test_what_a_prefix_or_a_pattern_charges_for_is_listed(site, vendor):
    add(site, "openai", vendor.url())
    add(site, "wild", vendor.url(), "mistral-*")
    site.run("model", "add", "private-*", "--provider", "wild", "--input-price", "1", "--output-price", "2")
    user, key = site.customer()
    names = listed_for(site, key)
    prices = {row["model"]: row for row in site.json("price", "list", "--user", user)}
    assert {"gpt-5.5", "mistral-large-latest", "private-*", "text-embedding-3-small"} <= set(names) & prices.keys()
    assert len(names) == len(set(names)) and not {"gpt-realtime", "claude-opus-4-6"} & set(names)
    assert prices["gpt-5.5"]["prices"] == site.json("route", "gpt-5.5")["prices"]
    limited = site.run("key", "add", user, "--models", "gpt-5.5,private-one")
    assert listed_for(site, limited) == ["gpt-5.5", "private-one"]

    found = site.json("route", "text-embedding-3-small")
    assert picked(found, "tier", "kind", "url") == ("prefix", "embedding", vendor.url() + "/embeddings")
    vendor.reply(Raw({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1_000_000}}))
    body = {"model": "text-embedding-3-small", "input": "a"}
    assert requests.post(site.url + "/v1/embeddings", json=body, headers={"x-api-key": key}).ok
    wait_until(lambda: Route(site, "openai", "", user, key).balance() == 100 - Decimal(found["prices"]["input"]))
    site.run("provider", "set", "openai", "--disable")
    assert "gpt-5.5" not in listed_for(site, key)


def listed_for(site, key):
    reply = requests.get(site.url + "/v1/models", headers={"Authorization": f"Bearer {key}"})
    return [model["id"] for model in reply.json()["data"]]


def test_an_import_leaves_out_the_kinds_that_are_not_served_by_name(site, vendor):
    add(site, "everything", vendor.url(), options=["--preset", "openai"])
    vendor.always(Raw({"data": [{"id": name} for name in ("o3", "sora-2", "gpt-realtime")]}))
    result = site.invoke("provider", "import", "everything", "--all")
    assert result.stdout.split() == ["o3"]
    assert "sora-2: left out, as video" in result.stderr and "gpt-realtime: left out, as realtime" in result.stderr


def test_like_gives_a_deployment_its_models_prices_and_limits(site, vendor):
    add(site, "deployed", vendor.url(), options=["--format", RESPONSES])
    route = named(site, "deployed", "team", "prod-eu-1", "--like", "openai/gpt-5.5")
    found = site.json("route", "team")
    assert (found["prices"]["input"], found["output_limit"], found["price_entry"]) == ("5", 128_000, "openai")
    assert route.post(CHAT).ok and vendor.last.model == "prod-eu-1"
    assert "no model 'gpt-55'" in site.refusal("model", "set", "team", "--like", "gpt-55")
    site.run("model", "set", "team", "--like", "")
    assert site.json("route", "team")["prices"] is None


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 60), marks=pytest.mark.heavy)])
def test_adding_and_removing_models_in_any_order_leaves_the_others_alone(cli, real_catalog, seeds, monkeypatch):
    cli.run("catalog", "refresh", "--from", real_catalog)
    entries = models_dev.cached()
    monkeypatch.setattr(models_dev, "cached", lambda: entries)  # parsing it for each change would take most of the time
    hosted = [entry for entry in entries.values() if entry.api and "${" not in entry.api]
    shared_host = [entry for entry in hosted if sum(other.origin == entry.origin for other in hosted) > 1]
    for seed in seeds:
        chance = random.Random(seed)
        own = chance.choice(shared_host if seed % 3 == 1 else hosted)
        url = own.api if seed % 3 else "https://relay.example/v1"
        sources = [own, own, own, entries["openai"], entries["anthropic"], *chance.sample(hosted, 2)]
        names = sorted({chance.choice(list(entry.models)) for entry in sources} | {"private"})
        add(cli, "host", url)
        first_seen = {}
        for _ in range(2):
            chance.shuffle(names)
            for step in (_add, _remove):
                for name in names:
                    step(name)
                    for model, found in _decisions().items():
                        assert first_seen.setdefault(model, found) == found, (seed, url, name, model)
        assert first_seen.keys() == set(names)
        cli.run("provider", "remove", "host")


def _add(name):
    models.add(SCRIPT, name, TargetChange(provider="host"), ModelChange(kind="chat"))


def _remove(name):
    models.remove(SCRIPT, name)


def _decisions():
    table = RoutingTable()
    return {name: picked(describe.route(name, table), "format", "url", "prices") for name in table.mappings}


@pytest.mark.parametrize(
    "field",
    [{"stop": ["END"]}, {"seed": 7}, {"logprobs": True}, {"logit_bias": {"5": 9}}, {"presence_penalty": 1}, {"n": 2}],
    ids=lambda field: next(iter(field)),
)
def test_what_translation_would_lose_is_passed_through_where_the_host_speaks_the_clients_format(site, vendor, field):
    provider = f"own-{next(iter(field))}"
    add(site, provider, vendor.url(), options=["--preset", "openai"])
    route = named(site, provider, provider, "gpt-4o")
    vendor.always(Turn("Hello."))
    reply = route.post(CHAT, field)
    assert (reply.status_code, reply.headers.get("X-Gateway-Dropped")) == (200, None)
    assert field.items() <= vendor.last.json.items()
    assert route.post(CHAT).ok and formats_sent(vendor) == [CHAT, RESPONSES]


def test_a_passthrough_is_not_chosen_if_it_loses_more_or_has_no_route(site, vendor):
    add(site, "either", vendor.url(), options=["--preset", "openai"])
    vendor.always(Turn("Hello."))
    tool = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}
    thinking = {"seed": 7, "tools": [tool], "reasoning_effort": "high"}
    assert named(site, "either", "thinker", "gpt-5.5").post(CHAT, thinking).ok
    assert named(site, "either", "typed", "gpt-4o", "--format", RESPONSES).post(CHAT, {"seed": 7}).ok
    assert formats_sent(vendor) == [RESPONSES, RESPONSES]
    vendor.always(lambda request: NO_ROUTE if request.format == CHAT else Turn("Hello."))
    route = named(site, "either", "no-chat", "gpt-4o")
    assert route.post(CHAT, {"seed": 7}).headers["X-Gateway-Dropped"] == "seed"
    assert (formats_sent(vendor), len(route.ledger())) == ([CHAT, RESPONSES], 2)
