"""Circuit breakers for targets and hosts, and a provider's first-byte timeout."""

from typing import Any

from peewee import AutoField, BigIntegerField, Database, DoubleField, ForeignKeyField, IntegerField, Model, TextField


def up(migrator: Any, db: Database) -> None:
    class Provider(Model):
        id = AutoField()

        class Meta:
            table_name = "providers"

    class Breaker(Model):
        id = AutoField()
        provider = ForeignKeyField(Provider, on_delete="CASCADE")
        host = TextField()
        model = TextField()
        format = TextField()
        failures = IntegerField()
        account_id = BigIntegerField(null=True)
        detail = TextField()
        retry_at = DoubleField()
        expires_at = DoubleField()

        class Meta:
            database = db
            table_name = "breakers"
            legacy_table_names = False
            indexes = ((("provider", "host", "model", "format"), True),)

    Breaker.create_table()
    db.execute_sql("ALTER TABLE providers ADD COLUMN first_byte_timeout DOUBLE PRECISION")
