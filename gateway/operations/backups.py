"""Backing up, restoring, and moving from SQLite to PostgreSQL."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import peewee

from gateway import store
from gateway.base.errors import InputError
from gateway.billing import ledger, money
from gateway.services import first_start
from gateway.settings import Settings
from gateway.store import archive, connections, copies, files, opening, options, schema, vault

_PREFIX = "gateway"
# A gateway that was only started has an owner and a key, and nothing that anyone would miss.
_DATA = (
    *("providers", "mappings", "credit_transactions", "request_log", "orders", "codes", "user_groups"),
    f"users WHERE folded <> '{first_start.OWNER}' OR is_admin",
    f"settings WHERE substr(value, 2, {len(vault.TOKEN_START)}) = '{vault.TOKEN_START}'",  # payments and alerts
)


@dataclass(frozen=True)
class Books:
    accounts: int
    entries: int
    total: int
    wrong: tuple[str, ...]  # accounts whose balance is not the sum of their entries

    def __str__(self) -> str:
        accounts = f"{self.accounts} account{'' if self.accounts == 1 else 's'}"
        entries = f"{self.entries} ledger {'entry' if self.entries == 1 else 'entries'}"
        return f"{accounts}, {entries}, ${money.show(self.total)} in balances"


@dataclass(frozen=True)
class Restored:
    books: Books
    replaced: Path | None  # where what was there before is kept
    secret_problem: str | None


def books() -> Books:
    query = "SELECT COUNT(*), (SELECT COUNT(*) FROM credit_transactions), COALESCE(SUM(balance), 0) FROM users"
    accounts, entries, total = store.rows(query)[0]
    return Books(accounts, entries, total, tuple(dict.fromkeys(found["user"] for found in ledger.verify())))


def destination(given: Path | None) -> Path:
    """A folder, by default the data folder's own, gets a file named for the time."""
    chosen = store.settings()
    if given is None or given.is_dir():
        return opening.backup_path(chosen, _PREFIX, given)
    if given.resolve().parent == chosen.data_dir.resolve() and given.name.startswith(connections.FILE_NAME):
        raise InputError("That is the live database. Name another file.")
    if not given.parent.is_dir():
        raise InputError(f"There is no folder {given.parent}. Make it first.")
    if given.exists() and not (given.is_file() and (not given.stat().st_size or archive.is_backup(given))):
        raise InputError(f"{given} exists and is not a backup. Name another file.")
    # With a wrong GATEWAY_DATA_DIR, a scheduled backup would put nothing in place of everything.
    if given.exists() and given.stat().st_size and not holds_data():
        raise InputError(f"The database is empty, so {given} was not replaced. Is {chosen.data_dir} the right folder?")
    return given


def holds_data() -> bool:
    tables = connections.current().get_tables()
    return any(store.rows(f"SELECT 1 FROM {rows} LIMIT 1") for rows in _DATA if rows.split()[0] in tables)


def secret_file() -> bytes:
    """The secret, if it is the data folder's. One from the environment is kept out of files on purpose."""
    chosen = store.settings()
    secret = b"" if chosen.secret_key else vault.stored(chosen)
    return secret if options.get(vault.CHECK) == vault.fingerprint(secret) else b""


def save(path: Path, secret: bytes) -> Books:
    with files.drafting(path) as draft:
        archive.make(connections.current(), draft, secret)
        with closing(connections.sqlite(draft)) as copy, connections.using(copy):
            return books()


def send(output: BinaryIO, secret: bytes) -> Books:
    with _scratch(store.settings()) as path:
        found = save(path, secret)
        with path.open("rb") as file:
            shutil.copyfileobj(file, output)
        return found


def thin(folder: Path, keep: int) -> None:
    """Only files that `destination` named are deleted."""
    for old in sorted(folder.glob(f"{_PREFIX}-{'[0-9]' * 8}-{'[0-9]' * 6}.db"))[:-keep]:
        old.unlink()


def restore(chosen: Settings, source: Path | BinaryIO, *, force: bool = False, unbalanced: bool = False) -> Restored:
    """Nothing is changed until the whole file has been checked."""
    with opening.stopped(chosen), _scratch(chosen) as path:
        secret = _stage(source, path)
        with closing(connections.sqlite(path)) as copy:
            expected = _make_ready(copy, unbalanced)
            replaced = _clear_the_way(chosen, force)
            if connections.is_sqlite():
                copy.connection().backup(connections.current().connection())
            else:
                copies.load(copy, connections.current())
        _keep_secret(chosen, secret)
        if source != chosen.data_dir / connections.FILE_NAME:  # the key in it went with the old database
            (chosen.data_dir / first_start.FILE_NAME).unlink(missing_ok=True)
    store.open_store(chosen)
    if (found := books()) != expected:
        raise InputError(f"The database now has {found}, but the source had {expected}. Is a gateway still using it?")
    problem = vault.problem()
    if problem and secret:
        problem = (
            f"GATEWAY_SECRET_KEY is not this backup's secret. Unset it: the right one is now in {chosen.data_dir}."
        )
    return Restored(found, replaced, problem)


def move(chosen: Settings, url: str, *, force: bool = False) -> Restored:
    """Copy the data folder's SQLite database, which stays as it is, into PostgreSQL."""
    source = chosen.data_dir / connections.FILE_NAME
    if not url:
        raise InputError("Give PostgreSQL's URL, or set GATEWAY_DATABASE_URL.")
    if not source.exists():
        raise InputError(f"There is no SQLite database at {source}. Set GATEWAY_DATA_DIR to the folder that has it.")
    return restore(replace(chosen, database_url=url), source, force=force)


@contextmanager
def _scratch(chosen: Settings) -> Iterator[Path]:
    """In the data folder, since /tmp is often small and in memory."""
    with opening.folder_errors(chosen):
        made = tempfile.TemporaryDirectory(dir=chosen.data_dir, prefix=".copy-")
    with made as folder:
        yield Path(folder) / "copy.db"


def _stage(source: Path | BinaryIO, path: Path) -> bytes:
    if not isinstance(source, Path):
        return archive.unpack(source, path)
    if Path(f"{source}-wal").exists():  # a bare database, whose last writes lie beside it
        with closing(connections.sqlite(source)) as live:
            copies.take(live, path)
        return b""
    with source.open("rb") as file:
        return archive.unpack(file, path)


def _make_ready(copy: peewee.Database, unbalanced: bool) -> Books:
    copies.check(copy)
    schema.apply(copy)
    with connections.using(copy):
        found = books()
        if found.wrong and not unbalanced:
            raise InputError(
                f"The books in this file do not balance, for {', '.join(found.wrong[:5])}. Use another backup, or "
                "`gateway restore FILE --unbalanced` to take it all the same."
            )
        store.execute("DELETE FROM holds")  # their requests ran elsewhere
        # Past any number that a worker on another machine has cached.
        store.execute("UPDATE versions SET config = config + ?, health = health + ?", (int(time.time()),) * 2)
    return found


def _clear_the_way(chosen: Settings, force: bool) -> Path | None:
    """Connect to the database that is to be replaced, and keep what it holds."""
    opening.connect(chosen)
    try:
        if not connections.is_sqlite():
            opening.migrate(chosen)
        if not holds_data():
            return None
    except store.DB_ERRORS as error:
        if not connections.is_sqlite() or isinstance(error, connections.REFUSALS):
            raise InputError(opening.cannot_open(chosen, error)) from None
    if not force:
        raise InputError("The database already holds data. Add --force to replace it; a copy of it is kept.")
    kept = opening.backup_path(chosen, "before-restore")
    if connections.is_sqlite():  # moved, not copied, so that a damaged one is kept too
        connections.current().close()
        for suffix in ("-shm", "-wal", ""):
            if (file := chosen.data_dir / f"{connections.FILE_NAME}{suffix}").exists():
                file.rename(f"{kept}{suffix}")
        opening.connect(chosen)
    else:
        save(kept, b"")
    return kept


def _keep_secret(chosen: Settings, secret: bytes) -> None:
    path = chosen.data_dir / vault.FILE_NAME
    if not secret or secret == vault.stored(chosen):
        return
    if path.exists():
        path.rename(opening.backup_path(chosen, "before-restore").with_suffix(".secret"))
    files.write_private(path, secret + b"\n")


def reset_secret(chosen: Settings) -> list[str]:
    """Delete all that a lost secret encrypted, and take up the present one. Returns what must be entered again."""

    def job() -> list[str]:
        encrypted = (f"%{vault.TOKEN_START}%",)
        providers = store.rows("SELECT name FROM providers ORDER BY name")
        names = store.rows("SELECT name FROM settings WHERE value LIKE ? ORDER BY name", encrypted)
        for table in ("settings", "memos"):
            store.execute(f"DELETE FROM {table} WHERE value LIKE ?", encrypted)
        store.execute("DELETE FROM provider_keys")
        store.execute("UPDATE providers SET private = NULL")
        store.execute("DELETE FROM settings WHERE name = ?", (vault.CHECK,))
        return [f"the keys, headers and proxy of {name}" for (name,) in providers] + [name for (name,) in names]

    if not vault.problem():
        raise InputError("The secret is the right one, so there is nothing to reset.")
    lost = store.configure(job)
    store.open_store(chosen)
    return lost
