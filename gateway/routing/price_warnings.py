"""Warnings of prices that lose money or switch something off, for commands, the console, the admin API and alerts."""

from collections.abc import Iterator
from fractions import Fraction

from gateway.base.messages import Message
from gateway.billing import money
from gateway.billing.pricing import prices, resolution, time_prices, units
from gateway.billing.pricing.prices import Prices
from gateway.protocol.media_output import has_image_unit
from gateway.routing.table import Route, RoutingTable

_MAX_FOR_PROVIDER = 10
_FLAT_FEES = ("request", "image", "minute", "character")
_FALLBACK = Message("The fallback price", code="price.fallback")
_RAISE_ALL = "Raise it, or leave the prices to the catalog and set --markup, which raises them all at once."


def for_route(name: str, route: Route) -> list[Message]:
    notes = []
    for target in route.targets:
        if target.prices:
            notes += _for_prices(name, target.upstream.name, target.prices)
            if route.web_search and target.prices.search is None:
                notes.append(
                    Message(
                        "{name} has no search price, so only unlimited accounts get web search.",
                        code="target_has_no_search_price",
                        hint="Set --search-price.",
                        name=name,
                    )
                )
    return notes


def for_provider(provider_id: int, table: RoutingTable) -> list[Message]:
    """Warnings of a provider's fallback prices, and of its models, since its markup, hours and cost reach those too."""
    upstream = table.upstreams.get(provider_id)
    if upstream is None:
        return []
    fallback = resolution.for_model({}, {}, upstream.prices, Fraction(1), needs_output=False)
    priced = [(_FALLBACK, fallback), *((name, target.prices) for name, target in table.served_by(upstream))]
    notes = [note for name, sold in priced if sold for note in _for_prices(name, upstream.name, sold)]
    return notes[:_MAX_FOR_PROVIDER]


def below_cost(name: str, provider: str, sold: Prices) -> Message | None:
    """Names the prices that are below the vendor's, in the first tier or period in which any is."""
    for when, price, cost in _cases(sold, sold.upstream) if sold.upstream else ():
        if losses := ", ".join(_losses(price, cost)):
            return Message(
                "{name} sells below its cost at {provider}{when}: {losses}.",
                code="price.below_cost",
                name=name,
                provider=provider,
                when=when,
                losses=losses,
            )
    return None


def _for_prices(name: str, provider: str, sold: Prices) -> list[Message]:
    return [note for check in (below_cost, _cheap_cache_write) if (note := check(name, provider, sold))]


def _cheap_cache_write(name: str, provider: str, sold: Prices) -> Message | None:
    """Warns that asking for a cache write would be a discount, unless the vendor's own prices are like that."""
    if sold.upstream and sold.upstream.cache_write < sold.upstream.input:
        return None
    for tier in (sold, *(tier for _, tier in sold.tiers)):
        if (write := min(tier.cache_write, tier.cache_write_long)) < tier.input:
            return Message(
                "{name} charges less for a cache write (${write}) than for input (${input}) at {provider}.",
                code="price.cache_write_below_input",
                hint=_RAISE_ALL,
                name=name,
                provider=provider,
                write=money.show(write),
                input=money.show(tier.input),
            )
    return None


def _cases(sold: Prices, cost: Prices) -> Iterator[tuple[str, Prices, Prices]]:
    """The price and the cost for each service tier, prompt size and period, with the words for that case."""
    moments = time_prices.edges((*sold.periods, *cost.periods))
    factors = {(sold.time_multiplier(moment), cost.time_multiplier(moment)) for moment in moments}
    sizes = sorted({0, *(above for above, _ in (*sold.tiers, *cost.tiers))})
    for sold_times, cost_times in sorted(factors, key=lambda pair: (pair[0] != pair[1], pair)):
        for tier in dict.fromkeys((None, *(name for name, _ in sold.service_tiers))):
            price = prices.multiply(sold.for_service(tier) or sold, sold_times)
            paid = prices.multiply(cost.for_service(tier) or cost, cost_times)
            for size in sizes:
                yield _when(tier, size, sold_times != cost_times), price.for_prompt(size + 1), paid.for_prompt(size + 1)


def _when(tier: str | None, size: int, in_some_hours: bool) -> Message:
    return Message(
        "{tier}{size}{hours}",
        code="price.when",
        tier=Message(" in the {tier} tier", code="price.in_tier", tier=tier) if tier else "",
        size=Message(" for prompts above {size:,} tokens", code="price.above", size=size) if size else "",
        hours=Message(" in some hours", code="price.in_some_hours") if in_some_hours else "",
    )


def _losses(sold: Prices, cost: Prices) -> Iterator[str]:
    selling = prices.by_unit(sold)
    has_flat_fee = any(price for unit, price in selling.items() if unit.startswith(_FLAT_FEES))
    by_image = sold.of("output_image") is None and has_image_unit(selling)
    for unit in selling | prices.by_unit(cost):
        price, paid = _charged(sold, unit), _charged(cost, unit)
        is_unsold = units.is_tool(unit) and sold.of(unit) is None  # so it never reaches the vendor
        is_paid_otherwise = (has_flat_fee and not price) or (by_image and unit == "output_image")
        if price < paid and not (is_unsold or is_paid_otherwise):
            yield f"{unit} ${money.show(price)} < ${money.show(paid)}"


def _charged(sheet: Prices, unit: str) -> int:
    """What a unit is charged at. Tokens with no price of their own have their bucket's."""
    price = sheet.of(unit)
    return (sheet.of(units.TOKEN_DETAILS.get(unit, unit)) or 0) if price is None else price
