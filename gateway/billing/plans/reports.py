"""Plans and subscriptions as commands, pages and the admin API show them. Money and times are text."""

import time
from collections.abc import Iterable
from typing import TypedDict, cast

from peewee import JOIN, fn

from gateway.base.parsing import timestamp
from gateway.billing import money
from gateway.billing.plans import allowances, terms
from gateway.billing.plans.windows import Window
from models import Group, Plan, Subscription, User


class PlanRow(TypedDict):
    id: int
    name: str
    price: str
    days: str
    allowances: dict[str, str]  # dollars by window
    models: list[str] | None
    group: str | None
    enabled: bool
    on_sale: bool
    fingerprint: str


class WindowRow(TypedDict):
    window: str
    allowance: str
    used: str
    left: str
    used_percent: int
    resets_at: str | None


class SubscriptionRow(TypedDict):
    id: int
    user: str
    plan: str
    state: str  # waiting, running, ended, refunded or revoked
    starts_at: str
    ends_at: str
    price: str
    refunded: str
    used: str
    models: list[str] | None
    group: str | None
    windows: list[WindowRow]  # while it runs


class SalesRow(TypedDict):
    plan: str
    subscriptions: int
    income: str  # less refunds
    use: str  # at the prices that the balance would have paid
    upstream_cost: str
    margin: str


def plans(plan_id: int | None = None, *, for_customer: bool = False) -> list[PlanRow]:
    """The plans, cheapest first. Customers see only those that are on sale."""
    query = Plan.select(Plan, Group).join(Group, JOIN.LEFT_OUTER)
    found = [(plan, terms.load(plan.terms)) for plan in query if plan_id in (None, plan.id)]
    return [
        {
            "id": plan.id,
            "name": offered.name,
            "price": money.show(offered.price),
            "days": terms.show_days(offered.seconds),
            "allowances": {terms.show_length(seconds): money.show(amount) for seconds, amount in offered.allowances},
            "models": list(offered.models) if offered.models else None,
            "group": plan.group.name if plan.group else None,
            "enabled": plan.enabled,
            "on_sale": is_on_sale(plan),
            "fingerprint": terms.fingerprint(plan),
        }
        for plan, offered in sorted(found, key=lambda pair: (pair[1].price, pair[0].id))
        if is_on_sale(plan) or not for_customer
    ]


def is_on_sale(plan: Plan) -> bool:
    """Whether customers can buy a plan. A free one can only be granted, or its allowances would stack without end."""
    return bool(plan.enabled and terms.load(plan.terms).price)


def subscriptions(
    user_id: int | None = None,
    limit: int = 100,
    *,
    subscription_id: int | None = None,
    before: int | None = None,
    current: bool = False,
) -> list[SubscriptionRow]:
    """Newest first. `current` leaves out those that are over."""
    now, table = time.time(), Subscription
    query = table.select(table, User, Group).join(User).switch(table).join(Group, JOIN.LEFT_OUTER)
    tests = (
        user_id is not None and table.user == user_id,
        subscription_id is not None and table.id == subscription_id,
        before is not None and table.id < before,
        current and (table.ends_at > now) & (table.ends_at > table.starts_at),
    )
    for test in (test for test in tests if test is not False):
        query = query.where(test)
    found = list(query.order_by(table.id.desc()).limit(limit))
    holders = {row.user_id for row in found if row.ends_at > now}
    running = {plan.id: plan.windows for holder in holders for plan in allowances.running(holder, now)}
    return [_subscription(row, running.get(row.id, ()), now) for row in found]


def sales(since: float | None = None, until: float | None = None) -> list[SalesRow]:
    """For each plan, the subscriptions that were bought or granted in a period, and all that they have used."""
    table = Subscription
    sums = (fn.COUNT(table.id), fn.SUM(table.price - table.refunded), fn.SUM(table.used), fn.SUM(table.upstream_cost))
    query = table.select(table.terms, *sums).where(table.created_at >= (since or 0))
    totals: dict[str, list[int]] = {}
    query = query.where(table.created_at < until) if until else query
    for stored, *figures in cast("Iterable[tuple]", query.group_by(table.terms).tuples()):
        kept = totals.setdefault(terms.load(stored).name, [0] * len(figures))
        kept[:] = [total + int(figure) for total, figure in zip(kept, figures, strict=True)]
    return [
        {
            "plan": name,
            "subscriptions": count,
            "income": money.show(income),
            "use": money.show(use),
            "upstream_cost": money.show(cost),
            "margin": money.show(income - cost),
        }
        for name, (count, income, use, cost) in sorted(totals.items())
    ]


def income(since: float) -> str:
    """The prices of the subscriptions that were made since a time, less their refunds."""
    total = Subscription.select(fn.SUM(Subscription.price - Subscription.refunded))
    return money.show(int(total.where(Subscription.created_at >= since).scalar() or 0))


def used_percent(window: Window) -> int:
    return min(100 * window.used // window.amount, 100)


def _subscription(row: Subscription, windows: tuple[Window, ...], now: float) -> SubscriptionRow:
    offered = terms.load(row.terms)
    return {
        "id": row.id,
        "user": row.user.name,
        "plan": offered.name,
        "state": _state(row, now),
        "starts_at": timestamp(row.starts_at),
        "ends_at": timestamp(row.ends_at),
        "price": money.show(row.price),
        "refunded": money.show(row.refunded),
        "used": money.show(row.used),
        "models": list(offered.models) if offered.models else None,
        "group": row.group.name if row.group else None,
        "windows": [*map(_window, windows)],
    }


def _state(row: Subscription, now: float) -> str:
    if row.ends_at > max(now, row.starts_at):
        return "waiting" if row.starts_at > now else "running"
    return "revoked" if row.revoked else "refunded" if row.refunded else "ended"


def _window(window: Window) -> WindowRow:
    return {
        "window": terms.show_length(window.seconds),
        "allowance": money.show(window.amount),
        "used": money.show(window.used),
        "left": money.show(window.left),
        "used_percent": used_percent(window),
        "resets_at": timestamp(window.resets_at + 0.999) if window.resets_at else None,
    }
