"""Write transactions. Under gevent they run on one thread, which commits all that are waiting together."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import peewee

from gateway.base import tasks
from gateway.store import connections

T = TypeVar("T")

_waiting: list[tuple[Callable[[], Any], Any]] = []  # each job with gevent's AsyncResult for its outcome
_draining = False


def write(job: Callable[[], T], *, durable: bool = True, alone: bool = False) -> T:
    """Run a job in a transaction. The job must do database work and nothing that waits.

    Jobs run one at a time, across all workers and machines. On SQLite, one that need not survive a power cut runs
    at once if the lock is free. So does one that is `alone`, with no stream in this worker for the disk to hold up.
    """
    database = connections.current()
    if database.in_transaction() or not connections.on_loop():
        with database.atomic():
            return job()
    if (alone or not durable) and not _draining and connections.is_sqlite():
        try:
            connections.wait_for_disk(durable)
            with database.transaction():
                return job()
        except connections.REFUSALS:
            pass  # the lock is taken; the writer can afford to wait for it
    return _queue(job)


def configure(job: Callable[[], T]) -> T:
    """A write that running workers must notice."""

    def change() -> T:
        connections.execute("UPDATE versions SET config = config + 1")
        return job()

    return write(change)


def _queue(job: Callable[[], T]) -> T:
    global _draining
    result = tasks.load_gevent().event.AsyncResult()
    _waiting.append((job, result))
    if not _draining:
        _draining = True
        tasks.spawn(_drain)
    done, value = result.get()
    if done:
        return value
    raise value


@cache
def _thread() -> Any:
    return tasks.load_gevent().threadpool.ThreadPool(1)


def _drain() -> None:
    global _draining
    try:
        while _waiting:
            batch = _waiting[:]
            del _waiting[:]
            outcomes = _thread().apply(_commit, ([job for job, _ in batch],))
            for (_, result), outcome in zip(batch, outcomes, strict=True):
                result.set(outcome)
    finally:
        _draining = False


def _commit(jobs: list[Callable[[], Any]]) -> list[tuple[bool, Any]]:
    """A job that raises undoes only its own work. Trouble with the database fails them all."""
    database = connections.current()
    try:
        with database.atomic():
            return [(True, jobs[0]())] if len(jobs) == 1 else [_in_savepoint(database, job) for job in jobs]
    except Exception as error:
        return [(False, error)] * len(jobs)


def _in_savepoint(database: peewee.Database, job: Callable[[], Any]) -> tuple[bool, Any]:
    done, value = tasks.outcome_of(database.atomic()(job))
    if not done and isinstance(value, connections.REFUSALS):
        raise value
    return done, value
