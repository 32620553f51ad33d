"""Reading another program's database: a SQLite file, MySQL or PostgreSQL. All of it is read as of one moment."""

import json
import re
import sqlite3
import ssl
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from gateway.base import extras
from gateway.base.errors import InputError

_CONNECT_SECONDS = 10
_SQLITE_START = b"SQLite format 3\0"
_WAL_AT, _WAL = 18, b"\2"
# The form in which Go programs take a MySQL database, as in new-api's SQL_DSN.
_GO_DSN = re.compile(
    r"(?P<user>[^:@]*)(:(?P<password>.*))?@(?P<net>tcp|unix)\((?P<at>[^)]*)\)/(?P<name>[^?]+)(\?(?P<query>.*))?"
)


class Row(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A table's row. Columns come and go between versions, so one that is absent or NULL takes its default."""

    TABLE: ClassVar[str]
    NEEDED: ClassVar[tuple[str, ...]]  # the columns that every version has. The first names a row


R = TypeVar("R", bound=Row)


@dataclass(frozen=True)
class Database:
    run: Callable[[str], Iterable[Sequence[Any]]]
    list_columns: str  # SQL that gives each table's name with each of its columns
    quote: str = '"'

    def tables(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for table, column in self.run(self.list_columns):
            found.setdefault(_plain(table), set()).add(_plain(column))
        return found

    def rows(self, kind: type[R]) -> Iterator[R]:
        """A table's rows, in order. A table that is absent has none."""
        if not (present := self.tables().get(kind.TABLE)):
            return
        if missing := [name for name in kind.NEEDED if name not in present]:
            raise damaged(f"the table {kind.TABLE} has no column {missing[0]}")
        names = [name for name in kind.__struct_fields__ if name in present]
        table, first, *columns = (f"{self.quote}{name}{self.quote}" for name in (kind.TABLE, kind.NEEDED[0], *names))
        for values in self.run(f"SELECT {', '.join(columns)} FROM {table} ORDER BY {first}"):
            given = {name: _plain(value) for name, value in zip(names, values, strict=True) if value is not None}
            try:
                yield msgspec.convert(given, kind, strict=False)
            except msgspec.ValidationError as error:  # which names the column and quotes no value
                raise damaged(f"in the table {kind.TABLE}, row {given.get('id', '')}: {error}") from None


def damaged(reason: str) -> InputError:
    return InputError(
        "The old database is damaged or is not one that can be imported: {reason}. Nothing was imported.",
        code="import_damaged",
        reason=reason,
    )


def connect(where: str) -> AbstractContextManager[Database]:
    """Open a database for reading. `where` is a file's path or a database's URL."""
    where = where.strip().strip("'\"")
    scheme, is_url, rest = where.partition("://")
    scheme = scheme.lower() if is_url else ""
    if scheme in ("postgres", "postgresql"):
        return _postgres(f"postgresql://{rest}")
    if scheme in ("mysql", "mariadb"):
        return _mysql(_mysql_parameters(rest))
    if _GO_DSN.fullmatch(where):
        return _mysql(_mysql_parameters(where))
    if scheme in ("", "sqlite", "file") and (Path(path := rest or where).expanduser().exists() or "@" not in where):
        return _sqlite(Path(path).expanduser())
    raise _bad_url()  # what was typed may hold a password


def read_file(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise InputError(
            "Cannot read {path}: {reason}.", code="import_unreadable", path=str(path), reason=error.strerror
        ) from None


@contextmanager
def _sqlite(path: Path) -> Iterator[Database]:
    header = read_file(path, 100)
    if not header.startswith(_SQLITE_START):
        raise InputError(
            "{path} is not a SQLite database. If it is a dump, load it first: sqlite3 site.db < dump.sql",
            code="import_not_sqlite",
            path=str(path),
        )
    # Even a reader of a WAL database makes two files beside it, unless it is told that nobody is writing.
    is_closed_wal = header.startswith(_WAL, _WAL_AT) and not Path(f"{path.resolve()}-wal").exists()
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable={is_closed_wal:d}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_CONNECT_SECONDS, isolation_level=None)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.execute("BEGIN")
            if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise damaged("it fails SQLite's integrity check")
            yield Database(
                connection.execute,
                "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'",
            )
    except sqlite3.OperationalError as error:
        raise _unusable(error) from None
    except sqlite3.Error as error:
        raise damaged(str(error)) from None


@contextmanager
def _postgres(url: str) -> Iterator[Database]:
    extras.require("postgres", "psycopg")
    import psycopg

    try:
        parameters: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # its message may quote the password
        raise _bad_url() from None
    if "@" in parameters.get("host", "")[1:] or not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise _bad_url()

    def run(sql: str) -> Iterator[Sequence[Any]]:
        with connection.cursor("rows") as cursor:
            cursor.itersize = 5000
            yield from cursor.execute(sql)

    try:
        defaults: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, "client_encoding": "utf8"}
        with closing(psycopg.connect(**defaults | parameters)) as connection:
            connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
            # Unlike information_schema, this shows a table that may not be read, so that reading it fails aloud.
            yield Database(
                run,
                """SELECT relname, attname FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
                   WHERE relkind IN ('r', 'p') AND attnum > 0 AND pg_table_is_visible(pg_class.oid)""",
            )
    except psycopg.Error as error:
        raise _unusable(error) from None


@contextmanager
def _mysql(parameters: dict[str, Any]) -> Iterator[Database]:
    extras.require("mysql", "pymysql")
    import pymysql
    from pymysql.cursors import SSCursor

    def run(sql: str) -> Iterable[Sequence[Any]]:
        cursor = connection.cursor(SSCursor)
        cursor.execute(sql)
        return cursor

    try:
        with closing(pymysql.connect(charset="utf8mb4", connect_timeout=_CONNECT_SECONDS, **parameters)) as connection:
            run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            columns = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = DATABASE()"
            yield Database(run, columns, "`")
    except (pymysql.Error, OSError) as error:
        raise _unusable(error) from None


def _mysql_parameters(text: str) -> dict[str, Any]:
    """The connection parameters in a Go DSN, or in a URL without its scheme."""
    try:
        if dsn := _GO_DSN.fullmatch(text):
            user, password, name, query = dsn["user"], dsn["password"] or "", dsn["name"], dsn["query"] or ""
            socket, url = (dsn["at"], urlsplit("")) if dsn["net"] == "unix" else (None, urlsplit(f"//{dsn['at']}"))
        else:
            socket, url = None, urlsplit(f"//{text}")
            user, password, name = (unquote(part or "") for part in (url.username, url.password, url.path.strip("/")))
            query = url.query
        port = url.port or 3306
    except ValueError:
        raise _bad_url() from None
    if not name or "@" in name or not (socket or url.hostname):
        raise _bad_url()
    found = {"user": user, "password": password.encode(), "database": name, "host": url.hostname, "port": port}
    if dict(parse_qsl(query)).get("tls") == "true":
        found["ssl"] = ssl.create_default_context()
    return found | {"unix_socket": socket}


def _plain(value: Any) -> Any:
    """A value as SQLite would give it, but for a BLOB, which holds text here."""
    if isinstance(value, str):
        return value.replace("\0", "")
    if isinstance(value, int | float):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return json.dumps(value) if isinstance(value, dict | list) else str(value)


def _bad_url() -> InputError:
    return InputError(
        "Give a SQLite file, mysql://USER:PASSWORD@HOST:PORT/NAME or postgresql://USER:PASSWORD@HOST:PORT/NAME. "
        "Percent-encode any of @ / % : # ? in the password.",
        code="import_bad_url",
    )


def _unusable(error: Exception) -> InputError:
    return InputError(
        "Cannot read the old database: {said}", code="import_database_unusable", said=" ".join(str(error).split())
    )
