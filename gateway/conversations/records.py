"""Stored responses and conversations. Each belongs to one account, and keeps its items until it expires."""

import re
import time
from functools import partial
from typing import NamedTuple

from gateway import store
from gateway.base import fairness
from gateway.base.messages import Message
from gateway.conversations import items, policy
from gateway.conversations.items import Addition, Row
from gateway.protocol.errors import GatewayError
from gateway.store import vault

RESPONSE, CONVERSATION = "resp_", "conv_"  # how their ids begin
_ID = re.compile(r"[a-z]+_[0-9a-f]{1,64}")
_INSERT = """INSERT INTO stored_records (id, user_id, size, last_input, last_item, history_size, expires_at, content)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
_FIND = """SELECT id, user_id, size, last_input, last_item, history_size, expires_at FROM stored_records
           WHERE id = ? AND user_id = ? AND expires_at > ?"""
_GROW = """UPDATE stored_records SET history_size = history_size + ?, expires_at = ? WHERE id = ?"""


class Record(NamedTuple):
    """A response or a conversation, without its content."""

    id: str
    user_id: int
    size: int  # of its own JSON
    last_input: str | None  # a response's: the digests that end its input, and the history that continues it
    last_item: str | None
    history_size: int  # of the items that a request which continues it is given
    expires_at: float


def find(user_id: int, kind: str, record_id: str) -> Record | None:
    """The account's own record of this kind, unless it has expired."""
    if not (record_id.startswith(kind) and _ID.fullmatch(record_id)):
        return None
    return next((Record(*row) for row in store.rows(_FIND, (record_id, user_id, time.time()))), None)


def get(user_id: int, kind: str, record_id: str) -> Record:
    """As `find`, but raises the 404."""
    if record := find(user_id, kind, record_id):
        return record
    raise not_found(record_id, kind)


def not_found(record_id: str, kind: str) -> GatewayError:
    shown = record_id[:100]
    if kind == RESPONSE:
        return GatewayError(404, Message("Response with id '{id}' not found.", code="response_not_found", id=shown))
    return GatewayError(404, Message("Conversation with id '{id}' not found.", code="conversation_not_found", id=shown))


def content_of(record: Record) -> bytes:
    """The record's JSON, as the API shows it."""
    for (content,) in store.rows("SELECT content FROM stored_records WHERE id = ? AND expires_at > 0", (record.id,)):
        return vault.decrypt(content, items.PURPOSE)
    raise not_found(record.id, record.id[: len(RESPONSE)])


def encrypt(json: bytes) -> tuple[str, int]:
    """A record's JSON as it is stored, and the size that it counts as."""
    return vault.encrypt(json, items.PURPOSE), len(json) + items.ROW_BYTES


def add(record: Record, content: str, items_size: int = 0) -> None:
    """Insert a record, and count it and its new items against the quota. Call inside a write."""
    store.execute(_INSERT, (*record, content))
    policy.count(record.user_id, record.size + items_size)


def rewrite(record: Record, json: bytes, expires_at: float) -> None:
    """Replace a conversation's own JSON."""
    content, size = encrypt(json)

    def job() -> None:
        policy.count(record.user_id, size - get(record.user_id, CONVERSATION, record.id).size)
        change = "UPDATE stored_records SET content = ?, size = ?, expires_at = ? WHERE id = ?"
        store.execute(change, (content, size, expires_at, record.id))

    store.write(job)


def keep_until(record: Record, moment: float) -> None:
    """Put off a record's expiry, if it would come sooner."""
    if record.expires_at < moment:
        change = "UPDATE stored_records SET expires_at = ? WHERE id = ? AND expires_at > 0"
        store.write(partial(store.execute, change, (moment, record.id)), durable=False)


def append(addition: Addition, expires_at: float) -> bool:
    """Add items to a conversation, which renews it. False if it is gone. Call inside a write."""
    if not find(addition.user_id, CONVERSATION, addition.conversation_id):
        return False
    size = addition.save()
    store.execute(_GROW, (size, expires_at, addition.conversation_id))
    policy.count(addition.user_id, size)
    return True


def remove_item(conversation: Record, row: Row) -> None:
    def job() -> None:
        which = (row.id, row.name, conversation.id)
        if store.execute("DELETE FROM stored_items WHERE id = ? AND name = ? AND conversation_id = ?", which):
            shrink = "UPDATE stored_records SET history_size = history_size - ? WHERE id = ?"
            store.execute(shrink, (row.size, conversation.id))
            policy.count(conversation.user_id, -row.size)

    store.write(job)


def delete(record: Record) -> None:
    """Delete a record, with the items that no other needs. If that is interrupted, `prune` finishes it."""
    store.write(partial(store.execute, "UPDATE stored_records SET expires_at = 0 WHERE id = ?", (record.id,)))
    _erase(record.id)


def prune() -> None:
    """Delete what has expired. A history lasts as long as the last response that continues it."""
    while expired := store.rows("SELECT id FROM stored_records WHERE expires_at < ? LIMIT 200", (time.time(),)):
        for (record_id,) in expired:
            _erase(record_id)


def _erase(record_id: str) -> None:
    more = True
    while more:
        more = store.write(partial(_erase_some, record_id), durable=False)
        fairness.pause()


def _erase_some(record_id: str) -> bool:
    """One short step, so that the write lock is never held for long. True if there is more to do."""
    query = "SELECT user_id, size, last_item, last_input FROM stored_records WHERE id = ? AND expires_at < ?"
    for user_id, size, last_item, last_input in store.rows(query, (record_id, time.time())):
        last_item, freed = items.release(last_item, record_id)
        if not last_item:
            last_input, more = items.release(last_input, record_id)
            freed += more
        listed = store.rows("SELECT id, size FROM stored_items WHERE conversation_id = ? LIMIT 500", (record_id,))
        if listed:
            marks = ", ".join("?" * len(listed))
            store.execute(f"DELETE FROM stored_items WHERE id IN ({marks})", [row[0] for row in listed])
        unfinished = bool(last_item or last_input or listed)
        if unfinished:
            change = "UPDATE stored_records SET last_item = ?, last_input = ?, expires_at = 0 WHERE id = ?"
            store.execute(change, (last_item, last_input, record_id))
        else:
            store.execute("DELETE FROM stored_records WHERE id = ?", (record_id,))
        policy.count(user_id, -freed - sum(row[1] for row in listed) - (0 if unfinished else size))
        return unfinished
    return False


def delete_all() -> None:
    """Delete every account's records and items. Call inside a write."""
    for table in ("stored_items", "stored_records", "stored_totals"):
        store.execute(f"DELETE FROM {table}")
