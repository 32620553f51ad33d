"""What an upstream adapter must provide. An adapter is one way to reach a host, such as a plain API or a cloud."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import Struct
from requests import Response

from gateway.protocol.wire import Json
from gateway.upstreams.framing import EventsOrDocument, Framing

# The operations whose path depends on the wire format. Any other operation is named by its path, as "embeddings" is.
GENERATE, COUNT_TOKENS, EMBED = "generate", "count_tokens", "embed"
CloudSettings = Mapping[str, str]  # a cloud account's, such as its "region". One that is not set is absent


class Host(Protocol):
    """The settings of a provider that a call to it needs."""

    @property
    def base_url(self) -> str: ...

    @property
    def cloud(self) -> CloudSettings: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def proxy(self) -> str | None: ...

    @property
    def timeouts(self) -> tuple[float, float]: ...


class FilePart(Protocol):
    """A file that is read piece by piece, as often as need be."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[bytes]: ...


class SpooledBody:
    """A request body whose files stay on the disk until they are sent."""

    def __init__(self, parts: Sequence[bytes | FilePart]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[bytes]:
        for part in self._parts:
            yield from (part,) if isinstance(part, bytes) else part

    def without_files(self) -> bytes:
        return b"".join(part for part in self._parts if isinstance(part, bytes))


class EncodedBody(Struct, frozen=True):
    """A request body that is not JSON, such as a form with a file."""

    content_type: str
    data: bytes | SpooledBody


class UpstreamCall(Struct, frozen=True, kw_only=True):
    """What is to be asked of a host, before its adapter makes an HTTP request of it."""

    operation: str
    format: str
    root: str  # the URL that the format's paths hang from
    model: str = ""
    stream: bool = False
    body: Json | EncodedBody | None = None
    query: str = ""
    client_headers: Mapping[str, str] | None = None  # for a passthrough, which forwards some of them


class HttpRequest(Struct, frozen=True):
    """A POST, or a GET if it has no body."""

    url: str
    headers: dict[str, str]
    body: bytes | SpooledBody | None
    service: str = ""  # for which it is to be signed

    def __repr__(self) -> str:
        return "HttpRequest(...)"  # the headers hold a key


class Adapter(ABC):
    @abstractmethod
    def url(self, call: UpstreamCall) -> str: ...

    @abstractmethod
    def assemble(self, host: Host, secret: str, call: UpstreamCall) -> HttpRequest:
        """The request as it will be sent, but for a signature or a token. This calls nothing, so it can be shown."""

    @abstractmethod
    def send(self, host: Host, secret: str, request: HttpRequest, idle_seconds: float | None = None) -> Response:
        """Send a request and return its successful reply, which the caller must close. Else raises UpstreamError."""

    def framing(self, operation: str) -> Framing:
        """A new parser that cuts one reply's bytes into events."""
        return EventsOrDocument()
