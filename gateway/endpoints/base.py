"""What an endpoint must provide. An endpoint is one kind of call, such as generating text or embedding it.

The pipeline in `relay` knows a call only through these classes, so it works alike for JSON, forms, events and bytes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from msgspec import Struct

from gateway.endpoints.forms import Form
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import Usage
from gateway.protocol.usage import Estimate
from gateway.protocol.wire import Json
from gateway.routing.targets import Target
from gateway.store.memos import Memo
from gateway.upstreams.adapter import EncodedBody
from gateway.upstreams.framing import Framing

# What reading or rewriting a reply of the wrong shape raises.
MALFORMED = (TypeError, LookupError, AttributeError, ValueError, ArithmeticError)


class ClientRequest(Struct, frozen=True):
    """A client's HTTP request, before an endpoint has parsed it."""

    user_id: int
    body: bytes
    content_type: str = ""
    arguments: Mapping[str, str] = {}  # from the URL's path and query
    form: Form | None = None  # in place of the body, for an upload
    config_version: int = 0


class Measured(Struct, frozen=True):
    """What one reply used."""

    shown: Usage  # to the client
    charged: Usage  # which adds what the vendor leaves out of its totals
    estimated: bool = False
    service_tier: str | None = None  # the one that the vendor says it served at
    vendor_cost: int | None = None  # what the vendor says that it charges, in nano-dollars


class Conversation(Struct, frozen=True):
    """What a conversation's requests have in common, which keeps them on one key and its prompt cache."""

    name: str
    is_new: bool


class ReplyReader(ABC):
    """Reads the reply to one attempt. Its methods raise UpstreamError, or one of MALFORMED, if the reply fails."""

    has_content = False  # from then on, a stream cannot fail over
    has_answer = False  # the answer is whole, although its usage may still be on the way
    ended = False  # the last frame has come
    reply_id: object = None  # the upstream's id for its reply, if the client is given that

    @abstractmethod
    def feed(self, data: bytes) -> None: ...

    @abstractmethod
    def close(self, cut: bool) -> bool:
        """End the reply, and say whether it was whole. It is `cut` if the connection broke."""

    @abstractmethod
    def measure(self) -> Measured:
        """The usage so far, with estimates for what the upstream has not reported."""

    def can_estimate(self) -> bool:
        """Whether `measure` would come near the bill if the reply were cancelled now."""
        return True

    def memos(self) -> list[Memo]:
        """What later requests will need from this reply. It is saved together with the charge."""
        return []


Reader = TypeVar("Reader", bound=ReplyReader)


class ReplyWriter(ABC, Generic[Reader]):
    """Writes the client's reply. One writer serves all of a request's attempts."""

    media_type = "application/json"
    padding = b" "  # what a client passes over before or between frames; empty if the reply has no such thing
    aborts_on_error = True  # once the reply has begun, only a broken connection tells the client of a failure

    def write(self, reader: Reader) -> bytes:
        """For a stream: what the reader has read since the last call."""
        return b""

    @abstractmethod
    def finish(self, reader: Reader, usage: Usage) -> bytes:
        """The rest of the reply, which is all of it unless it is streamed."""

    def ping(self) -> bytes:
        """What keeps a silent connection open."""
        return self.padding

    def fail(self, error: GatewayError) -> bytes:
        """The last frames of a reply that has begun and then failed."""
        return b""

    def streams_error(self, error: GatewayError) -> bool:
        """Whether the client acts on this error only when it comes inside a stream."""
        return False


class Built(Struct, frozen=True):
    """A request as one upstream is to be sent it."""

    operation: str
    body: Json | EncodedBody
    reader: Callable[[Framing], ReplyReader]
    dropped: Dropped
    passthrough: bool = False  # so some of the client's headers go with it
    unpriced: tuple[str, ...] = ()  # the units for whose want of a price something was left out
    hints: frozenset[str] = frozenset()  # those in the body, without which it could be sent again


class ProxyRequest(ABC):
    """One parsed call."""

    kind: str  # of the models that can serve it
    side_route = ""  # the name of this call, if many models of its kind do not answer it
    model: str
    estimate: Estimate
    size = 0  # of the client's body, in bytes. Work that grows with it goes through `fairness.compute`
    reply_size = 0  # in bytes, where a small request can order a large reply that must be held whole
    retained = 0  # the bytes that `to_save` needs, which outlast `drop_body`
    stream = False
    choices = 1
    # The writer makes something else of the answer, so it sees only a complete one, which is charged either way.
    buffer_reply = False
    tier_field = "service_tier"
    can_lower_limit = True  # the upstream can be told to write less when credit is short

    @abstractmethod
    def build(self, to: Destination, request_id: str) -> Built:
        """Make the upstream's body. Raises GatewayError if that upstream cannot serve the request.

        For a body that is not small, it runs on a thread.
        """

    @abstractmethod
    def writer(self, request_id: str, created: int) -> ReplyWriter: ...

    def warm_up(self) -> None:  # noqa: B027
        """Work out now, off the event loop, what later steps derive from a body that is not small."""

    def drop_body(self) -> None:  # noqa: B027
        """Let go of all that only `build` needs. A stream that has begun cannot fail over, and may last for long."""

    def drop_retained(self) -> None:  # noqa: B027
        """Let go of what `to_save` needs, since the request has ended."""

    def preparation(self, target: Target) -> "ProxyRequest | None":
        """A call that is to come before this one, with a bill of its own. If it fails, this one goes on without it."""
        return None

    def to_save(self, measured: Measured) -> list[Callable[[], None]]:
        """The writes that go with the charge for a complete reply. Asked for after the writer has finished."""
        return []

    def in_best_format(self, target: Target) -> Target:
        """The target itself, or the one of its `other_formats` that loses less of this request."""
        return target

    def output_limit(self, target: Target) -> int | None:
        """The most output tokens that each choice may have at this target, or None if nothing is known to limit it."""
        return 0

    def units_ordered(self, to: Destination) -> Mapping[str, int | None]:
        """The priced units besides text that this upstream may charge for, each with its most, if that is known."""
        return {}

    def most_usage(self) -> Usage | None:
        """The most that the call can use, if its estimate is only a guess."""
        return None

    def probably_cached(self, target: Target) -> int:
        """How many of the prompt's tokens a hold may take to be in the vendor's cache."""
        return 0

    def service_tier(self, target: Target) -> str | None:
        """The service tier that this target would be asked for."""
        return None

    def conversation(self, session: str | None) -> Conversation | None:
        """None if calls of this kind have no cache to stay with. `session` is the client's own id for it."""
        return None


class Expansion(Struct, frozen=True):
    """A request that names stored items. Memory is reserved for their `size` in bytes before `finish` reads them."""

    size: int
    finish: Callable[[], ProxyRequest]


class Endpoint(Struct, frozen=True):
    """One kind of call, as clients reach it."""

    paths: tuple[str, ...]  # in Flask's syntax
    format: str  # in which its errors are written
    parse: Callable[[ClientRequest], ProxyRequest | Expansion]
    takes_form: bool = False  # a multipart form, as well as JSON
