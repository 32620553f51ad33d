"""Every price that a vendor has is charged, from the real catalog where it lists one."""

import time
from decimal import Decimal

import pytest

from gateway.routing import price_warnings
from gateway.routing.table import RoutingTable
from gateway.web import create_app
from tests.support import CHAT, GEMINI, MESSAGES, Gateway, Turn, Usage, hello

from .vendor_replies import TOKENS, reply

AUDIO = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
MILLION_EACH = {"prompt_tokens": 10**6, "completion_tokens": 10**6}
MONDAY = 1_801_440_000  # 2027-02-01T00:00:00Z
PICTURE = {"inlineData": {"mimeType": "image/png", "data": "aGk="}}


@pytest.fixture(scope="module")
def site(shared, tmp_path_factory):
    running = Gateway(tmp_path_factory.mktemp("catalog"), GATEWAY_WORKERS=1)
    running.run("catalog", "refresh", "--from", shared / "catalog/models-dev-api.json.gz")
    yield running.start()
    running.kill()


@pytest.fixture
def listed(site, vendor):
    """Makes a route whose prices are those of a model in the catalog."""

    def make(entry, upstream, format=CHAT, **options):
        route = site.route(vendor, format, upstream, prices={}, **options)
        site.run("catalog", "pin", route.provider, entry)
        return route

    return make


def billed(route, vendor, answer, format=CHAT, body=None):
    """The log entry of a request, once its bill is known to add up to what the balance lost."""
    before = route.balance()
    vendor.reply(answer)
    served = route.post(format, body)
    assert served.ok, served.text
    entry = route.log(served)
    total = sum(Decimal(line["amount"]) for line in entry["bill"]) + Decimal(entry["rounding"])
    assert total == Decimal(entry["cost"]) == before - route.balance()
    assert route.ledger()[0]["bill"] == entry["bill"]
    return entry


def lines(entry):
    return {line["bucket"]: (line["count"], line["price"]) for line in entry["bill"]}


def test_reasoning_is_charged_at_its_own_price(listed, vendor):
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 10_000,
        "completion_tokens_details": {"reasoning_tokens": 9000},
    }
    entry = billed(listed("alibaba", "qwen-plus"), vendor, reply(CHAT, usage=usage))
    assert lines(entry) == {"input": (1000, "0.4"), "output": (1000, "1.2"), "reasoning": (9000, "4")}
    assert entry["cost"] == entry["upstream_cost"] == "0.0376"


def test_audio_is_charged_at_the_catalogs_audio_prices(listed, vendor):
    usage = {f"{side}_tokens": 10_000 for side in ("prompt", "completion")}
    usage |= {f"{side}_details": {"audio_tokens": 10_000} for side in usage}
    entry = billed(listed("openrouter", "openai/gpt-audio"), vendor, reply(CHAT, usage=usage), body=AUDIO)
    assert (entry["cost"], lines(entry)) == ("0.96", {"input_audio": (10_000, "32"), "output_audio": (10_000, "64")})


@pytest.mark.parametrize(
    ("model", "text", "image", "cost"),
    [
        ("gemini-2.5-flash-image", "2.5", "30", "0.03028"),
        ("gemini-3-pro-image-preview", "12", "120", "0.1214"),
        ("gemini-3.1-flash-image-preview", "3", "60", "0.06035"),
    ],
)
def test_an_image_models_text_and_images_have_separate_prices(listed, vendor, model, text, image, cost):
    usage = {"candidatesTokenCount": 1100, "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1000}]}
    entry = billed(listed("google", model, GEMINI), vendor, reply(GEMINI, {"text": "Hi"}, PICTURE, usage=usage), GEMINI)
    assert (lines(entry)["output"], lines(entry)["output_image"], entry["cost"]) == ((100, text), (1000, image), cost)


@pytest.mark.parametrize(("own", "cost"), [("10", "0.031"), ("40", "0.044")])
def test_images_stay_on_sale_at_an_output_price_above_the_catalogs(listed, vendor, own, cost):
    route = listed("google", "gemini-2.5-flash-image", GEMINI, model=["--input-price", "0", "--output-price", own])
    usage = {"candidatesTokenCount": 1100, "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1000}]}
    body = {"generationConfig": {"responseModalities": ["IMAGE"]}}
    assert billed(route, vendor, reply(GEMINI, PICTURE, usage=usage), GEMINI, body)["cost"] == cost


def test_an_image_model_has_the_same_prices_where_the_catalog_lists_its_text_price(listed, site):
    prices = site.json("route", listed("openrouter", "google/gemini-3-pro-image-preview").model)["prices"]
    assert (prices["output"], prices["output_image"]) == ("12", "120")


def test_deepseek_costs_double_in_its_peak_hours(listed, site, vendor, monkeypatch):
    route = listed("deepseek", "deepseek-v4-pro", provider=["--preset", "deepseek"])
    client, body = create_app(site.open(), timed_jobs=False).test_client(), hello(CHAT) | {"model": route.model}
    vendor.always(reply(CHAT, usage=MILLION_EACH))
    for hour, cost in {0.99: "2.64", 1: "5.28", 4: "2.64", 4 * 24 + 9.99: "5.28", 5 * 24 + 2: "2.64"}.items():
        monkeypatch.setattr(time, "time", lambda hour=hour: MONDAY + hour * 3600)
        entry = route.log(
            client.post("/v1/chat/completions", json=body, headers={"x-api-key": route.key}, buffered=True)
        )
        assert (entry["cost"], entry["upstream_cost"]) == (cost, cost), hour
    assert "Mon-Fri 06:00-10:00 UTC x2" in site.run("price", "show", route.model)
    flat = site.invoke("model", "set", route.model, "--input-price", "1", "--output-price", "4")
    assert f"at {route.provider} in some hours: input $1 < $1.32" in flat.stderr


def test_an_hours_cache_write_that_only_the_vendors_cost_shows_is_charged(listed, vendor):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 0, "cost": 0.6}
    usage["prompt_tokens_details"] = {"cache_write_tokens": 100_000}
    entry = billed(listed("openrouter", "anthropic/claude-sonnet-4.5"), vendor, reply(CHAT, usage=usage))
    assert (entry["cost"], lines(entry)) == ("0.6", {"cache_write": (100_000, "3.75"), "surcharge": (1, "0.225")})


def test_raising_input_above_the_cache_write_warns_and_a_markup_raises_both(listed, site, vendor):
    route, usage = listed("anthropic", "claude-sonnet-4-5", MESSAGES), Usage(0, 0, cache_write=100_000)
    warned = site.invoke("model", "set", route.model, "--input-price", "6", "--output-price", "30").stderr
    assert "less for a cache write ($3.75) than for input ($6)" in warned and "--markup" in warned
    marked_up = site.invoke("model", "set", route.model, "--input-price=none", "--output-price=none", "--markup=100")
    assert "Warning" not in marked_up.stderr
    entry = billed(route, vendor, Turn("Hi", usage=usage), MESSAGES)
    assert (entry["cost"], entry["upstream_cost"]) == ("0.75", "0.375")


def test_the_vendors_cost_with_the_markup_and_the_group_is_the_least_that_is_charged(listed, site, vendor):
    route = listed("openrouter", "anthropic/claude-sonnet-4.5", model=["--markup", "50"])
    site.run("group", "add", route.user, "--multiplier", "0.8")
    site.run("user", "set", route.user, "--group", route.user)
    dear, cheap = (billed(route, vendor, reply(CHAT, usage={"cost": cost})) for cost in (2, 0.0001))
    assert (dear["cost"], dear["upstream_cost"]) == ("2.4", "2")
    assert (cheap["cost"], cheap["upstream_cost"], "surcharge" in lines(cheap)) == ("0.00054", "0.0001", False)


def test_the_operators_own_price_is_charged_as_set(listed, vendor):
    own = ["--input-price", "1", "--output-price", "2", "--markup", "50"]
    entry = billed(
        listed("openrouter", "anthropic/claude-sonnet-4.5", model=own), vendor, reply(CHAT, usage={"cost": 2})
    )
    assert (entry["cost"], entry["upstream_cost"]) == ("0.00012", "2")


def test_a_models_markup_replaces_its_providers(listed, site, vendor):
    route = listed("alibaba", "qwen-plus", provider=["--markup", "25%"])
    charged = [billed(route, vendor, reply(CHAT))["cost"]]
    for markup in ("100", "0", "none"):
        site.run("model", "set", route.model, "--markup", markup)
        charged.append(billed(route, vendor, reply(CHAT))["cost"])
    assert charged == ["0.000065", "0.000104", "0.000052", "0.000065"]


def test_a_tier_that_served_unasked_is_charged(listed, vendor):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 0}
    entry = billed(listed("openai", "gpt-5.5"), vendor, reply(CHAT, usage=usage, service_tier="priority"))
    assert (entry["cost"], entry["upstream_cost"], entry["prices"]["service_tier"]) == ("1.25", "1.25", "priority")


def test_no_model_of_the_catalog_is_warned_of_at_the_catalogs_prices(listed, site):
    route = listed("openrouter", "anthropic/claude-sonnet-4.5", name="*/*")
    site.run("model", "set", route.model, "--upstream-model", "")
    site.open()
    table = RoutingTable()
    (upstream,) = (one for one in table.upstreams.values() if one.name == route.provider)
    assert len(upstream.listings) > 100
    assert not [note for name in upstream.listings for note in price_warnings.for_route(name, table.route(name))]


@pytest.mark.parametrize(
    ("unit", "side", "detail", "millionths"),
    [
        ("input_audio", "prompt", "audio_tokens", 4 * (100 - 3)),
        ("input_image", "prompt", "image_tokens", 4 * (100 - 3)),
        ("output_audio", "completion", "audio_tokens", 4 * (100 - 15)),
        ("output_image", "completion", "image_tokens", 4 * (100 - 15)),
        ("reasoning", "completion", "reasoning_tokens", 4 * (100 - 15)),
    ],
)
def test_tokens_with_a_price_of_their_own_leave_their_bucket(gateway, vendor, unit, side, detail, millionths):
    route = gateway.route(vendor, CHAT, model=["--price", f"{unit}=100"])
    entry = billed(route, vendor, reply(CHAT, usage={f"{side}_tokens_details": {detail: 4}}))
    assert (lines(entry)[unit], Decimal(entry["cost"])) == ((4, "100"), TOKENS + Decimal(millionths) / 10**6)


def test_a_price_for_each_request_image_and_tool_call_is_a_line(gateway, vendor):
    prices = ["--price", "request=0.01", "--price", "image=0.04", "--price", "tool.googleMaps=0.025"]
    route, maps = gateway.route(vendor, GEMINI, model=prices), {"groundingChunks": [{"maps": {"title": "Oslo"}}]}
    answer = reply(GEMINI, PICTURE, PICTURE, groundingMetadata=maps)
    entry = billed(route, vendor, answer, GEMINI, {"tools": [{"googleMaps": {}}]})
    assert Decimal(entry["cost"]) == TOKENS + Decimal("0.115")
    assert [lines(entry)[unit][0] for unit in ("request", "image", "tool.google_maps")] == [1, 2, 1]
    assert "2 image = 0.08" in gateway.run("ledger", "list", route.user)


def test_time_prices_multiply_the_charge_in_their_hours_only(gateway, vendor):
    def hours(first, last):
        return "-".join(time.strftime("%H:%M", time.gmtime(time.time() + 3600 * hour)) for hour in (first, last))

    route = gateway.route(vendor, CHAT, provider=["--time-prices", f"{hours(2, 3)}=9; {hours(-1, 1)}=2"])
    entry = billed(route, vendor, reply(CHAT))
    assert (Decimal(entry["cost"]), entry["prices"]["time_multiplier"]) == (2 * TOKENS, "2")
    gateway.run("model", "set", route.model, "--time-prices", f"{hours(1, -1)}=0.5")
    assert Decimal(billed(route, vendor, reply(CHAT))["cost"]) == TOKENS


@pytest.mark.parametrize("format", [GEMINI, CHAT])
def test_an_image_is_not_sold_as_text_where_the_host_gives_no_split(listed, vendor, format):
    words, link = "word " * 80, {"image_url": {"url": "data:image/png;base64,aGk="}}
    answers = {
        GEMINI: reply(GEMINI, {"text": words}, PICTURE, usage={"candidatesTokenCount": 1220}),
        CHAT: reply(
            CHAT, usage={"completion_tokens": 1220}, choices=[{"message": {"content": words, "images": [link]}}]
        ),
    }
    entry = billed(listed("google", "gemini-3.1-flash-image", format), vendor, answers[format])
    assert (lines(entry)["output"], lines(entry)["output_image"], entry["estimated"]) == (
        (100, "3"),
        (1120, "60"),
        True,
    )


def test_a_provider_that_is_pinned_to_deepseeks_prices_has_its_hours(listed, site):
    assert "Mon-Fri 06:00-10:00 UTC x2" in site.run("price", "show", listed("deepseek", "deepseek-v4-pro").model)
