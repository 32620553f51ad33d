"""The prices in force for one target, in nano-dollars for `units.per` of each unit."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.billing import money
from gateway.billing.pricing import time_prices, units
from gateway.billing.pricing.price_config import MAX_PRICE_DOLLARS, NAMES
from gateway.billing.pricing.time_prices import Period
from gateway.billing.pricing.units import MILLION
from gateway.store import options

__all__ = ["MAX_PRICE_DOLLARS", "MILLION", "NAMES"]

STANDARD_TIERS = ("auto", "default", "standard", "standard_only", "on_demand", "unspecified")
SAME_TIER = {"priority": "fast", "fast": "priority"}  # vendors and the catalog use either name
_MARKUP = "markup"


class Prices(Struct, frozen=True, cache_hash=True):
    input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output: int
    search: int | None = None
    tiers: tuple[tuple[int, "Prices"], ...] = ()  # for prompts above a size, smallest first
    service_tiers: tuple[tuple[str, "Prices"], ...] = ()
    upstream: "Prices | None" = None  # what the vendor charges, where that is known to differ
    units: tuple[tuple[str, int], ...] = ()  # the prices of all other units, by name
    periods: tuple[Period, ...] = ()  # hours that cost more or less
    markup: int | None = None  # if these are the catalog's prices, what they were multiplied by, in millionths

    def of(self, unit: str) -> int | None:
        """The price of any unit, or None if it has none of its own."""
        if unit in NAMES:
            return getattr(self, unit)
        priced = dict(self.units)
        names = units.image_fallbacks(unit) if unit.startswith("image.") else (unit,)
        return next((priced[name] for name in names if name in priced), None)

    def tier_for(self, tokens: int) -> tuple[int, "Prices"]:
        """The long-context tier for a prompt of this size, cache included. It prices the whole request."""
        return next((tier for tier in reversed(self.tiers) if tokens > tier[0]), (0, self))

    def for_prompt(self, tokens: int) -> "Prices":
        return self.tier_for(tokens)[1]

    def for_service(self, tier: str | None) -> "Prices | None":
        """The prices at a service tier, or None if it has none."""
        if tier is None:
            return self
        priced = dict(self.service_tiers)
        # Flex never costs more than the standard tier, so it can be sold at that price.
        return priced.get(tier) or priced.get(SAME_TIER.get(tier, "")) or (self if tier == "flex" else None)

    def time_multiplier(self, moment: float) -> int:
        """What every price is multiplied by for a request that begins then, in millionths."""
        found = time_prices.multiplier_at(self.periods, moment) if self.periods else None
        return MILLION if found is None else found


FREE = Prices(0, 0, 0, 0, 0)


def by_unit(prices: Prices) -> dict[str, int]:
    return {name: value for name in NAMES if (value := getattr(prices, name)) is not None} | dict(prices.units)


def with_units(prices: Prices, changed: Mapping[str, int]) -> Prices:
    others = dict(prices.units) | {name: value for name, value in changed.items() if name not in NAMES}
    basic = {name: value for name, value in changed.items() if name in NAMES}
    return replace(prices, **basic, units=tuple(sorted(others.items())))


@lru_cache(maxsize=1024)
def priced_units(prices: Prices) -> frozenset[str]:
    """The units that a metered account may order at these prices."""
    names = {*by_unit(prices), *(f"tier.{name}" for name, _ in prices.service_tiers)}
    # The catalog lists a price for audio only where it differs from that of text.
    return frozenset(names if prices.markup is None else {*names, "input_audio"})


def max_prices(choices: Iterable[Prices]) -> Prices:
    """The highest price of each unit, for a hold when any of several sets of prices may apply."""
    first, *others = choices
    for other in others:
        first = with_units(first, {name: max(value, first.of(name) or 0) for name, value in by_unit(other).items()})
    return first


def multiply(prices: Prices, millionths: int) -> Prices:
    """Prices after a multiplier, such as a group's."""
    return prices if millionths == MILLION else _multiplied(prices, millionths)


def scale(prices: Prices, factors: Mapping[str, Fraction], others: Fraction = Fraction(1)) -> Prices:
    """Prices with each unit's multiplied by its factor, or else by `others`, in every tier."""
    scaled = {name: math.ceil(price * factors.get(name, others)) for name, price in by_unit(prices).items()}
    return replace(
        with_units(prices, scaled),
        tiers=tuple((above, scale(tier, factors, others)) for above, tier in prices.tiers),
        service_tiers=tuple((name, scale(tier, factors, others)) for name, tier in prices.service_tiers),
    )


def markup() -> str:
    """The percentage that the site adds to the catalog's prices."""
    return options.get(_MARKUP, "0")


def load_policy() -> Fraction:
    """What the catalog's prices are multiplied by, read once for each version of the configuration."""
    return 1 + Fraction(markup()) / 100


def flat(prices: Prices) -> dict[str, Any]:
    return {name: money.show(value) for name, value in by_unit(prices).items()}


def show(prices: Prices) -> dict[str, Any]:
    """Every price that can apply, as decimal dollars. The upstream's cost is left out, so a customer may see them."""
    more = {
        "tiers": [{"above": above, **flat(tier)} for above, tier in prices.tiers],
        "service_tiers": {name: show(tier) for name, tier in prices.service_tiers},
        "time_prices": [
            {"hours": time_prices.hours(period), "multiplier": money.show_factor(period.multiplier)}
            for period in prices.periods
        ],
    }
    return flat(prices) | {name: value for name, value in more.items() if value}


@lru_cache(maxsize=1024)
def _multiplied(prices: Prices, millionths: int) -> Prices:
    return scale(prices, {}, Fraction(millionths, MILLION))
