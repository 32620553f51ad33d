"""The models that a customer may use, and what each costs them."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict

from gateway.accounts import group_access
from gateway.accounts.group_access import UNGROUPED, Access
from gateway.base import tasks
from gateway.billing import groups as stored_groups
from gateway.billing import limits
from gateway.billing.pricing import prices
from gateway.billing.pricing.prices import Prices
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import ModelCard
from gateway.routing import by_group, kinds, table, wildcards
from gateway.routing.table import Route, RoutingTable
from gateway.routing.targets import Upstream
from models import ApiKey, User


class PriceListRow(TypedDict):
    model: str
    kind: str
    context_window: int | None
    output_limit: int | None
    prices: dict[str, Any] | None  # of the first target
    other_prices: list[dict[str, Any]]  # of fallbacks that cost something else


@dataclass(frozen=True)
class Offer:
    """A name that clients can ask for. One with a star stands for all that fit it and have no offer of their own."""

    card: ModelCard
    serving: str  # the name by which limits judge it
    prices: tuple[Prices, ...]  # of its active targets
    aliases: tuple[str, ...] = ()  # those that lead to `serving`, which limits may name instead


def price_list(user_id: int | None = None, key_id: int | None = None, group: str | None = None) -> list[PriceListRow]:
    """The models that a user may use, at that user's prices: in the group named, else the key's, else the user's.

    With no user it is what the group's own users get, and with no group either, all models at the list price.
    """
    user = None if user_id is None else User.get_by_id(user_id)
    key = None if key_id is None else ApiKey.get_by_id(key_id)
    scopes = limits.scopes(user.id, user.limits, key_id or 0, key.limits if key else None) if user else ()
    return rows_in(_groups(user, key, group), scopes, with_unpriced=user is None or user.unlimited)


def rows_in(
    groups: tuple[Access, ...], scopes: tuple[limits.Scope, ...] = (), *, with_unpriced: bool = False
) -> list[PriceListRow]:
    """The price list of a key that these groups serve."""
    rows = []
    for serving, found in offers_in(table.latest(), groups, scopes):
        card, shown = found.card, [prices.show(prices.multiply(offer, serving.multiplier)) for offer in found.prices]
        if shown or with_unpriced:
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


def cards(
    routing: RoutingTable, scopes: tuple[limits.Scope, ...], groups: tuple[Access, ...] = UNGROUPED
) -> list[ModelCard]:
    """The models that these limits allow in a key's groups."""
    return [found.card for _, found in offers_in(routing, groups, scopes)]


def offers_in(
    routing: RoutingTable, groups: tuple[Access, ...], scopes: tuple[limits.Scope, ...]
) -> Iterator[tuple[Access, Offer]]:
    """What a key's groups offer within these limits, each name with the group that would serve it."""
    for group in groups:
        for found in offers(routing.within(group.providers), scopes + by_group.scopes_of(group)):
            if len(groups) == 1 or by_group.route(routing, groups, found.card.name, found.card.kind)[0] is group:
                yield group, found


def offers(routing: RoutingTable, scopes: tuple[limits.Scope, ...]) -> list[Offer]:
    """All that these limits allow. Limits may name part of a pattern's range, and then that part is listed."""
    known = routing.derived(_all_offers)
    named = dict.fromkeys(name for scope in scopes for name in scope.limits.models or () if name not in known)
    allowed = [found for found in known.values() if limits.allows(scopes, found.serving, found.aliases)]
    if named:
        listed = {found.card.name.casefold() for found in allowed}
        parts = (_open_offer(routing, name) for name in named if name.casefold() not in listed)
        allowed += [found for found in parts if found and limits.allows(scopes, found.serving, found.aliases)]
    return allowed


def card_of(routing: RoutingTable, name: str) -> ModelCard | None:
    """The entry of the model list that has this name."""
    found = routing.derived(_all_offers).get(name)
    return found.card if found else None


def _groups(user: User | None, key: ApiKey | None, name: str | None) -> tuple[Access, ...]:
    named = None if name is None else stored_groups.find(name)
    if user is None:
        return group_access.Groups().access(named.id) if named else UNGROUPED
    if named:
        return group_access.check_allowed(user, named)
    chosen = key.group.id if key and key.group else None
    return group_access.Groups().of_key(user.id, user.group_id, user.plans_until, chosen)


def _all_offers(routing: RoutingTable) -> dict[str, Offer]:
    return tasks.offload(lambda: {found.card.name: found for found in _find_offers(routing)})


def _find_offers(routing: RoutingTable) -> Iterator[Offer]:
    """The models, then the catalog's models that a pattern or a prefix rule reaches, then the patterns themselves."""
    for card in routing.cards():
        route = routing.route(card.name, card.kind)
        yield Offer(card, route.name, _prices_of(route), route.aliases)
    ranges = [(f"{prefix}*", upstream) for prefix, upstream in routing.prefixes()]
    patterns = [name for name in routing.mappings if "*" in name]
    for pattern in patterns:
        with suppress(GatewayError):
            route = routing.route(pattern, routing.kind_of(pattern))
            ranges += [(pattern, target.upstream) for target in route.targets if target.named_by_client]
    reached = sorted({name for pattern, upstream in ranges for name in _catalog_names(upstream, pattern)})
    taken = {name.casefold() for name in routing.mappings}
    others = [name for name in (*reached, *(pattern for pattern, _ in ranges)) if name.casefold() not in taken]
    yield from filter(None, (_open_offer(routing, name) for name in dict.fromkeys((*others, *patterns))))


def _catalog_names(upstream: Upstream, pattern: str) -> Iterator[str]:
    """The names that fit a pattern, of the models that the catalog shows at a provider, or else at their makers."""
    for listed in (upstream.listings or upstream.makers).values():
        spellings = (listed.model, listed.model.rpartition("/")[2])
        if listed.kind in kinds.KINDS and (name := next((n for n in spellings if wildcards.matches(pattern, n)), None)):
            yield name


def _open_offer(routing: RoutingTable, name: str) -> Offer | None:
    """The offer for a name that a pattern or a prefix rule serves, if it has a price there."""
    try:
        route = routing.route(name, routing.kind_of(name))
    except GatewayError:
        return None
    # The catalog's spelling of a model that the operator added is that model, and is listed already.
    is_open = route.tier == "prefix" or "*" in name or route.name == name
    if route.tier == "default" or not is_open or not (priced := _prices_of(route)):
        return None
    profile, now = route.targets[0].profile, datetime.fromtimestamp(int(time.time()), UTC)
    card = ModelCard(name, now, profile.context_window, profile.output_limit, route.kind)
    return Offer(card, route.name, priced, route.aliases)


def _prices_of(route: Route) -> tuple[Prices, ...]:
    return tuple(target.prices for target in route.targets if target.upstream.active and target.prices)
