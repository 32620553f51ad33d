"""Sharing a worker's one processor, so that a large request or reply does not pause other customers' streams."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from gateway.base import tasks

T = TypeVar("T")

SMALL_BYTES = 32 * 1024  # whatever a body of this size holds, it is dealt with in a few milliseconds
LARGE_BYTES = 2**20
_SLICE_SECONDS = 0.005

# Each busy thread takes the interpreter from the event loop in turn, so there are only two. An ordinary request has
# the first, and never waits behind a large one.
_ordinary, _large = tasks.Turns(), tasks.Turns()
_THRESHOLDS = gc.get_threshold()
_computing, _paused_at = 0, 0.0


def compute(size: int, work: Callable[[], T]) -> T:
    """Do work whose time grows with `size`, in bytes: at once if that is small, and else on a thread."""
    if size <= SMALL_BYTES:
        return work()
    with _fewer_full_collections(), _large if size > LARGE_BYTES else _ordinary:
        return tasks.offload(work)


@contextmanager
def _fewer_full_collections() -> Iterator[None]:
    """A full collection stops every thread while it visits each parsed value, and parsing sets off many."""
    global _computing
    _computing += 1
    gc.set_threshold(*_THRESHOLDS[:2], 20 * _THRESHOLDS[2])
    try:
        yield
    finally:
        _computing -= 1
        if not _computing:
            gc.set_threshold(*_THRESHOLDS)


def pause() -> None:
    """Call this in a loop that may never have to wait. Every few milliseconds it lets the other connections run."""
    global _paused_at
    if time.monotonic() - _paused_at > _SLICE_SECONDS:
        time.sleep(1e-6)  # a sleep of 0 would not make gevent look at its sockets
        _paused_at = time.monotonic()


def with_pauses(items: Iterable[T]) -> Iterator[T]:
    for item in items:
        yield item
        pause()
