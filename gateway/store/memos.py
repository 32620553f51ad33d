"""Small values that every worker can read until they expire, such as reasoning state and a conversation's key."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from gateway.store.connections import execute, rows
from gateway.store.writer import write

_BATCH = 500
_UPSERT = """INSERT INTO memos (id, value, expires_at) VALUES (?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at"""


class Memo(NamedTuple):
    id: str
    value: str
    expires_at: float


def read(ids: list[str]) -> dict[str, str]:
    """The values of those that exist and have not expired."""
    found: dict[str, str] = {}
    for start in range(0, len(ids), _BATCH):
        batch = ids[start : start + _BATCH]
        query = f"SELECT id, value FROM memos WHERE expires_at > ? AND id IN ({', '.join('?' * len(batch))})"
        found.update(rows(query, (time.time(), *batch)))
    return found


def save(memos: Iterable[Memo]) -> None:
    """Add or replace memos. Call inside a write."""
    for memo in memos:
        execute(_UPSERT, memo)


def prune() -> None:
    """Delete expired memos, in batches so that the write lock is never held for long."""
    expired = f"SELECT id FROM memos WHERE expires_at < ? LIMIT {_BATCH}"
    while rows(expired, (time.time(),)):
        write(lambda: execute(f"DELETE FROM memos WHERE id IN ({expired})", (time.time(),)))
