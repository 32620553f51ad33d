"""What one key has spent, and how much more it can spend."""

import time
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct

from gateway.accounts.keys import Caller
from gateway.base import time_zones
from gateway.billing import limits, money
from gateway.billing.plans import allowances
from gateway.store import site_zone
from gateway.usage import rollups
from models import ApiKey


class SpendLimit(NamedTuple):
    name: str
    cap: int
    left: int


class KeyBalance(Struct, frozen=True, kw_only=True):
    """In nano-dollars. Spending is the key's own, since one account's keys may be in different hands."""

    name: str
    left: (
        int | None
    )  # the least of the balance with plans' allowances, and every spend limit; None if nothing bounds it
    spend_limit: SpendLimit | None  # the one with the least left
    spent: int
    spent_today: int
    spent_this_week: int  # since Monday, in the site's time zone
    spent_this_month: int
    models: tuple[str, ...] | None
    expires_at: float | None


def read(caller: Caller) -> KeyBalance:
    key, now = ApiKey.get_by_id(caller.key_id), time.time()
    scopes = limits.scopes(caller.user_id, caller.user_limits, caller.key_id, caller.key_limits)
    spend_limits = [
        SpendLimit(budget.name, getattr(scope.limits, budget.name), max(budget.left, 0))
        for scope in scopes
        for budget in limits.budgets(scope, 0, now)
    ]
    funds = key.user.balance + sum(plan.left for plan in allowances.running(caller.user_id, now))
    bounds = [limit.left for limit in spend_limits] + ([] if caller.unlimited else [max(funds, 0)])
    today, month = limits.period_starts(now)
    return KeyBalance(
        name=key.name or key.hint,
        left=min(bounds, default=None),
        spend_limit=min(spend_limits, key=lambda limit: limit.left, default=None),
        spent=key.spent_total,
        spent_today=_spent_since(caller, today),
        spent_this_week=_spent_since(caller, time_zones.week_start(now, site_zone.get())),
        spent_this_month=_spent_since(caller, month),
        models=next((scope.limits.models for scope in reversed(scopes) if scope.limits.models), None),
        expires_at=min(filter(None, (key.expires_at, key.user.expires_at)), default=None),
    )


def _spent_since(caller: Caller, since: float) -> int:
    rows = rollups.totals(["key"], caller.user_id, since, key_id=caller.key_id)
    return sum(int(Decimal(row["cost"]) * money.NANO) for row in rows)
