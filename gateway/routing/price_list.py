"""The models that a customer may use, and what each costs them."""

from typing import Any, TypedDict

from gateway.billing import limits
from gateway.billing.pricing import prices
from gateway.protocol.types import ModelCard
from gateway.routing import table
from gateway.routing.table import RoutingTable
from models import ApiKey, User


class PriceListRow(TypedDict):
    model: str
    kind: str
    context_window: int | None
    output_limit: int | None
    prices: dict[str, Any] | None  # of the first target
    other_prices: list[dict[str, Any]]  # of fallbacks that cost something else


def price_list(user_id: int | None = None, key_id: int | None = None) -> list[PriceListRow]:
    """The models that a user may use, at that user's prices. With no user, all of them at the list price."""
    user = None if user_id is None else User.get_by_id(user_id)
    key_limits = None if key_id is None else ApiKey.get_by_id(key_id).limits
    scopes = limits.scopes(user.id, user.limits, key_id or 0, key_limits) if user else ()
    multiplier = user.group.multiplier if user and user.group else prices.MILLION
    routing = table.latest()
    rows = []
    for card in cards(routing, scopes):
        targets = routing.route(card.name, card.kind).targets
        offered = [target.prices for target in targets if target.upstream.active and target.prices]
        shown = [prices.show(prices.multiply(offer, multiplier)) for offer in offered]
        if shown or user is None or user.unlimited:
            rows.append(
                PriceListRow(
                    model=card.name,
                    kind=card.kind,
                    context_window=card.context_window,
                    output_limit=card.output_limit,
                    prices=shown[0] if shown else None,
                    other_prices=[offer for at, offer in enumerate(shown) if offer not in shown[:at]][1:],
                )
            )
    return rows


def cards(routing: RoutingTable, scopes: tuple[limits.Scope, ...]) -> list[ModelCard]:
    """The models that these limits allow."""
    return [card for card in routing.cards() if limits.allows(scopes, routing.route(card.name, card.kind).name)]
