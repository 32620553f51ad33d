"""Stored responses and conversations, their items, and the space that each account's take."""

from typing import Any

from peewee import AutoField, BigAutoField, BigIntegerField, Database, DoubleField, ForeignKeyField, Model, TextField


def up(migrator: Any, db: Database) -> None:
    class Table(Model):
        class Meta:
            database = db
            legacy_table_names = False

    class User(Table):
        id = AutoField()

        class Meta:
            table_name = "users"

    class StoredRecord(Table):
        id = TextField(primary_key=True)
        user = ForeignKeyField(User, on_delete="CASCADE")
        content = TextField()
        size = BigIntegerField()
        last_input = TextField(null=True, index=True)
        last_item = TextField(null=True, index=True)
        history_size = BigIntegerField()
        expires_at = DoubleField(index=True)

        class Meta:
            table_name = "stored_records"

    class StoredItem(Table):
        id = BigAutoField()
        user = ForeignKeyField(User, on_delete="CASCADE")
        digest = TextField(unique=True)
        parent = TextField(null=True, index=True)
        conversation = ForeignKeyField(StoredRecord, null=True, on_delete="CASCADE")
        name = TextField(index=True)
        content = TextField()
        size = BigIntegerField()

        class Meta:
            table_name = "stored_items"

    class StoredTotal(Table):
        user = ForeignKeyField(User, primary_key=True, on_delete="CASCADE")
        size = BigIntegerField()

        class Meta:
            table_name = "stored_totals"

    db.create_tables([StoredRecord, StoredItem, StoredTotal])
