"""One try at one upstream with one key. Every call to a model is assembled and sent here."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import Event
from typing import TypeVar

from msgspec.structs import replace

from gateway.base import fairness, tasks
from gateway.base.messages import Message
from gateway.base.tracebacks import drop_frames
from gateway.endpoints.base import MALFORMED, Built, ProxyRequest
from gateway.protocol import body_patch, failures, host_fields
from gateway.protocol.destination import Destination
from gateway.protocol.failures import SilenceError, UpstreamError
from gateway.protocol.wire import Json
from gateway.relay.capture import Capture
from gateway.routing.key_pool import Candidate
from gateway.routing.targets import Target
from gateway.upstreams.adapter import COUNT_TOKENS, HttpRequest, UpstreamCall
from gateway.upstreams.stream import UpstreamStream

T = TypeVar("T")
# Usage follows the stop reason at once. An upstream that then stays connected must not hold the reply back.
USAGE_SECONDS = 10
_UNFINISHED = Message("its reply ended before it was finished", code="upstream_unfinished")


class Attempt:
    def __init__(self, candidate: Candidate, to: Destination, built: Built, stream: UpstreamStream) -> None:
        self.candidate = candidate
        self.reader = built.reader(candidate.target.upstream.adapter.framing(built.operation))
        self.dropped, self.unpriced = built.dropped, built.unpriced
        self.operation, self.hints = built.operation, built.hints
        self.lowered_limit = to.credit_limit
        self.stream = stream
        self.complete = False
        self.error: UpstreamError | None = None
        self.began = time.monotonic()
        self.deadline = float("inf")  # when to stop waiting for the first byte or, later, for the usage
        self.is_silent = True  # no byte of the reply's body has come

    def expect_first_byte(self, seconds: float) -> None:
        """Fail if the upstream is still silent so long after the attempt began."""
        if self.is_silent:
            self.deadline = self.began + seconds

    def compute(self, work: Callable[..., T], *arguments: object) -> T:
        """Do work that grows with the whole reply. A huge one gets a thread, and waits behind no large request."""
        is_large = self.stream.received > fairness.LARGE_BYTES
        return tasks.offload(partial(work, *arguments)) if is_large else work(*arguments)

    def advance(self) -> None:
        """Read what has arrived. Afterwards the attempt is `complete`, has an `error`, or wants more."""
        ended, data, reader = self.stream.ended, self.stream.take(), self.reader
        if data and self.is_silent:
            self.is_silent, self.deadline = False, float("inf")
        try:
            if self.is_silent and not ended and time.monotonic() >= self.deadline:
                raise silence(round(self.deadline - self.began, 1))
            reader.feed(data)
            if data and reader.has_answer:
                self.deadline = time.monotonic() + USAGE_SECONDS
            if ended or reader.ended or time.monotonic() >= self.deadline:
                broken = self.stream.error
                if not self.compute(reader.close, broken is not None):
                    raise broken or UpstreamError("server", _UNFINISHED)
                self.complete = True
        except UpstreamError as error:
            target = self.candidate.target
            failures.classify(error, target.upstream.vendor, target.model)
            self.error = drop_frames(error)
        except MALFORMED:
            self.error = self.malformed()

    def wait(self, wake: Event, seconds: float) -> None:
        """Read on until the attempt is over, or for this long."""
        deadline = time.monotonic() + seconds
        while not (self.complete or self.error) and time.monotonic() < deadline:
            wake.wait(max(min(deadline, self.deadline) - time.monotonic(), 0))
            wake.clear()
            self.advance()

    def malformed(self) -> UpstreamError:
        wire_format = self.candidate.target.format
        return UpstreamError("server", Message("its reply is not valid {format}", code="malformed", format=wire_format))


def silence(seconds: float) -> SilenceError:
    why = Message("it did not answer within {seconds} s", code="upstream_silent", seconds=f"{seconds:g}")
    return SilenceError("server", why)


def patched(built: Built, patches: Sequence[Json], credit_limit: int | None = None) -> Built:
    """A request with the operator's merge patches applied. A token count takes other fields, and a form has none."""
    if not patches or built.operation == COUNT_TOKENS or not isinstance(built.body, dict):
        return built
    return replace(built, body=body_patch.apply(built.body, patches, credit_limit))


def build(request: ProxyRequest, target: Target, to: Destination, request_id: str) -> Built:
    return patched(request.build(to, request_id), target.body_patches, to.credit_limit)


def assemble(built: Built, candidate: Candidate, stream: bool, client_headers: Mapping[str, str] | None) -> HttpRequest:
    target = candidate.target
    call = UpstreamCall(
        operation=built.operation,
        format=target.format,
        root=target.root,
        model=target.model,
        stream=stream,
        body=built.body,
        client_headers=_fit_to_host(built, target, client_headers if built.passthrough else None),
    )
    return target.upstream.adapter.assemble(target.upstream, candidate.key.secret, call)


def _fit_to_host(built: Built, target: Target, headers: Mapping[str, str] | None) -> Mapping[str, str] | None:
    """Take what a strict host refuses out of the body. Returns the client's headers, with only the betas it takes."""
    if not (host_fields.is_strict(target.profile) and isinstance(built.body, dict)):
        return headers
    given = {name.lower(): value for name, value in (headers or {}).items()}
    patched_in = {name for patch in target.body_patches for name in patch}
    betas = host_fields.fit(built.body, given.get("anthropic-beta", ""), target.profile, patched_in, built.dropped)
    return given | {"anthropic-beta": betas}


def start(
    request: ProxyRequest,
    candidate: Candidate,
    to: Destination,
    request_id: str,
    client_headers: Mapping[str, str] | None,
    wake: Event,
    capture: Capture | None = None,
) -> Attempt:
    """Send the request in the background. `wake` is set whenever more of the reply has come."""

    def prepare() -> tuple[Built, HttpRequest]:
        built = build(request, candidate.target, to, request_id)
        return built, assemble(built, candidate, request.stream, client_headers)

    built, http = fairness.compute(request.size, prepare)
    upstream = candidate.target.upstream
    send = partial(upstream.adapter.send, upstream, candidate.key.secret, http)
    observer = capture.attempt(upstream, http) if capture else None
    return Attempt(candidate, to, built, UpstreamStream(send, wake, observer))


def run_once(
    request: ProxyRequest, candidate: Candidate, seconds: float, client_headers: Mapping[str, str] | None = None
) -> Attempt:
    """Make one attempt and wait for its end, with no hold, failover or log entry."""
    wake = tasks.event()
    attempt = start(request, candidate, candidate.target.destination(), "test", client_headers, wake)
    attempt.wait(wake, seconds)
    if not (attempt.complete or attempt.error):
        attempt.error = silence(seconds)
    attempt.stream.close()
    return attempt
