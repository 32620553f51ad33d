"""Plans, the subscriptions to them, and the append-only record of their use."""

from typing import Any

from peewee import Database, SqliteDatabase

_TABLES = (
    """plans (id {id}, folded TEXT NOT NULL, terms TEXT NOT NULL, group_id INTEGER REFERENCES user_groups (id),
        enabled {boolean} NOT NULL)""",
    """subscriptions (id {id}, reference TEXT NOT NULL,
        user_id INTEGER NOT NULL REFERENCES users (id) ON DELETE CASCADE,
        plan_id INTEGER REFERENCES plans (id) ON DELETE SET NULL,
        group_id INTEGER REFERENCES user_groups (id) ON DELETE SET NULL, terms TEXT NOT NULL,
        price {big} NOT NULL, refunded {big} NOT NULL, refunds INTEGER NOT NULL, revoked {boolean} NOT NULL,
        used {big} NOT NULL, upstream_cost {big} NOT NULL,
        created_at {real} NOT NULL, starts_at {real} NOT NULL, ends_at {real} NOT NULL)""",
    """plan_windows (subscription_id INTEGER NOT NULL REFERENCES subscriptions (id) ON DELETE CASCADE,
        seconds INTEGER NOT NULL, starts_at {real} NOT NULL, used_before {big} NOT NULL,
        PRIMARY KEY (subscription_id, seconds))""",
    """plan_uses (subscription_id INTEGER NOT NULL REFERENCES subscriptions (id), total {big} NOT NULL,
        reference TEXT NOT NULL, amount {big} NOT NULL, created_at {real} NOT NULL,
        PRIMARY KEY (subscription_id, total))""",
)
_INDEXES = (
    "UNIQUE INDEX plan_folded ON plans (folded)",
    "UNIQUE INDEX subscription_reference ON subscriptions (reference)",
    "INDEX subscription_user_id_ends_at ON subscriptions (user_id, ends_at)",
)
_COLUMNS = (
    ("users", "plans_until {real} NOT NULL DEFAULT 0"),
    ("users", "plan_overflow {boolean} NOT NULL DEFAULT TRUE"),
    ("credit_transactions", "allowance {big} NOT NULL DEFAULT 0"),
    *(
        (table, f"{name} {{big}} NOT NULL DEFAULT 0")
        for table in ("rollups", "upstream_totals")
        for name in ("plan_use", "plan_upstream_cost")
    ),
)
_SQLITE_APPEND_ONLY = tuple(
    f"""CREATE TRIGGER plan_uses_refuse_{change} BEFORE {change} ON plan_uses
        BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"""
    for change in ("update", "delete")
)
_POSTGRES_APPEND_ONLY = (
    "CREATE TRIGGER ledger_refuses BEFORE UPDATE OR DELETE OR TRUNCATE ON plan_uses EXECUTE FUNCTION ledger_refuses()",
)
_SQLITE = {"id": "INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT", "boolean": "INTEGER", "big": "INTEGER", "real": "REAL"}
_POSTGRES = {"id": "SERIAL NOT NULL PRIMARY KEY", "boolean": "BOOLEAN", "big": "BIGINT", "real": "DOUBLE PRECISION"}


def up(migrator: Any, db: Database) -> None:
    on_sqlite = isinstance(db, SqliteDatabase)
    types = _SQLITE if on_sqlite else _POSTGRES
    for table in _TABLES:
        db.execute_sql("CREATE TABLE " + table.format(**types))
    for index in _INDEXES:
        db.execute_sql(f"CREATE {index}")
    for table, column in _COLUMNS:
        db.execute_sql(f"ALTER TABLE {table} ADD COLUMN {column.format(**types)}")
    for trigger in _SQLITE_APPEND_ONLY if on_sqlite else _POSTGRES_APPEND_ONLY:
        db.execute_sql(trigger)
