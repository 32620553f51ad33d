"""The optional hints that each target has refused."""

from typing import Any

from peewee import AutoField, Database, ForeignKeyField, Model, TextField


def up(migrator: Any, db: Database) -> None:
    class Provider(Model):
        id = AutoField()

        class Meta:
            table_name = "providers"

    class RefusedHint(Model):
        id = AutoField()
        provider = ForeignKeyField(Provider, on_delete="CASCADE")
        model = TextField()
        format = TextField()
        hint = TextField()
        request_id = TextField()

        class Meta:
            database = db
            table_name = "refused_hints"
            legacy_table_names = False
            indexes = ((("provider", "model", "format", "hint"), True),)

    RefusedHint.create_table()
