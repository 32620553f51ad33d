"""Refusing a caller who could not be served whatever the request says, before a large body is read.

The key's lookup brings along the figures that tell when to look closer, so a caller in good standing costs no query.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from gateway.accounts.group_access import Access
from gateway.accounts.keys import Caller
from gateway.base import tasks
from gateway.billing import holds, limits, money, rate_limits
from gateway.billing.limits import Budget, Scope
from gateway.billing.plans import allowances
from gateway.billing.pricing import prices, units
from gateway.billing.pricing.prices import Prices
from gateway.protocol.errors import GatewayError
from gateway.relay import admission
from gateway.routing import by_group, table, wildcards
from gateway.routing.table import RoutingTable
from models import PrefixRule

_LOW = money.NANO // 100  # with a cent, one token of any model can be paid for


class _Use(NamedTuple):
    """What an account or a key has used. Any of these may be from a period that is over."""

    daily_spend: int
    monthly_spend: int
    total_spend: int
    requests: int | None
    tokens: int | None


def _use_columns(owners: str, kind: str) -> Iterator[str]:
    yield from (f"{owners}.spent_{period}" for period in ("day", "month", "total"))
    for column in ("requests", "tokens"):
        recent = f"SELECT SUM({column}) FROM rates WHERE owner = '{kind}:' || {owners}.id"
        yield f"CASE WHEN {owners}.limits IS NOT NULL THEN ({recent}) END"


COLUMNS = ("users.balance", *_use_columns("users", "account"), *_use_columns("api_keys", "key"))


def check(caller: Caller, figures: Sequence[Any]) -> None:
    """Raise the refusal that admission would. `figures` are the values of COLUMNS."""
    balance, *used = figures
    use = {"account": _Use(*used[: len(used) // 2]), "key": _Use(*used[len(used) // 2 :])}
    scopes, now = admission.scopes_of(caller), time.time()
    budgets = [] if caller.unlimited or balance >= _LOW else [_funds(caller, balance, now)]
    for scope in scopes:
        if _nearly_spent(scope, use[scope.kind]):
            budgets += limits.budgets(scope, 0, now)
    if budgets:
        _check_credit(caller, scopes, budgets)
    rate_limits.check([scope for scope in scopes if _at_rate_limit(scope, use[scope.kind])], 1, now)


def _funds(caller: Caller, balance: int, now: float) -> Budget:
    """The balance with all of the plans' allowances, as if nothing were held."""
    with_plans = caller.has_plan and allowances.budget(caller.user_id, None, "", now)
    return replace(with_plans, held=0) if with_plans else Budget(balance, 0)


def _nearly_spent(scope: Scope, use: _Use) -> bool:
    caps = ((getattr(scope.limits, name), getattr(use, name)) for name in limits.SPENDS)
    return any(cap is not None and cap - spent < _LOW for cap, spent in caps)


def _at_rate_limit(scope: Scope, use: _Use) -> bool:
    rates = (scope.limits.requests_per_minute, use.requests), (scope.limits.tokens_per_minute, use.tokens)
    return any(most and (count or 0) >= most for most, count in rates)


def _check_credit(caller: Caller, scopes: tuple[Scope, ...], budgets: list[Budget]) -> None:
    """Try the smallest request to the cheapest model that the caller may use."""
    routing = table.current(caller.config_version)
    in_groups = (_cheapest(routing, group, scopes, caller.unlimited) for group in caller.groups)
    if cheapest := min(filter(None, in_groups), key=_least_cost, default=None):
        smallest = holds.HoldRequest(
            request_id="",
            user_id=caller.user_id,
            key_id=caller.key_id,
            unlimited=caller.unlimited,
            model="",
            prompt=1,
            asked=1,
            choices=1,
            fees=_fee(cheapest),
            prices=cheapest,
        )
        holds.affordable_limit(smallest, budgets)


def _cheapest(routing: RoutingTable, group: Access, scopes: tuple[Scope, ...], unlimited: bool) -> Prices | None:
    offers, scopes = routing.within(group.providers).derived(_offers, unlimited), scopes + by_group.scopes_of(group)
    # A pattern stands for names that the limits may allow.
    allowed = (offer for name, aliases, offer in offers if "*" in name or limits.allows(scopes, name, aliases))
    found = next(allowed, None)
    return found and prices.multiply(found, group.multiplier)


def _offers(routing: RoutingTable, unlimited: bool) -> list[tuple[str, tuple[str, ...], Prices]]:
    """Each model with the aliases to it and its prices, cheapest first. Unlimited accounts may use unpriced ones."""
    found = tasks.offload(lambda: list(_all_prices(routing)))
    offers = [(name, aliases, offer or prices.FREE) for name, aliases, offer in found if offer or unlimited]
    return sorted(offers, key=lambda offer: _least_cost(offer[-1]))


def _least_cost(offer: Prices) -> int:
    return offer.input + offer.output + _fee(offer) * prices.MILLION


def _fee(offer: Prices) -> int:
    """The least that a request costs beside its tokens."""
    by_unit = () if offer.input or offer.output else offer.units  # a model that is priced only by image, say
    least = min((price // units.per(unit) for unit, price in by_unit if unit != "request"), default=0)
    return (offer.of("request") or 0) + least


def _all_prices(routing: RoutingTable) -> Iterator[tuple[str, tuple[str, ...], Prices | None]]:
    """Those of every model, and of every name in the catalog that a pattern or a prefix rule may lead to."""
    patterns = [name for name in routing.mappings if "*" in name] + [f"{rule.prefix}*" for rule in PrefixRule.select()]
    listed = {name for host in routing.upstreams.values() for name in (*host.listings, *host.short_names)}
    listed |= {made.model for made in routing.makers.values()}
    matched = [name for name in listed if any(wildcards.matches(pattern, name) for pattern in patterns)]
    for name in (*routing.mappings, *patterns, *matched):
        with suppress(GatewayError):
            route = routing.route(name, routing.kind_of(name))
            yield from ((route.name, route.aliases, one.prices) for one in route.targets if one.upstream.active)
