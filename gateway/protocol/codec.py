"""The interface that each wire format implements: a Codec, with its Reader and Writer.

A new format is a folder that defines a Codec. It is named in `types.FORMATS`, registered in `translate.CODECS`, and
given default flags in `profiles.FORMAT_DEFAULTS`.
"""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from gateway.protocol import destination, failures, vendor_cost, wire
from gateway.protocol.errors import GatewayError
from gateway.protocol.events import Blocks
from gateway.protocol.names import ID_RULES, ClientCalls
from gateway.protocol.profiles import Profile
from gateway.protocol.schema_dialects import Slot
from gateway.protocol.tool_calls import ToolCalls
from gateway.protocol.types import (
    Block,
    Call,
    Citation,
    Event,
    Finish,
    Media,
    ModelCard,
    ReasoningState,
    Reply,
    Request,
    Stop,
    Text,
)
from gateway.protocol.usage import Reported
from gateway.protocol.wire import Json

# Names of what was left out on the way upstream, in order and without repeats.
Dropped = dict[str, None]
# Reasoning state that the gateway stored from earlier replies. It maps a signature to its issuer, and the id of a Chat
# turn's first tool call to that turn's layout (see reasoning_state.py).
Memory = Mapping[str, Any]


class Reader(ABC):
    """Reads one upstream reply into neutral events, which collect in `blocks`.

    It also repairs each payload in place, so that a passthrough can forward it.
    """

    def __init__(self, issuer: str, calls: ClientCalls) -> None:
        self.blocks = Blocks()
        # Generated text that is in no block, such as a second answer or a vendor-run tool's input.
        self.other_text: defaultdict[Hashable, list[str]] = defaultdict(list)
        self.calls = calls
        self.issuer = issuer
        self.signatures: list[str] = []  # those in the reply, so that their issuer can be stored
        self.inserted: list[Json] = []  # payloads that a passthrough must forward before the one just read
        self.counts: Json = {}  # usage, under the vendor's own names
        self.stop: Stop | None = None  # set when the upstream has said why it stopped
        self.detail: str | None = None
        self.ended = False  # set by the format's last frame
        self.tool_calls = ToolCalls()  # of the tools that the vendor runs
        self.client_media: tuple[str, ...] = ()  # the kinds of media for which the client's format has a place
        self.has_one_answer = True  # as the request asked
        self._is_first: dict[Any, bool] = {}  # by the upstream's index, whether that is the first answer
        self._lost_media = ""  # a kind that came, and for which it has none
        self._cost: int | None = None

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

    def received(self) -> list[Block]:
        """All that the model has generated so far, from which its output is estimated if no usage comes."""
        return [*self.blocks.so_far(), *(Text("".join(pieces)) for pieces in self.other_text.values())]

    def on_done(self) -> None:  # noqa: B027
        """Handle the stream's `[DONE]` line, which means nothing in most formats."""

    def close(self) -> Stop | None:
        """Close the open blocks and return the stop reason, or None if the upstream never finished the reply."""
        if self.stop is not None:
            self.blocks.close_all(cut=self.stop == "length")
            if self.stop in ("stop", "tool_calls"):
                self.stop = "tool_calls" if any(isinstance(block, Call) for block in self.blocks.done) else "stop"
        return self.stop

    def renumbered(self, entry: Json, listed: Sequence[Json]) -> Any:
        """The index for an entry that is not numbered 0, which is 0 after all if it belongs to the only answer."""
        index = entry["index"]
        if index not in self._is_first:
            self._is_first[index] = self.has_one_answer and self._belongs_to_first(entry, listed)
        return 0 if self._is_first[index] else index

    def _belongs_to_first(self, entry: Json, listed: Sequence[Json]) -> bool:
        return len(listed) == 1 and not self._is_first and not self.blocks.so_far()

    def refuse(self, body: Json) -> NoReturn:
        """Raise the error for an unstreamed reply that holds no answer. Some hosts send errors with status 200."""
        if any(body.get(name) for name in ("error", "message", "msg", "detail", "base_resp")):
            raise failures.error_in(body)
        raise failures.UpstreamError("server", "its reply holds no answer")

    def require_answer(self) -> None:
        """Raise a 400 if all that the model made is media that a translation cannot deliver."""
        answer = (block for block in self.blocks.done if isinstance(block, Text | Call | Media))
        if self._lost_media and not any(type(block) is not Text or block.text.strip() for block in answer):
            raise GatewayError(
                400,
                f"The model answered only with {self._lost_media} content, which this API format cannot carry. "
                "Call it in its own format.",
                code="unsupported_output",
            )

    def add_media(self, media: Media, name: str) -> None:
        """Add media that the model made. `name` is the upstream's word for it, which is reported if it is left out."""
        if media.data and media.kind in self.client_media:
            self.blocks.add(media)
        else:
            self._lost_media = media.kind
            self.blocks.skip(name)

    def take_cost(self, holder: Json) -> None:
        """Keep the vendor's own charge from an object of the reply, and remove it from what a passthrough forwards."""
        if not vendor_cost.PLACES.isdisjoint(holder) and (cost := vendor_cost.take(holder)) is not None:
            self._cost = max(cost, self._cost or 0)  # streams give running totals

    def with_extras(self, reported: Reported, running: Iterable[Any] = ()) -> Reported:
        """Add the tool calls and the vendor's charge to the token counts. `running` names calls that have not ended."""
        used = self.tool_calls.added_to(reported.usage, self.counts, final=self.stop is not None, running=running)
        return replace(reported, usage=used, cost=self._cost)

    def seal(self, data: Json) -> ReasoningState:
        """Label opaque vendor data as reasoning state issued by this upstream."""
        return ReasoningState(self.issuer, data)


class Writer(ABC):
    """Writes one reply in the client's format, from neutral events or from a passthrough's own frames.

    One writer serves all of a request's attempts, including those that fail.
    """

    media_type = "text/event-stream"
    aborts_on_error = False  # whether to break the connection after an error in a stream

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.model = reply.request.model

    @abstractmethod
    def write(self, event: Event) -> bytes:
        """The stream's bytes for one neutral event, which may be none yet."""

    @abstractmethod
    def pass_event(self, payload: Json) -> bytes:
        """Forward one event of a passthrough. Events that tell the client the reply is complete wait for `finish`."""

    @abstractmethod
    def finish(self, finish: Finish) -> bytes:
        """The frames that end a successful stream."""

    @abstractmethod
    def ping(self) -> bytes:
        """A keep-alive frame that this format's clients accept."""

    @abstractmethod
    def fail(self, error: GatewayError) -> bytes:
        """The frames that report an error inside a stream."""

    @abstractmethod
    def whole(self, blocks: Sequence[Block], citations: Sequence[Citation], finish: Finish) -> Json:
        """The body of an unstreamed, translated reply."""

    def pass_whole(self, body: Json, finish: Finish) -> Json:
        """The body of an unstreamed passthrough, under the model name that the client asked for."""
        return {**body, "model": self.model}

    def streams_error(self, error: GatewayError) -> bool:
        """Whether the client acts on this error only when it comes inside a stream."""
        return False


def _not_for_clients(*_: object) -> NoReturn:
    raise TypeError("no client speaks this format")


class Codec(Struct, frozen=True, kw_only=True):
    """One wire format: the functions that convert it, and the limits that apply at all of its hosts.

    A format that only upstreams speak leaves out the functions that face a client.
    """

    decode: Callable[[Json], Request] = _not_for_clients
    encode: Callable[[Request, destination.Destination, Dropped], Json]
    # Edits a passthrough's body in place, given the request as the client sent it and as it was fitted to the model.
    patch: Callable[[Json, Request, Request, destination.Destination, Memory, Dropped], None] = _not_for_clients
    reader: type[Reader]
    writer: Callable[[Reply], Writer] = _not_for_clients
    error_body: Callable[[GatewayError], Json] = _not_for_clients
    model_list: Callable[[Sequence[ModelCard]], Json] = _not_for_clients
    model_entry: Callable[[ModelCard], Json] = _not_for_clients
    tool_names: re.Pattern[str]  # the names that its upstreams accept
    client_ids: re.Pattern[str] = ID_RULES["word"]  # the tool-call ids that its clients accept
    sampling: tuple[str, ...]  # the parameters that every host of the format knows, by their Chat names
    default_thinking: tuple[str, ...]  # the thinking forms to use where the profile names none
    efforts: tuple[str, ...]  # the effort levels to use where the profile names none
    inputs: tuple[str, ...]  # kinds of media that the format carries inline
    linked_inputs: tuple[str, ...]  # kinds of media that it carries by URL
    schema_slots: Callable[[Json], Iterable[Slot]] = lambda _: ()  # finds the schemas in an upstream's body
    max_stops: int | None = None  # the stop strings that a translation sends where the profile names no limit
    blank_stops: bool = True  # whether a stop string may be only white space
    modalities: tuple[str, ...] = ()  # kinds of media that a request can ask for as output
    reply_media: tuple[str, ...] = ()  # kinds of media that a reply can hold
    modalities_param: str = "modalities"  # the field that asks for them, as errors name it
    choices_param: str = "n"  # the field that asks for several answers, as errors name it
    tier_field: str = "service_tier"  # the field that asks for a service tier, as errors name it
    min_limit: int = 1  # the smallest output limit that it accepts
    needs_limit: bool = False  # whether a request must state an output limit
    opens_with_user: bool = False  # whether the first message must be the user's
    carries_state: bool = True  # whether its clients send reasoning state back; if not, the gateway stores it

    def needs_limit_for(self, profile: Profile) -> bool:
        """Whether a request to this model must state an output limit, within which any thinking budget lies."""
        return self.needs_limit or profile.needs_limit
