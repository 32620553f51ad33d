"""An upstream call, read in the background so that its request can send pings and notice its client leaving."""

import logging
from collections.abc import Callable, Iterable
from threading import Event
from typing import Protocol

from requests import Response

from gateway.base import fairness, tasks
from gateway.base.messages import Message
from gateway.base.tracebacks import drop_frames
from gateway.protocol.failures import UpstreamError
from gateway.upstreams import transport

# The bound passes a slow client's pace back to the upstream, and makes a burst yield to other streams.
_MAX_WAITING_BYTES = 32 * 1024
_DRAIN_SECONDS = 2

log = logging.getLogger(__name__)


class Observer(Protocol):
    """Is shown an upstream's reply as it comes, whatever its status."""

    def began(self, line: str, headers: Iterable[tuple[str, str]]) -> None: ...

    def add(self, data: bytes) -> None: ...


class UpstreamStream:
    def __init__(self, send: Callable[[], Response], wake: Event, observer: Observer | None = None) -> None:
        self.accepted = False  # the upstream has answered with a success status
        self.ended = False
        self.received = 0  # bytes
        self.error: UpstreamError | None = None
        self._waiting: list[bytes] = []
        self._taken = 0
        self._send: Callable[[], Response] | None = send
        self._wake, self._observer = wake, observer
        self._room = tasks.event()
        self._closed = False
        self._interrupt = tasks.spawn(self._read)

    def take(self) -> bytes:
        """The bytes that have arrived since the last call. If `ended` was set before it, they are the last."""
        count = len(self._waiting)  # a thread may add more meanwhile
        data = b"".join(self._waiting[:count])
        del self._waiting[:count]
        self._taken += len(data)
        self._room.set()
        return data

    def close(self) -> None:
        self._closed = True
        if not self.ended:
            self._room.set()
            self._interrupt()

    def release(self) -> None:
        """Let a complete reply be read to its end, briefly, since only then can its connection be used again."""
        if not self.ended:
            tasks.later(_DRAIN_SECONDS, self.close)

    def _call(self) -> Response:
        """Send the request, and let go of it, which would otherwise be kept for as long as the reply lasts."""
        send, self._send = self._send, None
        assert send
        response = send()
        del response.request
        return response

    def _read(self) -> None:
        observer = self._observer
        try:
            with self._call() as response:
                self.accepted = True
                if observer:
                    observer.began(str(response.status_code), response.headers.items())
                for chunk in transport.chunks(response):
                    if observer:
                        observer.add(chunk)
                    self._waiting.append(chunk)
                    self.received += len(chunk)
                    self._wake.set()
                    while self.received - self._taken >= _MAX_WAITING_BYTES and not self._closed:
                        self._room.wait()
                        self._room.clear()
                        fairness.pause()
                    if self._closed:
                        return
        except UpstreamError as error:
            if observer and error.reply:
                observer.began(str(error.status), error.reply[0])
                observer.add(error.reply[1])
            self.error = drop_frames(error)
        except Exception as error:
            log.error("An upstream call failed unexpectedly: %s", type(error).__name__)
            self.error = UpstreamError("server", Message("the call failed", code="call_failed"))
        finally:
            self.ended = True
            self._wake.set()
