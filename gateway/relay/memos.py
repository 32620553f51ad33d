"""What is remembered between turns, for every worker: state that a client cannot carry, and a conversation's key."""

import re
import time
from collections.abc import Iterable
from functools import cached_property

from gateway import store
from gateway.protocol import reasoning_state, translate, wire
from gateway.protocol.codec import Memory, Reader
from gateway.protocol.types import Call, Request
from gateway.store import vault

STATE_SECONDS = 7 * 86_400
PIN_SECONDS = 3_600  # no vendor's prompt cache outlasts it by much
_PURPOSE = "reasoning state"
_BATCH = 500
_UPSERT = """INSERT INTO memos (id, value, expires_at) VALUES (?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at"""
# Ids such as `call_0` or `functions.read:3` recur in every conversation.
_COUNTED_ID = re.compile(r".{0,8}|.*[:_-]\d{1,6}")

Row = tuple[str, str, float]


class Memos:
    """One request's view of its account's memos."""

    def __init__(self, user_id: int, request: Request, session: str | None) -> None:
        self._user_id = user_id
        self._request = request
        self._session = session or request.cache_key
        self._carried = translate.CODECS[request.format].carries_state

    @cached_property
    def conversation(self) -> str:
        return wire.digest(f"{self._user_id}:{self._request.model}:{self._session or self._opening}")

    def recall(self, upstream_format: str) -> Memory:
        names = {self._id(name): name for name in translate.remembered_by(self._request, upstream_format)}
        found = _read(list(names))
        if self._carried:
            return {names[memo_id]: issuer for memo_id, issuer in found}
        return {names[memo_id]: wire.loads(vault.decrypt(value, _PURPOSE)) for memo_id, value in found}

    def to_keep(self, reader: Reader, relayed: bool) -> list[Row]:
        """A relayed signature has no envelope to name its issuer, and a Chat client returns none at all."""
        expiry = time.time() + STATE_SECONDS
        if self._carried:
            return [(self._id(signature), reader.issuer, expiry) for signature in reader.signatures if relayed]
        call = next((block for block in reader.blocks.done if isinstance(block, Call)), None)
        layout = reasoning_state.layout_of(reader.blocks.done) if call else []
        if call and reasoning_state.states_in(layout):
            return [(self._id(call.id), vault.encrypt(wire.dumps(layout), _PURPOSE), expiry)]
        return []

    def pinned(self) -> str | None:
        """The candidate that this conversation moved to. A first turn has no cache to return to."""
        if not self._session and all(message.role != "assistant" for message in self._request.messages):
            return None
        return next((name for _, name in _read([self.conversation])), None)

    def pin(self, candidate: str) -> Row:
        return self.conversation, candidate, time.time() + PIN_SECONDS

    @cached_property
    def _opening(self) -> str:
        return translate.opening(self._request)

    def _id(self, name: str) -> str:
        scope = self._opening if not self._carried and _COUNTED_ID.fullmatch(name[-200:]) else ""
        return wire.digest(f"{self._user_id}:{self._carried}:{scope}:{name}")


def save(rows: Iterable[Row]) -> None:
    """Call inside a write."""
    for row in rows:
        store.execute(_UPSERT, row)


def prune() -> None:
    """In batches, so that the write lock is never held for long."""
    expired = f"SELECT id FROM memos WHERE expires_at < ? LIMIT {_BATCH}"
    while store.rows(expired, (time.time(),)):
        store.write(lambda: store.execute(f"DELETE FROM memos WHERE id IN ({expired})", (time.time(),)))


def _read(ids: list[str]) -> list[tuple[str, str]]:
    found = []
    for start in range(0, len(ids), _BATCH):
        batch = ids[start : start + _BATCH]
        query = f"SELECT id, value FROM memos WHERE expires_at > ? AND id IN ({', '.join('?' * len(batch))})"
        found += store.rows(query, (time.time(), *batch))
    return found
