"""One try at one upstream: its bytes into events, whichever way it frames them."""

import time

from gateway.protocol import sse, wire
from gateway.protocol.failures import UpstreamError
from gateway.protocol.translate import PreparedRequest
from gateway.protocol.types import Event, Unknown
from gateway.protocol.wire import Json
from gateway.relay.feed import Feed
from gateway.routing.key_pool import Candidate

# Usage follows the stop reason at once. An upstream that then stays connected must not hold the reply back.
USAGE_SECONDS = 10
# What reading or relaying a payload of the wrong shape raises.
MALFORMED = (TypeError, LookupError, AttributeError, ValueError, ArithmeticError)
_LEADING = b" \t\r\n\xef\xbb\xbf"


class Attempt:
    def __init__(
        self, candidate: Candidate, prepared: PreparedRequest, feed: Feed, *, stream: bool, relay: bool
    ) -> None:
        self.candidate = candidate
        self.reader = prepared.reader
        self.dropped = prepared.dropped
        self.feed = feed
        self.relay = relay  # the client gets the upstream's own payloads
        self.events: list[Event] = []
        self.payloads: list[Json] = []
        self.has_content = False
        self.complete = False
        self.recorded = False
        self.error: UpstreamError | None = None
        self.began = time.monotonic()
        self.deadline = float("inf")
        self._stream = stream
        self._parser: sse.Parser | None = None
        self._document: list[bytes] = []

    def advance(self) -> None:
        """Read what has arrived. Afterwards the attempt is `complete`, has an `error`, or wants more."""
        ended, data = self.feed.ended, self.feed.take()
        try:
            self._read(data)
            if data and self.reader.stop:
                self.deadline = time.monotonic() + USAGE_SECONDS
            if ended or self.reader.ended or time.monotonic() >= self.deadline:
                self._end()
        except UpstreamError as error:
            self.error = error
        except MALFORMED:
            self.error = self.malformed()
        if events := self.reader.blocks.take():
            self.has_content = True
            self.events += events
            if not self.relay:
                self.dropped.update((f"reply.{event.name}", None) for event in events if type(event) is Unknown)

    def malformed(self) -> UpstreamError:
        return UpstreamError("server", f"its reply is not valid {self.candidate.target.format}")

    def _read(self, data: bytes) -> None:
        # Hosts mislabel their replies and ignore `stream`, so the first byte decides.
        if self._parser is None and not self._document:
            data = data.lstrip(_LEADING)
            if data.startswith(b"<"):
                raise UpstreamError("server", "it answered with a web page, so its base URL may be wrong")
            if data and not data.startswith((b"{", b"[")):
                self._parser = sse.Parser()
                self.relay &= self._stream
        if self._parser:
            self._read_events(self._parser.feed(data))
        elif data:
            self._document.append(data)

    def _read_events(self, events: list[bytes]) -> None:
        reader = self.reader
        for data in events:
            if reader.ended:
                return
            if not data.startswith(b"{") and not data.lstrip().startswith(b"{"):
                if data.strip() == sse.DONE:
                    reader.on_done()
                elif data.strip().lower() not in (b"", b"ping", b"keep-alive", b"null"):
                    raise self.malformed()  # skipping it could hide a hole in the answer
                continue
            payload = wire.loads(data)
            reader.feed(payload)
            if self.relay:
                self.payloads.append(payload)

    def _end(self) -> None:
        broken = self.feed.error
        if self._parser and not broken:
            self._read_events(self._parser.close())
        elif self._document and not broken:
            self._read_document(self.reader.parse(b"".join(self._document)))
        stop = self.reader.close()
        if stop is None:
            raise broken or UpstreamError("server", "its reply ended before it was finished")
        if stop == "failed" and not self.relay:
            raise UpstreamError("server", f"generation ended with {self.reader.detail}")
        self.complete = True

    def _read_document(self, document: Json | list[Json]) -> None:
        self.relay &= not self._stream and isinstance(document, dict)
        if isinstance(document, dict):
            self.reader.whole(document)
            self.payloads = [document]
        else:
            for payload in document:  # Gemini's other way to stream
                self.reader.feed(payload)
