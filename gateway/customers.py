"""What commands, the admin API and pages do with an account or a key. Each change is all or nothing."""

from typing import Any

from gateway.billing import limits as limiting
from gateway.billing.pricing import prices
from gateway.protocol.types import ModelCard
from gateway.routing import table
from gateway.routing.table import RoutingTable
from models import ApiKey, User


def price_list(user_id: int | None = None, key_id: int | None = None) -> list[dict[str, Any]]:
    """The models that a user may use, at that user's prices. With no user, all of them at the list price."""
    user = None if user_id is None else User.get_by_id(user_id)
    key_limits = None if key_id is None else ApiKey.get_by_id(key_id).limits
    scopes = limiting.scopes(user.id, user.limits, key_id or 0, key_limits) if user else ()
    multiplier = user.group.multiplier if user and user.group else prices.MILLION
    routing = table.latest()
    listed = []
    for card in cards(routing, scopes):
        targets = routing.route(card.name, card.kind).targets
        offered = [target.prices for target in targets if target.upstream.active and target.prices]
        shown = [prices.show(prices.multiply(offer, multiplier)) for offer in offered]
        if shown or user is None or user.unlimited:
            listed.append(
                {
                    "model": card.name,
                    "kind": card.kind,
                    "context_window": card.context_window,
                    "output_limit": card.output_limit,
                    "prices": shown[0] if shown else None,
                    "other_prices": [sheet for at, sheet in enumerate(shown) if sheet not in shown[:at]][1:],
                }
            )
    return listed


def cards(routing: RoutingTable, scopes: tuple[limiting.Scope, ...]) -> list[ModelCard]:
    """The models that these limits allow."""
    return [card for card in routing.cards() if limiting.allows(scopes, routing.route(card.name, card.kind).name)]
