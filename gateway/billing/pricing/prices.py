"""What usage costs. A token price is nano-dollars per million tokens; a search's is nano-dollars each."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from operator import attrgetter, mul
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from gateway.billing import money
from gateway.billing.pricing.price_config import (
    MAX_PRICE_DOLLARS,
    NAMES,
    TOKEN_BUCKETS,
    CatalogPrices,
    PriceConfig,
    Unit,
    of_units,
    units_of,
)
from gateway.protocol.types import Usage
from gateway.store import options

__all__ = ["MAX_PRICE_DOLLARS", "NAMES"]

MILLION = 1_000_000
STANDARD_TIERS = ("auto", "default", "standard", "standard_only", "on_demand", "unspecified")
_SAME_TIER = {"priority": "fast", "fast": "priority"}  # vendors and the catalog use either name
_MARKUP = "markup"
# The catalog has one price for cache writes. These families charge this many times the input price for a long one.
_LONG_WRITES = {"claude": Fraction(2), "gpt-": Fraction(5, 2)}
_by_bucket = attrgetter(*TOKEN_BUCKETS)

Factors = Mapping[Unit, Fraction]


class Prices(Struct, frozen=True):
    """The prices in force for one target."""

    input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output: int
    search: int | None = None
    tiers: tuple[tuple[int, "Prices"], ...] = ()  # for prompts above a size, smallest first
    service_tiers: tuple[tuple[str, "Prices"], ...] = ()
    upstream: "Prices | None" = None  # what the vendor charges, where that is known to differ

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
        return priced.get(tier) or priced.get(_SAME_TIER.get(tier, "")) or (self if tier == "flex" else None)


FREE = Prices(0, 0, 0, 0, 0)


def cost(usage: Usage, prices: Prices) -> int:
    """What usage costs in nano-dollars. The sum is rounded up, so that a priced request is never free."""
    total = sum(map(mul, _by_bucket(usage), _by_bucket(prices)))
    return min(-(-total // MILLION) + usage.searches * (prices.search or 0), money.MAX_DOLLARS * money.NANO)


def max_prices(choices: Iterable[Prices]) -> Prices:
    """The highest price of each kind of token, for a hold when any of several targets may serve."""
    first, *others = choices
    return Prices(*(max(getattr(p, bucket) for p in (first, *others)) for bucket in TOKEN_BUCKETS)) if others else first


def multiply(prices: Prices, millionths: int) -> Prices:
    """Prices after a group's multiplier."""
    return prices if millionths == MILLION else _scale(prices, dict.fromkeys(NAMES, Fraction(millionths, MILLION)))


def markup() -> str:
    """The percentage that is added to the catalog's prices."""
    return options.get(_MARKUP, "0")


def load_policy() -> Fraction:
    """What the catalog's prices are multiplied by, read once for each version of the configuration."""
    return 1 + Fraction(markup()) / 100


def for_model(
    own: PriceConfig,
    facts: CatalogPrices,
    fallback: PriceConfig,
    policy: Fraction,
    *,
    needs_output: bool,
    model: str = "",
) -> Prices | None:
    """The prices that customers pay at a target, with those of its service tiers and the upstream's cost."""
    listed = facts.get("prices", {})
    catalog = listed if "cache_write" in own else _with_long_writes(listed, model)
    charged = resolve(own, _marked_up(catalog, policy), fallback, needs_output=needs_output)
    if charged is None:
        return None
    upstream_cost = resolve(
        own.get("upstream_cost", {}),
        _with_long_writes(listed, model),
        fallback.get("upstream_cost", {}),
        needs_output=needs_output,
    )
    modes = {name: _factors(mode, listed) for name, mode in facts.get("modes", {}).items() if mode and listed}
    in_fallback, in_own = (
        {name: dict.fromkeys(TOKEN_BUCKETS, Fraction(times)) for name, times in config.get("service_tiers", {}).items()}
        for config in (fallback, own)
    )
    upstream = upstream_cost and _with_service_tiers(upstream_cost, modes, in_own, in_fallback)
    return replace(_with_service_tiers(charged, in_own, modes, in_fallback), upstream=upstream)


def resolve(
    own: PriceConfig, catalog: PriceConfig, fallback: PriceConfig, *, needs_output: bool = True
) -> Prices | None:
    """Each price is the model's own, else the catalog's, else the provider's. None if input or output has none."""
    config: PriceConfig = {**catalog, **own}
    # The provider's cache prices and tiers belong with its input price, not with another.
    usable = fallback
    if "input" in config:
        usable = of_units({unit: price for unit, price in units_of(fallback).items() if unit in ("output", "search")})
    config = {**usable, **config}
    if "input" not in config or (needs_output and "output" not in config):
        return None
    if "input" in own and not money.parse(own["input"]):
        # A model that the operator made free does not take cache prices from elsewhere.
        kept = {name: value for name, value in config.items() if name in own or not name.startswith("cache")}
        config = cast(PriceConfig, kept)
    base = _build(config)
    if "long_context" in config:
        tiers = [(tier["above"], _own_tier(base, tier)) for tier in config["long_context"]]
    else:
        listed = catalog.get("tiers", ()) if own.keys().isdisjoint(("input", "output")) else ()
        tiers = [(tier["above"], replace(_build({**tier, **own}), search=base.search)) for tier in listed]
    return replace(base, tiers=tuple(tiers))


def flat(prices: Prices) -> dict[str, Any]:
    return {name: money.show(value) for name in NAMES if (value := getattr(prices, name)) is not None}


def show(prices: Prices) -> dict[str, Any]:
    """Prices as decimal dollars, without the upstream's cost, so that a customer may see them."""
    more = {
        "tiers": [{"above": above, **flat(tier)} for above, tier in prices.tiers],
        "service_tiers": {name: show(tier) for name, tier in prices.service_tiers},
    }
    return flat(prices) | {name: value for name, value in more.items() if value}


def _build(config: PriceConfig) -> Prices:
    given = {name: int(Fraction(price) * money.NANO) for name, price in units_of(config).items()}
    fresh = given["input"]
    write = given.get("cache_write", fresh)
    long = given.get("cache_write_long", write)
    return Prices(fresh, given.get("cache_read", fresh), write, long, given.get("output", 0), given.get("search"))


def _own_tier(base: Prices, tier: PriceConfig) -> Prices:
    """One of the operator's long-context tiers. Prices that it leaves out rise with its input price."""
    given: dict[str, int] = {name: money.parse(price) for name, price in units_of(tier).items()}
    if not base.input:
        return replace(_build(tier), search=base.search)
    return replace(_scale(base, dict.fromkeys(TOKEN_BUCKETS, Fraction(given["input"], base.input))), **given)


def _scale(prices: Prices, factors: Factors) -> Prices:
    scaled: dict[str, int] = {
        name: math.ceil(price * times) for name, times in factors.items() if (price := getattr(prices, name))
    }
    return replace(
        prices,
        **scaled,
        tiers=tuple((above, _scale(tier, factors)) for above, tier in prices.tiers),
        service_tiers=tuple((name, _scale(tier, factors)) for name, tier in prices.service_tiers),
    )


def _factors(mode: PriceConfig, base: PriceConfig) -> Factors:
    """A catalog mode as multiples of the base prices, so that it carries over to other prices and to long prompts."""
    known = {
        name: Fraction(mode[name]) / Fraction(base[name]) for name in TOKEN_BUCKETS if name in mode and name in base
    }
    return {name: known.get(name, known["input"]) for name in TOKEN_BUCKETS}


def _with_service_tiers(prices: Prices, *sources: Mapping[str, Factors]) -> Prices:
    """Add the service tiers' prices. The first source to price a tier, under either of its names, decides."""
    chosen: dict[str, Factors] = {}
    for source in sources:
        chosen |= {name: f for name, f in source.items() if name not in chosen and _SAME_TIER.get(name) not in chosen}
    return replace(prices, service_tiers=tuple((name, _scale(prices, factors)) for name, factors in chosen.items()))


def _times(price: str, factor: Fraction) -> str:
    return money.show(math.ceil(Fraction(price) * factor * money.NANO))


def _marked_up(config: PriceConfig, factor: Fraction) -> PriceConfig:
    if factor == 1:
        return config
    raised = of_units({name: _times(price, factor) for name, price in units_of(config).items()})
    return {**config, **raised, "tiers": [_marked_up(tier, factor) for tier in config.get("tiers", ())]}


def _with_long_writes(config: PriceConfig, model: str) -> PriceConfig:
    """Add the price of a long-lived cache write, which the catalog lacks, for the families that charge one."""
    factor = next((factor for family, factor in _LONG_WRITES.items() if family in model.lower()), None)
    if factor is None or "cache_write" not in config:
        return config
    tiers = [_with_long_writes(tier, model) for tier in config.get("tiers", ())]
    return {"cache_write_long": _times(config["input"], factor), **config, "tiers": tiers}
