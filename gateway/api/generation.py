"""The routes that reach a model."""

from collections.abc import Callable
from typing import Any

from flask import Blueprint, Response, request

from gateway.api import replies, request_parsing
from gateway.protocol import translate
from gateway.protocol.errors import GatewayError, invalid
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.protocol.wire import Json
from gateway.relay import compaction, counting, orders, vectors
from gateway.relay.bill import Bill
from gateway.relay.client import Client
from gateway.relay.exchange import Exchange
from gateway.relay.orders import Order

REQUEST_ID = "gateway.request_id"  # where the application leaves it in the WSGI environment
routes = Blueprint("generation", __name__)
Load = Callable[[], Json]


@routes.post("/v1/chat/completions")
def chat_completions() -> Response:
    return _serve(CHAT, lambda load, _: orders.generation(CHAT, load(), load))


@routes.post("/v1/messages")
def messages() -> Response:
    return _serve(ANTHROPIC, lambda load, _: orders.generation(ANTHROPIC, load(), load))


@routes.post("/v1/responses")
def responses() -> Response:
    return _serve(RESPONSES, compaction.order)


@routes.post("/v1/responses/compact")
def compact() -> Response:
    return _serve(RESPONSES, lambda load, user_id: compaction.order(load, user_id, compact_route=True))


@routes.route("/v1/responses", methods=["GET"], websocket=True)
@routes.get("/v1/responses")
def websocket() -> Response:
    # This status makes Codex turn to HTTP at once.
    raise GatewayError(426, "This gateway does not offer WebSocket. POST to /v1/responses instead.")


@routes.post("/v1/embeddings")
def embeddings() -> Response:
    return _serve(CHAT, lambda load, _: vectors.order("embedding", load()))


@routes.post("/v1/rerank")
def rerank() -> Response:
    return _serve(CHAT, lambda load, _: vectors.order("rerank", load()))


@routes.post("/v1/messages/count_tokens")
def count_message_tokens() -> Response:
    return _count(ANTHROPIC, lambda body, _: body)


@routes.post("/v1/responses/input_tokens")
def count_response_tokens() -> Response:
    return _count(RESPONSES, compaction.expand)


@routes.post("/v1/models/<path:name>")
@routes.post("/v1beta/models/<path:name>")
def gemini(name: str) -> Response:
    model, _, method = name.rpartition(":")
    in_url = {"model": model.removeprefix("models/"), "stream": method == "streamGenerateContent"}
    if method == "countTokens":
        return _count(GEMINI, lambda body, _: _counted_request(body) | in_url)
    if method not in ("generateContent", "streamGenerateContent"):
        raise GatewayError(404, "The method must be generateContent, streamGenerateContent or countTokens.")
    as_array = bool(in_url["stream"]) and request.args.get("alt", "").strip().lower() != "sse"

    def order(load: Load, _: int) -> Order:
        return orders.generation(GEMINI, load() | in_url, lambda: load() | in_url, as_array=as_array)

    return _serve(GEMINI, order)


def _counted_request(body: Json) -> Json:
    inner: Any = body.get("generateContentRequest") or body.get("generate_content_request") or body
    if not isinstance(inner, dict):
        raise invalid("generateContentRequest", "must be an object")
    return inner


def _serve(wire_format: str, make_order: Callable[[Load, int], Order]) -> Response:
    environ = request.environ
    asked = environ["werkzeug.request"]  # the request itself; each use of Flask's proxy costs four calls
    bill = Bill(environ[REQUEST_ID], request_parsing.caller(asked), wire_format)
    try:
        raw = request_parsing.body(asked)
        order = make_order(lambda: translate.load(raw), bill.caller.user_id)
    except GatewayError as error:
        bill.settle("refused", error)
        raise
    client = Client(asked.headers, environ.get("gunicorn.socket"))
    return replies.of_exchange(Exchange(order, bill, client), bill)


def _count(wire_format: str, shape: Callable[[Json, int], Json]) -> Response:
    caller = request_parsing.caller(request)
    body = shape(translate.load(request_parsing.body(request)), caller.user_id)
    return replies.json(counting.count(caller, wire_format, body, request.headers))  # type: ignore[arg-type]
