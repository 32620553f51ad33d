"""What a format must provide. A fifth format is one more folder that fills in a Codec."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from msgspec import Struct

from gateway.protocol import destination, failures, wire
from gateway.protocol.errors import GatewayError
from gateway.protocol.events import Blocks
from gateway.protocol.names import ClientCalls
from gateway.protocol.types import Block, Call, Citation, Event, Finish, ModelCard, ReasoningState, Reply, Request, Stop
from gateway.protocol.usage import Reported
from gateway.protocol.wire import Json

# Names of what was left out on the way upstream, in order and without repeats.
Dropped = dict[str, None]
# What the gateway remembered from earlier replies: a signature's issuer, or a Chat turn's layout by its first call id.
Memory = Mapping[str, Any]


class Reader(ABC):
    """Reads one upstream reply into events. It also mends each payload in place, for a passthrough to pass on."""

    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        self.blocks = Blocks()
        self.calls = calls
        self.issuer = issuer
        self.signatures: list[str] = []
        self.counts: Json = {}
        self.stop: Stop | None = None  # set when the upstream has said why it stopped
        self.detail: str | None = None
        self.ended = False  # set by the format's last frame

    def parse(self, document: bytes) -> Any:
        """Parse an unstreamed reply."""
        return wire.loads(document)

    @abstractmethod
    def feed(self, payload: Json) -> None:
        """Read one stream event. Raises UpstreamError if it reports a failure."""

    @abstractmethod
    def whole(self, body: Json) -> None:
        """Read an unstreamed reply."""

    @abstractmethod
    def reported(self) -> Reported:
        """The usage reported so far."""

    def on_done(self) -> None:  # noqa: B027
        """The stream sent `[DONE]`, which means nothing in most formats."""

    def close(self) -> Stop | None:
        """End the reply. None means that the upstream never finished it."""
        if self.stop is not None:
            self.blocks.close_all(cut=self.stop == "length")
            if self.stop in ("stop", "tool_calls"):
                self.stop = "tool_calls" if any(isinstance(block, Call) for block in self.blocks.done) else "stop"
        return self.stop

    def refuse(self, body: Json) -> NoReturn:
        """A whole reply is not an answer. Some hosts send any of their error envelopes under status 200."""
        if any(body.get(name) for name in ("error", "message", "msg", "detail", "base_resp")):
            raise failures.error_in(body)
        raise failures.UpstreamError("server", "its reply holds no answer")

    def seal(self, data: Json) -> ReasoningState:
        return ReasoningState(self.issuer, data)


class Writer(ABC):
    """Writes one reply to a client, from events or from frames in its own format. It outlives failed attempts."""

    media_type = "text/event-stream"
    aborts_on_error = False

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.model = reply.request.model

    @abstractmethod
    def write(self, event: Event) -> bytes: ...

    @abstractmethod
    def pass_event(self, payload: Json) -> bytes:
        """Pass a frame on. Those that would tell the client that the reply is whole wait for `finish`."""

    @abstractmethod
    def finish(self, finish: Finish) -> bytes: ...

    @abstractmethod
    def ping(self) -> bytes: ...

    @abstractmethod
    def fail(self, error: GatewayError) -> bytes: ...

    @abstractmethod
    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json: ...

    def pass_whole(self, body: Json, finish: Finish) -> Json:
        return {**body, "model": self.model}

    def streams_error(self, error: GatewayError) -> bool:
        """Whether the client acts on this error only when it comes inside a stream."""
        return False


class Codec(Struct, frozen=True, kw_only=True):
    decode: Callable[[Json], Request]
    encode: Callable[[Request, destination.Destination, Dropped], Json]
    # Changes the client's own body, in place, from what was asked to what was fitted.
    patch: Callable[[Json, Request, Request, destination.Destination, Memory, Dropped], None]
    reader: type[Reader]
    writer: type[Writer]
    error_body: Callable[[GatewayError], Json]
    model_list: Callable[[Sequence[ModelCard]], Json]
    model_entry: Callable[[ModelCard], Json]
    tool_names: re.Pattern[str]
    client_ids: re.Pattern[str]
    sampling: tuple[str, ...]  # the parameters that every host of the format knows, by their Chat names
    default_thinking: tuple[str, ...]
    efforts: tuple[str, ...]
    inputs: tuple[str, ...]  # kinds of media that the format carries inline
    linked_inputs: tuple[str, ...]  # and by URL
    min_limit: int = 1
    needs_limit: bool = False
    opens_with_user: bool = False
    carries_state: bool = True  # whether its clients return an opaque field
