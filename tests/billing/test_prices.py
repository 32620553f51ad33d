"""What a request is charged."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import pytest

from tests.support import (
    CHAT,
    FORMATS,
    GEMINI,
    MESSAGES,
    RESPONSES,
    Error,
    Gateway,
    Raw,
    Route,
    Turn,
    Usage,
    cost,
    wait_until,
)

from .kit import OUTPUT_ONLY, refusal

MILLION_EACH = Turn("Hi", usage=Usage(10**6, 10**6))
FAST = {
    CHAT: {"service_tier": "priority"},
    RESPONSES: {"service_tier": "priority"},
    MESSAGES: {"speed": "fast"},
    GEMINI: {"serviceTier": "PRIORITY"},
}


def claude_reply(**usage):
    content = [{"type": "text", "text": "Hi"}]
    return Raw({"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage})


WRITES = claude_reply(
    input_tokens=10,
    output_tokens=0,
    cache_creation_input_tokens=300,
    cache_creation={"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200},
)


def billed(route, format=CHAT, body=None):
    """The log entry of a new request that must succeed."""
    reply = route.post(format, body)
    assert reply.ok, reply.text
    return route.log(reply)


def lines(entry):
    return {line["bucket"]: (line["count"], line["price"]) for line in entry["bill"]}


@pytest.mark.parametrize("upstream", FORMATS)
def test_each_bucket_has_its_price_and_every_format_pays_the_same_through_an_alias(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    gateway.run("model", "alias", f"to-{route.model}", route.model)
    usage = Usage(1000, 200, cache_read=5000, cache_write=300 if upstream == MESSAGES else 0, reasoning=50)
    vendor.always(Turn("Hi", usage=usage))
    for format in FORMATS:
        entry = billed(replace(route, model=f"to-{route.model}"), format)
        assert Decimal(entry["cost"]) == cost(usage) == sum(Decimal(line["amount"]) for line in entry["bill"])
        assert (entry["billed_model"], entry["estimated"]) == (route.model, False)


def test_a_model_with_no_price_is_refused_and_a_zero_price_must_be_set(gateway, vendor):
    route = gateway.route(vendor, CHAT, prices={}, credit="0")
    assert "has no price" in gateway.invoke("model", "set", route.model, "--input-price", "1").stderr
    for format in FORMATS:
        assert "has no price" in refusal(format, route.post(format), 402)
    assert not vendor.requests
    assert billed(Route(gateway, route.provider, route.model, *gateway.customer(None)))["cost"] == "0"
    gateway.run("model", "set", route.model, "--input-price", "0", "--output-price", "0")
    assert billed(route)["cost"] == "0"


def test_a_missing_price_comes_from_the_provider_and_a_missing_cache_price_from_the_input(gateway, vendor):
    fallback = ["--input-price", "9", "--cache-read-price", "0.9", "--output-price", "20"]
    route = gateway.route(vendor, MESSAGES, prices={"input": "2"}, provider=fallback)
    vendor.always(Turn("Hi", usage=Usage(1, 2, 3, 4)))
    wanted = {"input": (1, "2"), "output": (2, "20"), "cache_read": (3, "2"), "cache_write": (4, "2")}
    assert lines(billed(route)) == wanted


def test_the_target_that_served_decides_the_price(gateway, vendor, new_vendor):
    route, spare = gateway.route(vendor, CHAT), new_vendor()
    options = ["--provider", gateway.provider(spare, CHAT), "--input-price", "1", "--output-price", "2"]
    gateway.run("model", "target", "add", route.model, *options)
    vendor.always(Error(500))
    spare.always(MILLION_EACH)
    assert billed(route)["cost"] == "3"


def test_cache_writes_are_priced_by_lifetime(gateway, vendor):
    route = gateway.route(vendor, MESSAGES, model=["--cache-write-long-price", "6"])
    vendor.always(WRITES)
    for entry in (billed(route, format) for format in FORMATS):
        assert lines(entry) == {"input": (10, "3"), "cache_write": (100, "3.75"), "cache_write_long": (200, "6")}
        assert entry["cost"] == "0.001605"


@pytest.mark.parametrize(
    ("fresh", "prices"), [(5000, ("3", "0.3", "15")), (5001, ("6", "0.6", "22.5")), (400_000, ("9", "1", "30"))]
)
def test_the_whole_prompt_chooses_the_tier_of_the_whole_request(gateway, vendor, fresh, prices):
    tiers = "500k input=9 cache_read=1 output=30; 200,000: input=$6, output=22.5"
    route = gateway.route(vendor, MESSAGES, model=["--long-context", tiers])
    vendor.always(Turn("Hi", usage=Usage(fresh, 1000, cache_read=195_000)))
    assert list(lines(billed(route)).values()) == list(zip((fresh, 195_000, 1000), prices, strict=True))


def test_a_request_keeps_the_prices_and_multiplier_of_its_start(gateway, vendor):
    route, may_end = gateway.route(vendor, CHAT), threading.Event()
    gateway.run("group", "add", route.user, "--multiplier", "0.5")
    gateway.run("user", "set", route.user, "--group", route.user)
    vendor.reply(Turn("Hi", usage=MILLION_EACH.usage, before=[may_end]), MILLION_EACH)
    with ThreadPoolExecutor() as pool:
        early = pool.submit(route.post, CHAT)
        wait_until(lambda: vendor.requests)
        gateway.run("model", "set", route.model, "--output-price", "1")
        gateway.run("group", "set", route.user, "--multiplier", "2x")
        late = billed(route)
        may_end.set()
    early = route.log(early.result())
    assert [(entry["cost"], entry["prices"]["multiplier"]) for entry in (early, late)] == [("9", "0.5"), ("8", "2")]


@pytest.mark.parametrize("format", FORMATS)
def test_a_fast_tier_is_refused_until_it_has_a_price(gateway, vendor, format):
    route = gateway.route(vendor, format)
    vendor.always(MILLION_EACH)
    assert "has no price for the" in refusal(format, route.post(format, FAST[format]), 400)
    assert not vendor.requests
    gateway.run("model", "set", route.model, "--service-tiers", "priority=2.5")
    assert (billed(route, format, FAST[format])["cost"], billed(route, format)["cost"]) == ("45", "18")
    assert FAST[format].items() <= vendor.requests[0].json.items()


def test_a_tier_that_is_not_passed_on_is_named_as_dropped_and_not_charged(gateway, vendor):
    route = gateway.route(vendor, MESSAGES, model=["--service-tiers", "fast=2"])
    vendor.always(MILLION_EACH)
    entry = billed(route, CHAT, FAST[CHAT])
    assert (entry["cost"], entry["dropped"], "speed" in vendor.last.json) == ("18", ["service_tier"], False)


def test_flex_sells_at_the_standard_price_unless_it_has_its_own(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.always(MILLION_EACH)
    assert [billed(route, CHAT, {"service_tier": tier})["cost"] for tier in ("flex", "auto")] == ["18", "18"]
    gateway.run("model", "set", route.model, "--service-tiers", "flex=0.5")
    assert billed(route, CHAT, {"service_tier": "flex"})["cost"] == "9"


@pytest.mark.parametrize(("served", "charged"), [("fast", "30"), ("standard", "15")])
def test_a_vendor_that_falls_back_to_its_standard_tier_is_charged_at_that(gateway, vendor, served, charged):
    route = gateway.route(vendor, MESSAGES, model=["--service-tiers", "fast=2"])
    vendor.always(claude_reply(input_tokens=0, output_tokens=10**6, speed=served))
    assert billed(route, MESSAGES, FAST[MESSAGES])["cost"] == charged


def test_a_hold_is_at_the_price_of_the_tier_and_the_group(gateway, vendor):
    route = gateway.route(vendor, CHAT, prices=OUTPUT_ONLY, credit="6", model=["--service-tiers", "priority=2"])
    gateway.run("group", "add", route.user, "--multiplier", "1.5")
    gateway.run("user", "set", route.user, "--group", route.user)
    assert route.post(CHAT, FAST[CHAT]).headers["X-Gateway-Output-Limit"] == "2000"


def test_the_upstreams_cost_is_kept_beside_the_charge(gateway, vendor):
    route = gateway.route(vendor, CHAT, model=["--upstream-cost", "input=1 output=4"])
    vendor.always(MILLION_EACH)
    for row in (billed(route), *gateway.json("usage", "--user", route.user)):
        assert (row["cost"], row["upstream_cost"]) == ("18", "5")
    assert route.ledger()[0]["upstream_cost"] == "5"


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """For the catalog, the markup and the default route, which are global."""
    running = Gateway(tmp_path_factory.mktemp("prices"), GATEWAY_WORKERS=1).start()
    yield running
    running.kill()


@pytest.fixture
def listed(private, vendor):
    """A route whose prices are the catalog's, with a markup of a half."""
    tier = {"input": 4, "output": 15, "cache_read": 0.4, "cache_write": 5, "tier": {"type": "context", "size": 10**6}}
    model = {
        "cost": {"input": 2, "output": 10, "cache_read": 0.2, "cache_write": 2.5, "tiers": [tier]},
        "experimental": {"modes": {"fast": {"cost": {"input": 6, "output": 20}}}},
    }
    entry = {"name": "", "npm": "@ai-sdk/anthropic", "api": vendor.url(MESSAGES), "models": {"claude-x": model}}
    (path := private.folder / "api.json").write_text(json.dumps({"vendor": entry}))
    private.run("catalog", "refresh", "--from", path)
    assert private.run("price", "markup", "50 %") == "50%"
    vendor.always(MILLION_EACH)
    return private.route(vendor, MESSAGES, "claude-x", prices={}, credit="1000")


def charged(route, body=None):
    entry = billed(route, MESSAGES, body)
    return entry["cost"], entry["upstream_cost"]


def test_the_markup_raises_the_catalogs_prices_tiers_and_modes_but_not_the_cost(listed, vendor):
    assert charged(listed) == ("18", "12")
    assert charged(listed, FAST[MESSAGES]) == ("39", "26")
    vendor.reply(claude_reply(input_tokens=10**6, output_tokens=10**6, speed="fast"))
    assert charged(listed) == ("39", "26"), "the tier that served is charged, though nobody asked for it"
    vendor.reply(Turn("Hi", usage=Usage(2 * 10**6, 10**6)), WRITES)
    assert charged(listed) == ("34.5", "23")
    assert lines(billed(listed)) == {"input": (10, "3"), "cache_write": (100, "3.75"), "cache_write_long": (200, "6")}


def test_a_models_own_price_comes_before_the_catalogs_and_is_not_marked_up(listed):
    listed.gateway.run("provider", "set", listed.provider, "--input-price", "100", "--output-price", "100")
    listed.gateway.run("model", "set", listed.model, "--input-price", "1")
    assert charged(listed) == ("16", "12")


def test_the_price_list_shows_what_each_customer_pays(listed):
    gateway = listed.gateway
    gateway.run("group", "add", "Friends", "--multiplier", "0.5")
    gateway.run("user", "set", listed.user, "--group", " friends", "--models", listed.model)
    (row,) = gateway.json("price", "list", "--user", listed.user)
    assert (row["prices"]["input"], row["prices"]["output"], charged(listed)) == ("1.5", "7.5", ("9", "12"))
    assert (row["prices"]["tiers"][0]["input"], row["prices"]["service_tiers"]["fast"]["input"]) == ("3", "4.5")
    assert "above 1,000,000" in gateway.run("price", "list")
    assert gateway.json("price", "show", listed.model.upper(), "--user", listed.user) == row
    last = gateway.run("price", "show", listed.model).splitlines()[-1]
    assert last.split() == ["fast,", "above", "1,000,000", "18", "1.8", "22.5", "36", "45"]


def test_names_that_only_a_prefix_or_the_default_serves_pay_that_routes_price(private, vendor):
    route = private.route(vendor, CHAT, model=["--default"])
    private.run("rule", "add", "gpt-", "--provider", route.provider)
    vendor.always(MILLION_EACH)
    misspelt, prefixed = replace(route, model="gpt5.5"), replace(route, model="gpt-unheard-of")
    assert billed(misspelt)["cost"] == "18"
    assert "has no price" in refusal(CHAT, prefixed.post(CHAT), 402)
    private.run("provider", "set", route.provider, "--input-price", "1", "--output-price", "2")
    assert billed(prefixed)["cost"] == "3"
    private.run("key", "set", route.key, "--models", "gpt*")
    assert (misspelt.post(CHAT).status_code, prefixed.post(CHAT).status_code) == (403, 200)
