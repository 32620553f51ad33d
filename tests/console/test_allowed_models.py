"""A key that is limited to some models can call them, and is offered no others."""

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
