"""Working out a target's prices from three sources: the model's own, the catalog's, and the provider's fallback."""

from collections.abc import Mapping
from fractions import Fraction
from typing import cast

from msgspec.structs import replace

from gateway.billing import money
from gateway.billing.pricing import time_prices, vendor_prices
from gateway.billing.pricing.price_config import CatalogPrices, PriceConfig, of_units, times, units_of
from gateway.billing.pricing.prices import SAME_TIER, Prices, by_unit, scale, with_units
from gateway.billing.pricing.units import MEDIA, MILLION, TOKEN_BUCKETS, TOKEN_DETAILS
from gateway.protocol.media_output import has_image_unit

_TOKENS = (*TOKEN_BUCKETS, *TOKEN_DETAILS)
Factors = Mapping[str, Fraction]


def for_model(
    own: PriceConfig,
    facts: CatalogPrices,
    fallback: PriceConfig,
    policy: Fraction,
    *,
    needs_output: bool,
    model: str = "",
    vendor: str = "",
    kind: str = "",
) -> Prices | None:
    """The prices that customers pay at a target, with those of its service tiers and the upstream's cost.

    `policy` is the site's multiplier of catalog prices, which a markup on the model or its provider replaces.
    """
    listed = vendor_prices.complete(facts.get("prices", {}), model, vendor)
    media = MEDIA.get(kind, ())
    # The catalog has only token prices. It gives a model that is sold by image or by time an output price of 0.
    if media and not Fraction(units_of(listed).get("output", 0)):
        listed = {}
    needs_output |= bool(media)
    own_unit = any(unit.startswith(media) for unit in units_of(own))  # which replaces the catalog's token prices
    sold = {} if own_unit or "catalog_prices" in (*own, *fallback) else listed
    percent = own.get("markup") or fallback.get("markup")
    markup = policy if percent is None else 1 + Fraction(percent) / 100
    charged = resolve(own, _marked_up(sold, markup), fallback, needs_output=needs_output, media=media)
    if charged is None:
        return None
    is_catalogs = bool(sold) and own.keys().isdisjoint(("input", "output"))
    own_cost = own.get("upstream_cost", {})
    cost = resolve(own_cost, listed, fallback.get("upstream_cost", {}), needs_output=needs_output, media=media)
    modes = {name: _factors(mode, listed) for name, mode in facts.get("modes", {}).items() if mode and listed}
    in_fallback, in_own = (
        {name: dict.fromkeys(_TOKENS, Fraction(factor)) for name, factor in config.get("service_tiers", {}).items()}
        for config in (fallback, own)
    )
    if cost:
        # A tool whose cost is not known is taken to cost what it sells for.
        fees = {name: price for name, price in by_unit(charged).items() if name == "search" or name.startswith("tool.")}
        cost = _with_service_tiers(_with_missing(cost, fees), modes, in_own, in_fallback)
        cost = replace(cost, periods=_periods(None if own_cost else listed.get("time_prices")))
    hours = (
        own.get("time_prices") or fallback.get("time_prices") or (listed.get("time_prices") if is_catalogs else None)
    )
    return replace(
        _with_service_tiers(charged, in_own, modes, in_fallback),
        upstream=cost,
        periods=_periods(hours),
        markup=round(markup * MILLION) if is_catalogs else None,
    )


def meant_for(kind: str, own: PriceConfig) -> PriceConfig:
    """A chat model's or pattern's own prices in a call of another kind. Those for text pay for no image or sound."""
    marks = (*MEDIA.get(kind, ()), "output_image", "output_audio", "input_audio")
    if kind not in MEDIA or any(unit.startswith(marks) for unit in units_of(own)):
        return own
    return cast(PriceConfig, {name: value for name, value in own.items() if name in ("markup", "catalog_prices")})


def resolve(
    own: PriceConfig,
    catalog: PriceConfig,
    fallback: PriceConfig,
    *,
    needs_output: bool = True,
    media: tuple[str, ...] = (),
) -> Prices | None:
    """Each price is the model's own, else the catalog's, else the provider's. None if a request could go unpaid.

    A price in one of the `media` units can stand in for token prices.
    """
    mine = units_of(own)
    prices = _beside(mine, units_of(catalog))
    uses_fallback = "input" not in prices and not _pays_for_a_call(mine, media)
    # The provider's token prices and tiers belong with its input price, not with another.
    if media:  # nor are they prices of images or sound
        fallback = of_units({unit: price for unit, price in units_of(fallback).items() if unit.startswith(media)})
    others = {unit: price for unit, price in units_of(fallback).items() if unit == "output" or _is_extra(unit)}
    prices = (units_of(fallback) if uses_fallback else others) | prices
    prices |= _at_own_price(mine, units_of(catalog), prices)
    outputs = ("output", "output_image", "output_audio") if media else ("output",)
    has_tokens = "input" in prices and (not needs_output or any(unit in prices for unit in outputs))
    if not (has_tokens or _pays_for_a_call(prices, media)):
        return None
    base = _build(prices)
    if long_context := own.get("long_context") or (fallback.get("long_context") if uses_fallback else None):
        tiers = [(tier["above"], _own_tier(base, tier)) for tier in long_context]
    else:
        listed = catalog.get("tiers", ()) if own.keys().isdisjoint(("input", "output")) else ()
        inherited = {unit: price for unit, price in prices.items() if unit not in (*TOKEN_BUCKETS, "reasoning")}
        tiers = [(tier["above"], _build(inherited | _beside(mine, units_of(tier)))) for tier in listed]
    return replace(base, tiers=tuple(tiers))


def _beside(own: dict[str, str], listed: dict[str, str]) -> dict[str, str]:
    """Add to the operator's prices those of the catalog's that they leave open and do not contradict."""

    def applies(unit: str) -> bool:
        bucket = "input" if unit.startswith("cache") else TOKEN_DETAILS.get(unit, "")
        if unit == "output_image" and has_image_unit(own):
            return False
        if unit == "cache_write_long" and "cache_write" in own:
            return False
        if bucket not in own:
            return True
        if not Fraction(own[bucket]) or unit == "reasoning":  # what the operator made free is free
            return False
        return unit not in TOKEN_DETAILS or Fraction(listed[unit]) > Fraction(own[bucket])

    return {unit: price for unit, price in listed.items() if applies(unit)} | own


def _at_own_price(own: dict[str, str], listed: dict[str, str], known: dict[str, str]) -> dict[str, str]:
    """Sound and images whose catalog price gave way to the operator's for all tokens. They stay on sale, at that."""
    by_image = has_image_unit(known)
    return {
        unit: own[bucket]
        for unit, bucket in TOKEN_DETAILS.items()
        if unit in listed and unit not in known and _is_extra(unit) and not (unit == "output_image" and by_image)
        if bucket in own
    }


def _pays_for_a_call(prices: Mapping[str, str], media: tuple[str, ...]) -> bool:
    """Whether a price in another unit can stand in for token prices."""
    return any(unit == "request" or unit.startswith(media) for unit in prices)


def _is_extra(unit: str) -> bool:
    """Whether a unit is something that a request orders beside its tokens."""
    return unit in ("search", "input_audio", "output_audio", "output_image") or unit.startswith(("tool.", "image"))


def _build(prices: Mapping[str, str]) -> Prices:
    given = {unit: int(Fraction(price) * money.NANO) for unit, price in prices.items()}
    fresh = given.get("input", 0)
    write = given.get("cache_write", fresh)
    if given.get("reasoning") == given.get("output"):
        given.pop("reasoning", None)  # so that it takes no line of its own
    return with_units(Prices(fresh, fresh, write, write, 0), given)


def _with_missing(prices: Prices, more: Mapping[str, int]) -> Prices:
    tiers = tuple((above, _with_missing(tier, more)) for above, tier in prices.tiers)
    return replace(with_units(prices, {**more, **by_unit(prices)}), tiers=tiers)


def _own_tier(base: Prices, tier: PriceConfig) -> Prices:
    """One of the operator's long-context tiers. Token prices that it leaves out rise with its input price."""
    given = {unit: money.parse(price) for unit, price in units_of(tier).items()}
    if not base.input:
        return _with_missing(_build(units_of(tier)), by_unit(base))
    return with_units(scale(base, dict.fromkeys(_TOKENS, Fraction(given["input"], base.input))), given)


def _factors(mode: PriceConfig, base: PriceConfig) -> Factors:
    """A catalog mode as multiples of the base prices, so that it carries over to other prices and to long prompts."""
    usual = units_of(base)
    known = {unit: Fraction(price) / Fraction(usual[unit]) for unit, price in units_of(mode).items() if unit in usual}
    return {unit: known.get(unit) or known.get(TOKEN_DETAILS.get(unit, "")) or known["input"] for unit in _TOKENS}


def _with_service_tiers(prices: Prices, *sources: Mapping[str, Factors]) -> Prices:
    """Add the service tiers' prices. The first source to price a tier, under either of its names, decides."""
    chosen: dict[str, Factors] = {}
    for source in sources:
        chosen |= {name: f for name, f in source.items() if name not in chosen and SAME_TIER.get(name) not in chosen}
    return replace(prices, service_tiers=tuple((name, scale(prices, factors)) for name, factors in chosen.items()))


def _periods(stored: str | None) -> tuple[time_prices.Period, ...]:
    return time_prices.parse(stored) if stored else ()


def _marked_up(config: PriceConfig, factor: Fraction) -> PriceConfig:
    if factor == 1:
        return config
    raised = of_units({unit: times(price, factor) for unit, price in units_of(config).items()})
    return {**config, **raised, "tiers": [_marked_up(tier, factor) for tier in config.get("tiers", ())]}
