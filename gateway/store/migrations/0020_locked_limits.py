"""A key keeps which of its limits the operator set."""

from typing import Any

from peewee import Database


def up(migrator: Any, db: Database) -> None:
    db.execute_sql("ALTER TABLE api_keys ADD COLUMN locked_limits TEXT NOT NULL DEFAULT ''")
