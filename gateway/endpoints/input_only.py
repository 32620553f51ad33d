"""What embeddings and rerank share: JSON that is passed through, and a charge for the input alone."""

from copy import deepcopy
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw

from gateway.base.messages import Message
from gateway.endpoints.base import Built, Measured, ProxyRequest, ReplyReader, ReplyWriter
from gateway.protocol import failures, fields, hints, paid_features, patching, stored_objects, usage, vendor_cost, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError, invalid
from gateway.protocol.tool_calls import ToolCalls
from gateway.protocol.types import Usage
from gateway.protocol.usage import Estimate
from gateway.protocol.wire import Json
from gateway.upstreams.framing import Framing

MAX_INPUTS = 10_000
VECTOR_BYTES = 20_000  # in a reply: some 1,500 numbers as text, or 3,700 in base64
_RESULTS = ("data", "results")


class InputOnlyRequest(ProxyRequest):
    def __init__(self, kind: str, operation: str, body: Json, model: str, tokens: int) -> None:
        stored_objects.refuse_in_inputs(body)
        self.kind, self.model, self.estimate = kind, model, Estimate(max(tokens, 1), 0)
        self._operation, self._body = operation, body

    def build(self, to: Destination, request_id: str) -> Built:
        # Options are removed in place, at any depth, and the next target may allow them.
        body = {name: deepcopy(value) if type(value) is dict else value for name, value in self._body.items()}
        dropped: Dropped = {}
        patching.common(body, to, dropped)
        screened = paid_features.screen_options(body, to, dropped)
        reader = partial(ResultsReader, self.estimate, ToolCalls(screened.sent))
        sent = hints.remove(body, to, dropped)
        return Built(self._operation, body, reader, dropped, passthrough=True, unpriced=screened.unpriced, hints=sent)

    def drop_body(self) -> None:
        self._body = {}

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        return _Writer(self.model)


def model_of(body: Json) -> str:
    return fields.model_name(fields.need(body, "model", str))


def required(body: Json, name: str, kinds: tuple[type, ...]) -> Any:
    if not isinstance(body.get(name), kinds) or not body[name]:
        raise invalid(name, f"must be {'a string or ' if str in kinds else ''}an array, and not empty")
    count_inputs(body[name], name)
    return body[name]


def count_inputs(given: object, name: str) -> int:
    """How many results a field asks for. Raises a 400 if they are too many. A list of token ids is one input."""
    count = len(given) if isinstance(given, list) and any(type(one) is not int for one in given) else 1
    if count > MAX_INPUTS:
        text = Message("A request may have at most {most:,} inputs.", code="too_many_inputs", most=MAX_INPUTS)
        raise GatewayError(400, text, param=name)
    return count


def tokens_in(value: Any) -> int:
    """An estimate for text, token ids, or objects that hold text or an image."""
    if isinstance(value, str):
        return usage.IMAGE_TOKENS if value.startswith("data:image/") else usage.text_tokens(value)
    if isinstance(value, list | dict):
        return sum(map(tokens_in, value.values() if isinstance(value, dict) else value))
    return 1


class ResultsReader(ReplyReader):
    def __init__(self, estimate: Estimate, options: ToolCalls, framing: Framing) -> None:
        self.body: Json = {}
        self._estimate, self._options, self._framing = estimate, options, framing
        self._cost: int | None = None
        self._tokens: Any = None

    def feed(self, data: bytes) -> None:
        if self._framing.feed(data):
            raise TypeError("these replies are never streamed")

    def close(self, cut: bool) -> bool:
        for document in () if cut else self._framing.close():
            self._read(document)
        return self.has_answer

    def measure(self) -> Measured:
        used, estimated = usage.settle_counts(usage.report(self._tokens, 0), self._estimate, (), self.has_answer)
        return Measured(used, self._options.added_to(used, {}, final=True), estimated, vendor_cost=self._cost)

    def _read(self, document: bytes) -> None:
        # The vectors stay unparsed: as Python floats, a large batch would take gigabytes.
        parts = msgspec.json.decode(document, type=dict[str, Raw])
        results = {name: raw for name, raw in parts.items() if name in _RESULTS}
        rest = {name: wire.loads(bytes(raw)) for name, raw in parts.items() if name not in _RESULTS}
        if rest.get("error") or not any(memoryview(raw)[:1] == b"[" for raw in results.values()):
            raise failures.error_in(rest)
        self._cost, self.reply_id = vendor_cost.take(rest), rest.get("id")
        meta = rest["meta"] if isinstance(rest.get("meta"), dict) else {}
        counts = rest.get("usage") or rest.get("tokens") or meta.get("tokens") or meta.get("billed_units")
        if isinstance(counts, dict):
            self._tokens = next(filter(None, map(counts.get, ("prompt_tokens", "input_tokens", "total_tokens"))), None)
        self.body, self.has_answer = (
            {name: (results | rest)[name] for name in parts if name in results or name in rest},
            True,
        )


class _Writer(ReplyWriter[ResultsReader]):
    def __init__(self, model: str) -> None:
        self._model = model

    def finish(self, reader: ResultsReader, usage: Usage) -> bytes:
        counts = reader.body.get("usage") or {"prompt_tokens": usage.prompt, "total_tokens": usage.prompt}
        return wire.dumps({**reader.body, "model": self._model, "usage": counts})
