"""One connection for each real thread.

Peewee's default is one for each greenlet, which costs a connection on every request. A worker's greenlets can
share one, because a SQLite call never yields and no transaction is left open across one that does.
"""

import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gevent.monkey
import peewee

from gateway import tasks
from gateway.inputs import InputError
from gateway.settings import Settings
from models import database

FILE_NAME = "gateway.db"
BUSY_SECONDS = 10
# SQLite waits for a lock in C, which would freeze every stream, so the event loop's connection hardly waits.
_LOOP_BUSY_SECONDS = 0.005
# What the database raises when it is locked, full, damaged or away.
TROUBLE = (peewee.DatabaseError, peewee.InterfaceError, sqlite3.Error)

_native_local = gevent.monkey.get_original("_thread", "_local")
_native_ident = gevent.monkey.get_original("_thread", "get_ident")


class _PerThread:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = _native_local()
        self._loop_thread = _native_ident() if tasks.cooperative() else None

    def on_loop(self) -> bool:
        return bool(_native_ident() == self._loop_thread)

    def current(self) -> peewee.Database:
        try:
            return self._local.database
        except AttributeError:
            self._local.database = _sqlite(self._path, self.on_loop())
            return self._local.database

    def __getattr__(self, name: str) -> Any:
        return getattr(self.current(), name)


def _sqlite(path: Path, on_loop: bool) -> peewee.Database:
    # The loop writes only holds, which die with the machine anyway, so it never waits for the disk.
    durability = {"synchronous": "normal", "wal_autocheckpoint": 0} if on_loop else {"synchronous": "full"}
    return peewee.SqliteDatabase(
        str(path),
        pragmas={"foreign_keys": 1, **durability},
        timeout=_LOOP_BUSY_SECONDS if on_loop else BUSY_SECONDS,
        lock_type="IMMEDIATE",
        thread_safe=False,
    )


def connect(settings: Settings) -> None:
    if settings.database_url:
        raise InputError("GATEWAY_DATABASE_URL is not supported; leave it unset to use SQLite.")
    path = settings.data_dir / FILE_NAME
    if not path.exists():
        path.touch(mode=0o600)
    database.initialize(_PerThread(path))


def current() -> peewee.Database:
    return database.obj.current()


def on_loop() -> bool:
    return database.obj.on_loop()


def execute(sql: str, values: Sequence[Any] = ()) -> int:
    """Run prebuilt SQL, which on the request path is much cheaper than building a query. Returns the rows changed."""
    return current().execute_sql(sql, values).rowcount


def dicts(query: peewee.BaseQuery) -> list[dict[str, Any]]:
    return list(query.dicts().execute())


def rows(sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    return current().execute_sql(sql, values).fetchall()
