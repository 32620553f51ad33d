"""Catalog facts name their entry, and targets get a body patch and a model that they are like."""

from typing import Any

from peewee import AutoField, Database, ForeignKeyField, Model, TextField


def up(migrator: Any, db: Database) -> None:
    class Table(Model):
        id = AutoField()

        class Meta:
            database = db
            legacy_table_names = False

    class Provider(Table):
        class Meta:
            table_name = "providers"

    class CatalogName(Table):
        name = TextField()
        model = TextField()
        kind = TextField()
        format = TextField()
        facts = TextField()
        entry = TextField(null=True)

        class Meta:
            table_name = "catalog_names"

    class ChatFallback(Table):
        provider = ForeignKeyField(Provider, on_delete="CASCADE")
        model = TextField()
        guessed = TextField(null=True)

        class Meta:
            table_name = "chat_fallbacks"
            indexes = ((("provider", "model"), True),)

    class KeptPrice(Table):
        provider = ForeignKeyField(Provider, on_delete="CASCADE")
        model = TextField()
        prices = TextField()

        class Meta:
            table_name = "kept_prices"

    for table in (CatalogName, ChatFallback, KeptPrice):
        table.create_table()
    db.execute_sql("ALTER TABLE providers ADD COLUMN body TEXT")
    db.execute_sql("ALTER TABLE mapping_targets ADD COLUMN body TEXT")
    db.execute_sql("ALTER TABLE mapping_targets ADD COLUMN like_model TEXT")
    db.execute_sql("ALTER TABLE catalog_routes ADD COLUMN entry TEXT")
    db.execute_sql("ALTER TABLE catalog_routes ADD COLUMN entry_rank INTEGER NOT NULL DEFAULT 0")
    # The stored routes serve until a machine that has the catalog matches again, and keeps what that would change.
    db.execute_sql("DELETE FROM settings WHERE name = 'catalog_applied'")
    db.execute_sql(
        """INSERT INTO settings (name, value) SELECT 'catalog_upgrade_due', 'true'
           WHERE EXISTS (SELECT 1 FROM providers WHERE catalog_why IS NOT NULL)"""
    )
