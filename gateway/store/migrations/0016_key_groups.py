"""Groups get providers, models and groups that they allow. Keys get a group and addresses."""

from typing import Any

from peewee import Database

STATEMENTS = (
    "ALTER TABLE user_groups ADD COLUMN providers TEXT",
    "ALTER TABLE user_groups ADD COLUMN models TEXT",
    "ALTER TABLE user_groups ADD COLUMN allows TEXT NOT NULL DEFAULT '{}'",
    "ALTER TABLE user_groups ADD COLUMN first_of TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE user_groups ADD COLUMN is_default BOOLEAN NOT NULL DEFAULT FALSE",
    "ALTER TABLE api_keys ADD COLUMN chosen_group_id INTEGER REFERENCES user_groups (id)",
    "CREATE INDEX apikey_chosen_group_id ON api_keys (chosen_group_id)",
    "ALTER TABLE api_keys ADD COLUMN addresses TEXT",
)


def up(migrator: Any, db: Database) -> None:
    for statement in STATEMENTS:
        db.execute_sql(statement)
