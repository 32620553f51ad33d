"""What an imported model costs, and when it is left without a price."""

import json
import random
from fractions import Fraction

import pytest

from gateway.importers.one_api import expressions, prices
from gateway.importers.one_api.options import Options
from gateway.importers.report import Report
from gateway.importers.site import NO_PRICE, NotCarriedError
from gateway.protocol.types import ANTHROPIC, GEMINI
from tests.routing.conftest import entry, listed, load_catalog

from . import sites


def charged(model, program="new-api", *, mapped=None, speaks=None, kind="chat", **saved):
    """Dollars by unit, or None."""
    options = Options(program, {name: json.dumps(value) for name, value in saved.items()}, {}, {})
    found = prices.of(options, model, mapped or model, 36, speaks, kind, Report())
    return None if found == NO_PRICE else {unit: nanos / 10**9 for unit, nanos in found.units.items()}


@pytest.mark.parametrize(
    ("model", "stored", "ratio"),
    [
        ("claude-opus-4-6", 2, 5),
        ("anthropic/claude-opus-4-6", 2, 2),
        ("anthropic/claude-opus-4-6", None, 5),
        ("gpt-5-mini", 2, 8),
        ("gpt-5.4-nano", 2, 6.25),
        ("gpt-5.5", 2, 2),
        ("gpt-5.5", None, 6),
        ("o3-pro", 2, 4),
        ("mistral-large", 2, 3),
        ("gpt-4o-2024-05-13", 2, 3),
        ("gpt-4.1", None, 2),
        ("gemini-2.5-flash", None, 25 / 3),
        ("gemini-2.5-flash-lite", None, 4),
        ("gemini-3-pro-preview", None, 6),
        ("kimi-k2", None, 1),
        ("kimi-k2", 0, 0),
    ],
)
def test_new_apis_locked_completion_ratios_beat_the_option_and_its_defaults_do_not(model, stored, ratio):
    found = charged(model, ModelRatio={model: 0.5}, CompletionRatio={model: stored}, CacheRatio={})
    assert (found["input"], found["cache_read"], found["output"]) == (1, 1, pytest.approx(ratio))


def test_built_in_ratios_are_used_only_where_they_are_known():
    ratios = dict.fromkeys(("gpt-4o", "claude-opus-4-1-20250805", "gpt-5.5", "glm-5"), 1)
    assert [charged(model, ModelRatio=ratios)["cache_read"] for model in ratios if model != "gpt-5.5"] == [1, 0.2, 2]
    assert charged("gpt-5.5", ModelRatio=ratios) is None
    assert charged("deepseek-ai/DeepSeek-V3", ModelRatio={"deepseek-ai/DeepSeek-V3": 1})["cache_read"] == 2
    assert charged("glm-5", SelfUseModeEnabled=True) is None  # the option was never saved
    assert charged("other", ModelRatio=ratios) is None
    assert charged("other", ModelRatio=ratios, SelfUseModeEnabled=True)["input"] == 75


def test_another_quota_per_dollar_moves_ratios_and_balances_but_not_prices_in_dollars(carry, cli):
    assert charged("m", ModelRatio={"m": 1}, QuotaPerUnit=250_000)["input"] == 4
    assert charged("m", ModelPrice={"m": 0.1}, QuotaPerUnit=250_000)["request"] == 0.1
    carry(options={"QuotaPerUnit": "250000"}, users=[{"quota": -500_000}])
    assert sites.balance(cli, "ann") == -2


def test_searches_sound_and_images_have_their_old_prices():
    gemini = charged("gemini-2.5-pro", speaks=GEMINI, ModelRatio={"gemini-2.5-pro": 1})
    assert (gemini["search"], gemini["input_audio"]) == (0.014, 2)
    assert charged("m", speaks=ANTHROPIC, ModelRatio={"m": 1})["search"] == 0.01
    assert charged("dall-e-3", kind="image", ModelPrice={"dall-e-3": 0.04})["image.1024x1792.hd"] == 0.12
    assert charged("tts-1", kind="speech", ModelRatio={"tts-1": 7.5}) is None
    assert charged("m", ModelRatio={"m": -1}) is None


def test_one_api_prices_the_mapped_name_for_the_channels_type_first():
    ratios = {"asked": 9, "real": 2, "real(36)": 1}
    found = charged("asked", "one-api", mapped="real", ModelRatio=ratios, CompletionRatio={"real": 3})
    assert found == {"input": 2, "cache_read": 2, "output": 6}
    assert charged("our-own", "one-api")["input"] == 60
    assert charged("qwen-turbo", "one-api") is None


def tiers(expression, free=False):
    found = expressions.prices(expression, unnamed_cache_is_free=free)
    return {above: {unit: float(price) for unit, price in tier.items()} for above, tier in found.items()}


def test_an_expression_gives_a_tier_for_each_step_in_length():
    found = tiers('v1: len < 32000 ? tier("a?", p * 1 + c * 4) : len > 128000 ? (p + c * 2) * 4 : 2 * p + c / 0.125')
    assert {above: (tier["input"], tier["output"]) for above, tier in found.items()} == {
        0: (1, 4),
        31_999: (2, 8),
        128_000: (4, 8),
    }


def test_a_cache_that_an_expression_does_not_name_costs_the_input_price_but_is_free_at_claude():
    assert tiers("p * 3 + c * 9 + cr * 1")[0] == {
        "input": 3,
        "output": 9,
        "cache_read": 1,
        "cache_write": 3,
        "cache_write_long": 3,
    }
    assert tiers("p * 3 + c * 9", free=True)[0]["cache_read"] == 0
    assert tiers('tier("call", fixed(0.02))')[0]["request"] == 0.02


@pytest.mark.parametrize(
    "expression",
    [
        *("", "p *", "p * c", "p / 0", "(" * 3000, "len * 2", "len > 1", "p > 9 ? p : c", "len == 5 ? p : c"),
        *('p * (param("x") == 1 ? 2 : 1)', 'p ||| when(header("a") has "b") * 2', "max(p, 5)"),
    ],
    ids=lambda text: text[:20],
)
def test_an_expression_that_is_no_fixed_price_is_refused(expression):
    with pytest.raises(NotCarriedError):
        tiers(expression)


def test_random_expressions_cost_what_their_arithmetic_says():
    chance = random.Random(1)

    def made(depth):
        """The same expression for new-api and for Python."""
        if not depth:
            return (f"p * {chance.randrange(9)} + {chance.randrange(9)} * c",) * 2
        (one, in_python), (other, other_in_python) = made(depth - 1), made(chance.randrange(depth))
        test = f"len {chance.choice(['<', '<=', '>', '>='])} {chance.randrange(1, 6)}"
        return f"({test} ? {one} : {other}) * 2", f"(({in_python}) if {test} else ({other_in_python})) * 2"

    for _ in range(30):
        expression, in_python = made(3)
        found = expressions.prices(expression, unnamed_cache_is_free=False)
        for length in range(1, 8):
            tier = found[max(above for above in found if above < length)]
            assert tier["input"] * 7 + tier["output"] * 1000 == Fraction(
                eval(in_python, {"p": 7, "c": 1000, "len": length})
            )


def test_the_catalog_prices_no_model_that_was_left_unpriced_and_a_price_list_does_later(carry, cli, tmp_path):
    load_catalog(cli, hub=entry(f"{sites.NOWHERE}/v1", {"a": listed(), "b": listed(), "refused": listed()}))
    site = {"options": {}, "channels": [{"models": "a,b,c,refused"}]}
    assert sites.notes(carry(**site), "unpriced").keys() == {"a", "b", "c", "refused"}
    assert cli.json("route", "a")["prices"] is None
    cli.run("model", "set", "b", "--input-price", "7", "--output-price", "7")

    data = [
        {"model_name": "a", "quota_type": 0, "model_ratio": 1.5, "completion_ratio": 5, "cache_ratio": 0.1},
        {"model_name": "b", "quota_type": 0, "model_ratio": 1, "completion_ratio": 1},
        {"model_name": "c", "quota_type": 1, "model_ratio": 0, "model_price": 0.25},
        {"model_name": "refused", "quota_type": 0, "model_ratio": 37.5, "completion_ratio": 1},
    ]
    (path := tmp_path / "prices.json").write_text(json.dumps({"data": data}), "utf-16")
    assert sites.notes(carry("--prices", path, **site), "unpriced").keys() == {"refused"}
    a, b, c = (cli.json("route", model)["prices"] for model in "abc")
    assert (a["input"], a["cache_read"], a["output"], b["input"], c["request"]) == ("3", "0.3", "15", "7", "0.25")


def test_one_apis_options_serve_as_its_price_list(carry, cli, tmp_path):
    data = [{"key": "ModelRatio", "value": '{"qwen-turbo": 0.25}'}, {"key": "Theme", "value": "default"}]
    (path := tmp_path / "prices.json").write_text(json.dumps({"data": data}))
    carry("--prices", path, program="one-api", channels=[{"models": "qwen-turbo"}])
    assert cli.json("route", "qwen-turbo")["prices"]["input"] == "0.5"
    path.write_text("<html>")
    assert "is not a price list" in cli.refusal("import", "one-api", tmp_path / "site.db", "--prices", path)
