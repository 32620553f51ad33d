"""Spending plans' allowances: what a hold may count on, and what a settlement takes before the balance pays.

Every use is a row of the append-only `plan_uses`, and moves its subscription's total. A window keeps what that total
was when it began.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec import Struct

from gateway import store
from gateway.base import parsing
from gateway.base.messages import Message
from gateway.billing import limits, money
from gateway.billing.limits import Budget
from gateway.billing.plans import terms, windows
from gateway.billing.plans.terms import Terms
from gateway.billing.plans.windows import Window
from gateway.store import site_zone

# What a hold counts on. Its charge is paid by the same, whatever the customer buys or switches in between.
BALANCE, PLANS, BOTH = "balance", "plans", "both"
_COLUMNS = """SELECT subscriptions.id, terms, subscriptions.starts_at, ends_at, seconds, plan_windows.starts_at,
                  used - used_before
              FROM subscriptions LEFT JOIN plan_windows ON subscription_id = subscriptions.id"""
_RUNNING = f"""{_COLUMNS} WHERE user_id = ? AND ends_at > ? AND subscriptions.starts_at <= ?
               AND ends_at > subscriptions.starts_at ORDER BY ends_at, subscriptions.id"""
_HELD = """SELECT model, paid_by, SUM(amount) FROM holds WHERE user_id = ? AND id <> ?
           GROUP BY model, paid_by ORDER BY model, paid_by"""
_ALIASES = """WITH RECURSIVE aliases (name) AS (
                  SELECT name FROM mappings WHERE alias_of = ?
                  UNION SELECT mappings.name FROM mappings JOIN aliases ON alias_of = aliases.name
              ) SELECT name FROM aliases"""
_USE_WINDOW = """INSERT INTO plan_windows (subscription_id, seconds, starts_at, used_before) VALUES (?, ?, ?, ?)
                 ON CONFLICT (subscription_id, seconds)
                 DO UPDATE SET starts_at = excluded.starts_at, used_before = excluded.used_before"""


class Allowance(Struct, frozen=True):
    """A subscription that is running, with each of its windows."""

    id: int
    terms: Terms
    windows: tuple[Window, ...]

    @property
    def left(self) -> int:
        return min(window.left for window in self.windows)


Shares = list[tuple[Allowance, int]]  # what each pays of one charge


def running(user_id: int, now: float, since: float | None = None) -> list[Allowance]:
    """An account's running subscriptions, by their ends. `since` adds those that have ended after that time."""
    found = store.rows(_RUNNING, (user_id, now if since is None else since, now))
    return [_allowance(list(rows), now) for _, rows in groupby(found, key=lambda row: row[0])]


def paying_for(plans: list[Allowance], model: str) -> list[Allowance]:
    """The plans that list a model, or an alias that leads to it."""
    if all(limits.is_listed(plan.terms.models, model) for plan in plans):
        return plans
    aliases = [name for (name,) in store.rows(_ALIASES, (model,))]
    return [plan for plan in plans if limits.has_model(plan.terms.models, model, aliases)]


def budget(user_id: int, model: str | None, except_request: str, now: float) -> Budget | None:
    """The allowances and the balance as one budget for a model, or for any. None if no plan is running."""
    plans = running(user_id, now)
    account = store.rows("SELECT balance, plan_overflow FROM users WHERE id = ?", (user_id,)) if plans else []
    if not account:
        return None
    [(balance, overflow)] = account
    free, on_balance = _after_holds(plans, store.rows(_HELD, (user_id, except_request)))
    covering = plans if model is None else paying_for(plans, model)
    uses_balance = bool(overflow) or not covering
    counts_balance = uses_balance or model is None  # which may turn out to be one that no plan lists
    return Budget(
        left=sum(plan.left for plan in covering) + (balance if counts_balance else min(balance, 0)),
        held=sum(plan.left - free[plan.id] for plan in covering) + (on_balance if counts_balance else 0),
        allowances=tuple(plan.windows for plan in covering),
        uses_balance=uses_balance,
    )


def payers(budgets: Iterable[Budget]) -> str:
    """What a hold on these budgets is paid by."""
    return next((BOTH if found.uses_balance else PLANS for found in budgets if found.allowances), BALANCE)


def free_balance(user_id: int, now: float) -> int:
    """The balance, less what open requests may take from it."""
    [(balance,)] = store.rows("SELECT balance FROM users WHERE id = ?", (user_id,))
    return balance - _after_holds(running(user_id, now), store.rows(_HELD, (user_id, "")))[1]


def shares(user_id: int, model: str, cost: int, paid_by: str | None, began: float, now: float) -> Shares:
    """What plans pay of a charge whose hold is released. One that has ended since the request began still pays."""
    if paid_by == BALANCE:
        return []
    held_plans, others = running(user_id, now, began), store.rows(_HELD, (user_id, ""))
    plans, rest = paying_for(held_plans, model), cost
    paying = {plan.id: 0 for plan in plans}
    # What no other request counts on goes first, since another's model may have no second plan to turn to.
    # What is held for a request that the balance may not pay is never taken.
    for respected in (others, [hold for hold in others if hold[1] == PLANS]):
        most = _after_holds(held_plans, respected)[0]
        for plan in plans:
            taken = min(rest, max(most[plan.id] - paying[plan.id], 0))
            paying[plan.id], rest = paying[plan.id] + taken, rest - taken
    # A customer who keeps the balance out of it is not charged for the error in the last request's hold.
    if plans and paid_by == PLANS:
        paying[plans[-1].id] += rest
    return [(plan, paying[plan.id]) for plan in plans if paying[plan.id]]


def take(paying: Shares, reference: str, cost: int, upstream_cost: int, now: float) -> None:
    """Record the shares of a charge that has just been posted. Call inside the same write."""
    for plan, amount in paying:
        [(total,)] = store.rows(
            "UPDATE subscriptions SET used = used + ?, upstream_cost = upstream_cost + ? WHERE id = ? RETURNING used",
            (amount, upstream_cost * amount // cost, plan.id),
        )
        store.execute(
            "INSERT INTO plan_uses (subscription_id, total, reference, amount, created_at) VALUES (?, ?, ?, ?, ?)",
            (plan.id, total, reference, amount, now),
        )
        for window in plan.windows:
            if not window.used:
                store.execute(_USE_WINDOW, (plan.id, window.seconds, window.starts_at or now, total - amount))


def refill(subscription_id: int) -> None:
    """Make a subscription's allowances whole, and leave their times alone. Call inside a write."""
    store.execute(
        """UPDATE plan_windows SET used_before = (SELECT used FROM subscriptions WHERE id = subscription_id)
           WHERE subscription_id = ?""",
        (subscription_id,),
    )


def spent_window(allowances: Sequence[Sequence[Window]], needed: int) -> Window | None:
    """The window whose reset lets a request through soonest. None if no allowance is too low for it."""
    lasts = []
    for own in allowances:
        if low := [window for window in own if window.left < needed]:
            lasts.append(max(low, key=lambda window: _when(window, needed)))
    return min(lasts, key=lambda window: _when(window, needed), default=None)


def total_left(allowances: Sequence[Sequence[Window]]) -> int:
    return sum(min(window.left for window in own) for own in allowances)


def refusal(window: Window, needed: int, uses_balance: bool) -> tuple[Message, float | None]:
    """What to tell a customer whose allowance is too low, and when it resets if that would help."""
    resets_at = window.resets_at if needed <= window.amount else None
    if resets_at:
        when = Message(
            "It resets at {time}.", code="limit_resets", time=parsing.timestamp(resets_at + 0.999, site_zone.get())
        )
    elif needed > window.amount:
        when = Message("That is more than the whole allowance.", code="above_allowance")
    else:
        when = Message("It does not reset before the plan ends.", code="allowance_final")
    if uses_balance:
        remedy = Message("Add credit to go on now.", code="allowance_add_credit")
    else:
        remedy = Message("To go on now, let your balance pay: see Plans in the console.", code="allowance_use_balance")
    message = Message(
        "The {window} allowance of the plan {plan} has ${left} left, and this request needs at least ${needed}. "
        "{when} {remedy}",
        code="allowance_spent",
        window=terms.show_length(window.seconds),
        plan=window.plan,
        left=money.show(window.left),
        needed=money.show(needed),
        when=when,
        remedy=remedy,
    )
    return message, resets_at


def mismatches() -> list[tuple[str, str, int, int]]:
    """The plans' totals that differ from the sum of their uses, each as account, total's name, value and sum.

    One statement reads them all, so that they are right under load.

    The use with which a subscription was imported is no request's, and so has no charge.
    """
    uses = "SELECT COALESCE(SUM(amount), 0) FROM plan_uses WHERE subscription_id = subscriptions.id"
    found = store.rows(
        f"""SELECT name, what, kept, total FROM (
                SELECT user_id, 'subscription ' || id AS what, used AS kept, ({uses}) AS total FROM subscriptions
                UNION ALL
                SELECT user_id, 'a window of subscription ' || id, used_before, ({uses} AND total <= used_before)
                FROM plan_windows JOIN subscriptions ON id = subscription_id
                UNION ALL
                SELECT user_id, 'charges paid by plans', SUM(kept), SUM(total) FROM (
                    SELECT user_id, allowance AS kept, 0 AS total FROM credit_transactions
                    WHERE allowance <> 0 AND user_id IN (SELECT user_id FROM subscriptions)
                    UNION ALL
                    SELECT user_id, 0, amount FROM plan_uses JOIN subscriptions ON id = subscription_id
                    WHERE SUBSTR(plan_uses.reference, 1, 8) = 'request:'
                ) AS both_sides GROUP BY user_id
            ) AS totals JOIN users ON users.id = user_id WHERE kept <> total ORDER BY users.id, what"""
    )
    return [(name, what, int(kept), int(total)) for name, what, kept, total in found]


def _after_holds(plans: list[Allowance], holds: Iterable[tuple]) -> tuple[dict[int, int], int]:
    """What each allowance would have left if these holds were settled in full, and what the balance would pay."""
    free, on_balance = {plan.id: plan.left for plan in plans}, 0
    claims = [(by, [] if by == BALANCE else paying_for(plans, model), int(amount)) for model, by, amount in holds]
    # Those with the fewest ways to be paid go first.
    for _, covering, rest in sorted(claims, key=lambda claim: (claim[0] != PLANS, len(claim[1]))):
        for plan in covering:
            taken = min(rest, free[plan.id])
            free[plan.id], rest = free[plan.id] - taken, rest - taken
        on_balance += rest
    return free, on_balance


def _when(window: Window, needed: int) -> float:
    return window.resets_at if window.resets_at and needed <= window.amount else float("inf")


def _allowance(rows: list[tuple], now: float) -> Allowance:
    subscription_id, stored, begins, ends = rows[0][:4]
    offered, last = terms.load(stored), {seconds: (start, used) for *_, seconds, start, used in rows}

    def window(seconds: int, amount: int) -> Window:
        last_start, used = last.get(seconds, (None, 0))
        start = windows.start_of(seconds, (begins, ends), last_start, now)
        return Window(
            plan=offered.name,
            seconds=seconds,
            amount=amount,
            used=used if start == last_start else 0,
            starts_at=start,
            resets_at=start and windows.reset_of(seconds, start, ends),
        )

    return Allowance(subscription_id, offered, tuple(window(*allowance) for allowance in offered.allowances))
