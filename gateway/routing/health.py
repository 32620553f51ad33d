"""Shares what is known of keys and targets between workers: each change moves the health version in the database."""

import logging
from collections.abc import Callable
from typing import TypeVar

from gateway import store
from gateway.routing.targets import Target

T = TypeVar("T")
log = logging.getLogger(__name__)


def model_of(target: Target) -> str:
    """The name under which a target's failures are kept. Asking a chat model for embeddings must not harm its chats."""
    return target.model if target.kind == "chat" else f"{target.model} for {target.kind}"


def announce() -> None:
    """Make every worker read the cooldowns and circuit breakers again. Call inside a write."""
    store.execute("UPDATE versions SET health = health + 1")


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
