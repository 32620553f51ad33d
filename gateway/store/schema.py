"""Numbered migrations, run once under a lock."""

import fcntl
from pathlib import Path

from playhouse.migrations import Runner

from gateway.inputs import InputError
from gateway.settings import Settings
from gateway.store import connections

MIGRATIONS = Path(__file__).with_name("migrations")


def migrate(settings: Settings) -> None:
    database = connections.current()
    runner = Runner(database, str(MIGRATIONS))
    if not _pending(runner):
        return
    with (settings.data_dir / "migration.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _pending(runner):
            database.execute_sql("PRAGMA journal_mode = wal")
            runner.up()


def _pending(runner: Runner) -> bool:
    migrations = runner.status()
    if unknown := [migration.name for migration in migrations if migration.path is None]:
        raise InputError(f"This database was written by a newer gateway (migration {unknown[-1]}). Upgrade the code.")
    return any(not migration.applied for migration in migrations)
