"""A charge can have lines in other units than tokens, and the log says what credit or a missing price changed."""

from typing import Any

from peewee import Database


def up(migrator: Any, db: Database) -> None:
    db.execute_sql("ALTER TABLE credit_transactions ADD COLUMN lines TEXT")
    db.execute_sql("ALTER TABLE request_log ADD COLUMN output_limit INTEGER")
    db.execute_sql("ALTER TABLE request_log ADD COLUMN unpriced TEXT")
    # The stored catalog prices lack audio and reasoning, so the next check of the catalog writes them again.
    db.execute_sql("UPDATE settings SET value = '0' WHERE name = 'catalog_applied'")
