"""PostgreSQL, made to behave as the rest of the gateway expects of SQLite."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import gevent
import peewee
from gevent.queue import LifoQueue

from gateway.base import extras
from gateway.base.errors import InputError

try:
    import psycopg
    from psycopg.adapt import Loader
    from psycopg.pq import TransactionStatus
    from psycopg.types.string import StrDumperUnknown
except ImportError:
    raise InputError(extras.missing("postgres")) from None

LOCK = 0x6761_7465_7761_79  # "gateway"
READERS = 4
READ_SECONDS = 10
# The lock makes writes run one at a time. The second limit takes it from a machine that froze while holding it.
_BEGIN = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '10s';
             SET LOCAL idle_in_transaction_session_timeout = '30s'; SELECT pg_advisory_xact_lock({LOCK})"""
# A server that vanishes without a word is noticed within about 15 seconds. The URL may override each.
_DEFAULTS = {
    "application_name": "gateway",
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "3",
    "tcp_user_timeout": "15000",
}


class _Text(StrDumperUnknown):
    """PostgreSQL refuses NUL in text, and a settlement that holds one would be tried for ever."""

    def dump(self, obj: str) -> Any:
        return super().dump(obj.replace("\0", "\ufffd"))


class _Number(Loader):
    """A sum of integers is NUMERIC here, and an integer in SQLite."""

    def load(self, data: Any) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class Postgres(peewee.PostgresqlDatabase):
    """One connection, which comes back by itself after the server has been away."""

    def __init__(self, url: str) -> None:
        try:
            self._parameters: dict[str, Any] = _DEFAULTS | psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # its message may quote the password
            raise InputError(
                "GATEWAY_DATABASE_URL is not a valid PostgreSQL URL. Percent-encode any of @ / % : in the password.",
                code="bad_postgres_url",
            ) from None
        if "@" in self._parameters.get("host", "")[1:] or not re.fullmatch(r"[\d,]*", self._parameters.get("port", "")):
            raise InputError(
                "Percent-encode any of @ / % : in the password in GATEWAY_DATABASE_URL.",
                code="postgres_password_encoding",
            )
        # As in SQLite, integers have 64 bits and text sorts by code point.
        types = {"AUTO": "BIGSERIAL", "INT": "BIGINT", "TEXT": 'TEXT COLLATE "C"'}
        super().__init__("gateway", thread_safe=False, prefer_psycopg3=True, field_types=types)

    def _connect(self) -> Any:
        connection = psycopg.connect(autocommit=True, **self._parameters)
        connection.adapters.register_dumper(str, _Text)
        connection.adapters.register_loader("numeric", _Number)
        return connection

    def execute_sql(self, sql: str, params: Any = None) -> Any:
        if self.in_transaction():
            return super().execute_sql(sql, params)
        self._drop_unless_idle()
        was_open = not self.is_closed()
        try:
            return super().execute_sql(sql, params)
        except peewee.OperationalError:
            if not (was_open and self.connection().broken):
                raise
        # The connection died while it lay idle. Outside a transaction there are only reads, so repeating is safe.
        self.close()
        return super().execute_sql(sql, params)

    def begin(self, isolation_level: Any = None) -> None:
        try:
            self.execute_sql(f"BEGIN ISOLATION LEVEL {isolation_level} READ ONLY" if isolation_level else _BEGIN)
        except BaseException:
            self._drop_unless_idle()
            raise

    def commit(self) -> None:
        if self.connection().pgconn.transaction_status == TransactionStatus.INERROR:  # COMMIT would quietly roll back
            raise peewee.InternalError("a statement failed, and its transaction went on without a savepoint")
        super().commit()

    def rollback(self) -> None:
        with contextlib.suppress(peewee.OperationalError):  # the server undoes a lost connection's work itself
            super().rollback()

    def _drop_unless_idle(self) -> None:
        if not self.is_closed() and self.connection().pgconn.transaction_status != TransactionStatus.IDLE:
            self.close()


class Readers(Postgres):
    """For the event loop. Its greenlets yield while they wait, so each statement borrows a connection."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._free = LifoQueue(items=[Postgres(url) for _ in range(READERS)])

    def execute_sql(self, sql: str, params: Any = None) -> Any:
        with gevent.Timeout(READ_SECONDS, peewee.OperationalError("PostgreSQL did not answer in time")):
            reader = self._free.get()
            try:
                return reader.execute_sql(sql, params)
            finally:
                self._free.put(reader)

    def begin(self, isolation_level: Any = None) -> None:
        raise RuntimeError("a transaction on the event loop would take in other requests' statements")


@lru_cache(maxsize=512)
def placeholders(sql: str) -> str:
    return re.sub(
        r"""'[^']*'|"[^"]*"|\?""", lambda found: "%s" if found[0] == "?" else found[0], sql.replace("%", "%%")
    )


@contextlib.contextmanager
def unguarded(database: peewee.Database, tables: Sequence[str]) -> Iterator[None]:
    """Lets one transaction replace the append-only ledger. If it fails, its rollback puts the triggers back."""
    for table in tables:
        database.execute_sql(f'ALTER TABLE "{table}" DISABLE TRIGGER USER')
    yield
    for table in tables:
        database.execute_sql(f'ALTER TABLE "{table}" ENABLE TRIGGER USER')


def load(database: peewee.Database, table: str, columns: Sequence[str], rows: Any) -> None:
    """Fill a table in bulk, and move its counter past the ids that came with the rows."""
    names = ", ".join(f'"{column}"' for column in columns)
    with peewee.__exception_wrapper__, database.cursor().copy(f'COPY "{table}" ({names}) FROM STDIN') as copy:  # type: ignore[attr-defined]
        for row in rows:
            copy.write_row(row)
    for column in database.get_columns(table):
        if (column.default or "").startswith("nextval("):
            advance = f'SELECT setval(pg_get_serial_sequence(%s, %s), MAX("{column.name}")) FROM "{table}"'
            database.execute_sql(advance, (table, column.name))
