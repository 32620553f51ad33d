"""Reasoning state that the gateway keeps between turns, because the client cannot carry it or say who issued it."""

import re
import time
from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from gateway.protocol import reasoning_state, translate, wire
from gateway.protocol.codec import Memory, Reader
from gateway.protocol.types import Block, Call, Request
from gateway.store import memos, vault
from gateway.store.memos import Memo

KEEP_SECONDS = 7 * 86_400
_PURPOSE = "reasoning state"
# Ids such as `call_0` or `functions.read:3` recur in every conversation.
_COUNTED_ID = re.compile(r".{0,8}|.*[:_-]\d{1,6}")


class ReasoningStore:
    """One request's view of what is kept for its account."""

    def __init__(self, user_id: int, request: Request) -> None:
        self._user_id = user_id
        self._request = request
        self._client_carries = translate.CODECS[request.format].carries_state

    @cached_property
    def opening(self) -> str:
        """A digest that is the same for all of the conversation's turns."""
        return translate.opening(self._request)

    def drop_history(self) -> None:
        """Keep only what `memos_of` needs. Call it after `opening` has been read."""
        self._request = replace(self._request, messages=())

    def recall(self, upstream_format: str) -> Memory:
        """What was kept from the earlier turns of this request's history."""
        by_call = not (self._client_carries and translate.is_passthrough(self._request, upstream_format))
        names = {self._id(name, by_call): name for name in translate.remembered_by(self._request, upstream_format)}
        found = memos.read(list(names)).items()
        if not by_call:
            return {names[memo_id]: issuer for memo_id, issuer in found}
        return {names[memo_id]: wire.loads(vault.decrypt(value, _PURPOSE)) for memo_id, value in found}

    def memos_of(self, reader: Reader, blocks: Sequence[Block], passthrough: bool) -> list[Memo]:
        """What to keep of a reply: the issuer of a passed signature, or the state that a client may not bring back.

        `blocks` are as the client gets them.
        """
        expiry = time.time() + KEEP_SECONDS
        if self._client_carries and passthrough:
            return [Memo(self._id(signature, False), reader.issuer, expiry) for signature in reader.signatures]
        if self._client_carries and not self._request.may_lose_state:
            return []
        call = next((block for block in blocks if isinstance(block, Call)), None)
        layout = reasoning_state.layout_of(blocks) if call else []
        if call and reasoning_state.states_in(layout):
            return [Memo(self._id(call.id, True), vault.encrypt(wire.dumps(layout), _PURPOSE), expiry)]
        return []

    def _id(self, name: str, by_call: bool) -> str:
        scope = self.opening if by_call and _COUNTED_ID.fullmatch(name[-200:]) else ""
        return wire.digest(f"{self._user_id}:{not by_call}:{scope}:{name}")
