"""Embeddings and rerank: relayed as they are, and charged for their input."""

from typing import Any

import msgspec
from msgspec import Raw

from gateway.protocol import failures, fields, names, patching, usage, wire
from gateway.protocol.chat.write import ChatWriter
from gateway.protocol.codec import Dropped, Memory, Reader
from gateway.protocol.destination import Destination
from gateway.protocol.errors import invalid
from gateway.protocol.names import ClientCalls
from gateway.protocol.translate import PreparedRequest
from gateway.protocol.types import CHAT, Finish, Request
from gateway.protocol.usage import Estimate, Reported
from gateway.protocol.wire import Json
from gateway.relay.orders import Order

_ANSWERS = ("data", "results")


def order(kind: str, body: Json) -> Order:
    model = fields.model_name(fields.need(body, "model", str))
    if kind == "embedding":
        tokens = _tokens(_required(body, "input", (str, list)))
    else:
        documents = _required(body, "documents", (list,))
        tokens = _tokens(documents) + len(documents) * _tokens(_required(body, "query", (str, dict)))

    def prepare(to: Destination, memory: Memory, salt: str) -> PreparedRequest:
        patched: Json = dict(body)
        dropped: Dropped = {}
        patching.common(patched, to, dropped)
        return PreparedRequest(patched, _Reader(to.issuer, ClientCalls({}, (), names.ANY_ID, salt)), True, dropped)

    request = Request(format=CHAT, model=model, messages=())
    return Order(request=request, estimate=Estimate(max(tokens, 1), 0), prepare=prepare, writer=_Writer, kind=kind)


def _required(body: Json, name: str, kinds: tuple[type, ...]) -> Any:
    if not isinstance(body.get(name), kinds) or not body[name]:
        raise invalid(name, f"must be {'a string or ' if str in kinds else ''}an array, and not empty")
    return body[name]


def _tokens(value: Any) -> int:
    """Input is text, token ids, or objects that hold text or an image."""
    if isinstance(value, str):
        return usage.IMAGE_TOKENS if value.startswith("data:image/") else usage.text_tokens(value)
    if isinstance(value, list | dict):
        return sum(map(_tokens, value.values() if isinstance(value, dict) else value))
    return 1


class _Reader(Reader):
    def parse(self, document: bytes) -> Json:
        """The vectors stay unparsed: as Python floats, a large batch would take gigabytes."""
        parts = msgspec.json.decode(document, type=dict[str, Raw])
        return {name: raw if name in _ANSWERS else wire.loads(bytes(raw)) for name, raw in parts.items()}

    def feed(self, payload: Json) -> None:
        raise TypeError("these replies are never streamed")

    def whole(self, body: Json) -> None:
        if body.get("error") or not any(bytes(memoryview(body[name])[:1]) == b"[" for name in _ANSWERS if name in body):
            raise failures.error_in({name: value for name, value in body.items() if name not in _ANSWERS})
        meta = body["meta"] if isinstance(body.get("meta"), dict) else {}
        self.counts = body.get("usage") or body.get("tokens") or meta.get("tokens") or meta.get("billed_units") or {}
        self.stop, self.ended = "stop", True

    def reported(self) -> Reported:
        counts = map(self.counts.get, ("prompt_tokens", "input_tokens", "total_tokens"))
        return usage.report(next(filter(None, counts), None), 0)


class _Writer(ChatWriter):
    def pass_whole(self, body: Json, finish: Finish) -> Json:
        counts = {"prompt_tokens": finish.usage.prompt, "total_tokens": finish.usage.prompt}
        return {**body, "model": self.model, "usage": body.get("usage") or counts}
