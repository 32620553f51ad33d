"""The routes that reach a model. `gateway.endpoints` lists them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from flask import Blueprint, Request, Response, request

from gateway.accounts.keys import Caller
from gateway.api import bodies, capturing, replies, request_parsing, uploads
from gateway.api.body_budget import Reservation
from gateway.base import fairness
from gateway.endpoints import ENDPOINTS
from gateway.endpoints.base import ClientRequest, Endpoint, Expansion, ProxyRequest
from gateway.endpoints.generation import COUNTING_ENDPOINTS
from gateway.protocol.errors import GatewayError
from gateway.relay import early_refusal, settlement, token_counting
from gateway.relay.capture import Capture
from gateway.relay.client import Client
from gateway.relay.exchange import Exchange
from gateway.relay.request_record import RequestRecord
from gateway.usage import request_ids

REQUEST_ID = "gateway.request_id"  # where the application leaves it in the WSGI environment
_FREE_COUNT_BYTES = 4 * 2**20  # up to this size, even a key with no credit may count tokens
_STORED_WEIGHT = 2  # stored items are in memory both as they were read and as part of the body
_CLIENT_IDS = ("HTTP_X_CLIENT_REQUEST_ID", "HTTP_X_REQUEST_ID", "HTTP_X_MS_CLIENT_REQUEST_ID")
routes = Blueprint("proxy", __name__)


def serve(endpoint: Endpoint, **in_path: str) -> Response:
    environ = request.environ
    http = environ["werkzeug.request"]  # the request itself; each use of Flask's proxy costs four calls
    # A small body is cheap to parse, and its refusal can then name the model and the price.
    caller, figures = _authenticate(http, fairness.SMALL_BYTES)
    record, reservation = RequestRecord(environ[REQUEST_ID], caller, endpoint.format), Reservation(caller.user_id)
    record.origin = _origin(environ)
    capture = capturing.begin(record.id, caller, http) if caller.capture_until else None
    try:
        parsed = _parse(endpoint, http, caller, figures, reservation, in_path, capture)
        client = Client(
            http.headers,
            environ.get("gunicorn.socket"),
            partial(_release_body, parsed, reservation),
            capture,
            partial(_release_rest, parsed, reservation),
        )
        exchange = Exchange(parsed, record, client)
    except BaseException as error:
        reservation.release()
        if not isinstance(error, GatewayError):
            raise
        settlement.now_or_later(record.entry("refused", error))
        response = replies.of_failure(error, record)
    else:
        response = replies.of_exchange(exchange, record)
    return capturing.CapturedResponse(response, capture) if capture else response


def count_tokens(endpoint: Endpoint, **in_path: str) -> Response:
    caller, figures = _authenticate(request, _FREE_COUNT_BYTES)
    reservation = Reservation(caller.user_id)
    try:
        parsed = _parse(endpoint, request, caller, figures, reservation, in_path)
        answer = token_counting.count(caller, parsed, endpoint.format, request.headers)  # type: ignore[arg-type]
        parsed.drop_body()
    finally:
        reservation.release()
    return Response(answer, content_type="application/json")


@routes.route("/v1/responses", methods=["GET"], websocket=True)
@routes.get("/v1/responses")
def websocket() -> Response:
    # This status makes Codex turn to HTTP at once.
    raise GatewayError(426, "This gateway does not offer WebSocket. POST to /v1/responses instead.")


@routes.post("/v1/models/<path:name>")
@routes.post("/v1beta/models/<path:name>")
def unknown_method(name: str) -> Response:
    raise GatewayError(
        404,
        "The method must be generateContent, streamGenerateContent, countTokens, embedContent or batchEmbedContents.",
    )


def _origin(environ: dict[str, Any]) -> dict[str, str | None]:
    """What the log keeps of a request's client."""
    return {
        "client_address": environ.get("REMOTE_ADDR") or None,
        "user_agent": request_ids.kept(environ.get("HTTP_USER_AGENT")),
        "client_request_id": request_ids.kept(next(filter(None, map(environ.get, _CLIENT_IDS)), None)),
    }


def _authenticate(http: Request, small: int) -> tuple[Caller, list[Any]]:
    """The caller and, if the body may be larger than `small`, the figures for an early refusal."""
    columns = early_refusal.COLUMNS if bodies.expected_size(http) > small else ()
    return request_parsing.authenticate(http, columns)


def _parse(
    endpoint: Endpoint,
    http: Request,
    caller: Caller,
    figures: list[Any],
    reservation: Reservation,
    in_path: dict[str, str],
    capture: Capture | None = None,
) -> ProxyRequest:
    if figures:
        early_refusal.check(caller, figures)
    arguments = http.args.to_dict() | in_path if http.query_string else in_path
    form = uploads.read(http, reservation) if endpoint.takes_form and http.mimetype == "multipart/form-data" else None
    body = b"" if form else bodies.read(http, reservation)
    content_type = http.environ.get("CONTENT_TYPE", "")
    given = ClientRequest(caller.user_id, body, content_type, arguments, form, caller.config_version)
    if capture:
        capturing.add_body(capture, given)
    size = len(body)
    parsed = fairness.compute(size, lambda: _warmed_up(endpoint.parse(given), size))
    while isinstance(parsed, Expansion):
        size += parsed.size
        reservation.grow_to(max(reservation.size, len(body)) + _STORED_WEIGHT * parsed.size)
        parsed = fairness.compute(size, partial(_expanded, parsed, size))
    reservation.grow_to(min(parsed.reply_size, bodies.MAX_BODY_BYTES))
    return parsed


def _expanded(expansion: Expansion, size: int) -> ProxyRequest | Expansion:
    return _warmed_up(expansion.finish(), size)


def _warmed_up(parsed: ProxyRequest | Expansion, size: int) -> ProxyRequest | Expansion:
    if not isinstance(parsed, Expansion):
        parsed.size = size
        if size > fairness.SMALL_BYTES:
            parsed.warm_up()
    return parsed


def _release_body(parsed: ProxyRequest, reservation: Reservation) -> None:
    """The body is dropped outright, since a failed attempt's error may keep the request until a full collection."""
    reservation.correct(min(parsed.retained + parsed.reply_size, reservation.size))
    parsed.drop_body()


def _release_rest(parsed: ProxyRequest, reservation: Reservation) -> None:
    reservation.release()
    parsed.drop_retained()


def _add_routes(endpoints: tuple[Endpoint, ...], view: Callable[..., Response]) -> None:
    for endpoint in endpoints:
        for path in endpoint.paths:
            routes.add_url_rule(path, path, partial(view, endpoint), methods=["POST"])


_add_routes(ENDPOINTS, serve)
_add_routes(COUNTING_ENDPOINTS, count_tokens)
