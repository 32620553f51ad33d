"""Recording what one request sent and received, while the operator has capture on for its key."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakSet

from gateway import store
from gateway.accounts.keys import Caller
from gateway.base import fairness
from gateway.protocol.failures import UpstreamError
from gateway.relay import credentials
from gateway.routing.targets import Upstream
from gateway.upstreams.adapter import HttpRequest, SpooledBody
from gateway.upstreams.aws_events import AwsFraming
from gateway.usage import captures
from gateway.usage.captures import Part

HEAD_BYTES, TAIL_BYTES = 384 * 1024, 128 * 1024  # what is kept of each body
MAX_OPEN = 16  # in one worker, which bounds the memory that captures take
_UNREADABLE = ("audio/", "image/", "video/", "application/octet-stream")
_BINARY_EVENTS = "application/vnd.amazon.eventstream"  # kept as one JSON event to a line

log = logging.getLogger(__name__)
_open: WeakSet["Capture"] = WeakSet()


class Recording:
    """One HTTP message as it passes. Of a long body, it keeps the start and the end."""

    def __init__(self, name: str, attempt: int | None = None) -> None:
        self._name, self._attempt = name, attempt
        self._line = ""
        self._headers: list[tuple[str, str]] = []
        self._head, self._tail = bytearray(), bytearray()
        self._size = 0
        self._media_type = ""
        self._framing: AwsFraming | None = None

    def began(self, line: str, headers: Iterable[tuple[str, str]]) -> None:
        self._line, self._headers = line, list(headers)
        self._media_type = next((value for name, value in self._headers if name.lower() == "content-type"), "")
        self._framing = AwsFraming() if self._media_type.startswith(_BINARY_EVENTS) else None

    def add(self, data: bytes, unseen: int = 0) -> None:
        """Add more of the body. `unseen` bytes, such as those of an uploaded file, are only counted."""
        if self._framing:
            with suppress(UpstreamError):  # a corrupt frame is kept as it came
                data = b"".join(event + b"\n" for event in self._framing.feed(data))
        self._size += len(data) + unseen
        room = HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[max(room, len(data) - TAIL_BYTES) :]
        del self._tail[:-TAIL_BYTES]

    @property
    def kept(self) -> int:
        return len(self._head) + len(self._tail)

    def part(self, secrets: list[str]) -> Part:
        pieces = [self._head, self._tail] if self._tail and self._size > self.kept else [self._head + self._tail]
        if self._media_type.startswith(_UNREADABLE) and not self._head.lstrip().startswith(b"{"):
            pieces = []
        return Part(
            name=self._name,
            attempt=self._attempt,
            line=credentials.from_url(self._line, secrets),
            headers=credentials.from_headers(self._headers, secrets),
            body="\n[…]\n".join(credentials.from_text(piece.decode(errors="replace"), secrets) for piece in pieces),
            size=self._size,
            left_out=self._size - sum(map(len, pieces)),
        )


class Capture:
    """The client's request, each upstream request and reply, and the reply that the client got."""

    def __init__(self, request_id: str, key_id: int, presented_keys: list[str]) -> None:
        self.request, self.reply = Recording("client_request"), Recording("client_reply")
        self._request_id, self._key_id = request_id, key_id
        self._secrets = list(presented_keys)
        self._upstream: list[Recording] = []

    def attempt(self, upstream: Upstream, http: HttpRequest) -> Recording:
        """Record an upstream's request. Returns the recording for its reply."""
        number, body = len(self._upstream) // 2 + 1, http.body or b""
        sent, answer = Recording("upstream_request", number), Recording("upstream_reply", number)
        sent.began(f"POST {http.url}", http.headers.items())
        seen = body.without_files() if isinstance(body, SpooledBody) else body
        sent.add(seen, len(body) - len(seen))
        self._secrets += credentials.of_upstream(upstream)
        self._upstream += [sent, answer]
        return answer

    def save(self) -> None:
        """Call this once the reply has ended. A failure loses the capture and nothing else."""
        recordings, secrets = [self.request, *self._upstream, self.reply], list(set(self._secrets))
        try:
            if captures.is_wanted(self._request_id):
                size = sum(recording.kept for recording in recordings)
                sealed = fairness.compute(size, lambda: captures.seal([one.part(secrets) for one in recordings]))
                captures.save(self._request_id, self._key_id, sealed)
        except store.DB_ERRORS as error:
            log.warning("The capture of request %s was not saved: %r", self._request_id, error)
        finally:
            _open.discard(self)


def begin(request_id: str, caller: Caller, presented_keys: list[str]) -> Capture | None:
    """A capture for this request, if its key is being captured and the worker has room for one."""
    if (caller.capture_until or 0) <= time.time():
        return None
    if len(_open) >= MAX_OPEN:
        log.warning("Request %s is not captured, because %d others are.", request_id, MAX_OPEN)
        return None
    capture = Capture(request_id, caller.key_id, presented_keys)
    _open.add(capture)
    return capture
