"""One connection for each real thread.

Peewee's default is one for each greenlet, which costs a connection on every request. A worker's greenlets can
share one, because a SQLite call never yields and no transaction is left open across one that does. On PostgreSQL
they share a few, and a read yields.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import peewee

from gateway.base import tasks
from gateway.settings import Settings
from models import database

FILE_NAME = "gateway.db"
BUSY_SECONDS = 10
WAL_BYTES = 16 * 2**20
# SQLite waits for a lock in C, which would freeze every stream, so the event loop's connection hardly waits.
_LOOP_BUSY_SECONDS = 0.005
# What the database raises when it is locked, full, damaged or away.
DB_ERRORS = (peewee.DatabaseError, peewee.InterfaceError, sqlite3.Error)
REFUSALS = (peewee.OperationalError, sqlite3.OperationalError)  # those that are no fault of the statement's


class _PerThread:
    def __init__(self, opener: Callable[[bool], peewee.Database], dialect: Callable[[str], str] | None = None) -> None:
        self.dialect = dialect
        self._opener = opener
        self._local = tasks.native_local()
        self._loop_thread = tasks.native_ident() if tasks.cooperative() else None

    def on_loop(self) -> bool:
        return bool(tasks.native_ident() == self._loop_thread)

    def current(self) -> peewee.Database:
        try:
            return self._local.database
        except AttributeError:
            self._local.database = self._opener(self.on_loop())
            return self._local.database

    def close(self) -> None:
        if opened := getattr(self._local, "database", None):
            opened.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.current(), name)


def sqlite(path: Path, on_loop: bool = False) -> peewee.Database:
    return peewee.SqliteDatabase(
        str(path),
        pragmas={"foreign_keys": 1, "journal_size_limit": WAL_BYTES, "synchronous": "full"},
        timeout=_LOOP_BUSY_SECONDS if on_loop else BUSY_SECONDS,
        lock_type="IMMEDIATE",
        thread_safe=False,
    )


def connect(settings: Settings) -> None:
    if database.obj is not None:
        database.obj.close()
    if url := settings.database_url:
        from gateway.store.postgres import Postgres, Readers, placeholders

        database.initialize(_PerThread(lambda on_loop: Readers(url) if on_loop else Postgres(url), placeholders))
        return
    path = settings.data_dir / FILE_NAME
    if not path.exists():
        path.touch(mode=0o600)
    database.initialize(_PerThread(lambda on_loop: sqlite(path, on_loop)))


@contextmanager
def using(file: peewee.Database) -> Iterator[None]:
    """For a command that looks into a copy: the whole process uses that SQLite file meanwhile."""
    before = database.obj
    database.initialize(_PerThread(lambda _: file))
    try:
        yield
    finally:
        database.initialize(before)


def current() -> peewee.Database:
    return database.obj.current()


def on_loop() -> bool:
    return database.obj.on_loop()


def is_sqlite() -> bool:
    return database.obj.dialect is None


def wait_for_disk(waits: bool) -> None:
    """Whether the next SQLite commit on this connection does, for its own sake or for a checkpoint.

    After a checkpoint the log is written over, which costs the kernel much less than making it longer.
    """
    connection = current().connection()
    connection.execute("PRAGMA synchronous = FULL" if waits else "PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA wal_autocheckpoint = 1000" if waits else "PRAGMA wal_autocheckpoint = 0").fetchall()


def execute(sql: str, values: Sequence[Any] = ()) -> int:
    """Run prebuilt SQL, which on the request path is much cheaper than building a query. Returns the rows changed."""
    return _run(sql, values).rowcount


def dicts(query: peewee.BaseQuery) -> list[dict[str, Any]]:
    return list(query.dicts().execute())


def rows(sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    return _run(sql, values).fetchall()


def trim_wal(data_dir: Path) -> None:
    """SQLite reuses its log only after a moment with no reader and no writer, which a busy gateway never has."""

    def checkpoint() -> None:
        # Writers wait while this waits for readers, so it soon gives up, and the next round tries again.
        with closing(sqlite3.connect(data_dir / FILE_NAME, timeout=0.2)) as connection:
            connection.executescript("PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)")

    wal = data_dir / f"{FILE_NAME}-wal"
    if wal.exists() and wal.stat().st_size > WAL_BYTES:
        tasks.offload(checkpoint)


def _run(sql: str, values: Sequence[Any]) -> Any:
    threads = database.obj
    if threads.dialect:
        return threads.current().execute_sql(threads.dialect(sql), values)
    return threads.current().connection().execute(sql, values)  # Peewee's wrapping costs more than the statement
