"""Numbered migrations."""

from pathlib import Path

import peewee
from playhouse.migrations import Runner

from gateway.base.errors import InputError

MIGRATIONS = Path(__file__).with_name("migrations")
HISTORY = "schema_migration"


def status(database: peewee.Database) -> tuple[list[str], list[str]]:
    """The migrations that were applied, and those that are still to come."""
    migrations = _runner(database).status()
    if unknown := [migration.name for migration in migrations if migration.path is None]:
        raise InputError(
            "This database was written by a newer gateway (migration {migration}). Upgrade the code.",
            code="database_too_new",
            migration=unknown[-1],
        )
    return [one.name for one in migrations if one.applied], [one.name for one in migrations if not one.applied]


def apply(database: peewee.Database, through: str | None = None) -> None:
    _runner(database).up(through)


def _runner(database: peewee.Database) -> Runner:
    return Runner(database, str(MIGRATIONS), HISTORY)
