"""Backing up, restoring, and moving from SQLite to PostgreSQL."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import peewee

from gateway import store
from gateway.base.errors import InputError
from gateway.billing import ledger, money
from gateway.conversations import records
from gateway.services import actors, first_start
from gateway.services.actors import SCRIPT, Actor
from gateway.settings import Settings
from gateway.store import archive, connections, copies, disk_space, files, opening, options, schema, vault

_PREFIX = "gateway"
_ABANDONED_SECONDS = 12 * 3600
# A gateway that was only started has an owner and a key, and nothing that anyone would miss.
_DATA = (
    *("providers", "mappings", "credit_transactions", "request_log", "orders", "codes", "user_groups", "plans"),
    f"users WHERE folded <> '{first_start.OWNER}' OR is_admin",
    f"settings WHERE substr(value, 2, {len(vault.TOKEN_START)}) = '{vault.TOKEN_START}'",  # payments and alerts
)


@dataclass(frozen=True)
class LedgerSummary:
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
    summary: LedgerSummary
    replaced: Path | None  # where what was there before is kept
    secret_problem: str | None


def summarize_ledger() -> LedgerSummary:
    query = "SELECT COUNT(*), (SELECT COUNT(*) FROM credit_transactions), COALESCE(SUM(balance), 0) FROM users"
    accounts, entries, total = store.rows(query)[0]
    return LedgerSummary(accounts, entries, total, tuple(dict.fromkeys(found["user"] for found in ledger.verify())))


def destination(given: Path | None) -> Path:
    """The file to write a backup to. In a folder, by default the data folder's own, it is named for the time."""
    chosen = store.settings()
    if given is None or given.is_dir():
        return opening.backup_path(chosen, _PREFIX, given)
    if given.resolve().parent == chosen.data_dir.resolve() and given.name.startswith(connections.FILE_NAME):
        raise InputError("That is the live database. Name another file.", code="backup_over_database")
    if not given.parent.is_dir():
        raise InputError("There is no folder {folder}. Make it first.", code="no_such_folder", folder=str(given.parent))
    if given.exists() and not (given.is_file() and (not given.stat().st_size or archive.is_backup(given))):
        raise InputError(
            "{given} exists and is not a backup. Name another file.", code="not_a_backup", given=str(given)
        )
    # With a wrong GATEWAY_DATA_DIR, a scheduled backup would put nothing in place of everything.
    if given.exists() and given.stat().st_size and not holds_data():
        raise InputError(
            "The database is empty, so {given} was not replaced. Is {folder} the right folder?",
            code="backup_of_empty_database",
            given=str(given),
            folder=str(chosen.data_dir),
        )
    return given


def holds_data() -> bool:
    """Whether the database has anything to lose. A new installation counts as empty."""
    tables = connections.current().get_tables()
    return any(store.rows(f"SELECT 1 FROM {rows} LIMIT 1") for rows in _DATA if rows.split()[0] in tables)


def secret_file() -> bytes:
    """The secret, if it is the data folder's. One from the environment is kept out of files on purpose."""
    chosen = store.settings()
    secret = b"" if chosen.secret_key else vault.stored(chosen)
    return secret if options.get(vault.CHECK) == vault.fingerprint(secret) else b""


def save(path: Path, secret: bytes) -> LedgerSummary:
    summaries = []

    def summarize(copy: peewee.Database) -> None:
        with connections.using(copy):
            summaries.append(summarize_ledger())

    _delete_abandoned(path.parent)
    with files.drafting(path) as draft:
        archive.make(connections.current(), draft, secret, summarize)
    return summaries[0]


def send(output: BinaryIO, secret: bytes) -> LedgerSummary:
    with _scratch(store.settings()) as path:
        found = save(path, secret)
        with path.open("rb") as file:
            shutil.copyfileobj(file, output)
        return found


def delete_old(folder: Path, keep: int) -> None:
    """Delete all but the newest backups in a folder. Only files that `destination` named count."""
    for old in _dated(folder)[:-keep]:
        old.unlink()


def make_room(folder: Path) -> list[Path]:
    """Delete a folder's oldest dated backups if a new one cannot fit otherwise, and return them.

    The newest always stays. Nothing goes unless that makes enough room, and the database is fit to replace it.
    """
    _delete_abandoned(folder)
    short, chosen = disk_space.shortfall(folder, archive.room_needed(connections.current())), []
    for old in _dated(folder)[:-1]:
        if short > 0:
            short -= old.stat().st_size
            chosen.append(old)
    if not chosen or short > 0 or not holds_data() or summarize_ledger().wrong:
        return []
    for old in chosen:
        old.unlink()
    return chosen


def _dated(folder: Path) -> list[Path]:
    """Oldest first, by name. One that is named for the future was made before the clock was set back."""
    found = sorted(folder.glob(f"{_PREFIX}-{'[0-9]' * 8}-{'[0-9]' * 6}.db"))
    soon = time.strftime(f"{_PREFIX}-%Y%m%d-%H%M%S.db", time.gmtime(time.time() + 60))
    return sorted(found, key=lambda path: path.name <= soon)


def _delete_abandoned(folder: Path) -> None:
    """Delete what a backup that was killed has left in a folder."""
    for left in (*folder.glob(f"{archive.SCRATCH}*/copy.db"), *folder.glob(f".{_PREFIX}-{'[0-9]' * 8}-*.db.*")):
        with suppress(OSError):
            if left.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                left.unlink()
                if left.parent != folder:
                    left.parent.rmdir()


def restore(
    chosen: Settings, source: Path | BinaryIO, *, force: bool = False, unbalanced: bool = False, actor: Actor = SCRIPT
) -> Restored:
    """Replace the database with a backup. Nothing is changed until the whole file has been checked."""
    with opening.stopped(chosen), _scratch(chosen) as path:
        secret = _stage(source, path)
        with closing(connections.sqlite(path)) as copy:
            expected = _check_and_migrate(copy, unbalanced)
            moving = source == chosen.data_dir / connections.FILE_NAME
            with connections.using(copy):  # so that the entry arrives with the data, or not at all
                actors.record(actor, "database move" if moving else "restore")
            replaced = _keep_old_database(chosen, force)
            if connections.is_sqlite():
                copy.connection().backup(connections.current().connection())
            else:
                copies.load(copy, connections.current())
        _keep_secret(chosen, secret)
        if not moving:  # the key in it went with the old database
            (chosen.data_dir / first_start.FILE_NAME).unlink(missing_ok=True)
    store.open_store(chosen)
    if (found := summarize_ledger()) != expected:
        raise InputError(
            "The database now has {found}, but the source had {expected}. Is a gateway still using it?",
            code="restore_mismatch",
            found=str(found),
            expected=str(expected),
        )
    problem: str | None = vault.problem()
    if problem and secret:
        problem = (
            f"GATEWAY_SECRET_KEY is not this backup's secret. Unset it: the right one is now in {chosen.data_dir}."
        )
    return Restored(found, replaced, problem)


def move(chosen: Settings, url: str, *, force: bool = False, actor: Actor = SCRIPT) -> Restored:
    """Copy the data folder's SQLite database, which stays as it is, into PostgreSQL."""
    source = chosen.data_dir / connections.FILE_NAME
    if not url:
        raise InputError("Give PostgreSQL's URL, or set GATEWAY_DATABASE_URL.", code="move_needs_url")
    if not source.exists():
        raise InputError(
            "There is no SQLite database at {source}. Set GATEWAY_DATA_DIR to the folder that has it.",
            code="no_sqlite_database",
            source=str(source),
        )
    return restore(replace(chosen, database_url=url), source, force=force, actor=actor)


@contextmanager
def _scratch(chosen: Settings) -> Iterator[Path]:
    """A temporary file's path. It is in the data folder, since /tmp is often small and in memory."""
    with opening.folder_errors(chosen):
        _delete_abandoned(chosen.data_dir)
        made = tempfile.TemporaryDirectory(dir=chosen.data_dir, prefix=archive.SCRATCH)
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


def _check_and_migrate(copy: peewee.Database, unbalanced: bool) -> LedgerSummary:
    copies.check(copy)
    schema.apply(copy)
    with connections.using(copy):
        found = summarize_ledger()
        if found.wrong and not unbalanced:
            raise InputError(
                "The books in this file do not balance, for {names}.",
                code="backup_unbalanced",
                names=", ".join(found.wrong[:5]),
                hint="Use another backup, or `gateway restore FILE --unbalanced` to take it all the same.",
            )
        store.execute("DELETE FROM holds")  # their requests ran elsewhere
        # Past any number that a worker on another machine has cached.
        store.execute("UPDATE versions SET config = config + ?, health = health + ?", (int(time.time()),) * 2)
    return found


def _keep_old_database(chosen: Settings, force: bool) -> Path | None:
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
        raise InputError(
            "The database already holds data. Add --force to replace it; a copy of it is kept.",
            code="database_not_empty",
        )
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


def reset_secret(chosen: Settings, *, actor: Actor = SCRIPT) -> list[str]:
    """Delete all that a lost secret encrypted, and take up the present one. Returns what must be entered again."""

    def job() -> list[str]:
        encrypted = (f"%{vault.TOKEN_START}%",)
        providers = store.rows("SELECT name FROM providers ORDER BY name")
        names = store.rows("SELECT name FROM settings WHERE value LIKE ? ORDER BY name", encrypted)
        for table in ("settings", "memos", "captures"):
            store.execute(f"DELETE FROM {table} WHERE value LIKE ?", encrypted)
        records.delete_all()
        store.execute("DELETE FROM provider_keys")
        store.execute("UPDATE providers SET private = NULL")
        store.execute("DELETE FROM settings WHERE name = ?", (vault.CHECK,))
        actors.record(actor, "secret reset")
        return [f"the keys, headers and proxy of {name}" for (name,) in providers] + [name for (name,) in names]

    if not vault.problem():
        raise InputError("The secret is the right one, so there is nothing to reset.", code="secret_not_lost")
    lost = store.configure(job)
    store.open_store(chosen)
    return lost
