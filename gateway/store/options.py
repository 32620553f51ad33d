"""Settings that live in the database, so that a change reaches every worker at once."""

import json
from typing import Any

from gateway.store.writer import configure
from models import Setting


def get(name: str, default: Any = None) -> Any:
    row = Setting.get_or_none(Setting.name == name)
    return default if row is None else json.loads(row.value)


def put(name: str, value: Any) -> None:
    upsert = Setting.insert(name=name, value=json.dumps(value))
    configure(upsert.on_conflict(conflict_target=[Setting.name], preserve=[Setting.value]).execute)
