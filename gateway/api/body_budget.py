"""The memory that one worker gives to request bodies, and how accounts share it.

A request reserves its bytes before it reads them, and gives them back when it can no longer be sent again. An upload
that is spooled to a file reserves its size in the same way, through `Reservation.grow_to`.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable

from gateway import store
from gateway.base import tasks
from gateway.base.fairness import LARGE_BYTES, SMALL_BYTES
from gateway.base.messages import Message
from gateway.protocol.errors import GatewayError
from gateway.store import local

WAIT_SECONDS = 15
_RETRY_SECONDS = 5
_ORDINARY_SHARE = 8  # one part in so many is kept for bodies that are not large
_BUSY = Message("The gateway is busy with other large requests. Try again shortly.", code="body_budget_full")
_OWN_SHARE = Message(
    "This account has too many large requests open at once. Try again when one has finished.", code="body_share_full"
)


class Budget:
    """All of a worker's reservations."""

    def __init__(self, size: int | None = None) -> None:
        self._size = size or store.settings().body_budget_mb * 2**20
        self._open: dict[Reservation, None] = {}  # oldest first
        self._by_account: Counter[int] = Counter()
        self._used = self._used_by_large = 0
        self._lock = threading.Lock()
        self._released = tasks.event()

    def take(self, reservation: "Reservation", size: int, seconds: float) -> None:
        """Wait until the reservation can have this size, or raise a 429 or 503."""
        deadline = time.monotonic() + seconds
        while True:
            with self._lock:
                released, refusal = self._released, self._refusal(reservation, size)
                if refusal is None:
                    return self._resize(reservation, size)
            if (now := time.monotonic()) >= deadline:
                status, code = (429, "rate_limit_exceeded") if refusal is _OWN_SHARE else (503, None)
                raise GatewayError(status, refusal, code=code, retry_after=_RETRY_SECONDS)
            for other in list(self._open) if refusal is _BUSY else ():
                if other.due < now and other.user_id != reservation.user_id:
                    other.interrupt()
            released.wait(min(deadline - now, 1))

    def set(self, reservation: "Reservation", size: int) -> None:
        """Record a size, whether or not there is room for it."""
        with self._lock:
            shrinks = size < reservation.size
            self._resize(reservation, size)
            if shrinks:
                self._released.set()
                self._released = tasks.event()

    def _refusal(self, reservation: "Reservation", size: int) -> Message | None:
        # The oldest always goes on. So a body may exceed the budget, and those that grow cannot block each other.
        if next(iter(self._open), reservation) is reservation:
            return None
        left, kept = self._size - (self._used - reservation.size) - size, self._size // _ORDINARY_SHARE
        if size <= LARGE_BYTES:
            left = max(left, kept - (self._used - self._used_by_large - reservation.size) - size)
        # Beyond its first request, an account takes no more than it leaves for the others.
        own = self._by_account[reservation.user_id] - reservation.size
        if own and own + size > left:
            return _OWN_SHARE
        return _BUSY if left < (kept if size > LARGE_BYTES else 0) else None

    def _resize(self, reservation: "Reservation", size: int) -> None:
        before, reservation.size = reservation.size, size
        self._used += size - before
        self._used_by_large += size * (size > LARGE_BYTES) - before * (before > LARGE_BYTES)
        self._by_account[reservation.user_id] += size - before
        if size:
            self._open[reservation] = None
        else:
            del self._open[reservation]


class Reservation:
    """One request's part of the budget. A small body needs none, so it never waits."""

    def __init__(self, user_id: int, budget: Budget | None = None) -> None:
        self.user_id = user_id
        self.size = 0
        # An upload that has not moved on by `due` is interrupted if another account is waiting for its room.
        self.due = math.inf
        self.interrupt: Callable[[], None] = lambda: None
        self._budget = budget or local.instance(Budget)

    def grow_to(self, size: int, seconds: float = WAIT_SECONDS) -> None:
        """Reserve this much before taking the memory. It waits for room, or raises a 429 or 503."""
        if size > max(self.size, SMALL_BYTES):
            self.due = math.inf
            self._budget.take(self, size, seconds)

    def correct(self, size: int) -> None:
        """Say what the request turned out to take. It never waits."""
        if self.size:
            self._budget.set(self, size)

    def release(self) -> None:
        self.correct(0)
