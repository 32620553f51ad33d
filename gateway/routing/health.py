"""Shares what is known of keys and targets between workers: each change moves the health version in the database."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from peewee import Expression

from gateway import store
from gateway.base import tasks
from gateway.routing.targets import Target
from models import KeyRest, ProviderKey

T = TypeVar("T")
log = logging.getLogger(__name__)


def model_of(target: Target) -> str:
    """The name under which a target's failures are kept. Asking a chat model for embeddings must not harm its chats."""
    use = target.side_route or target.kind
    return target.model if use == "chat" else f"{target.model} for {use}"


def announce() -> None:
    """Make every worker read the cooldowns and circuit breakers again. Call inside a write."""
    store.execute("UPDATE versions SET health = health + 1")


def end_cooldowns(which_keys: Expression) -> None:
    """Let keys be tried again. One that was refused still shows that, until it works. Call inside a write."""
    theirs = KeyRest.key.in_(ProviderKey.select(ProviderKey.id).where(which_keys))
    KeyRest.delete().where(theirs, KeyRest.model != "").execute()
    KeyRest.update(until=0, firm=False).where(theirs).execute()
    announce()


def save(change: Callable[[], T]) -> T | None:
    """Write a change and announce it. Returns None if the database refuses, which is no reason to fail a request."""

    def job() -> T:
        announce()
        return change()

    try:
        return store.write(job, durable=False)
    except store.DB_ERRORS as error:
        log.warning("The health of a key or target was not saved: %r", error)
        return None


class ClockWatch:
    """Ends all cooldowns and closes all circuit breakers when the clock is set back, which would prolong them."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def check(self) -> None:
        """Look whether the clock has been set back. Each worker runs this on a timer."""
        before, self._offset = self._offset, time.time() - time.monotonic()
        if self._offset < before - tasks.CLOCK_SKEW:
            log.warning(
                "The clock was set back by %.0f s, so every key and target is tried afresh.", before - self._offset
            )
            save(_start_afresh)


def _start_afresh() -> None:
    end_cooldowns(ProviderKey.id.is_null(False))
    store.execute("DELETE FROM breakers")
