"""Credit set aside while a request runs, and its settlement.

A hold is a lease. Its worker renews it, and any worker releases it once it has expired, so a crash frees the
credit without anyone having to know which processes are alive.
"""

import logging
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from gateway import store
from gateway.base import parsing
from gateway.billing import ledger, limits, money, rate_limits
from gateway.billing.ledger import Charge
from gateway.billing.limits import Budget, Scope
from gateway.billing.pricing.prices import MILLION, Prices
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import Usage
from gateway.usage import request_log
from gateway.usage.request_log import Entry

MIN_ROOM = 256
MIN_SHARE = 4096
_RENEW_BATCH = 500
_WAIT = "Try again when one has finished."
_FUNDS = "SELECT balance, (SELECT COALESCE(SUM(amount), 0) FROM holds WHERE user_id = users.id) FROM users WHERE id = ?"
_OPEN = "SELECT key_id, COUNT(*), SUM(amount) FROM holds WHERE user_id = ? GROUP BY key_id"
_INSERT = "INSERT INTO holds (id, user_id, key_id, model, amount, created_at, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)"

log = logging.getLogger(__name__)
_open: dict[str, rate_limits.Taken | None] = {}  # this process's holds
_unsettled: dict[str, Callable[[], object]] = {}  # settlements that the database has not yet taken


class HoldRequest(Struct, frozen=True, kw_only=True):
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
                message = f"This {scope.kind} may have {most:,} requests open at once. {_WAIT}"
                raise GatewayError(429, message, code="rate_limit_exceeded", retry_after=2)
        taken = rate_limits.take(need.scopes, need.prompt, now) if need.scopes else None
        amount = min(_cost(need, limit), money.MAX_DOLLARS * money.NANO)
        store.execute(_INSERT, (need.request_id, need.user_id, need.key_id, need.model, amount, now, _expiry(now)))
        return limit, taken

    limit, _open[need.request_id] = store.write(job, durable=False)
    return limit


def funds(user_id: int) -> tuple[int, int]:
    """The balance, and how much of it open requests hold."""
    for balance, held in store.rows(_FUNDS, (user_id,)):
        return balance, int(held)
    raise GatewayError(401, "This account has been removed.")


def affordable_limit(need: HoldRequest, budgets: Sequence[Budget]) -> int:
    """A request takes at most a quarter of what is free, so that an agent's parallel requests all find room."""
    if not budgets:
        return need.asked
    least = min(MIN_ROOM, need.asked)
    tightest = min(budgets, key=lambda budget: budget.left - budget.held)
    room = _room(need, tightest.left - tightest.held)
    if room >= least:
        return min(need.asked, room, max(room // 4, MIN_SHARE))
    if spent := [budget for budget in budgets if _room(need, budget.left) < least]:
        raise _spent(max(spent, key=lambda budget: budget.resets_at or float("inf")), _cost(need, least))
    what = f"What is left of this {_name(tightest)}" if tightest.scope else "Your credit"
    raise GatewayError(429, f"{what} is held by requests that are still running. {_WAIT}", retry_after=2)


def settle(entry: Entry, charge: Charge | None, also: Callable[[], object] | None = None) -> None:
    """Release the hold, charge and log, in one transaction. Doing it again changes nothing."""

    def job() -> None:
        was_held = store.execute("DELETE FROM holds WHERE id = ?", (entry.id,))
        if not was_held and not store.rows("SELECT 1 FROM users WHERE id = ?", (entry.user_id,)):
            return  # removed meanwhile, which an account with no hold and no entry can be
        if charge and not ledger.post(entry.user_id, -charge.cost, "usage", f"request:{entry.id}", charge=charge):
            return
        # With the hold gone, the lease ran out and was logged as lost. A charge corrects that.
        request_log.record(entry, charge, replace=bool(charge) and not was_held)
        if (was_held or charge) and (taken := _open.get(entry.id)):
            rate_limits.correct(taken, charge.usage if charge else Usage())
        if also:
            also()

    store.write(job, durable=charge is not None, alone=_open.keys() <= {entry.id})
    _open.pop(entry.id, None)


def settle_later(entry: Entry, charge: Charge | None, also: Callable[[], object] | None = None) -> None:
    """For when the database refuses the write: `retry_settlements` tries until it is taken."""
    _unsettled[entry.id] = lambda: settle(entry, charge, also)


def retry_settlements() -> None:
    for request_id, attempt in list(_unsettled.items()):
        try:
            attempt()
        except store.DB_ERRORS:
            _unsettled[request_id] = _unsettled.pop(request_id)  # to the back, so that it holds up no other
            raise
        except Exception:
            log.exception("Request %s cannot be settled; its hold will expire.", request_id)
            _open.pop(request_id, None)
        _unsettled.pop(request_id, None)


def renew_and_expire() -> None:
    """Renew this process's leases and release everyone's expired ones. Runs each third of a lease."""
    mine = list(_open)
    if mine or store.rows("SELECT 1 FROM holds WHERE expires_at < ? LIMIT 1", (time.time(),)):
        store.write(lambda: _renew_and_release(mine), durable=False)


def _renew_and_release(mine: list[str]) -> None:
    now = time.time()
    for start in range(0, len(mine), _RENEW_BATCH):
        batch = mine[start : start + _RENEW_BATCH]
        store.execute(
            f"UPDATE holds SET expires_at = ? WHERE id IN ({', '.join('?' * len(batch))})", (_expiry(now), *batch)
        )
    for request_id, user_id, key_id, model, began in store.rows(
        "SELECT id, user_id, key_id, model, created_at FROM holds WHERE expires_at < ?", (now,)
    ):
        store.execute("DELETE FROM holds WHERE id = ?", (request_id,))
        lost = "The worker stopped before the request ended."
        request_log.record(Entry(request_id, began, user_id, key_id, model, "failed", error=lost, billed_model=model))


def _running(need: HoldRequest) -> list[tuple[Scope, int, int]]:
    """Each scope's open requests, and what they hold."""
    by_key, found = store.rows(_OPEN, (need.user_id,)), []
    for scope in need.scopes:
        own = [row for row in by_key if scope.kind == "account" or row[0] == scope.id]
        found.append((scope, sum(row[1] for row in own), sum(int(row[2]) for row in own)))
    return found


def _name(budget: Budget) -> str:
    assert budget.scope
    cap = money.show(getattr(budget.scope.limits, budget.name))
    return f"{budget.scope.kind}'s {budget.name.replace('_', ' ')} limit of ${cap}"


def _spent(budget: Budget, needed: int) -> GatewayError:
    """Always 402, which stops a client. Some would sleep on a 429 until the limit resets."""
    needs = f"this request needs at least ${money.show(needed)}"
    if budget.scope is None:
        balance = money.show(budget.left)
        return GatewayError(402, f"Not enough credit: the balance is ${balance} and {needs}. Add credit to go on.")
    message = f"This {_name(budget)} has ${money.show(max(budget.left, 0))} left, and {needs}."
    if budget.resets_at is None or needed > getattr(budget.scope.limits, budget.name):
        return GatewayError(402, f"{message} Have the limit raised to go on.")
    wait = budget.resets_at - time.time()
    return GatewayError(402, f"{message} It resets at {parsing.timestamp(budget.resets_at)}.", retry_after=wait)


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
