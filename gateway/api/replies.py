"""Writing an API reply: JSON, errors in the caller's format, and an exchange's stream."""

import logging
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from flask import Response, request
from werkzeug.exceptions import HTTPException
from werkzeug.wsgi import ClosingIterator

from gateway import store
from gateway.api import codex, rate_headers, request_parsing
from gateway.base import fairness
from gateway.base.errors import InputError, NotFoundError
from gateway.base.tracebacks import drop_frames
from gateway.billing import money
from gateway.protocol import wire
from gateway.protocol.errors import GatewayError, unavailable
from gateway.protocol.translate import CODECS
from gateway.protocol.types import RESPONSES
from gateway.relay.exchange import DATABASE_UNAVAILABLE, Exchange
from gateway.relay.request_record import RequestRecord
from gateway.store.vault import WrongSecretError

STREAMING = [("Cache-Control", "no-cache, no-transform"), ("X-Accel-Buffering", "no")]
_MAX_HEADER = 1500  # nginx gives all of a reply's headers 4 KB
_WRITE_BYTES = 256 * 1024  # the client's time limit applies to each write

log = logging.getLogger(__name__)


def json(value: Any, status: int = 200) -> Response:
    return Response(wire.dumps(value), status, content_type="application/json")


def error(problem: Exception) -> Response:
    told = as_gateway_error(problem)
    drop_frames(problem)
    wire_format = request_parsing.format_of(request)
    is_usage_limit = wire_format == RESPONSES and codex.is_usage_limit(told)
    if is_usage_limit and codex.is_caller(request.headers):  # type: ignore[arg-type]
        body, headers = codex.limit_reached(told)
        return Response(wire.dumps(body), 429, headers, content_type="application/json")
    response = json(CODECS[wire_format].error_body(told), told.status)
    if told.retry_after and not is_usage_limit:
        response.headers["Retry-After"] = str(told.retry_after)
    if told.status in (401, 402):
        response.headers["X-Should-Retry"] = "false"  # Claude Code would go on for three minutes
    if allowed := getattr(problem, "valid_methods", None):
        response.headers["Allow"] = ", ".join(allowed)
    return response


def as_gateway_error(problem: Exception) -> GatewayError:
    if isinstance(problem, GatewayError):
        return problem
    if isinstance(problem, WrongSecretError):
        log.error("%s", problem)
        return unavailable("The gateway cannot read its own settings. Its operator can see why in the log.")
    if isinstance(problem, InputError):
        return GatewayError(404 if isinstance(problem, NotFoundError) else 400, str(problem))
    if isinstance(problem, HTTPException):
        if problem.code in (404, 405):
            return GatewayError(problem.code, f"This gateway has no route {request.method} {request.path[:200]}.")
        return GatewayError(problem.code or 400, problem.description or problem.name)
    if isinstance(problem, store.DB_ERRORS):
        log.warning("Database error: %r", problem)
        return unavailable(DATABASE_UNAVAILABLE, retry_after=2)
    log.error("A request failed.", exc_info=problem)
    return GatewayError(500, "The gateway failed. Its operator can see why in the log.")


def of_exchange(exchange: Exchange, record: RequestRecord) -> Response:
    """The reply to a call to a model. It waits for the first bytes, since until then the status is open."""
    frames = exchange.frames()
    try:
        first = next(frames)
    except GatewayError as problem:
        return of_failure(problem, record)
    headers = _gateway_headers(record)
    if exchange.is_one_piece and len(first) <= _WRITE_BYTES:
        next(frames, None)
        return _Served([first], [("Content-Type", exchange.media_type), ("Content-Length", str(len(first))), *headers])
    media_type = exchange.media_type.replace("event-stream", "event-stream; charset=utf-8")
    # The exchange is closed even if the server never starts on the body.
    body = ClosingIterator(_writes(first, frames), frames.close)
    return _Served(body, [("Content-Type", media_type), *headers, *STREAMING])


def of_failure(problem: GatewayError, record: RequestRecord) -> Response:
    """The reply to a call to a model that was refused, or failed before its first bytes."""
    response = error(problem)
    response.headers.extend(_gateway_headers(record))
    return response


class _Served(Response):
    """A 200 whose bytes and headers are ready, so Werkzeug need not check and copy them."""

    default_mimetype = None

    def __init__(self, body: Iterable[bytes], headers: list[tuple[str, str]]) -> None:
        super().__init__()
        self._ready = body, "200 OK", headers

    def get_wsgi_response(self, environ: Any) -> tuple[Iterable[bytes], str, list[tuple[str, str]]]:
        return self._ready


def _writes(first: bytes, rest: Generator[bytes, None, None]) -> Iterator[bytes]:
    data: bytes | None = first
    while data is not None:
        if len(data) <= _WRITE_BYTES:
            yield data
        else:
            yield from fairness.with_pauses(data[at : at + _WRITE_BYTES] for at in range(0, len(data), _WRITE_BYTES))
        data = next(rest, None)


def _gateway_headers(record: RequestRecord) -> list[tuple[str, str]]:
    """What served the request, what was changed on the way and, if it is settled by now, what it cost."""
    headers = rate_headers.of(record.caller)
    if record.route:
        headers.append(("X-Gateway-Route", record.route.tier))
        if record.caller.has_plan and request_parsing.format_of(request) == RESPONSES:
            with suppress(*store.DB_ERRORS):  # the reply matters more than these
                headers += codex.plan_headers(record.caller.user_id, record.route.name)
    if record.target:
        headers.append(("X-Gateway-Model", _header_text(record.target.model)))
    if dropped := record.dropped():
        headers.append(("X-Gateway-Dropped", _header_text(", ".join(dropped))))
    if record.cost is not None:
        headers.append(("X-Gateway-Cost", money.show(record.cost)))
    if record.lowered_limit is not None:
        headers.append(("X-Gateway-Output-Limit", str(record.lowered_limit)))
    return headers


def _header_text(text: str) -> str:
    return quote(text, safe=" ,/:@[]()*+=", errors="replace")[:_MAX_HEADER].strip()
