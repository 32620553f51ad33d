"""Inserting many rows. Building each with the ORM would cost ten times as much as storing it."""

from collections.abc import Iterable, Mapping

from peewee import AutoField, Model, chunked

from gateway import store

BATCH = 500


def insert(table: type[Model], rows: Iterable[Mapping[str, object]]) -> list[int]:
    """Rows are by the names of fields, and one that is left out takes its default. Returns any new ids, in order."""
    meta = table._meta
    fields = [field for field in meta.sorted_fields if not isinstance(field, AutoField)]
    defaults = {field.name: field.default() if callable(field.default) else field.default for field in fields}
    columns, slots = ", ".join(f'"{field.column_name}"' for field in fields), f"({', '.join('?' * len(fields))})"
    ids: list[int] = []
    for batch in chunked(rows, BATCH):
        statement = f"INSERT INTO {meta.table_name} ({columns}) VALUES {', '.join([slots] * len(batch))}"
        values = [row.get(name, default) for row in batch for name, default in defaults.items()]
        if meta.auto_increment:
            ids += sorted(row_id for (row_id,) in store.rows(f"{statement} RETURNING id", values))
        else:
            store.execute(statement, values)
    return ids
