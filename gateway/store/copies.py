"""Whole copies of the database. A copy is a SQLite file, whichever database it came from."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from graphlib import TopologicalSorter
from pathlib import Path

import peewee

from gateway.base.errors import InputError
from gateway.store import connections, schema


def take(source: peewee.Database, path: Path) -> None:
    """Write the database as of one moment to a new file, without holding up its writers."""
    path.touch(mode=0o600)
    with closing(connections.sqlite(path)) as copy:
        if isinstance(source, peewee.SqliteDatabase):
            source.connection().backup(copy.connection())
            copy.execute_sql("PRAGMA journal_mode = delete")
            return
        schema.apply(copy, schema.status(source)[0][-1])
        with source.atomic("REPEATABLE READ"), copy.atomic():
            for table in _emptied(copy, copy):
                columns = _columns(copy, table)
                insert = f'INSERT INTO "{table}" ({_list(columns)}) VALUES ({", ".join("?" * len(columns))})'
                with peewee.__exception_wrapper__, source.connection().cursor(name="copy") as cursor:  # type: ignore[attr-defined]
                    cursor.itersize = 2000
                    copy.connection().executemany(insert, cursor.execute(f'SELECT {_list(columns)} FROM "{table}"'))
            for table in _counted(copy):
                last = "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id')::regclass)"
                copy.execute_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
                (last_id,) = source.execute_sql(last, (table,)).fetchone()
                copy.execute_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last_id or 0))


def check(copy: peewee.Database) -> None:
    """Raises InputError unless the file is a sound database of a gateway that this code can read."""
    try:
        (verdict,), *_ = copy.execute_sql("PRAGMA integrity_check(1)").fetchall()
        if verdict != "ok" or copy.execute_sql("PRAGMA foreign_key_check").fetchall():
            raise InputError(
                "The file is damaged: its tables do not agree with each other.", code="backup_inconsistent"
            )
        if not schema.status(copy)[0]:
            raise InputError("The file holds no gateway's data.", code="backup_empty")
    except (peewee.DatabaseError, sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError(
            "The file is damaged, or is not a gateway's backup: {error}.", code="backup_unreadable", error=str(error)
        ) from None


def load(copy: peewee.Database, target: peewee.Database) -> None:
    """Replace all of a PostgreSQL database's rows, or none. Both must have the same migrations."""
    from gateway.store import postgres

    with target.atomic(), postgres.unguarded(target, tables(copy)):
        for table in _emptied(target, copy):
            columns = _columns(copy, table)
            postgres.load(target, table, columns, copy.execute_sql(f'SELECT {_list(columns)} FROM "{table}"'))
        for table in _counted(copy):
            last = "SELECT seq FROM sqlite_sequence WHERE name = ? AND seq > 0"
            for (last_id,) in copy.execute_sql(last, (table,)):
                target.execute_sql("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", (table, last_id))
        if counts(target, tables(copy)) != counts(copy, tables(copy)):
            raise InputError("PostgreSQL did not take every row, so nothing was changed.", code="copy_incomplete")


def tables(copy: peewee.Database) -> list[str]:
    """Each after those that it refers to."""
    names = [name for name in copy.get_tables() if name != schema.HISTORY and not name.startswith("sqlite_")]
    refers = {name: {key.dest_table for key in copy.get_foreign_keys(name)} - {name} for name in names}
    return list(TopologicalSorter(refers).static_order())


def counts(database: peewee.Database, names: Iterable[str]) -> dict[str, int]:
    return {name: database.execute_sql(f'SELECT COUNT(*) FROM "{name}"').fetchone()[0] for name in names}


def _counted(copy: peewee.Database) -> list[str]:
    """The tables that never reuse an id. Their counters travel with their rows, since the last row may be gone."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND instr(sql, 'AUTOINCREMENT')"
    return [name for (name,) in copy.execute_sql(query)]


def _emptied(database: peewee.Database, copy: peewee.Database) -> list[str]:
    names = tables(copy)
    for table in reversed(names):
        database.execute_sql(f'DELETE FROM "{table}"')
    return names


def _columns(copy: peewee.Database, table: str) -> list[str]:
    return [column.name for column in copy.get_columns(table)]


def _list(columns: list[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)
