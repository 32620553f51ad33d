"""The routes that reach a model. `gateway.endpoints` lists them."""

from collections.abc import Callable
from functools import partial

from flask import Blueprint, Request, Response, request

from gateway.accounts.keys import Caller
from gateway.api import replies, request_parsing
from gateway.endpoints import ENDPOINTS
from gateway.endpoints.base import ClientRequest, Endpoint, ProxyRequest
from gateway.endpoints.generation import COUNTING_ENDPOINTS
from gateway.protocol.errors import GatewayError
from gateway.relay import settlement, token_counting
from gateway.relay.client import Client
from gateway.relay.exchange import Exchange
from gateway.relay.request_record import RequestRecord

REQUEST_ID = "gateway.request_id"  # where the application leaves it in the WSGI environment
routes = Blueprint("proxy", __name__)


def serve(endpoint: Endpoint, **in_path: str) -> Response:
    environ = request.environ
    http = environ["werkzeug.request"]  # the request itself; each use of Flask's proxy costs four calls
    record = RequestRecord(environ[REQUEST_ID], request_parsing.caller(http), endpoint.format)
    try:
        parsed = _parse(endpoint, http, record.caller, in_path)
    except GatewayError as error:
        settlement.now_or_later(record.entry("refused", error))
        raise
    return replies.of_exchange(Exchange(parsed, record, Client(http.headers, environ.get("gunicorn.socket"))), record)


def count_tokens(endpoint: Endpoint, **in_path: str) -> Response:
    caller = request_parsing.caller(request)
    parsed = _parse(endpoint, request, caller, in_path)
    answer = token_counting.count(caller, parsed, endpoint.format, request.headers)  # type: ignore[arg-type]
    return Response(answer, content_type="application/json")


@routes.route("/v1/responses", methods=["GET"], websocket=True)
@routes.get("/v1/responses")
def websocket() -> Response:
    # This status makes Codex turn to HTTP at once.
    raise GatewayError(426, "This gateway does not offer WebSocket. POST to /v1/responses instead.")


@routes.post("/v1/models/<path:name>")
@routes.post("/v1beta/models/<path:name>")
def unknown_method(name: str) -> Response:
    raise GatewayError(404, "The method must be generateContent, streamGenerateContent or countTokens.")


def _parse(endpoint: Endpoint, http: Request, caller: Caller, in_path: dict[str, str]) -> ProxyRequest:
    arguments = http.args.to_dict() | in_path if http.query_string else in_path
    content_type = http.environ.get("CONTENT_TYPE", "")
    return endpoint.parse(ClientRequest(caller.user_id, request_parsing.body(http), content_type, arguments))


def _add_routes(endpoints: tuple[Endpoint, ...], view: Callable[..., Response]) -> None:
    for endpoint in endpoints:
        for path in endpoint.paths:
            routes.add_url_rule(path, path, partial(view, endpoint), methods=["POST"])


_add_routes(ENDPOINTS, serve)
_add_routes(COUNTING_ENDPOINTS, count_tokens)
