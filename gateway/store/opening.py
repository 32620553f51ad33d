"""Making a data folder and a database fit for use, however many processes try at once."""

import fcntl
import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.settings import Settings
from gateway.store import archive, connections, files, options, schema, vault

BACKUPS = "backups"
STORED_RESPONSES_OPTION = "stored_responses"


def connect(settings: Settings) -> None:
    with folder_errors(settings):
        make_folder(settings.data_dir)
        connections.connect(settings)


def make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        folder.chmod(0o700)


def prepare(settings: Settings) -> None:
    with folder_errors(settings), alone(settings):
        try:
            migrate(settings)
        except connections.DB_ERRORS as error:
            raise InputError(cannot_open(settings, error)) from None
        vault.open_vault(settings)


def alone(settings: Settings) -> AbstractContextManager[None]:
    """Keeps this machine's other processes from opening the store meanwhile."""
    return files.locked(settings.data_dir / "migration.lock")


def migrate(settings: Settings) -> None:
    database = connections.current()
    if connections.is_sqlite():
        database.execute_sql("PRAGMA journal_mode = wal")
    if not schema.status(database)[1]:
        return
    # PostgreSQL's write lock keeps out the other machines. SQLite's migrator must begin its own transactions.
    with nullcontext() if connections.is_sqlite() else database.atomic():
        if not connections.is_sqlite():
            database.execute_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        applied, pending = schema.status(database)
        if applied and pending:
            with files.drafting(backup_path(settings, f"before-{pending[0]}")) as draft:
                archive.make(database, draft, compress=False)  # older code must restore it, and may not know gzip
        schema.apply(database)
        if not applied:  # an older installation has promised its customers to store no prompts
            options.put(STORED_RESPONSES_OPTION, {"enabled": True})


def backup_path(settings: Settings, reason: str, folder: Path | None = None) -> Path:
    """Named for the time in UTC, or for the next second whose name is free."""
    if folder is None:
        make_folder(folder := settings.data_dir / BACKUPS)
    stamps = (time.strftime("%Y%m%d-%H%M%S", time.gmtime(second)) for second in itertools.count(int(time.time())))
    return next(path for stamp in stamps if not (path := folder / f"{reason}-{stamp}.db").exists())


def announce_serving(settings: Settings, if_first: Callable[[], object]) -> None:
    """Until this process ends, `stopped` refuses."""
    descriptor = _serving_lock(settings)
    with alone(settings):
        if _take(descriptor):
            if_first()
        fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextmanager
def stopped(settings: Settings) -> Iterator[None]:
    """For work that must not happen under a running gateway. None starts on this folder meanwhile."""
    with open(_serving_lock(settings)) as file, alone(settings):
        if not _take(file.fileno()):
            raise InputError(
                "A gateway is running on {folder}.",
                code="gateway_running",
                folder=str(settings.data_dir),
                hint="Stop it first: systemctl stop gateway",
            )
        yield


def _serving_lock(settings: Settings) -> int:
    with folder_errors(settings):
        make_folder(settings.data_dir)
        return os.open(settings.data_dir / "serving.lock", os.O_RDONLY | os.O_CREAT, 0o600)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def cannot_open(settings: Settings, error: Exception) -> Message:
    said = " ".join(str(error).split())
    if settings.database_url:
        return Message("Cannot use the database in GATEWAY_DATABASE_URL: {said}", code="postgres_unusable", said=said)
    damaged = not isinstance(error, connections.REFUSALS)
    hint = "If it is damaged, `gateway restore FILE --force` puts a backup in its place." if damaged else ""
    path = str(settings.data_dir / connections.FILE_NAME)
    return Message("Cannot use {path}: {said}.", code="path_unusable", path=path, said=said, hint=hint)


@contextmanager
def folder_errors(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            "Cannot use {folder} (GATEWAY_DATA_DIR): {said}.",
            code="data_dir_unusable",
            folder=str(settings.data_dir),
            said=error.strerror,
        ) from None
