"""What commands, the admin API and pages do with an account or a key. Each change is all or nothing."""

from collections.abc import Mapping
from typing import Any

from gateway import store
from gateway.accounts import keys, users
from gateway.base.errors import InputError
from gateway.billing import groups, ledger, money
from gateway.billing import limits as limiting
from gateway.billing.pricing import prices
from gateway.protocol.types import ModelCard
from gateway.routing import table
from gateway.routing.table import RoutingTable
from gateway.usage import rollups
from models import ApiKey, User

# Limits as they were typed, by the names in `limits.NAMES`. None keeps one; a blank or "none" removes it.
Typed = Mapping[str, str | None]
_UNCHANGED: Typed = {}


def add_user(
    name: str,
    *,
    credit: str | None = None,
    unlimited: bool = False,
    group: str | None = None,
    limits: Typed = _UNCHANGED,
) -> User:
    amount = 0 if credit is None else money.parse(credit, "credit")
    if amount and unlimited:
        raise InputError("An unlimited account needs no credit. Give one or the other.")

    def job() -> User:
        user = users.add(name, unlimited=unlimited)
        if amount:
            ledger.adjust(user.id, amount, "opening balance")
        return _set_terms(user, group, limits)

    return store.write(job)


def update_user(
    name: str,
    *,
    rename: str | None = None,
    enabled: bool | None = None,
    unlimited: bool | None = None,
    group: str | None = None,
    limits: Typed = _UNCHANGED,
) -> User:
    return store.write(
        lambda: _set_terms(users.update(name, rename=rename, enabled=enabled, unlimited=unlimited), group, limits)
    )


def remove_user(name: str) -> None:
    def job() -> None:
        rollups.forget(users.find(name).id)
        users.remove(name)

    store.write(job)


def add_key(user: User, name: str = "", limits: Typed = _UNCHANGED) -> str:
    """The new key. It cannot be shown again."""

    def job() -> str:
        key = keys.add(user, name)
        limiting.change(keys.find(key), limits)
        return key

    return store.write(job)


def update_key(
    key: ApiKey, *, name: str | None = None, enabled: bool | None = None, limits: Typed = _UNCHANGED
) -> None:
    def job() -> None:
        keys.update(key, name=name, enabled=enabled)
        limiting.change(key, limits)

    store.write(job)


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


def _set_terms(user: User, group: str | None, limits: Typed) -> User:
    if group is not None:
        groups.assign(user, group)
    limiting.change(user, limits)
    return user
