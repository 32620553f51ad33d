"""The request log keeps the code and parameters of an error, so that the console can translate it."""

from typing import Any

from peewee import Database


def up(migrator: Any, db: Database) -> None:
    db.execute_sql("ALTER TABLE request_log ADD COLUMN error_message TEXT")
