"""Server-sent events. Only CR, LF and CRLF end a line, and bytes stay bytes until an event is whole."""

from typing import Any

from gateway.protocol import wire
from gateway.protocol.failures import UpstreamError

MAX_EVENT_BYTES = 32 * 1024 * 1024
DONE = b"[DONE]"
_OTHER_FIELDS = (b"event", b"id", b"retry", b":")


class Parser:
    """Turns chunks, cut anywhere, into the data of each event. All four formats name an event inside its data."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._stray: list[bytes] = []
        self._size = 0
        self._stray_size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_cr and chunk.startswith(b"\n"):
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._partial:
            self._size -= sum(map(len, self._partial))
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial = []
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[6:] if line.startswith(b"data: ") else line[5:])
                self._size += len(line)
            elif not line:
                self._check_size()
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data, self._size = [], 0
            elif not line.startswith(_OTHER_FIELDS):
                self._stray.append(line)
                self._stray_size += len(line)
        if rest:
            self._partial.append(rest)
            self._size += len(rest)
        self._check_size()
        return events

    def close(self) -> list[bytes]:
        """A last event that lacks its blank line, and the bare JSON with which Gemini reports a late error."""
        events = self.feed(b"\r\n\r\n")
        stray = b"".join(self._stray)
        return [*events, stray] if stray.lstrip().startswith(b"{") else events

    def _check_size(self) -> None:
        if self._size + self._stray_size > self._limit:
            raise UpstreamError("server", f"a stream event is larger than {self._limit:,} bytes")


def data(payload: Any) -> bytes:
    text = wire.dumps(payload)
    if not text.isascii():
        # Legal as they are, but clients that split with Python's splitlines would break the event here.
        text = text.replace(b"\xe2\x80\xa8", b"\\u2028").replace(b"\xe2\x80\xa9", b"\\u2029")
        text = text.replace(b"\xc2\x85", b"\\u0085")
    return b"data: %s\n\n" % text


def named(payload: wire.Json) -> bytes:
    """An event whose name is its payload's type."""
    return b"event: %s\n%s" % (wire.dumps(payload["type"])[1:-1], data(payload))
