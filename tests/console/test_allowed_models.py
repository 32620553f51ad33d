"""A key that is limited to some models can call them, and is offered no others."""

import pytest

from tests.console.visitor import HOSTILE

PRICES = "--input-price=1", "--output-price=2"


def test_connect_offers_a_key_only_the_models_that_it_may_use(world):
    world.run("model", "add", "small", "--provider", HOSTILE, *PRICES)
    name, customer = world.user()
    made = customer.send("/console/keys", "/new", pick_model="small")
    for page in (customer.send(made, "/connect/key"), customer.get("/console/connect")):
        assert "ANTHROPIC_MODEL=small" in page.text and world.model not in page.text
    limited = world.gateway.json("key", "list", name)[0]["id"]
    world.run("key", "add", name)
    assert world.model in customer.get("/console/connect").text
    assert world.model not in customer.get(f"/console/connect?key_id={limited}&model={world.model}").text
    assert world.model not in customer.send(made, "/connect/key").text
    world.run("key", "set", str(limited), "--models", "nothing")
    page = customer.get(f"/console/connect?key_id={limited}")
    assert "may use no chat model" in page.text and "ANTHROPIC_MODEL" not in page.text


@pytest.mark.parametrize("scope", ["key", "user", "group"])
@pytest.mark.parametrize(("alias", "asked"), [("nick", "Nick[1m]"), ("nick", "outer"), ("fam-*", "fam-1")])
def test_a_listed_alias_works_and_allows_no_other_name_of_its_model(world, scope, alias, asked):
    for name, model in (("nick", world.model), ("outer", "nick"), ("fam-*", world.model), ("second", world.model)):
        world.run("model", "alias", name, model)
    name, key = world.gateway.customer("1")
    world.run("group", "add", name)
    world.run("user", "set", name, "--group", name)
    world.run(scope, "set", key if scope == "key" else name, "--models", alias.upper())
    assert [world.call(key, model).status_code for model in (asked, "second", world.model)] == [200, 403, 403]
    client = world.app.test_client()
    assert client.get(f"/v1/models/{asked}", headers={"x-api-key": key}).status_code == 200
    listed = {model["id"] for model in client.get("/v1/models", headers={"x-api-key": key}).json["data"]}
    assert listed == ({"nick", "outer"} if alias == "nick" else {"fam-*"})


def test_an_alias_from_the_picker_is_offered_by_connect_and_counts_as_affordable(world):
    world.run("model", "add", "cheap", "--provider", HOSTILE, *PRICES)
    world.run("model", "add", "dear", "--provider", HOSTILE, "--input-price=90000", "--output-price=90000")
    world.run("model", "alias", "thrifty", "cheap")
    name, customer = world.user(None, "--credit", "0.05")
    made = customer.send("/console/keys", "/new", pick_model="thrifty")
    assert "ANTHROPIC_MODEL=thrifty" in customer.send(made, "/connect/key").text
    assert world.call(world.run("key", "add", name, "--models", "dear,thrifty"), "thrifty").status_code == 200
