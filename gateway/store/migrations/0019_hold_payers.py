"""A hold keeps what it counted on: the balance, plans' allowances, or both."""

from typing import Any

from peewee import Database


def up(migrator: Any, db: Database) -> None:
    db.execute_sql("ALTER TABLE holds ADD COLUMN paid_by TEXT NOT NULL DEFAULT 'balance'")
