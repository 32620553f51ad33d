"""Settings that other gateways have, and that an import therefore needs."""

import pytest

from gateway.protocol import body_patch
from gateway.routing import wildcards

from .conftest import add, entry, listed, load_catalog


def test_a_patchs_default_gives_way_to_the_clients_own_value():
    patch = {"temperature?": 0.2, "config": {"top_k?": 5}}
    assert body_patch.merge({}, patch) == {"temperature": 0.2, "config": {"top_k": 5}}
    own = {"temperature": 0, "config": {"top_k": 1}}
    assert body_patch.merge(own, patch) == own


def test_a_default_cannot_get_round_what_a_patch_may_not_change():
    assert body_patch.reserved_in({"n?": 4, "generationConfig?": {"candidateCount": 2}}) == [
        "n",
        "generationConfig.candidateCount",
    ]
    assert body_patch.output_limit([{"max_tokens?": 900}], 100) == 900


@pytest.mark.parametrize(
    ("template", "pattern", "name", "filled"),
    [
        ("*", "gemini/*", "Gemini/Flash-2", "Flash-2"),
        ("org/*-v1-*", "my-*.*", "my-a.b.c", "org/a-v1-b.c"),
        ("fixed", "a-*", "a-b", "fixed"),
    ],
)
def test_a_star_is_filled_with_what_it_stood_for(template, pattern, name, filled):
    assert wildcards.fill(template, pattern, name) == filled


def test_catalog_prices_can_be_switched_off(cli):
    load_catalog(
        cli, hub=entry("https://hub.example/v1", {"m": listed(cost={"input": 1, "output": 2, "cache_read": 0.1})})
    )
    add(cli, "hub", "https://hub.example/v1", "m")

    def prices(*options):
        cli.run("model", "set", "m", *options)
        return cli.json("route", "m")["prices"]

    assert prices("--catalog-prices", "off") is None
    assert prices("--input-price", "4", "--output-price", "8")["cache_read"] == "4"
    assert prices("--catalog-prices", "ON")["cache_read"] == "0.1"
