"""Credit set aside while a request runs, and its settlement.

A hold is a lease. Its worker renews it, and any worker releases it once it has expired, so a crash frees the
credit without anyone having to know which processes are alive.
"""

import logging
import time
from collections.abc import Callable

from msgspec import Struct

from gateway import store
from gateway.billing import ledger, money, request_log
from gateway.billing.ledger import Charge
from gateway.billing.prices import MILLION, Prices
from gateway.billing.request_log import Entry
from gateway.protocol.errors import GatewayError

MIN_ROOM = 256
MIN_SHARE = 4096
_RENEW_BATCH = 500
_FUNDS = "SELECT balance, (SELECT COALESCE(SUM(amount), 0) FROM holds WHERE user_id = users.id) FROM users WHERE id = ?"
_INSERT = "INSERT INTO holds (id, user_id, key_id, model, amount, created_at, expires_at) VALUES (?, ?, ?, ?, ?, ?, ?)"

log = logging.getLogger(__name__)
_open: set[str] = set()  # this process's holds
_unsettled: dict[str, Callable[[], object]] = {}  # settlements that the database has not yet taken


class Need(Struct, frozen=True, kw_only=True):
    request_id: str
    user_id: int
    key_id: int
    unlimited: bool
    model: str
    prompt: int
    asked: int  # output tokens for each choice
    choices: int
    prices: Prices


def place(need: Need) -> int:
    """Hold credit, and return the output limit that it covers. Raises GatewayError if there is too little."""

    def job() -> int:
        limit = need.asked
        if not need.unlimited:
            balance, held = funds(need.user_id)
            limit = affordable_limit(need, balance, held)
        now = time.time()
        amount = min(_cost(need, limit), money.MAX_DOLLARS * money.NANO)
        store.execute(_INSERT, (need.request_id, need.user_id, need.key_id, need.model, amount, now, _expiry(now)))
        return limit

    limit = store.write(job, durable=False)
    _open.add(need.request_id)
    return limit


def funds(user_id: int) -> tuple[int, int]:
    """The balance, and how much of it open requests hold."""
    balance, held = store.rows(_FUNDS, (user_id,))[0]
    return balance, int(held)


def affordable_limit(need: Need, balance: int, held: int) -> int:
    """A request takes at most a quarter of what is free, so that an agent's parallel requests all find room."""
    least = min(MIN_ROOM, need.asked)
    room = _room(need, balance - held)
    if room >= least:
        return min(need.asked, room, max(room // 4, MIN_SHARE))
    if _room(need, balance) >= least:
        message = "Your credit is held by requests that are still running. Try again when one has finished."
        raise GatewayError(429, message, retry_after=2)
    raise GatewayError(
        402,
        f"Not enough credit: the balance is ${money.show(balance)} and this request needs at least "
        f"${money.show(_cost(need, least))}. Add credit to go on.",
    )


def settle(entry: Entry, charge: Charge | None, also: Callable[[], object] | None = None) -> None:
    """Release the hold, charge and log, in one transaction. Doing it again changes nothing."""

    def job() -> None:
        was_held = store.execute("DELETE FROM holds WHERE id = ?", (entry.id,))
        if charge and not ledger.post(entry.user_id, -charge.cost, "usage", f"request:{entry.id}", charge=charge):
            return
        # With the hold gone, the lease ran out and was logged as lost. A charge corrects that.
        request_log.record(entry, charge, replace=bool(charge) and not was_held)
        if also:
            also()

    store.write(job, durable=charge is not None)
    _open.discard(entry.id)


def settle_later(entry: Entry, charge: Charge | None, also: Callable[[], object] | None = None) -> None:
    """For when the database refuses the write: `retry_settlements` tries until it is taken."""
    _unsettled[entry.id] = lambda: settle(entry, charge, also)


def retry_settlements() -> None:
    for request_id, attempt in list(_unsettled.items()):
        try:
            attempt()
        except store.TROUBLE:
            raise
        except Exception:
            log.exception("Request %s cannot be settled; its hold will expire.", request_id)
            _open.discard(request_id)
        _unsettled.pop(request_id, None)


def tend() -> None:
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
        request_log.record(Entry(request_id, began, user_id, key_id, model, outcome="failed", error=lost))


def _expiry(now: float) -> float:
    return now + store.settings().hold_seconds


def _cost(need: Need, limit: int) -> int:
    return -(-(need.prompt * need.prices.input + limit * need.prices.output * need.choices) // MILLION)


def _room(need: Need, free: int) -> int:
    """Output tokens that the free credit buys once the prompt is paid for; negative if it does not cover that."""
    per_token = need.prices.output * need.choices
    left = free * MILLION - need.prompt * need.prices.input
    if per_token:
        return left // per_token
    return 4 * need.asked if left >= 0 or not need.prices.input else -1
