"""Holds: credit that is reserved while a request runs.

A hold is a lease. Its worker renews it, and any worker releases it once it has expired, so a crash frees the
credit without anyone having to know which processes are alive.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from peewee import chunked

from gateway import store
from gateway.base import parsing
from gateway.base.messages import Message, term
from gateway.billing import limits, money, rate_limits
from gateway.billing.limits import Budget, Scope
from gateway.billing.pricing.prices import MILLION, Prices
from gateway.billing.rate_limits import owner_of
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import Usage
from gateway.store import local

MIN_ROOM = 256
MIN_SHARE = 4096
_RENEW_BATCH = 500
_SPEND_LIMITS = {
    "daily_spend": term("daily spend limit"),
    "monthly_spend": term("monthly spend limit"),
    "total_spend": term("total spend limit"),
}
_FUNDS = "SELECT balance, (SELECT COALESCE(SUM(amount), 0) FROM holds WHERE user_id = users.id) FROM users WHERE id = ?"
_OPEN = "SELECT key_id, COUNT(*), SUM(amount) FROM holds WHERE user_id = ? GROUP BY key_id"
_INSERT = "INSERT INTO holds (id, user_id, key_id, model, amount, created_at, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)"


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


def place(need: HoldRequest) -> int:
    """Check every limit and hold credit, in one write. Returns the output limit that the hold covers."""

    def job() -> tuple[int, rate_limits.Taken | None]:
        now = time.time()
        budgets = [] if need.unlimited else [Budget(*funds(need.user_id))]
        running = _running(need) if need.scopes else []
        budgets += [budget for scope, _, held in running for budget in limits.budgets(scope, held, now)]
        limit = affordable_limit(need, budgets)
        for scope, count, _ in running:
            if (most := scope.limits.open_requests) and count >= most:
                message = Message(
                    "This {owner} may have {most:,} requests open at once. Try again when one has finished.",
                    code="too_many_open",
                    owner=owner_of(scope),
                    most=most,
                )
                raise GatewayError(429, message, code="rate_limit_exceeded", retry_after=2)
        taken = rate_limits.take(need.scopes, need.prompt, now) if need.scopes else None
        amount = min(_cost(need, limit), money.MAX_DOLLARS * money.NANO)
        store.execute(_INSERT, (need.request_id, need.user_id, need.key_id, need.model, amount, now, _expiry(now)))
        return limit, taken

    limit, local.instance(_OpenHolds)[need.request_id] = store.write(job, durable=False)
    return limit


def funds(user_id: int) -> tuple[int, int]:
    """The balance, and how much of it open requests hold."""
    for balance, held in store.rows(_FUNDS, (user_id,)):
        return balance, int(held)
    raise GatewayError(401, Message("This account has been removed.", code="account_removed"))


def affordable_limit(need: HoldRequest, budgets: Sequence[Budget]) -> int:
    """The output limit to hold for. It takes at most a quarter of what is free, so that parallel requests fit."""
    if not budgets:
        return need.asked
    least = min(MIN_ROOM, need.asked)
    tightest = min(budgets, key=lambda budget: budget.left - budget.held)
    room = _room(need, tightest.left - tightest.held)
    if room >= least:
        return min(need.asked, room, max(room // 4, MIN_SHARE))
    if spent := [budget for budget in budgets if _room(need, budget.left) < least]:
        raise _spent(max(spent, key=lambda budget: budget.resets_at or float("inf")), _cost(need, least))
    raise GatewayError(429, _all_held(tightest), retry_after=2)


def release(request_id: str) -> bool:
    """Delete a hold. False if it had expired. Call inside a write, and call `stop_renewing` once that is committed."""
    return bool(store.execute("DELETE FROM holds WHERE id = ?", (request_id,)))


def stop_renewing(request_id: str) -> None:
    local.instance(_OpenHolds).pop(request_id, None)


def correct_rates(request_id: str, usage: Usage) -> None:
    """Count a request's true usage in the rate limits, in place of its estimate. Call inside a write."""
    if taken := local.instance(_OpenHolds).get(request_id):
        rate_limits.correct(taken, usage)


def is_alone(request_id: str) -> bool:
    """Whether this worker has no other request open."""
    return local.instance(_OpenHolds).keys() <= {request_id}


def need_attention() -> bool:
    """Whether there is a hold to renew or to release."""
    expired = "SELECT 1 FROM holds WHERE expires_at < ? LIMIT 1"
    return bool(local.instance(_OpenHolds) or store.rows(expired, (time.time(),)))


def renew() -> None:
    """Extend the leases of this worker's holds. Call inside a write."""
    for batch in chunked(list(local.instance(_OpenHolds)), _RENEW_BATCH):
        slots = ", ".join("?" * len(batch))
        store.execute(f"UPDATE holds SET expires_at = ? WHERE id IN ({slots})", (_expiry(time.time()), *batch))


def release_expired() -> list[Expired]:
    """Delete the holds of every worker whose leases have run out. Call inside a write."""
    query = "DELETE FROM holds WHERE expires_at < ? RETURNING id, created_at, user_id, key_id, model"
    return [Expired(*row) for row in store.rows(query, (time.time(),))]


def _running(need: HoldRequest) -> list[tuple[Scope, int, int]]:
    """Each scope's open requests, and what they hold."""
    by_key, found = store.rows(_OPEN, (need.user_id,)), []
    for scope in need.scopes:
        own = [row for row in by_key if scope.kind == "account" or row[0] == scope.id]
        found.append((scope, sum(row[1] for row in own), sum(int(row[2]) for row in own)))
    return found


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


def _spent(budget: Budget, needed: int) -> GatewayError:
    """The refusal for a budget that is too low. It is a 402, since some clients would sleep on a 429 until a reset."""
    if budget.scope is None:
        message = Message(
            "Not enough credit: the balance is ${balance} and this request needs at least ${needed}. "
            "Add credit to go on.",
            code="not_enough_credit",
            balance=money.show(budget.left),
            needed=money.show(needed),
        )
        return GatewayError(402, message)
    if budget.resets_at is None or needed > getattr(budget.scope.limits, budget.name):
        remedy, wait = Message("Have the limit raised to go on.", code="raise_limit"), None
    else:
        remedy = Message("It resets at {time}.", code="limit_resets", time=parsing.timestamp(budget.resets_at))
        wait = budget.resets_at - time.time()
    message = Message(
        "This {limit} has ${left} left, and this request needs at least ${needed}. {remedy}",
        code="limit_spent",
        limit=_limit_name(budget),
        left=money.show(max(budget.left, 0)),
        needed=money.show(needed),
        remedy=remedy,
    )
    return GatewayError(402, message, retry_after=wait)


def _expiry(now: float) -> float:
    return now + store.settings().hold_seconds


def _cost(need: HoldRequest, limit: int) -> int:
    return -(-(need.prompt * need.prices.input + limit * need.prices.output * need.choices) // MILLION)


def _room(need: HoldRequest, free: int) -> int:
    """Output tokens that the free credit buys once the prompt is paid for; negative if it does not cover that."""
    per_token = need.prices.output * need.choices
    left = free * MILLION - need.prompt * need.prices.input
    if per_token:
        return left // per_token
    return 4 * need.asked if left >= 0 or not need.prices.input else -1
