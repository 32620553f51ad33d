"""Holds: credit that is reserved while a request runs.

A hold is a lease. Its worker renews it, and any worker releases it once it has expired, so a crash frees the
credit without anyone having to know which processes are alive.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from peewee import chunked

from gateway import store
from gateway.base import parsing, tasks
from gateway.base.messages import Message, term
from gateway.billing import limits, money, rate_limits
from gateway.billing.limits import Budget, Scope
from gateway.billing.plans import allowances
from gateway.billing.pricing.prices import MILLION, Prices
from gateway.billing.rate_limits import owner_of
from gateway.protocol.errors import GatewayError
from gateway.protocol.fit import DEFAULT_LIMIT
from gateway.protocol.types import Usage
from gateway.store import local, site_zone

MIN_ROOM = 256
MIN_SHARE = 16_384
ANY_SIZE = 10**9  # tokens, for a prompt that nothing bounds
_RENEW_BATCH = 500
_SPEND_LIMITS = {
    "daily_spend": term("daily spend limit"),
    "monthly_spend": term("monthly spend limit"),
    "total_spend": term("total spend limit"),
}
_FUNDS = """SELECT balance, (SELECT COALESCE(SUM(amount), 0) FROM holds WHERE user_id = users.id AND id <> ?)
            FROM users WHERE id = ?"""
_OPEN = "SELECT key_id, COUNT(*), SUM(amount) FROM holds WHERE user_id = ? AND id <> ? GROUP BY key_id"
_UPSERT = """INSERT INTO holds (id, user_id, key_id, model, amount, paid_by, created_at, expires_at)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET amount = excluded.amount, paid_by = excluded.paid_by"""


class NoCreditError(GatewayError):
    """The balance or a spend limit cannot cover a request at these prices."""


class MustWaitError(Exception):
    """A request would get more room if other requests settled first."""


class _OpenHolds(dict[str, rate_limits.Taken | None]):
    """This worker's holds by request id, each with what it took from the rate limits."""


class Expired(NamedTuple):
    request_id: str
    created_at: float
    user_id: int
    key_id: int
    model: str


class HoldRequest(Struct, frozen=True, kw_only=True):
    """What a request may cost, and whose credit and limits it draws on."""

    request_id: str
    user_id: int
    key_id: int
    unlimited: bool
    model: str
    prompt: int
    asked: int  # output tokens for each choice
    choices: int
    prices: Prices
    scopes: tuple[Scope, ...] = ()
    has_plan: bool = False
    uncapped: bool = False  # nothing limits the output unless the hold does
    can_lower: bool = True  # otherwise all of the output must be covered, as an image's must
    fees: int = 0  # beside the tokens
    unknown_cost: int = 0  # what else it may cost. Unless that much is free, it waits to run alone
    margin: int = 0  # more to hold if it is free
    probably_cached: Callable[[], int] = lambda: 0  # tokens of the prompt; asked only when credit is short


def place(need: HoldRequest, *, may_wait: bool = False) -> int:
    """Check every limit and hold credit, in one write. Returns the output limit that the hold covers.

    A request that has a hold gets it resized. With `may_wait`, MustWaitError is raised if waiting would help.
    """
    mine = local.instance(_OpenHolds)
    is_new = need.request_id not in mine

    def job() -> tuple[int, rate_limits.Taken | None]:
        now = time.time()
        budgets, running = _budgets(need, now)
        waits = may_wait and _gains_by_waiting(need, budgets)
        limit = 0 if waits else affordable_limit(need, budgets)
        taken = _take_rates(need, running, now) if is_new else mine[need.request_id]
        if waits:
            raise MustWaitError  # which undoes what was taken
        held = _amount(need, limit, budgets), allowances.payers(budgets)
        store.execute(_UPSERT, (need.request_id, need.user_id, need.key_id, need.model, *held, now, _expiry(now)))
        return limit, taken

    limit, mine[need.request_id] = store.write(job, durable=False)
    return limit


def must_wait(need: HoldRequest) -> bool:
    """Whether `place` would still make the request wait. It takes no lock."""
    return _gains_by_waiting(need, _budgets(need, time.time())[0])


def funds(user_id: int, except_request: str = "") -> tuple[int, int]:
    """The balance, and how much of it open requests hold."""
    for balance, held in store.rows(_FUNDS, (except_request, user_id)):
        return balance, int(held)
    raise GatewayError(401, Message("This account has been removed.", code="account_removed"))


def affordable_limit(need: HoldRequest, budgets: Sequence[Budget]) -> int:
    """The output limit to hold for. Raises NoCreditError if there is no room for even a short answer."""
    if not budgets:
        return need.asked
    least = _least(need)
    if (limit := _limit(need, budgets)) >= least:
        return limit
    cached = need.probably_cached()
    if spent := [budget for budget in budgets if _room(need, budget.left, cached) < least]:
        raise _spent(max(spent, key=lambda budget: budget.resets_at or float("inf")), _cost(need, least, cached))
    raise NoCreditError(429, _all_held(min(budgets, key=lambda budget: budget.left - budget.held)), retry_after=2)


def release(request_id: str) -> str | None:
    """Delete a hold, and return what it was to be paid by. None if it had expired.

    Call inside a write, and call `stop_renewing` once that is committed.
    """
    found = store.rows("DELETE FROM holds WHERE id = ? RETURNING paid_by", (request_id,))
    return found[0][0] if found else None


def stop_renewing(request_id: str) -> None:
    local.instance(_OpenHolds).pop(request_id, None)


def correct_rates(request_id: str, usage: Usage) -> None:
    """Count a request's true usage in the rate limits, in place of its estimate. Call inside a write."""
    if taken := local.instance(_OpenHolds).get(request_id):
        rate_limits.correct(taken, usage)


def is_open(request_id: str) -> bool:
    """Whether this worker has placed a hold for the request."""
    return request_id in local.instance(_OpenHolds)


def is_alone(request_id: str) -> bool:
    """Whether this worker has no other request open."""
    return local.instance(_OpenHolds).keys() <= {request_id}


def need_attention() -> bool:
    """Whether there is a hold to renew or to release."""
    due, now = "SELECT 1 FROM holds WHERE expires_at < ? OR expires_at > ? LIMIT 1", time.time()
    return bool(local.instance(_OpenHolds) or store.rows(due, (now, _latest_expiry(now))))


def renew() -> None:
    """Extend the leases of this worker's holds. Call inside a write."""
    now = time.time()
    # A dead worker's lease must not last longer because the clock was set back.
    store.execute("UPDATE holds SET expires_at = ? WHERE expires_at > ?", (_expiry(now), _latest_expiry(now)))
    for batch in chunked(list(local.instance(_OpenHolds)), _RENEW_BATCH):
        slots = ", ".join("?" * len(batch))
        store.execute(f"UPDATE holds SET expires_at = ? WHERE id IN ({slots})", (_expiry(now), *batch))


def release_expired() -> list[Expired]:
    """Delete the holds of every worker whose leases have run out. Call inside a write."""
    query = "DELETE FROM holds WHERE expires_at < ? RETURNING id, created_at, user_id, key_id, model"
    return [Expired(*row) for row in store.rows(query, (time.time(),))]


def _budgets(need: HoldRequest, now: float) -> tuple[list[Budget], list[tuple[Scope, int]]]:
    """All that the request draws on, and how many other requests each of its scopes has open."""
    with_plans = need.has_plan and allowances.budget(need.user_id, need.model, need.request_id, now)
    budgets = [] if need.unlimited else [with_plans or Budget(*funds(need.user_id, need.request_id))]
    by_key, running = store.rows(_OPEN, (need.user_id, need.request_id)) if need.scopes else [], []
    for scope in need.scopes:
        own = [row for row in by_key if scope.kind == "account" or row[0] == scope.id]
        running.append((scope, sum(row[1] for row in own)))
        budgets += limits.budgets(scope, sum(int(row[2]) for row in own), now)
    return budgets, running


def _take_rates(need: HoldRequest, running: list[tuple[Scope, int]], now: float) -> rate_limits.Taken | None:
    for scope, count in running:
        if (most := scope.limits.open_requests) and count >= most:
            message = Message(
                "This {owner} may have {most:,} requests open at once. Try again when one has finished.",
                code="too_many_open",
                owner=owner_of(scope),
                most=most,
            )
            raise GatewayError(429, message, code="rate_limit_exceeded", retry_after=2)
    return rate_limits.take(need.scopes, need.prompt, now) if need.scopes else None


def _limit(need: HoldRequest, budgets: Sequence[Budget]) -> int:
    """The output limit that the free credit allows, which may be negative.

    A request takes at most half of what is free, so that parallel requests fit. One that has the credit to itself
    may count on the vendor's cache, since it is then the only one that can be wrong.
    """
    free = _free(budgets)
    room, asked = _room(need, free), _asked(need, budgets)
    if room < 2 * asked and not any(budget.held for budget in budgets):
        room = _room(need, free, need.probably_cached())
    takes_all = need.uncapped or not need.can_lower
    return asked if takes_all and room >= asked else min(asked, room, max(room // 2, MIN_SHARE))


def _least(need: HoldRequest) -> int:
    """The lowest output limit with which the request may run."""
    return min(MIN_ROOM, need.asked) if need.can_lower else need.asked


def _asked(need: HoldRequest, budgets: Sequence[Budget]) -> int:
    """Requests that name no limit may hold a quarter of the credit between them. Later ones get the usual limit."""
    is_crowded = need.uncapped and any(4 * budget.held > budget.left for budget in budgets)
    return min(need.asked, DEFAULT_LIMIT) if is_crowded else need.asked


def _gains_by_waiting(need: HoldRequest, budgets: Sequence[Budget]) -> bool:
    if not any(budget.held for budget in budgets):
        return False
    limit = _limit(need, budgets)
    if limit >= max(min(_asked(need, budgets), MIN_SHARE), _least(need)):
        return _cost(need, limit) + need.unknown_cost > _free(budgets)
    alone = _limit(need, [replace(budget, held=0) for budget in budgets])
    return alone > limit and alone >= _least(need)


def _amount(need: HoldRequest, limit: int, budgets: Sequence[Budget]) -> int:
    """What to hold: all that the request may cost, or all that is free."""
    amount = _cost(need, limit) + need.unknown_cost + need.margin
    return min(amount, max(_free(budgets), 0) if budgets else money.MAX_DOLLARS * money.NANO)


def _free(budgets: Sequence[Budget]) -> int:
    return min(budget.left - budget.held for budget in budgets)


def _limit_name(budget: Budget) -> Message:
    assert budget.scope
    cap = money.show(getattr(budget.scope.limits, budget.name))
    names = {"owner": owner_of(budget.scope), "limit": _SPEND_LIMITS[budget.name]}
    return Message("{owner}'s {limit} of ${cap}", code="spend_limit", cap=cap, **names)


def _all_held(budget: Budget) -> Message:
    if budget.scope is None:
        return Message(
            "Your credit is held by requests that are still running. Try again when one has finished.",
            code="credit_held",
        )
    return Message(
        "What is left of this {limit} is held by requests that are still running. Try again when one has finished.",
        code="limit_held",
        limit=_limit_name(budget),
    )


def _spent(budget: Budget, needed: int) -> NoCreditError:
    """The refusal for a budget that is too low. It is a 402, since clients would sleep on a 429 until a reset."""
    if window := allowances.spent_window(budget.allowances, needed):
        told, resets = allowances.refusal(window, needed, budget.uses_balance)
        return NoCreditError(402, told, retry_after=resets and resets - time.time())
    if budget.scope is None:
        message = Message(
            "Not enough credit: the balance is ${balance} and this request needs at least ${needed}. "
            "Add credit to go on.",
            code="not_enough_credit",
            balance=money.show(budget.left - allowances.total_left(budget.allowances)),
            needed=money.show(needed),
        )
        return NoCreditError(402, message)
    if budget.resets_at is None or needed > getattr(budget.scope.limits, budget.name):
        remedy, wait = Message("Have the limit raised to go on.", code="raise_limit"), None
    else:
        resets_at = parsing.timestamp(budget.resets_at, site_zone.get())
        remedy = Message("It resets at {time}.", code="limit_resets", time=resets_at)
        wait = budget.resets_at - time.time()
    message = Message(
        "This {limit} has ${left} left, and this request needs at least ${needed}. {remedy}",
        code="limit_spent",
        limit=_limit_name(budget),
        left=money.show(max(budget.left, 0)),
        needed=money.show(needed),
        remedy=remedy,
    )
    return NoCreditError(402, message, retry_after=wait)


def _expiry(now: float) -> float:
    return now + store.settings().hold_seconds


def _latest_expiry(now: float) -> float:
    """Another machine may have a longer lease set, so this allows for twice ours."""
    return now + 2 * store.settings().hold_seconds + tasks.CLOCK_SKEW


def _cost(need: HoldRequest, limit: int, cached: int = 0) -> int:
    return -(-(_fixed_cost(need, cached) + limit * need.prices.output * need.choices) // MILLION)


def _fixed_cost(need: HoldRequest, cached: int) -> int:
    """What the prompt and the fees cost, in millionths of a nano-dollar."""
    return (need.prompt - cached) * need.prices.input + cached * need.prices.cache_read + need.fees * MILLION


def _room(need: HoldRequest, free: int, cached: int = 0) -> int:
    """Output tokens that the free credit buys once the rest is paid for; negative if it does not cover that."""
    fixed, per_token = _fixed_cost(need, cached), need.prices.output * need.choices
    if per_token:
        return (free * MILLION - fixed) // per_token
    return 2 * need.asked if free * MILLION >= fixed or not fixed else -1
