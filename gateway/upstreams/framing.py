"""Cutting a reply's bytes into events."""

from collections.abc import Callable
from typing import Protocol

from gateway.base.messages import Message
from gateway.protocol import sse
from gateway.protocol.failures import UpstreamError

_LEADING = b" \t\r\n\xef\xbb\xbf"
_WEB_PAGE = Message("it answered with a web page, so its base URL may be wrong", code="upstream_sent_web_page")


class Framing(Protocol):
    is_stream: bool  # False for a reply that is one document

    def feed(self, data: bytes) -> list[bytes]:
        """The events that these bytes complete."""

    def close(self) -> list[bytes]:
        """The events that the reply's end completes, or its one document."""


class EventParser(Protocol):
    def feed(self, data: bytes) -> list[bytes]: ...

    def close(self) -> list[bytes]: ...


class EventsOrDocument:
    """Server-sent events or one JSON document. The first byte decides, as hosts mislabel and ignore `stream`."""

    def __init__(self) -> None:
        self.is_stream = False
        self._parser: EventParser | None = None
        self._document: list[bytes] = []

    def parser_for(self, start: bytes) -> EventParser:
        """The parser for a stream that opens with these bytes."""
        return sse.Parser()

    def feed(self, data: bytes) -> list[bytes]:
        if self._parser is None and not self._document:
            data = data.lstrip(_LEADING)
            if data.startswith(b"<"):
                raise UpstreamError("server", _WEB_PAGE)
            if data and not data.startswith((b"{", b"[")):
                self._parser, self.is_stream = self.parser_for(data), True
        if self._parser:
            return self._parser.feed(data)
        if data:
            self._document.append(data)
        return []

    def close(self) -> list[bytes]:
        if self._parser:
            return self._parser.close()
        pieces, self._document = self._document, []
        return [b"".join(pieces)] if pieces else []


class Reshaped(EventsOrDocument):
    """A document in a host's own shape, which `reshape` puts into that of a wire format."""

    def __init__(self, reshape: Callable[[bytes], bytes]) -> None:
        super().__init__()
        self._reshape = reshape

    def close(self) -> list[bytes]:
        return list(map(self._reshape, super().close()))
