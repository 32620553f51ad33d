"""What imports have carried, and the other names under which an imported account signs in."""

from typing import Any

from peewee import Database, SqliteDatabase

STATEMENTS = (
    "CREATE TABLE imported_sites (id {id} NOT NULL PRIMARY KEY, program TEXT NOT NULL, marks TEXT NOT NULL)",
    """CREATE TABLE imported_rows (site_id INTEGER NOT NULL REFERENCES imported_sites (id), kind TEXT NOT NULL,
        old_id TEXT NOT NULL, new_id {big} NOT NULL, state TEXT NOT NULL, amount {big} NOT NULL,
        live {boolean} NOT NULL, PRIMARY KEY (site_id, kind, old_id))""",
    """CREATE TABLE login_names (user_id INTEGER NOT NULL REFERENCES users (id) ON DELETE CASCADE,
        folded TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (user_id, folded))""",
    "CREATE INDEX loginname_folded ON login_names (folded)",
)
_SQLITE = {"id": "INTEGER", "big": "INTEGER", "boolean": "INTEGER"}
_POSTGRES = {"id": "SERIAL", "big": "BIGINT", "boolean": "BOOLEAN"}


def up(migrator: Any, db: Database) -> None:
    for statement in STATEMENTS:
        db.execute_sql(statement.format(**(_SQLITE if isinstance(db, SqliteDatabase) else _POSTGRES)))
