"""Numbered migrations."""

from pathlib import Path

import peewee

from gateway.base.errors import InputError

MIGRATIONS = Path(__file__).with_name("migrations")
HISTORY = "schema_migration"


def status(database: peewee.Database) -> tuple[list[str], list[str]]:
    """The migrations that were applied, and those that are still to come."""
    known = sorted(path.stem for path in MIGRATIONS.glob("[0-9]*.py"))
    rows = database.execute_sql(f"SELECT name FROM {HISTORY}") if database.table_exists(HISTORY) else ()
    applied = sorted(name for (name,) in rows)
    if unknown := [name for name in applied if name not in known]:
        raise InputError(
            "This database was written by a newer gateway (migration {migration}). Upgrade the code.",
            code="database_too_new",
            migration=unknown[-1],
        )
    return applied, [name for name in known if name not in applied]


def apply(database: peewee.Database, through: str | None = None) -> None:
    from playhouse.migrations import Runner  # it brings PostgreSQL's driver, and few starts have anything to apply

    Runner(database, str(MIGRATIONS), HISTORY).up(through)
