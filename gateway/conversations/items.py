"""Stored items: the messages, calls and reasoning of responses and conversations, encrypted one by one.

A response's history is a chain, in which each item names the one before it. An item's digest covers its account and
all that precedes it, so histories that begin alike share those rows, however the client sent them. A conversation's
items can be deleted singly, so they are rows of their own, in the order of their ids.
"""

import hmac
import secrets
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gateway import store
from gateway.protocol import wire
from gateway.protocol.responses.item_ids import OUR_ITEM
from gateway.protocol.wire import Json
from gateway.store import vault

PURPOSE = "response"
ROW_BYTES = 256  # what a row and its indexes take besides the content
_BATCH = 100
_DELETED = "deleted"  # the parent of items whose history was deleted while their response was being written
_CHAIN = """
    WITH RECURSIVE chain (id, parent) AS (
        SELECT id, parent FROM stored_items WHERE digest = ?
        UNION ALL
        SELECT earlier.id, earlier.parent FROM stored_items earlier JOIN chain ON earlier.digest = chain.parent)
    SELECT {columns} FROM chain JOIN stored_items item ON item.id = chain.id ORDER BY item.id"""
_LIST = "SELECT {columns} FROM stored_items item WHERE conversation_id = ? ORDER BY id"
_UNUSED = """
    SELECT parent, size FROM stored_items item WHERE digest = ?
    AND NOT EXISTS (SELECT 1 FROM stored_items later WHERE later.parent = item.digest)
    AND NOT EXISTS (SELECT 1 FROM stored_records WHERE last_item = item.digest AND id <> ?)
    AND NOT EXISTS (SELECT 1 FROM stored_records WHERE last_input = item.digest AND id <> ?)"""
_ROW = "item.id, item.name, item.size"


class Item(NamedTuple):
    """An item's JSON, exactly as it was sent or answered, and its id, which the JSON may lack."""

    id: str
    json: bytes

    @property
    def size(self) -> int:
        return len(self.json) + ROW_BYTES


class Row(NamedTuple):
    """What is known of a stored item without reading it."""

    id: int
    name: str
    size: int


def of(given: Json) -> Item:
    own = given.get("id")
    kind = "msg" if given.get("type") in (None, "message") else "item"
    return Item(own if own and type(own) is str else f"{kind}{OUR_ITEM}{secrets.token_hex(14)}", wire.dumps(given))


def parsed(items: Sequence[Item]) -> list[Json]:
    """The items as values. Raises ValueError if together they have more than one request may."""
    return wire.loads(b"[%s]" % b",".join(item.json for item in items))


def size_of(items: Sequence[Item] | Sequence[Row]) -> int:
    return sum(item.size for item in items)


def name_of(user_id: int, item_id: str) -> str:
    """What an item is looked up by. It includes the account, so no id finds another account's item."""
    return wire.digest(f"{user_id}:{item_id}")


def find(user_id: int, item_ids: Sequence[str]) -> dict[str, Row]:
    """The account's items with these ids. Of several with one id the first counts, since a client may resend less."""
    ids = {name_of(user_id, item_id): item_id for item_id in item_ids}
    first = "SELECT MIN(id) FROM stored_items WHERE name IN ({}) GROUP BY name"
    found = _in_batches(f"SELECT {_ROW} FROM stored_items item WHERE id IN ({first})", list(ids))
    return {ids[row[1]]: Row(*row) for row in found}


def read(rows: Sequence[Row]) -> dict[Row, Item]:
    """The content of those rows that still exist."""
    by_id = {row.id: row for row in rows}
    found = _in_batches("SELECT id, name, content FROM stored_items WHERE id IN ({})", list(by_id))
    # SQLite may have given a deleted row's id to another item since.
    return {by_id[row_id]: _decrypt(content) for row_id, name, content in found if by_id[row_id].name == name}


def chain(last: str) -> list[Item] | None:
    """The history that ends with this digest, in one query. None if any of it was deleted."""
    found = store.rows(_CHAIN.format(columns="item.parent, item.content"), (last,))
    return [_decrypt(content) for _, content in found] if found and found[0][0] is None else None


def chain_rows(last: str | None) -> list[Row]:
    return [Row(*row) for row in store.rows(_CHAIN.format(columns=_ROW), (last,))]


def in_conversation(conversation_id: str) -> list[Item]:
    return [_decrypt(content) for (content,) in store.rows(_LIST.format(columns="content"), (conversation_id,))]


def conversation_rows(conversation_id: str) -> list[Row]:
    return [Row(*row) for row in store.rows(_LIST.format(columns=_ROW), (conversation_id,))]


class Extension:
    """Items that are to follow a stored chain, or to begin one if `base` is None."""

    def __init__(self, user_id: int, base: str | None, items: Sequence[Item]) -> None:
        self._user_id, self._items = user_id, items
        self._encrypted: dict[int, str] = {}
        self._link(base)

    def encrypt(self) -> None:
        """Encrypt the new items before the write, which would otherwise keep its lock for long."""
        self._encrypted = {at: _encrypt(self._items[at]) for at in range(self._first_new(), len(self._items))}

    def save(self) -> int:
        """Insert the items that are not stored yet, and return their size. Call inside a write."""
        if self.digests[0] and not _exists(self.digests[0]):
            self._link(_DELETED)
        start, digests = self._first_new(), self.digests
        new = list(enumerate(self._items[start:], start))
        rows = [(item, self._encrypted.get(at) or _encrypt(item), digests[at + 1], digests[at]) for at, item in new]
        return _insert(self._user_id, None, rows)

    def _link(self, base: str | None) -> None:
        key = vault.derive("response digests")
        self.digests = [base]  # and then each item's
        for item in self._items:
            signed = f"{self._user_id}:{self.digests[-1]}:".encode() + item.json
            self.digests.append(hmac.digest(key, signed, "sha256")[:16].hex())

    def _first_new(self) -> int:
        """The position of the first item that is not stored.

        Chains are deleted from their ends, so none after it is.
        """
        return bisect_left(self.digests[1:], True, key=lambda digest: not _exists(digest))


class Addition:
    """Items that are to be appended to a conversation."""

    def __init__(self, user_id: int, conversation_id: str, items: Sequence[Item]) -> None:
        self.user_id, self.conversation_id = user_id, conversation_id
        self._rows = [(item, _encrypt(item), secrets.token_hex(16), None) for item in items]

    def save(self) -> int:
        """Insert the items, and return their size. Call inside a write."""
        return _insert(self.user_id, self.conversation_id, self._rows)


def release(last: str | None, record_id: str) -> tuple[str | None, int]:
    """Delete some of the end of a chain, as far as only this record uses it. Call inside a write.

    Returns the digest from which to go on, which is None when all is done, and the size that was freed.
    """
    freed = 0
    for _ in range(_BATCH):
        unused = store.rows(_UNUSED, (last, record_id, record_id)) if last else None
        if not unused:
            return None, freed
        store.execute("DELETE FROM stored_items WHERE digest = ?", (last,))
        last, freed = unused[0][0], freed + unused[0][1]
    return last, freed


def _insert(user_id: int, conversation_id: str | None, rows: Sequence[tuple[Item, str, str | None, str | None]]) -> int:
    for start in range(0, len(rows), _BATCH):
        batch, values = rows[start : start + _BATCH], []
        for item, content, digest, parent in batch:
            values += [user_id, digest, parent, conversation_id, name_of(user_id, item.id), content, item.size]
        store.execute(
            "INSERT INTO stored_items (user_id, digest, parent, conversation_id, name, content, size) VALUES "
            + ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * len(batch)),
            values,
        )
    return sum(row[0].size for row in rows)


def _exists(digest: str | None) -> bool:
    return bool(store.rows("SELECT 1 FROM stored_items WHERE digest = ?", (digest,)))


def _in_batches(query: str, values: list[Any]) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(values), 10 * _BATCH):
        batch = values[start : start + 10 * _BATCH]
        yield from store.rows(query.format(", ".join("?" * len(batch))), batch)


def _encrypt(item: Item) -> str:
    return vault.encrypt(b"%s\n%s" % (wire.dumps(item.id), item.json), PURPOSE)


def _decrypt(content: str) -> Item:
    item_id, _, json = vault.decrypt(content, PURPOSE).partition(b"\n")
    return Item(wire.loads(item_id), json)
