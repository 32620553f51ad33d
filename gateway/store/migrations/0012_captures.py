"""Captured requests, and what the log keeps of a request's client and of its reply's id."""

from typing import Any

from peewee import AutoField, Database, DoubleField, ForeignKeyField, IntegerField, Model, TextField


def up(migrator: Any, db: Database) -> None:
    class ApiKey(Model):
        id = AutoField()

        class Meta:
            table_name = "api_keys"

    class Capture(Model):
        id = TextField(primary_key=True)
        key = ForeignKeyField(ApiKey, on_delete="CASCADE", index=False)
        size = IntegerField()
        expires_at = DoubleField(index=True)
        value = TextField()

        class Meta:
            database = db
            table_name = "captures"
            legacy_table_names = False
            indexes = ((("key", "id", "size"), False),)

    Capture.create_table()
    db.execute_sql("ALTER TABLE api_keys ADD COLUMN capture_until DOUBLE PRECISION")
    for column in ("client_address", "user_agent", "client_request_id", "reply_id"):
        db.execute_sql(f"ALTER TABLE request_log ADD COLUMN {column} TEXT")
    for column in ("client_request_id", "reply_id"):
        db.execute_sql(f"CREATE INDEX request_log_{column} ON request_log ({column}, id) WHERE {column} IS NOT NULL")
