"""Takes from a reply what the vendor says that it charges. The operator needs the figure, and no client may see it."""

from decimal import ROUND_CEILING, Decimal, InvalidOperation
from typing import Any

from gateway.protocol.wire import Json

# The fields of a reply, a chunk or a message in which vendors put a cost.
PLACES = frozenset(("usage", "usageMetadata", "provider_metadata", "providerMetadata", "cost", "cost_details"))
_MAX_DOLLARS = 1_000  # no one request costs more, so a larger figure is a mistake or another currency
_TICKS = 10**10  # xAI's, in a dollar
_NANO = 10**9


def take(holder: Json) -> int | None:
    """Remove every cost from an object of a reply, and return the vendor's charge in nano-dollars, if it gives one."""
    figures = []
    for place in PLACES.intersection(holder):
        if place.startswith("cost"):
            del holder[place]  # its currency is not known
        elif type(section := holder[place]) is dict:
            figures.append(_charge(section["gateway"] if type(section.get("gateway")) is dict else section))
            _remove_costs(section)
    dollars = max((figure for figure in figures if figure is not None), default=None)
    return None if dollars is None else int((dollars * _NANO).to_integral_value(ROUND_CEILING))


def _charge(counts: Json) -> Decimal | None:
    given = counts.get("cost", counts.get("estimated_cost"))
    cost = _number(given.get("total_cost") if type(given) is dict else given)
    if counts.get("is_byok") is True:
        # With the operator's own key behind a router, `cost` is only the router's fee.
        details = counts["cost_details"] if type(counts.get("cost_details")) is dict else {}
        if behind := _number(details.get("upstream_inference_cost")) or _number(counts.get("market_cost")):
            return (cost or 0) + behind
    if ticks := _number(counts.get("cost_in_usd_ticks"), _MAX_DOLLARS * _TICKS):  # zero means that it was not counted
        return cost or ticks / _TICKS
    return cost


def _number(value: Any, high: int = _MAX_DOLLARS) -> Decimal | None:
    if type(value) not in (int, float, str):
        return None
    try:
        number = Decimal(str(value))  # a float prints as the digits that it was read from
    except InvalidOperation:
        return None
    return number if number.is_finite() and 0 <= number <= high else None


def _remove_costs(node: Any) -> None:
    if type(node) is dict:
        for key in [key for key in node if "cost" in key.lower() or key == "is_byok"]:
            del node[key]
    for child in node.values() if type(node) is dict else node:
        if type(child) is dict or type(child) is list:
            _remove_costs(child)
