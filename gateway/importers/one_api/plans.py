"""new-api's plans, each with one allowance and one period, and the subscriptions that are running."""

import time
from collections import defaultdict

from msgspec.structs import replace

from gateway.base.parsing import DAY
from gateway.billing import money
from gateway.billing.plans.terms import MAX_DAYS, Terms
from gateway.importers.databases import Database
from gateway.importers.one_api import tables
from gateway.importers.one_api.options import Options
from gateway.importers.report import Report, Topic
from gateway.importers.site import Account, Plan, Site, Subscription

_TERMS = {"year": 365 * DAY, "month": 30 * DAY, "day": DAY, "hour": 3600}
_PERIODS = {"daily": DAY, "weekly": 7 * DAY, "monthly": 30 * DAY}
_UNLIMITED = 1_000_000 * money.NANO
_LONGEST = 2**31 - 1  # seconds that a window or a running term may have
_CENT = money.NANO // 100


def read(site: Site, database: Database, options: Options, report: Report) -> list[tables.Subscription]:
    """Add the plans and their running subscriptions to a site, and return the rows of those subscriptions."""
    plans, now = {row.id: row for row in database.rows(tables.Plan) if row.deleted_at is None}, int(time.time())
    site.plans = [_plan(row, options, report) for row in plans.values()]
    running = []
    for row in database.rows(tables.Subscription):
        if row.status == "active" and row.end_time > now and row.deleted_at is None:
            running.append(row)
        else:
            report.note(Topic.DEAD, f"subscription {row.id}", "ended or cancelled; left out")
    site.subscriptions = [_subscription(row, plans.get(row.plan_id), now, options, report) for row in running]
    return running


def apply_to_holders(site: Site, running: list[tables.Subscription]) -> None:
    """Give each subscriber back their own group.

    new-api moves a subscriber into the plan's group and back. Here an account keeps its own meanwhile.
    """
    held = defaultdict(list)
    for row in running:
        held[str(row.user_id)].append(row)
    groups = {account.id: account.group for account in site.accounts if account.id in held}
    site.subscriptions = [
        # An operator may have moved the holder since, and then the plan's group does not hold.
        one if one.group == groups[one.account] else replace(one, group=None)
        for one in site.subscriptions
        if one.account in groups
    ]
    site.accounts = [
        _holder(account, held[account.id]) if account.id in groups else account for account in site.accounts
    ]


def _holder(account: Account, rows: list[tables.Subscription]) -> Account:
    upgrades = sorted((row for row in rows if row.upgrade_group == account.group), key=lambda row: -row.end_time)
    after = next(filter(None, (row.downgrade_group or row.prev_user_group for row in upgrades)), account.group)
    overflow = account.plan_overflow and all(row.allow_wallet_overflow for row in rows)
    return replace(account, group=after, plan_overflow=overflow)


def _plan(row: tables.Plan, options: Options, report: Report) -> Plan:
    wanted = (
        row.custom_seconds if row.duration_unit == "custom" else _TERMS.get(row.duration_unit, 0) * row.duration_value
    )
    seconds = min(max(wanted, 1), MAX_DAYS * DAY)
    is_price = 0 <= row.price_amount <= money.MAX_DOLLARS
    price = round(row.price_amount * 100) * _CENT if is_price else 0
    obstacles = {
        f"its price is in {row.currency}": row.currency.strip().upper() not in ("USD", ""),
        "its price is not a whole number of cents": not is_price or abs(row.price_amount - price / money.NANO) > 1e-7,
        "its term cannot be set here": seconds != wanted,
        "each user could buy it only so many times": row.max_purchase_per_user > 0,
        "it could not be bought with the balance, as any plan can be here": not row.allow_balance_pay,
    }
    differences = {
        f"its allowance had no limit, and is ${_UNLIMITED // money.NANO:,} here": not row.total_amount,
        "a month is 30 days here": row.duration_unit == "month" or row.quota_reset_period == "monthly",
        "new sales refill in steps from the purchase, not by the calendar": row.quota_reset_period in _PERIODS,
        "its period runs from its first use": 0 < _period(row) < DAY,
        "new buyers choose for themselves whether the balance pays after it": not row.allow_wallet_overflow,
        "it is free, and so can only be granted": row.enabled and is_price and not price,
        **{f"it is off sale, because {why}": holds and row.enabled for why, holds in obstacles.items()},
    }
    for difference in filter(differences.get, differences):
        report.note(Topic.PLAN, f"plan {row.title}", difference)
    allowance = (min(_period(row) or seconds, seconds), _allowance(row.total_amount, options))
    return Plan(
        id=str(row.id),
        terms=Terms(name=row.title, price=price, seconds=seconds, allowances=(allowance,)),
        group=row.upgrade_group or None,
        on_sale=row.enabled and not any(obstacles.values()),
    )


def _subscription(
    row: tables.Subscription, plan: tables.Plan | None, now: int, options: Options, report: Report
) -> Subscription:
    starts_at, used = min(row.start_time, now) or now, row.amount_used
    period = _period(plan) if plan and row.next_reset_time > 0 else 0
    if period:
        # The old site resets an allowance only when it is next used, so a reset may be overdue.
        overdue = max((now - row.next_reset_time) // period + 1, 0)
        starts_at, used = min(row.next_reset_time + (overdue - 1) * period, now), 0 if overdue else used
    elif row.next_reset_time > 0:
        report.note(Topic.PLAN, f"subscription {row.id}", "its plan no longer has a period, so it does not refill")
    seconds = min(row.end_time - starts_at, _LONGEST)
    allowance = _allowance(row.amount_total, options)
    return Subscription(
        id=str(row.id),
        account=str(row.user_id),
        plan=str(row.plan_id),
        group=row.upgrade_group or None,
        terms=Terms(
            name=plan.title if plan else f"plan {row.plan_id}",
            price=0,
            seconds=seconds,
            allowances=((period or seconds, allowance),),
        ),
        starts_at=starts_at,
        used=min(max(options.nanos(used), 0), allowance) if row.amount_total else 0,
    )


def _period(plan: tables.Plan) -> int:
    """The seconds after which an allowance refills, or 0."""
    custom = plan.quota_reset_custom_seconds if plan.quota_reset_period == "custom" else 0
    return _PERIODS.get(plan.quota_reset_period, min(max(custom, 0), _LONGEST))


def _allowance(quota: int, options: Options) -> int:
    return min(max(options.nanos(quota), 1), money.MAX_DOLLARS * money.NANO) if quota else _UNLIMITED
