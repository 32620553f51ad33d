"""The forms for providers, models and rules do only what their user saw and meant."""

import re

import pytest

from tests.console.visitor import HOSTILE

ADMIN = "/console/admin"
MODELS = f"{ADMIN}/models"


def _id(world, name, table="mappings"):
    return world.gateway.sql(f"SELECT id FROM {table} WHERE name = ?", name)[0][0]


def _add(world, name, *options):
    """A new model's page."""
    world.run("model", "add", name, "--provider", HOSTILE, *options)
    return world.admin.get(f"{MODELS}/{_id(world, name)}")


def _target(world, name):
    return world.gateway.json("model", "show", name)["targets"][0]


def _save_target(world, page, name, **changes):
    return world.admin.send(page, f"/targets/{_target(world, name)['id']}", **changes)


def _names(world):
    return {model["name"] for model in world.gateway.json("model", "list")}


@pytest.mark.parametrize("sent", [{}, {"upstream_model": "wild-*"}])
def test_a_price_on_a_pattern_leaves_each_name_to_go_upstream_as_it_is(world, sent):
    _save_target(world, _add(world, "wild-*"), "wild-*", input_price="1", output_price="2", **sent)
    assert world.call(world.key, "wild-card").status_code == 200 and world.vendor.last.model == "wild-card"
    assert _target(world, "wild-*")["prices"] == {"input": "1", "output": "2"}
    world.run("model", "remove", "wild-*")


def test_an_old_page_of_a_model_changes_only_what_was_typed(world):
    page = _add(world, "old", "--input-price=1", "--flag=min_budget=100", "--flag=max_budget=900")
    meanwhile = "--disable", "--upstream-model=new", "--input-price=5", "--weight=4", "--context-window=9000"
    world.run("model", "set", "old", *meanwhile, "--flag=max_budget=800", "--flag=efforts=low")
    _save_target(world, page, "old", output_price="7", flags="max_budget=900")
    world.admin.send(page, "/settings", default="on")
    model, target = world.gateway.json("model", "show", "old"), _target(world, "old")
    assert (model["enabled"], model["default"], target["upstream_model"], target["weight"]) == (False, True, "new", 4)
    assert target["prices"] == {"input": "5", "output": "7"}
    assert target["flags"] == {"context_window": 9000, "max_budget": 800, "efforts": ["low"]}
    world.run("model", "remove", "old")


def test_an_old_page_of_a_provider_changes_only_what_was_typed(world):
    world.run("provider", "add", "shop", "--base-url", "http://127.0.0.1:9/a", "--key", "k", "--idle-timeout=5")
    page = world.admin.get(f"{ADMIN}/providers/{_id(world, 'shop', 'providers')}")
    meanwhile = "--disable", "--base-url=http://127.0.0.1:9/b", "--input-price=2", "--connect-timeout=3"
    world.run("provider", "set", "shop", *meanwhile, "--rename=store", "--format=openai_chat")
    before = world.gateway.json("provider", "show", "store")
    world.admin.send(page, "/settings", idle_timeout="")
    assert world.gateway.json("provider", "show", "store") == before | {"idle_timeout": None}


def test_an_alias_that_exists_is_not_moved_in_silence(world):
    _add(world, "second")
    world.run("model", "alias", "nick", world.model)
    refused = world.admin.send(f"{MODELS}/new", "/alias", name="nick", alias_of="second")
    assert "already an alias" in refused.problem
    assert world.gateway.json("model", "show", "nick")["alias_of"] == world.model
    assert "It now leads to second" in world.gateway.invoke("model", "alias", "nick", "second").stderr


def test_a_name_in_another_letter_case_is_warned_of(world):
    assert "letter case" not in _add(world, "acme").text
    assert "ACME differs from acme only" in world.admin.send(f"{MODELS}/new", "/new", name="ACME").text
    assert "Acme differs from acme only" in world.admin.send(f"{MODELS}/new", "/alias", name="Acme").text
    for command in (("add", "aCme", "--provider", HOSTILE), ("alias", "acmE", world.model)):
        assert "only in letter case" in world.gateway.invoke("model", *command).stderr


def test_a_fallback_that_equals_the_first_target_is_warned_of_and_a_resend_adds_none(world):
    page = _add(world, "twin")
    first, again = (world.admin.send(page, "/targets", provider=HOSTILE) for _ in range(2))
    assert "more than once" in first.text and "nothing more was done" in again.text
    assert len(world.gateway.json("model", "target", "list", "twin")) == 2
    assert "more than once" in world.gateway.invoke("model", "target", "add", "twin", "--provider", HOSTILE).stderr


def test_a_rule_that_exists_is_not_said_to_be_added(world):
    said = [world.admin.send(f"{ADMIN}/routing", "/rules", prefix="two-", provider=HOSTILE).text for _ in range(2)]
    assert ["exists already" in text for text in said] == [False, True]


def test_every_confirmation_names_its_object(world):
    world.run("model", "target", "add", world.model, "--provider", HOSTILE)
    world.run("rule", "add", "any-", "--provider", HOSTILE)
    pages = [world.admin.get(path) for path in world.pages() if "/admin" in path]
    asked = {given["data-confirm"] for page in pages for _, given in page.tags if "data-confirm" in given}
    assert len(asked) > 10
    assert not [text for text in asked if re.search(r"\bthis (?!request)", text)]


def test_the_search_finds_a_model_by_its_alias_its_upstream_model_or_part_of_its_name(world):
    _add(world, "Big-Brain-2", "--upstream-model=vendor/zebra")
    world.run("model", "alias", "clever", "Big-Brain-2")
    for search in ("brain", "CLEVER", "zebra", "2 big"):
        found = world.admin.get(f"{MODELS}?search={search}").text
        assert "Big-Brain-2" in found and world.model not in found, search


def test_models_are_priced_and_removed_together(world):
    for name in ("lot-a", "lot-b", "lot-c"):
        _add(world, name, "--output-price=9")
    world.run("model", "alias", "lot-nick", "lot-a")
    ticked = world.admin.get(f"{MODELS}/several?ids={_id(world, 'lot-a')}&ids={_id(world, 'lot-b')}")
    assert "at least one price" in world.admin.send(ticked, "/prices").problem
    assert "Models priced: 2" in world.admin.send(ticked, "/prices", input_price="0.5").text
    assert [_target(world, f"lot-{end}")["prices"].get("input") for end in "abc"] == ["0.5", "0.5", None]
    assert _target(world, "lot-a")["prices"]["output"] == "9"
    assert "has the aliases lot-nick" in world.admin.send(ticked, "/remove").problem and "lot-b" in _names(world)
    searched = world.admin.get(f"{MODELS}/several?all=1&search=lot-")
    assert "Remove 4 models: lot-a, lot-b, lot-c, lot-nick?" in searched.html
    world.run("model", "remove", "lot-c")
    _add(world, "lot-later")
    refused = world.admin.send(searched, "/remove")
    assert "are gone" in refused.problem
    assert "Models removed: 3" in world.admin.send(refused, "/remove").text
    assert {name for name in _names(world) if name.startswith("lot-")} == {"lot-later"}
