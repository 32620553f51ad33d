"""The prices that are set on a target or a provider, or listed in the catalog: how they are typed and stored."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypedDict, cast

from msgspec import UNSET, UnsetType

from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import money
from gateway.billing.pricing import time_prices, units
from gateway.billing.pricing.time_prices import Period

NAMES = units.BASIC
MAX_PRICE_DOLLARS = 100_000
_TIER_EXAMPLE = "200k input=6 output=22.5"
_COST_EXAMPLE = "input=1 output=4"
_MAX_TIERS = 10
_UNITS_EXAMPLE = "output_audio=64 tool.code_interpreter=0.03"
_TERMS = {
    "input": term("input price"),
    "cache_read": term("cache read price"),
    "cache_write": term("cache write price"),
    "cache_write_long": term("cache write long price"),
    "output": term("output price"),
    "search": term("search price"),
}

UnitPrices = Mapping[str, int]  # nano-dollars


class PriceConfig(TypedDict, total=False):
    """Prices as they are stored, in decimal dollars. One that is not set is absent. Any other unit may be a key too."""

    input: str
    cache_read: str
    cache_write: str
    cache_write_long: str
    output: str
    search: str
    above: int  # only in a tier: the prompt size at which it begins
    tiers: list["PriceConfig"]  # the catalog's prices for long prompts
    long_context: list["PriceConfig"]  # the operator's
    service_tiers: dict[str, str]  # multipliers
    upstream_cost: "PriceConfig"
    time_prices: str  # as it is typed
    markup: str  # in percent
    catalog_prices: str  # "off" if they are not to be charged


class CatalogPrices(TypedDict, total=False):
    """The part of a catalog model's description that concerns money."""

    prices: PriceConfig
    modes: dict[str, PriceConfig]  # by service tier


@dataclass(frozen=True, kw_only=True)
class PriceChange:
    """A change to stored prices. What is UNSET or not named stays as it is, and None clears."""

    units: Mapping[str, int | None] = field(default_factory=dict)  # nano-dollars
    long_context: Mapping[int, UnitPrices] | UnsetType | None = UNSET  # by the prompt size above which they apply
    service_tiers: Mapping[str, int] | UnsetType | None = UNSET  # multipliers, in millionths
    upstream_cost: UnitPrices | UnsetType | None = UNSET
    other_prices: UnitPrices | UnsetType | None = UNSET  # in place of those of all the units that are not in NAMES
    time_prices: tuple[Period, ...] | UnsetType | None = UNSET
    markup: int | UnsetType | None = UNSET  # in millionths of a percent
    catalog_prices: bool | UnsetType | None = UNSET  # whether they fill in for those that are not set


def apply(stored: str, change: PriceChange) -> str:
    """The JSON of a `prices` column after a change."""
    config, changed = json.loads(stored), dict(change.units)
    if (others := change.other_prices) is not UNSET:
        changed = {**dict.fromkeys(units_of(config).keys() - NAMES), **changed, **(others or {})}
    config |= {unit: None if nanos is None else money.show(nanos) for unit, nanos in changed.items()}
    if (periods := change.time_prices) is not UNSET:
        config["time_prices"] = time_prices.show(periods or ())
    if (markup := change.markup) is not UNSET:
        config["markup"] = None if markup is None else money.show_factor(markup)
    if change.catalog_prices is not UNSET:
        config["catalog_prices"] = "off" if change.catalog_prices is False else None
    if (tiers := change.long_context) is not UNSET:
        config["long_context"] = None if tiers is None else _stored_tiers(tiers)
    if (factors := change.service_tiers) is not UNSET:
        config["service_tiers"] = {name: money.show_factor(times) for name, times in (factors or {}).items()}
    if (cost := change.upstream_cost) is not UNSET:
        config["upstream_cost"] = None if cost is None else _stored_units(cost, _COST_EXAMPLE)
    return json.dumps({name: value for name, value in config.items() if value})


def of_units(dollars: Mapping[str, str]) -> PriceConfig:
    return cast(PriceConfig, dict(dollars))


def units_of(config: PriceConfig) -> dict[str, str]:
    return {name: cast(str, price) for name, price in config.items() if units.is_unit(name)}


def times(price: str, factor: Fraction) -> str:
    """A stored price multiplied, and rounded up to a nano-dollar."""
    return money.show(math.ceil(Fraction(price) * factor * money.NANO))


def parse(texts: Mapping[str, str | None]) -> PriceChange:
    """Read prices and rules by name. None keeps one; a blank or "none" clears it."""
    given = {setting_name(name): text for name, text in texts.items() if text is not None}
    return as_change({name: parse_setting(name, text) for name, text in given.items()})


def setting_name(text: str) -> str:
    name = inputs.plain(text).replace("-", "_")
    return name if name in RULES else units.parse(text)


def parse_setting(name: str, text: str) -> Any:
    """The value that a PriceChange holds for one price or rule."""
    if parsing.is_blank(text):
        return None
    return RULES[name](text) if name in RULES else _price(name, text)


def as_change(values: Mapping[str, Any]) -> PriceChange:
    """Gather parsed prices and rules, given by name."""
    by_unit = {name: value for name, value in values.items() if name not in RULES}
    return PriceChange(units=by_unit, **{name: values[name] for name in RULES if name in values})


def unit_prices(pairs: Iterable[tuple[str, str]]) -> UnitPrices:
    named = {units.parse(name): dollars for name, dollars in pairs}
    return {unit: _price(unit, dollars) for unit, dollars in named.items()}


def tier_size(text: str) -> int:
    return parsing.count(text, term("prompt size that begins a long-context tier"), 10**9)


def multipliers(pairs: Iterable[tuple[str, str]]) -> dict[str, int]:
    return {
        inputs.name(inputs.plain(name), term("service tier")): money.parse_factor(times, term("tier's multiplier"))
        for name, times in pairs
    }


def as_typed(sheet: PriceConfig) -> dict[str, str]:
    """Stored prices as the text that `parse` takes, to fill a form."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return "; ".join(f"{tier['above']} {text(units_of(tier))}" for tier in value)
        return value if isinstance(value, str) else " ".join(f"{name}={inner}" for name, inner in value.items())

    others = {unit: price for unit, price in units_of(sheet).items() if unit not in NAMES}
    typed = {name: text(value) for name, value in sheet.items() if name not in others}
    return typed | ({"other_prices": text(others)} if others else {})


def _stored_units(prices: UnitPrices, example: str) -> PriceConfig:
    if "input" not in prices:
        raise InputError("Give an input price too, as in `{example}`.", code="input_price_missing", example=example)
    return of_units({unit: money.show(nanos) for unit, nanos in prices.items()})


def _stored_tiers(tiers: Mapping[int, UnitPrices]) -> list[PriceConfig]:
    if not 0 < len(tiers) <= _MAX_TIERS:
        raise InputError(
            "Give 1 to {most} long-context tiers, such as `{example}`.",
            code="long_context_tier_count",
            most=_MAX_TIERS,
            example=_TIER_EXAMPLE,
        )
    return [{"above": above, **_stored_units(tiers[above], _TIER_EXAMPLE)} for above in sorted(tiers)]


def _price(unit: str, text: str) -> int:
    return money.parse(text, _TERMS.get(unit, term("price")), MAX_PRICE_DOLLARS)


def pairs(text: str, example: str) -> list[tuple[str, str]]:
    text = inputs.half_width(text)
    words = re.split(r"[\s;]+|,(?!\d)", "=".join(side.strip() for side in text.split("=")))
    pairs = [word.split("=") for word in words if word]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise InputError("Write NAME=VALUE pairs, such as `{example}`.", code="price_pairs_expected", example=example)
    return [(name, value) for name, value in pairs]


def _long_context(text: str) -> dict[int, UnitPrices]:
    tiers = {}
    for line in filter(str.strip, re.split(r"[;\n]", inputs.plain(text))):
        size, *prices = line.replace(":", " ").split(maxsplit=1) or [""]
        above = tier_size(size)
        tiers[above] = unit_prices(pairs("".join(prices), _TIER_EXAMPLE))
    return tiers


# The settings that are not one unit's price, each with the parser of its text.
RULES: dict[str, Callable[[str], object]] = {
    "long_context": _long_context,
    "service_tiers": lambda text: multipliers(pairs(text, "priority=2 flex=0.5")),
    "upstream_cost": lambda text: unit_prices(pairs(text, _COST_EXAMPLE)),
    "other_prices": lambda text: unit_prices(pairs(text, _UNITS_EXAMPLE)),
    "time_prices": time_prices.parse,
    "markup": money.parse_markup,
    "catalog_prices": lambda text: inputs.choice(text, ("on", "off"), term("setting for catalog prices")) == "on",
}
