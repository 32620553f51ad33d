"""Compaction on any upstream: the model writes a summary, which the client keeps in place of its history.

This file has what both formats share, and the Responses form. `messages_compaction.py` has the Messages form.
"""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from gateway.conversations.turns import TRIGGER, Turn
from gateway.endpoints.generation.stateful import StatefulGeneration
from gateway.protocol import wire
from gateway.protocol.codec import Writer
from gateway.protocol.errors import GatewayError, invalid, unavailable
from gateway.protocol.responses.item_ids import OUR_ITEM
from gateway.protocol.responses.write import usage_field
from gateway.protocol.responses.write_state import StatefulWriter
from gateway.protocol.types import RESPONSES, Block, Call, Citation, End, Event, Finish, Reply, Text
from gateway.protocol.wire import Json
from gateway.store import vault

PROMPT = (
    "Stop here and use no tools. This conversation is about to be replaced by your summary of it, and you will "
    "carry on from that summary alone. Write down what the user asked for, with every requirement and preference; "
    "what has been done and found, with exact names, paths, commands and errors; what was decided and why; and "
    "what remains, beginning with the next step. Reply with the summary and nothing else."
)
PREFACE = "The earlier part of this conversation was replaced by this summary of it:"
_PREFIX = "gwcompact1."
_PURPOSE = "compaction"


def summary_in(blocks: Sequence[Block], finish: Finish) -> str:
    """The summary that a model wrote. The client drops its history for it, so only a whole one will do."""
    if finish.stop == "length":
        message = "The summary was cut off by the output limit, so nothing was compacted."
        raise GatewayError(400, message, code="compaction_incomplete")
    summary = "".join(block.text for block in blocks if isinstance(block, Text)).strip()
    declined = any(isinstance(block, Call) or (isinstance(block, Text) and block.refusal) for block in blocks)
    if finish.stop != "stop" or declined or not summary:
        raise unavailable("The model did not write a summary, so nothing was compacted.")
    return summary


def seal(kept: Json, user_id: int) -> str:
    """Encrypt what a compaction carries, so that only this account can use it."""
    return _PREFIX + vault.encrypt(wire.dumps({**kept, "user": user_id}), _PURPOSE)


def unseal(compaction: Json, user_id: int, where: str) -> Json:
    try:
        kept = wire.loads(vault.decrypt(compaction["encrypted_content"].removeprefix(_PREFIX), _PURPOSE))
        if kept["user"] == user_id:
            return kept
    except vault.WrongSecretError:
        pass
    raise invalid(f"{where}.encrypted_content", "this compaction is damaged, or was made for another account")


def is_ours(compaction: Json) -> bool:
    return str(compaction.get("encrypted_content")).startswith(_PREFIX)


def is_asked_for(body: Json) -> bool:
    return any(type_of(item) == TRIGGER for item in _items(body))


class Compaction(StatefulGeneration):
    """Asks the model for a summary of the conversation, and answers with that as a compaction item."""

    buffer_reply = True

    def __init__(
        self, user_id: int, body: Json, reload: Callable[[], Json], turn: Turn | None, compact_route: bool
    ) -> None:
        def asking(given: Json) -> Json:
            request = summary_request(given, PROMPT)
            return {name: value for name, value in request.items() if name != "stream" or not compact_route}

        # A stored conversation keeps its earlier items, so the compaction itself must say that they no longer count.
        replaces = bool(turn and turn.conversation)
        self._kept = {"instructions": body.get("instructions"), "leading": _leading(body), "replaces": replaces}
        self._compact_route = compact_route
        super().__init__(RESPONSES, user_id, asking(body), lambda: asking(reload()), turn)
        self._unused.clear()  # a passthrough would change the items that `_kept` shares with this body

    def _format_writer(self, reply: Reply) -> Writer:
        kept, user_id = self._kept, self._user_id

        def compact(blocks: Sequence[Block], finish: Finish) -> Json:
            return _item(reply.id, kept | {"summary": summary_in(blocks, finish)}, user_id)

        self._stored = _CheckpointWriter(reply, self._fields, compact, self._compact_route)
        return self._stored


def expand(body: Json, user_id: int) -> Json:
    """Put each of our compaction items back as its summary. The instructions return only if none were sent."""
    items, kept = _items(body), None
    for index in reversed([i for i, item in enumerate(items) if type_of(item) == "compaction" and is_ours(item)]):
        opened = unseal(items[index], user_id, f"input[{index}]")
        kept = kept or opened
        items[index : index + 1] = [_user_message(f"{PREFACE}\n\n{opened['summary']}"), *opened.get("latest", ())]
        if opened.get("replaces"):
            items[:index] = _leading(body)
            break
    if kept and not body.get("instructions") and not any(map(_is_system, items)):
        has_tools = any(type_of(item) == "additional_tools" for item in items)
        items[:0] = [item for item in kept["leading"] if _is_system(item) or not has_tools]
        body |= wire.present(instructions=kept["instructions"])
    return body


def summary_request(body: Json, prompt: str) -> Json:
    """The request for a summary. The conversation stays as it is, so that the vendor's prefix cache is hit."""
    if not (history := _history(body)):
        raise invalid("input", "there is nothing to compact")
    request = {**body, "input": [*history, _user_message(prompt)], "tool_choice": "none"}
    if isinstance(body.get("text"), dict):
        request["text"] = {name: value for name, value in body["text"].items() if name != "format"}
    return request


def replacement(body: Json, summary: str, room: int, user_id: int, reply_id: str) -> Json:
    """The item that stands for all of a request's input. A last question of up to `room` bytes stays as it is."""
    latest = [item for item in _history(body)[-1:] if item.get("role") == "user" and len(wire.dumps(item)) <= room]
    kept = {"instructions": None, "leading": _leading(body), "replaces": True, "latest": latest, "summary": summary}
    return _item(reply_id, kept, user_id)


def continued(body: Json, item: Json, user_id: int) -> Json:
    """The request as it goes on from a compaction, which is how the client's next one will begin."""
    return expand(body | {"input": [*_leading(body), item]}, user_id)


class _CheckpointWriter(StatefulWriter):
    def __init__(
        self, reply: Reply, fields: Json, compact: Callable[[Sequence[Block], Finish], Json], compact_route: bool
    ) -> None:
        super().__init__(reply, fields)
        self._compact = compact
        self._compact_route = compact_route
        self._blocks: list[Block] = []

    def write(self, event: Event) -> bytes:
        if isinstance(event, End):
            self._blocks.append(event.block)
        return b""

    def finish(self, finish: Finish) -> bytes:
        self.lead_with(self._compact(self._blocks, finish), finish.usage)
        return super().finish(finish)

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        self.lead_with(self._compact(blocks, finish), finish.usage)
        if not self._compact_route:
            return super().whole((), (), finish)
        head = {"id": f"resp_{self.reply.id}", "object": "response.compaction", "created_at": self.reply.created}
        return {**head, "output": [self.compaction], "usage": usage_field(finish.usage)}


def type_of(item: Any) -> Any:
    return item.get("type") if type(item) is dict else None


def _item(reply_id: str, kept: Json, user_id: int) -> Json:
    return {"id": f"cmp{OUR_ITEM}{reply_id}", "type": "compaction", "encrypted_content": seal(kept, user_id)}


def _items(body: Json) -> list[Any]:
    return body["input"] if isinstance(body.get("input"), list) else []


def _history(body: Json) -> list[Any]:
    given = body.get("input")
    return [_user_message(given)] if isinstance(given, str) else [i for i in _items(body) if type_of(i) != TRIGGER]


def _leading(body: Json) -> list[Any]:
    return list(takewhile(_is_instruction, _items(body)))


def _is_system(item: Any) -> bool:
    return type(item) is dict and item.get("role") in ("system", "developer") and type_of(item) != "additional_tools"


def _is_instruction(item: Any) -> bool:
    return _is_system(item) or type_of(item) == "additional_tools"


def _user_message(text: str) -> Json:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
