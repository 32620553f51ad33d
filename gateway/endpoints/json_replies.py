"""Reading and writing a reply that is one JSON document or a stream of JSON events, for the media endpoints."""

from abc import abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import TypeVar

from gateway.endpoints.base import ReplyReader, ReplyWriter
from gateway.protocol import failures, openai_shapes, paid_features, patching, sse, usage, vendor_cost, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError, invalid
from gateway.protocol.paid_features import Screened
from gateway.protocol.types import CHAT, RESPONSES
from gateway.protocol.usage import Reported
from gateway.protocol.wire import Json
from gateway.upstreams.framing import Framing


def forwarded(body: Json, to: Destination, dropped: Dropped, checked: Iterable[str] = ()) -> tuple[Json, Screened]:
    """A client's body for an upstream of OpenAI's kind, under that one's model name and without unpriced options.

    The gateway has priced or judged the `checked` fields. A host may take `Size` or `size[]` for `size`, so those go.
    """
    if to.format not in (CHAT, RESPONSES):
        raise invalid("model", f"{to.shown_model} is served as {to.format}, which has no such route")
    # Options are removed in place, at any depth, and the next target may allow them.
    copy = {name: deepcopy(value) if type(value) is dict else value for name, value in body.items()}
    exact = {"model", *checked}
    for name in body:
        if name not in exact and name.partition("[")[0].strip().casefold() in exact:
            del copy[name]
            dropped[name[:100]] = None
    patching.common(copy, to, dropped)
    return copy, paid_features.screen_options(copy, to, dropped)


class JsonReader(ReplyReader):
    """Takes the errors, usage and cost out of each payload, and gives the rest to `read`."""

    def __init__(self, framing: Framing) -> None:
        self.counts: Json = {}
        self.cost: int | None = None
        self._framing = framing

    @abstractmethod
    def read(self, payload: Json, *, whole: bool) -> None:
        """Read one event, or the `whole` reply."""

    def feed(self, data: bytes) -> None:
        for event in self._framing.feed(data):
            self._read(event)

    def close(self, cut: bool) -> bool:
        for rest in () if cut else self._framing.close():
            self._read(rest)
        return self.has_answer

    def reported(self) -> Reported:
        return openai_shapes.read_tokens(self.counts, None)

    def _read(self, data: bytes) -> None:
        if data.strip() in (sse.DONE, b""):
            self.ended |= bool(data.strip())
            return
        payload = wire.loads(data)
        if payload.get("error") or payload.get("type") == "error":
            raise failures.error_in(payload)
        self.reply_id = self.reply_id or payload.get("id")
        cost = vendor_cost.take(payload)
        self.cost = self.cost if cost is None else cost
        if type(payload.get("usage")) is dict:
            usage.merge_counts(self.counts, payload["usage"])
        self.read(payload, whole=not self._framing.is_stream)


Reader = TypeVar("Reader", bound=ReplyReader)


class EventWriter(ReplyWriter[Reader]):
    """What the streams of OpenAI's media routes share: comments as pings, and an error as an event."""

    media_type = "text/event-stream"
    padding = b": ping\n\n"
    aborts_on_error = False

    def fail(self, error: GatewayError) -> bytes:
        return sse.data(openai_shapes.error_body(error))


def data_events(payloads: Iterable[Json], *, done: bool = False) -> bytes:
    return b"".join(map(sse.data, payloads)) + (b"data: " + sse.DONE + b"\n\n" if done else b"")
