"""A request for the number of tokens in a prompt."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gateway.endpoints.base import Built, Measured, ProxyRequest, ReplyReader, ReplyWriter
from gateway.endpoints.generation.reasoning_store import ReasoningStore
from gateway.protocol import translate, usage, wire
from gateway.protocol.destination import Destination
from gateway.protocol.types import Usage
from gateway.protocol.wire import Json
from gateway.upstreams.adapter import COUNT_TOKENS
from gateway.upstreams.framing import Framing


class TokenCount(ProxyRequest):
    kind = "chat"

    def __init__(
        self,
        wire_format: str,
        user_id: int,
        body: Json,
        field: str,
        *,
        answer: Json | None = None,
        wrap: Callable[[Json, str], Json] = lambda body, model: body,
    ) -> None:
        """`field` holds the count in a reply, beside those in `answer`. `wrap` makes the upstream's body."""
        self._request = translate.parse(wire_format, body)
        self.model, self.estimate = self._request.model, usage.estimate_prompt(self._request)
        self._user_id, self._body, self._field, self._answer, self._wrap = user_id, body, field, answer or {}, wrap

    def build(self, to: Destination, request_id: str) -> Built:
        given, memory = set(self._body), ReasoningStore(self._user_id, self._request).recall(to.format)
        patched = translate.prepare(self._request, self._body, to, memory, request_id).body
        # A counting route refuses the fields that are added for generation.
        counted = {name: value for name, value in patched.items() if name in given}
        return Built(COUNT_TOKENS, self._wrap(counted, to.model), partial(_Reader, self._field), {}, passthrough=True)

    def drop_body(self) -> None:
        self._body, self._request = {}, replace(self._request, messages=())

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        return _Writer(self._answer, self._field)


class _Reader(ReplyReader):
    def __init__(self, field: str, framing: Framing) -> None:
        self._field, self._framing, self._tokens = field, framing, 0

    def feed(self, data: bytes) -> None:
        self._framing.feed(data)

    def close(self, cut: bool) -> bool:
        for document in () if cut else self._framing.close():
            self._tokens = usage.count(wire.loads(document)[self._field]) or 0
        return self._tokens > 0

    def measure(self) -> Measured:
        return Measured(Usage(input=self._tokens), Usage())


class _Writer(ReplyWriter[ReplyReader]):
    def __init__(self, answer: Json, field: str) -> None:
        self._answer, self._field = answer, field

    def finish(self, reader: ReplyReader | None, usage: Usage) -> bytes:
        return wire.dumps({**self._answer, self._field: usage.prompt})
