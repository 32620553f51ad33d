"""Parses and writes server-sent events. Only CR, LF and CRLF end a line, and nothing is decoded as text here."""

from typing import Any

from gateway.protocol import wire
from gateway.protocol.failures import UpstreamError

MAX_EVENT_BYTES = 32 * 1024 * 1024
DONE = b"[DONE]"
HOLE = "\0"  # a placeholder for a delta's text in a template frame; see `around`
_OTHER_FIELDS = (b"event", b"id", b"retry", b":")
_CR, _LF = b"\r\n"  # as numbers, for which `in` is several times faster


class Parser:
    """Splits a stream's chunks, cut at any byte, into the data of each event.

    `event:` lines are ignored, because every format identifies an event by its data.
    """

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._after_cr = False
        self._head = b""  # the `event:` line, if any, of the last simple frame. Frames that repeat it parse fast

    def feed(self, chunk: bytes) -> list[bytes]:
        """Take the next chunk, and return the data of each event that it completes."""
        if self._after_cr or _CR in chunk:
            chunk = self._with_line_feeds(chunk)
        if self._partial:
            self._partial += chunk
            if self._partial.find(b"\n\n", -len(chunk) - 1) < 0:
                self._check_size(self._partial)
                return []
            chunk, self._partial = bytes(self._partial), bytearray()
        frames = chunk.split(b"\n\n")
        if len(chunk) > self._limit:
            self._check_size(max(frames, key=len))
        self._partial += frames.pop()
        events = []
        for frame in frames:
            head, _, data = frame.partition(b"data: ")
            if head == self._head and data and _LF not in data:
                events.append(data)
            else:
                events += _read_lines(frame)
                if not head or (head.startswith(b"event:") and head.find(_LF) == len(head) - 1):
                    self._head = head
        return events

    def close(self) -> list[bytes]:
        """Return the last event, if the stream ended without the blank line after it."""
        return _read_lines(bytes(self._partial))

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk[-1] == _CR
        usual = rest.replace(b"\r\n\r\n", b"\n\n")  # Gemini's way, and much the quickest to find
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if _CR in usual else usual

    def _check_size(self, event: bytes | bytearray) -> None:
        if len(event) > self._limit:
            raise UpstreamError("server", f"a stream event is larger than {self._limit:,} bytes")


def _read_lines(frame: bytes) -> list[bytes]:
    """Extract a frame's data, and any error sent outside `data:`: Gemini's bare JSON or llama.cpp's `error:` line."""
    data, stray = [], []
    for line in frame.split(b"\n"):
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif line.startswith(b"error: {"):
            stray.append(b'{"error":%s}' % line[6:])
        elif not line.startswith(_OTHER_FIELDS):
            stray.append(line)
    error = b"".join(stray).lstrip()
    return [event for event in (b"\n".join(data), error.startswith(b"{") and error) if event]


def encode(value: Any) -> bytes:
    """Serialise a value as JSON that is safe on one line of an event."""
    text = wire.dumps(value, is_piece=True)
    if 0xE2 not in text and 0xC2 not in text:
        return text
    # Legal as they are, but clients that split with Python's splitlines would break the event here.
    return (
        text.replace(b"\xe2\x80\xa8", b"\\u2028").replace(b"\xe2\x80\xa9", b"\\u2029").replace(b"\xc2\x85", b"\\u0085")
    )


def data(payload: Any) -> bytes:
    """An event with only a `data:` line."""
    return b"data: %s\n\n" % encode(payload)


def named(payload: wire.Json) -> bytes:
    """An event whose name is its payload's type."""
    return b"event: %s\ndata: %s\n\n" % (wire.dumps(payload["type"])[1:-1], encode(payload))


def around(frame: bytes) -> tuple[bytes, bytes]:
    """Split a template frame at its last HOLE, into the bytes before and after it.

    All deltas of a block share these bytes, so a writer has to encode only each delta's text.
    """
    before, _, after = frame.rpartition(b'"\\u0000"')
    return before, after
