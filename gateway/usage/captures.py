"""Captured requests at rest: encrypted, bounded for each key, and deleted after a few days."""

import time
import zlib
from typing import TypedDict

import msgspec

from gateway import store
from gateway.base.errors import NotFoundError
from gateway.base.parsing import DAY, timestamp
from gateway.store import vault

KEPT_DAYS = 3
MAX_REQUESTS, MAX_BYTES = 500, 50 * 2**20  # for each key; the oldest make room
_PURPOSE = "capture"
_BATCH = 20
# A flood of refusals leaves no entry in the log, and so no page on which a capture would be shown.
_IS_WANTED = """SELECT 1 FROM request_log JOIN api_keys ON api_keys.id = key_id
                WHERE request_log.id = ? AND capture_until IS NOT NULL"""
_MAKE_ROOM = """
    DELETE FROM captures WHERE id IN (
        SELECT id FROM (
            SELECT id, COUNT(*) OVER newer AS requests, SUM(size) OVER newer AS bytes
            FROM captures WHERE key_id = ? WINDOW newer AS (ORDER BY id DESC)
        ) AS running WHERE requests > ? OR bytes > ?)"""


class Part(TypedDict):
    """One HTTP message of a captured request."""

    name: str  # client_request, upstream_request, upstream_reply or client_reply
    attempt: int | None  # counted from 1, for the upstream's
    line: str  # the method and URL, or the status
    headers: dict[str, str]
    body: str
    size: int  # of the body as it was sent, in bytes
    left_out: int  # of those bytes


class CaptureRow(TypedDict):
    id: str
    key_id: int
    size: int
    expires_at: str


def is_wanted(request_id: str) -> bool:
    return bool(store.rows(_IS_WANTED, (request_id,)))


def seal(parts: list[Part]) -> str:
    return vault.encrypt(zlib.compress(msgspec.json.encode(parts), 1), _PURPOSE)


def save(request_id: str, key_id: int, sealed: str) -> None:
    """Keep a request's capture, unless the operator has stopped capturing meanwhile."""

    def job() -> None:
        if is_wanted(request_id):
            values = (request_id, key_id, len(sealed), time.time() + KEPT_DAYS * DAY, sealed)
            store.execute("INSERT INTO captures (id, key_id, size, expires_at, value) VALUES (?, ?, ?, ?, ?)", values)
            store.execute(_MAKE_ROOM, (key_id, MAX_REQUESTS, MAX_BYTES))

    store.write(job, durable=False)


def exists(request_id: str) -> bool:
    return bool(store.rows("SELECT 1 FROM captures WHERE id = ? AND expires_at > ?", (request_id, time.time())))


def read(request_id: str) -> list[Part]:
    found = store.rows("SELECT value FROM captures WHERE id = ? AND expires_at > ?", (request_id, time.time()))
    if not found:
        raise NotFoundError(
            "That request was not captured, or its capture has been deleted.",
            code="capture_not_found",
            hint="`gateway capture start KEY` captures a key's next requests.",
        )
    return msgspec.json.decode(zlib.decompress(vault.decrypt(found[0][0], _PURPOSE)))


def of_key(key_id: int) -> list[CaptureRow]:
    """A key's captures, newest first."""
    query = "SELECT id, size, expires_at FROM captures WHERE key_id = ? AND expires_at > ? ORDER BY id DESC"
    return [
        CaptureRow(id=request_id, key_id=key_id, size=size, expires_at=timestamp(expires_at))
        for request_id, size, expires_at in store.rows(query, (key_id, time.time()))
    ]


def delete(key_id: int) -> int:
    """Delete a key's captures, and return how many there were. Call inside a write."""
    return store.execute("DELETE FROM captures WHERE key_id = ?", (key_id,))


def prune() -> None:
    """Delete expired captures, in batches so that the write lock is never held for long."""
    expired = f"SELECT id FROM captures WHERE expires_at < ? LIMIT {_BATCH}"
    while store.rows(expired, (time.time(),)):
        store.write(lambda: store.execute(f"DELETE FROM captures WHERE id IN ({expired})", (time.time(),)))
