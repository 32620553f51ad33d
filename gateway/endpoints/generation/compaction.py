"""Responses compaction on any upstream: the model writes a summary, and the client keeps it, encrypted."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from msgspec.structs import replace

from gateway.endpoints.base import ClientRequest
from gateway.endpoints.generation import size_limits
from gateway.endpoints.generation.request import Generation
from gateway.protocol import fit, translate, wire
from gateway.protocol.codec import Memory, Writer
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError, invalid, unavailable
from gateway.protocol.responses.write import OUR_ITEM, ResponsesWriter, usage_field
from gateway.protocol.translate import PreparedRequest
from gateway.protocol.types import RESPONSES, Block, Call, Citation, End, Event, Finish, Reply, Text
from gateway.protocol.wire import Json
from gateway.store import vault

MAX_SUMMARY_TOKENS = 32_768  # thinking included
PROMPT = (
    "Stop here and use no tools. This conversation is about to be replaced by your summary of it, and you will "
    "carry on from that summary alone. Write down what the user asked for, with every requirement and preference; "
    "what has been done and found, with exact names, paths, commands and errors; what was decided and why; and "
    "what remains, beginning with the next step. Reply with the summary and nothing else."
)
PREFACE = "The earlier part of this conversation was replaced by this summary of it:"
_PREFIX = "gwcompact1."
_PURPOSE = "compaction"
_TRIGGER = "compaction_trigger"


def parse(request: ClientRequest, *, compact_route: bool = False) -> Generation:
    """Any Responses request: earlier compactions are expanded, and a new one is made if it asks for that."""

    def load() -> Json:
        return expand(size_limits.load(request.body), request.user_id)

    body = load()
    if compact_route or any(_type_of(item) == _TRIGGER for item in _items(body)):
        return _Compaction(request.user_id, body, load, compact_route)
    return Generation(RESPONSES, request.user_id, body, load)


class _Compaction(Generation):
    """Asks the model for a summary of the conversation, and answers with that as a compaction item."""

    buffer_reply = True

    def __init__(self, user_id: int, body: Json, reload: Callable[[], Json], compact_route: bool) -> None:
        leading = list(takewhile(_is_instruction, _items(body)))
        self._kept = {"user": user_id, "instructions": body.get("instructions"), "leading": leading}
        self._compact_route = compact_route
        asking = _summary_request(body, compact_route)
        super().__init__(RESPONSES, user_id, asking, lambda: _summary_request(reload(), compact_route))
        self._unused.clear()  # a passthrough would change the items that `_kept` shares with this body

    def _prepare(self, body: Json, to: Destination, memory: Memory, request_id: str) -> PreparedRequest:
        limit = to.credit_limit or fit.wanted_limit(self.request, to.profile, translate.CODECS[to.format])
        bounded = replace(to, credit_limit=min(limit, MAX_SUMMARY_TOKENS))
        return translate.prepare(self.request, body, bounded, memory, request_id, aside=True)

    def _format_writer(self, reply: Reply) -> Writer:
        return _CheckpointWriter(reply, self._kept, self._compact_route)


def expand(body: Json, user_id: int) -> Json:
    """Put each of our compaction items back as its summary. The instructions return only if none were sent."""
    items = _items(body)
    ours = [i for i, item in enumerate(items) if _type_of(item) == "compaction" and _is_ours(item)]
    for index in ours:
        kept = _open(items[index]["encrypted_content"], user_id, index)
        items[index] = _user_message(f"{PREFACE}\n\n{kept['summary']}")
    if ours and not body.get("instructions") and not any(map(_is_system, items)):
        has_tools = any(_type_of(item) == "additional_tools" for item in items)
        items[:0] = [item for item in kept["leading"] if _is_system(item) or not has_tools]
        body |= wire.present(instructions=kept["instructions"])
    return body


def _summary_request(body: Json, compact_route: bool) -> Json:
    """The request for a summary. The conversation stays as it is, so that the vendor's prefix cache is hit."""
    given = body.get("input")
    history = [_user_message(given)] if isinstance(given, str) else [i for i in _items(body) if _type_of(i) != _TRIGGER]
    if not history:
        raise invalid("input", "there is nothing to compact")
    request = {**body, "input": [*history, _user_message(PROMPT)], "tool_choice": "none"}
    if isinstance(body.get("text"), dict):
        request["text"] = {name: value for name, value in body["text"].items() if name != "format"}
    if compact_route:
        request.pop("stream", None)
    return request


class _CheckpointWriter(ResponsesWriter):
    def __init__(self, reply: Reply, kept: Json, compact_route: bool) -> None:
        super().__init__(reply)
        self._kept = kept
        self._compact_route = compact_route
        self._blocks: list[Block] = []

    def write(self, event: Event) -> bytes:
        if isinstance(event, End):
            self._blocks.append(event.block)
        return b""

    def finish(self, finish: Finish) -> bytes:
        item = self._checkpoint(self._blocks, finish)
        frames = [
            self.pass_event({"type": f"response.output_item.{step}", "output_index": 0, "item": item})
            for step in ("added", "done")
        ]
        return b"".join(frames) + super().finish(finish)

    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        self.output.append(self._checkpoint(blocks, finish))
        if not self._compact_route:
            return self.finished(finish)
        head = {"id": f"resp_{self.reply.id}", "object": "response.compaction", "created_at": self.reply.created}
        return {**head, "output": self.output, "usage": usage_field(finish.usage)}

    def _checkpoint(self, blocks: Sequence[Block], finish: Finish) -> Json:
        """The compaction item. The client drops its history for it, so only a whole summary will do."""
        if finish.stop == "length":
            message = "The summary was cut off by the output limit, so nothing was compacted."
            raise GatewayError(400, message, code="compaction_incomplete")
        summary = "".join(block.text for block in blocks if isinstance(block, Text)).strip()
        declined = any(isinstance(block, Call) or (isinstance(block, Text) and block.refusal) for block in blocks)
        if finish.stop != "stop" or declined or not summary:
            raise unavailable("The model did not write a summary, so nothing was compacted.")
        content = _PREFIX + vault.encrypt(wire.dumps({**self._kept, "summary": summary}), _PURPOSE)
        return {"id": f"cmp{OUR_ITEM}{self.reply.id}", "type": "compaction", "encrypted_content": content}


def _open(content: str, user_id: int, index: int) -> Json:
    try:
        kept = wire.loads(vault.decrypt(content.removeprefix(_PREFIX), _PURPOSE))
        if kept["user"] == user_id:
            return kept
    except vault.WrongSecretError:
        pass
    raise invalid(f"input[{index}].encrypted_content", "this compaction is damaged, or was made for another account")


def _items(body: Json) -> list[Any]:
    return body["input"] if isinstance(body.get("input"), list) else []


def _type_of(item: Any) -> Any:
    return item.get("type") if type(item) is dict else None


def _is_ours(item: Json) -> bool:
    return str(item.get("encrypted_content")).startswith(_PREFIX)


def _is_system(item: Any) -> bool:
    return type(item) is dict and item.get("role") in ("system", "developer") and _type_of(item) != "additional_tools"


def _is_instruction(item: Any) -> bool:
    return _is_system(item) or _type_of(item) == "additional_tools"


def _user_message(text: str) -> Json:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
