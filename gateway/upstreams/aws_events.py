"""Reads AWS's binary event stream into the JSON events that codecs take."""

import base64
import struct
from typing import Any

from gateway.base.messages import Message
from gateway.protocol import wire
from gateway.protocol.failures import UpstreamError
from gateway.upstreams import libraries
from gateway.upstreams.framing import EventParser, EventsOrDocument

_FIRST_BYTES = (b"\0", b"\1")  # a frame opens with its length, which is below 32 MB
_METRICS = "amazon-bedrock-invocationMetrics"
_CORRUPT = Message("a frame of its stream is corrupt", code="stream_frame_corrupt")
_CUT = Message("its stream ended in the middle of a frame", code="stream_frame_cut")


class AwsFraming(EventsOrDocument):
    """AWS's own stream, besides what any host may answer with."""

    def parser_for(self, start: bytes) -> EventParser:
        return _Parser() if start.startswith(_FIRST_BYTES) else super().parser_for(start)


class _Parser:
    def __init__(self) -> None:
        library = libraries.load("aws", "eventstream")
        self._buffer, self._errors = library.EventStreamBuffer(), (library.ParserError, struct.error, KeyError)
        self._unread = 0  # bytes. The library would pass over a cut last frame in silence
        self._is_corrupt = False

    def feed(self, data: bytes) -> list[bytes]:
        events = []
        if not self._is_corrupt:
            self._buffer.add_data(data)
            self._unread += len(data)
            try:
                for frame in self._buffer:
                    self._unread -= frame.prelude.total_length
                    events.append(_event(frame.headers, frame.payload))
            except self._errors:
                self._is_corrupt = True
        if self._is_corrupt and not events:  # the frames before a corrupt one are delivered first
            raise UpstreamError("server", _CORRUPT)
        return events

    def close(self) -> list[bytes]:
        if self._is_corrupt or self._unread:
            raise UpstreamError("server", _CORRUPT if self._is_corrupt else _CUT)
        return []


def _event(headers: dict[str, Any], payload: bytes) -> bytes:
    """A frame as one JSON event. A failure, which comes under status 200, takes the shape of an error event."""
    if headers.get(":message-type") in ("exception", "error"):
        code, said = headers.get(":exception-type") or headers.get(":error-code"), payload.decode(errors="replace")
        fields = wire.to_object(said) or {}
        message = fields.get("message") or fields.get("Message") or headers.get(":error-message") or said or code
        return wire.dumps({"type": "error", "error": {"type": code, "message": message}})
    if headers[":event-type"] != "chunk":
        return b"{%s:%s}" % (wire.dumps(headers[":event-type"]), payload or b"{}")
    event = base64.b64decode(wire.loads(payload)["bytes"])
    if _METRICS.encode() in event:  # which would tell a passthrough's client who the provider is
        return wire.dumps({name: value for name, value in wire.loads(event).items() if name != _METRICS})
    return event
