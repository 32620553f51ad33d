"""Concurrency that works alike in a gevent worker, a threaded worker and a command."""

import _thread
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
CLOCK_SKEW = 5  # seconds between machines. A stored time that is further ahead shows that the clock was set back.
log = logging.getLogger(__name__)


def cooperative() -> bool:
    """Whether gevent has patched this process."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and monkey.is_module_patched("socket")


@cache
def load_gevent() -> Any:
    """The library, for a process that is `cooperative`. A command starts sooner without it."""
    import gevent.event
    import gevent.lock
    import gevent.threadpool

    gevent.config.track_greenlet_tree = False  # a debugging aid that copies the stack for each new greenlet
    return gevent


def _unpatched(name: str) -> Any:
    return load_gevent().monkey.get_original("_thread", name) if cooperative() else getattr(_thread, name)


# These tell real threads apart, even where gevent has made `threading` mean greenlets.
native_ident, native_local = _unpatched("get_ident"), _unpatched("_local")
_LOOP_THREAD = native_ident()


def spawn(work: Callable[[], object]) -> Callable[[], None]:
    """Start work in the background. Returns a function that interrupts it, which only a greenlet obeys."""
    if cooperative():
        greenlet = load_gevent().spawn(work)
        return lambda: greenlet.kill(block=False)
    threading.Thread(target=work, daemon=True).start()
    return lambda: None


def without_waiting(work: Callable[[], object]) -> None:
    """Do work now. If it comes to wait, a greenlet goes on without it."""
    if cooperative():
        load_gevent().spawn(work)
        load_gevent().sleep(0)
    else:
        work()


def later(seconds: float, work: Callable[[], object]) -> None:
    if cooperative():
        load_gevent().spawn_later(seconds, work)
    else:
        timer = threading.Timer(seconds, work)
        timer.daemon = True
        timer.start()


def event() -> threading.Event:
    return load_gevent().event.Event() if cooperative() else threading.Event()


class Turns:
    """A semaphore that is safe under gevent. Unlike code under a lock from `threading`, its block may wait.

    Offloaded work goes straight in, since a thread that waits for gevent's semaphore may never wake.
    """

    def __init__(self, count: int = 1) -> None:
        self._free = load_gevent().lock.BoundedSemaphore(count) if cooperative() else threading.BoundedSemaphore(count)

    def __enter__(self) -> None:
        if not _offloaded():
            self._free.acquire()

    def __exit__(self, *_: object) -> None:
        if not _offloaded():
            self._free.release()


def _offloaded() -> bool:
    return cooperative() and native_ident() != _LOOP_THREAD


def once(work: Callable[[], T]) -> Callable[[], T]:
    """A function that runs heavy work on a thread at its first call, and returns the same result ever after."""
    turns, kept = Turns(), cache(lambda: offload(work))

    def result() -> T:
        with turns:
            return kept()

    return result


def offload(work: Callable[[], T]) -> T:
    """Run blocking or heavy work on a real thread, so that it stalls no stream."""
    if not cooperative() or _offloaded():
        return work()
    done, value = load_gevent().get_hub().threadpool.apply(outcome_of, (work,))
    if done:
        return value
    raise value


def outcome_of(work: Callable[[], object]) -> tuple[bool, Any]:
    """Whether work succeeded, with its result or its exception. gevent would print one raised on a pool's thread."""
    try:
        return True, work()
    except Exception as error:
        return False, error


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in a greenlet that is still in the block by then. A thread has only its socket's limit."""
    if not cooperative():
        yield
        return
    with load_gevent().Timeout(seconds, TimeoutError):
        yield


def repeat(work: Callable[[], object], seconds: float) -> None:
    """Run work now, and then at intervals for as long as the process lives."""

    def loop() -> None:
        while True:
            try:
                work()
            except Exception as error:
                log.warning("%s failed and will run again: %r", getattr(work, "__name__", "A timed job"), error)
            time.sleep(seconds)

    spawn(loop)
