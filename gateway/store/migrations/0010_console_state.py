"""Ids that are never reused, links that set a password, keys that the operator has locked, and a fuller audit trail."""

from typing import Any

from peewee import Database, SqliteDatabase

# Pages and scripts name these rows by id. Unless told otherwise, SQLite gives a deleted last row's id to the next one.
NAMED_BY_ID = ("users", "api_keys", "user_groups", "providers", "provider_keys", "mappings", "mapping_targets", "codes")
STATEMENTS = (
    "ALTER TABLE users ADD COLUMN link_digest TEXT",
    "ALTER TABLE users ADD COLUMN link_expires_at DOUBLE PRECISION",
    "CREATE UNIQUE INDEX user_link_digest ON users (link_digest)",
    "ALTER TABLE api_keys ADD COLUMN locked BOOLEAN NOT NULL DEFAULT FALSE",
    "ALTER TABLE audit_events ADD COLUMN actor_id INTEGER",
    "ALTER TABLE audit_events ADD COLUMN renamed_to TEXT",
    "ALTER TABLE audit_events ADD COLUMN changes TEXT",
    "ALTER TABLE audit_events ADD COLUMN once TEXT",
    "CREATE UNIQUE INDEX auditevent_once ON audit_events (once)",
    # An earlier form stored a pattern as its own upstream model, and the vendor was then sent the star.
    """UPDATE mapping_targets SET upstream_model = NULL
       WHERE upstream_model = (SELECT name FROM mappings WHERE mappings.id = mapping_id)""",
    """UPDATE audit_events
       SET actor_id = (SELECT id FROM users WHERE name = actor AND users.created_at <= audit_events.created_at)
       WHERE actor NOT IN ('command line', 'admin API', 'script')""",
)


def up(migrator: Any, db: Database) -> None:
    if isinstance(db, SqliteDatabase):
        for table in NAMED_BY_ID:
            _never_reuse_ids(db, table)
    for statement in STATEMENTS:
        db.execute_sql(statement)
    _lock_keys_that_the_operator_disabled(db)


def _never_reuse_ids(db: Database, table: str) -> None:
    """SQLite cannot alter a primary key, so the table is made anew. The migrator has switched foreign keys off."""
    query = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY type <> 'table'"
    create, *indexes = (sql for (sql,) in db.execute_sql(query, (table,)).fetchall())
    columns = create[create.index("(") :].replace("PRIMARY KEY", "PRIMARY KEY AUTOINCREMENT", 1)
    db.execute_sql(f"CREATE TABLE rebuilt {columns}")
    db.execute_sql(f"INSERT INTO rebuilt SELECT * FROM {table}")
    db.execute_sql(f"DROP TABLE {table}")
    db.execute_sql(f"ALTER TABLE rebuilt RENAME TO {table}")
    for index in indexes:
        db.execute_sql(index)


def _lock_keys_that_the_operator_disabled(db: Database) -> None:
    """The audit trail says who last disabled each key: its owner, who is the entry's subject, or someone else."""
    by_operator = {}
    query = "SELECT actor, subject, detail FROM audit_events WHERE action = 'key set' ORDER BY id"
    for actor, subject, detail in db.execute_sql(query).fetchall():
        settings = dict(piece.partition("=")[::2] for piece in detail.split("; "))
        if settings.get("enabled") == "off" and settings.get("key_id", "").isdecimal():
            by_operator[int(settings["key_id"])] = actor != subject
    for key_id in filter(by_operator.get, by_operator):
        db.execute_sql(f"UPDATE api_keys SET locked = TRUE WHERE id = {db.param} AND NOT enabled", (key_id,))
