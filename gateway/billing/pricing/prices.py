"""What usage costs. A token price is nano-dollars per million tokens; a search's is nano-dollars each."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from operator import attrgetter, mul
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.pricing.price_config import MAX_PRICE_DOLLARS, NAMES, TOKEN_BUCKETS, Sheet, edit
from gateway.protocol.types import Usage
from gateway.store import options

__all__ = ["MAX_PRICE_DOLLARS", "NAMES", "edit"]

MILLION = 1_000_000
STANDARD_TIERS = ("auto", "default", "standard", "standard_only", "on_demand", "unspecified")
_SAME_TIER = {"priority": "fast", "fast": "priority"}  # vendors and the catalog use either name
_MARKUP = "markup"
# The catalog has one price for cache writes. These families charge this many times the input price for a long one.
_LONG_WRITES = {"claude": Fraction(2), "gpt-": Fraction(5, 2)}
_by_bucket = attrgetter(*TOKEN_BUCKETS)

Factors = Mapping[str, Fraction]


class Prices(Struct, frozen=True):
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
        """The tier is chosen on the whole prompt, cache included, and prices the whole request."""
        return next((tier for tier in reversed(self.tiers) if tokens > tier[0]), (0, self))

    def for_prompt(self, tokens: int) -> "Prices":
        return self.tier_for(tokens)[1]

    def for_service(self, tier: str | None) -> "Prices | None":
        """None if that service tier has no price."""
        if tier is None:
            return self
        priced = dict(self.service_tiers)
        # Flex never costs more than the standard tier, so it can be sold at that price.
        return priced.get(tier) or priced.get(_SAME_TIER.get(tier, "")) or (self if tier == "flex" else None)


FREE = Prices(0, 0, 0, 0, 0)


def cost(usage: Usage, prices: Prices) -> int:
    """Rounded up once, so that a priced request is never free."""
    total = sum(map(mul, _by_bucket(usage), _by_bucket(prices)))
    return min(-(-total // MILLION) + usage.searches * (prices.search or 0), money.MAX_DOLLARS * money.NANO)


def max_prices(choices: Iterable[Prices]) -> Prices:
    """What to hold when any of several targets may serve."""
    first, *others = choices
    return Prices(*(max(getattr(p, bucket) for p in (first, *others)) for bucket in TOKEN_BUCKETS)) if others else first


def multiply(prices: Prices, millionths: int) -> Prices:
    """A group's prices."""
    return prices if millionths == MILLION else _scale(prices, dict.fromkeys(NAMES, Fraction(millionths, MILLION)))


def markup() -> str:
    """Over the catalog's prices, in percent."""
    return options.get(_MARKUP, "0")


def set_markup(percent: str) -> None:
    typed = inputs.plain(percent).removesuffix("%")
    if typed != typed.strip("x×"):
        raise InputError("The markup is a percentage: 50 sells at 1.5 times the catalog's price.")
    options.put(_MARKUP, money.show_factor(money.parse_factor(typed, "markup", 10_000)))


def load_policy() -> Fraction:
    """What the catalog's prices are multiplied by, read once for each version of the configuration."""
    return 1 + Fraction(markup()) / 100


def for_model(
    own: Sheet, facts: Mapping[str, Any], fallback: Sheet, policy: Fraction, *, needs_output: bool, model: str = ""
) -> Prices | None:
    """A target's selling prices, with those of its service tiers and what the vendor charges."""
    listed = facts.get("prices", {})
    catalog = listed if "cache_write" in own else _with_long_writes(listed, model)
    selling = resolve(own, _marked_up(catalog, policy), fallback, needs_output=needs_output)
    if selling is None:
        return None
    buying = resolve(
        own.get("upstream_cost", {}),
        _with_long_writes(listed, model),
        fallback.get("upstream_cost", {}),
        needs_output=needs_output,
    )
    modes = {name: _factors(mode, listed) for name, mode in facts.get("modes", {}).items() if mode and listed}
    in_fallback, in_own = (
        {name: dict.fromkeys(TOKEN_BUCKETS, Fraction(times)) for name, times in sheet.get("service_tiers", {}).items()}
        for sheet in (fallback, own)
    )
    upstream = buying and _with_service_tiers(buying, modes, in_own, in_fallback)
    return replace(_with_service_tiers(selling, in_own, modes, in_fallback), upstream=upstream)


def resolve(own: Sheet, catalog: Sheet, fallback: Sheet, *, needs_output: bool = True) -> Prices | None:
    """Each price is the model's own, else the catalog's, else the provider's. None if input or output has none."""
    sheet = {**catalog, **own}
    # The provider's cache prices and tiers belong with its input price, not with another.
    usable = fallback if "input" not in sheet else {k: v for k, v in fallback.items() if k in ("output", "search")}
    sheet = {**usable, **sheet}
    if "input" not in sheet or (needs_output and "output" not in sheet):
        return None
    if "input" in own and not money.parse(own["input"]):
        sheet = {name: value for name, value in sheet.items() if name in own or not name.startswith("cache")}
    base = _build(sheet)
    if "long_context" in sheet:
        tiers = [(tier["above"], _own_tier(base, tier)) for tier in sheet["long_context"]]
    else:
        listed = catalog.get("tiers", ()) if own.keys().isdisjoint(("input", "output")) else ()
        tiers = [(tier["above"], replace(_build({**tier, **own}), search=base.search)) for tier in listed]
    return replace(base, tiers=tuple(tiers))


def flat(prices: Prices) -> dict[str, Any]:
    return {name: money.show(value) for name in NAMES if (value := getattr(prices, name)) is not None}


def show(prices: Prices) -> dict[str, Any]:
    """What a customer may see."""
    more = {
        "tiers": [{"above": above, **flat(tier)} for above, tier in prices.tiers],
        "service_tiers": {name: show(tier) for name, tier in prices.service_tiers},
    }
    return flat(prices) | {name: value for name, value in more.items() if value}


def _build(sheet: Sheet) -> Prices:
    given = {name: int(Fraction(sheet[name]) * money.NANO) for name in NAMES if name in sheet}
    fresh = given["input"]
    write = given.get("cache_write", fresh)
    long = given.get("cache_write_long", write)
    return Prices(fresh, given.get("cache_read", fresh), write, long, given.get("output", 0), given.get("search"))


def _own_tier(base: Prices, tier: Sheet) -> Prices:
    """Cache prices that the operator leaves out of a tier rise with its input price."""
    given = {name: money.parse(tier[name]) for name in NAMES if name in tier}
    if not base.input:
        return replace(_build(tier), search=base.search)
    return replace(_scale(base, dict.fromkeys(TOKEN_BUCKETS, Fraction(given["input"], base.input))), **given)


def _scale(prices: Prices, factors: Factors) -> Prices:
    scaled = {name: math.ceil(price * times) for name, times in factors.items() if (price := getattr(prices, name))}
    return replace(
        prices,
        **scaled,
        tiers=tuple((above, _scale(tier, factors)) for above, tier in prices.tiers),
        service_tiers=tuple((name, _scale(tier, factors)) for name, tier in prices.service_tiers),
    )


def _factors(mode: Sheet, base: Sheet) -> Factors:
    """A catalog mode as multiples of the base prices, so that it carries over to other prices and to long prompts."""
    known = {name: Fraction(mode[name]) / Fraction(base[name]) for name in TOKEN_BUCKETS if name in mode.keys() & base}
    return {name: known.get(name, known["input"]) for name in TOKEN_BUCKETS}


def _with_service_tiers(prices: Prices, *sources: Mapping[str, Factors]) -> Prices:
    """The first source to price a tier, under either of its names, decides."""
    chosen: dict[str, Factors] = {}
    for source in sources:
        chosen |= {name: f for name, f in source.items() if name not in chosen and _SAME_TIER.get(name) not in chosen}
    return replace(prices, service_tiers=tuple((name, _scale(prices, factors)) for name, factors in chosen.items()))


def _times(price: str, factor: Fraction) -> str:
    return money.show(math.ceil(Fraction(price) * factor * money.NANO))


def _marked_up(sheet: Sheet, factor: Fraction) -> Sheet:
    if factor == 1:
        return sheet
    raised = {name: _times(sheet[name], factor) for name in NAMES if name in sheet}
    return {**sheet, **raised, "tiers": [_marked_up(tier, factor) for tier in sheet.get("tiers", ())]}


def _with_long_writes(sheet: Sheet, model: str) -> Sheet:
    factor = next((factor for family, factor in _LONG_WRITES.items() if family in model.lower()), None)
    if factor is None or "cache_write" not in sheet:
        return sheet
    tiers = [_with_long_writes(tier, model) for tier in sheet.get("tiers", ())]
    return {"cache_write_long": _times(sheet["input"], factor), **sheet, "tiers": tiers}
