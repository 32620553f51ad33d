"""Generating text and tool calls, in any of the wire formats. This file has the routes of each format."""

from collections.abc import Callable
from functools import partial

from gateway.endpoints.base import ClientRequest, Endpoint, ProxyRequest
from gateway.endpoints.generation import parsing, size_limits
from gateway.endpoints.generation.request import Generation
from gateway.endpoints.generation.token_count import TokenCount
from gateway.protocol.errors import invalid
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.protocol.wire import Json


def sample(upstream_format: str) -> ProxyRequest:
    """The smallest call that tests a key. It is in another format, so that the upstream's profile shapes all of it."""
    hello = [{"role": "user", "content": "Say OK."}]
    body = {"model": "test", "messages": hello, "max_tokens": 16, "input": hello, "max_output_tokens": 16}
    return Generation(ANTHROPIC if upstream_format != ANTHROPIC else RESPONSES, 0, body, body.copy)


def _parse_chat(request: ClientRequest) -> ProxyRequest:
    load = partial(size_limits.load, request.body)
    return Generation(CHAT, request.user_id, load(), load)


def _parse_gemini(request: ClientRequest, *, stream: bool) -> ProxyRequest:
    def load() -> Json:
        return size_limits.load(request.body) | {"model": _model_in_url(request), "stream": stream}

    as_array = stream and request.arguments.get("alt", "").strip().lower() != "sse"
    return Generation(GEMINI, request.user_id, load(), load, as_array=as_array)


def _count_gemini(request: ClientRequest) -> TokenCount:
    def wrap(counted: Json, model: str) -> Json:
        whole = {"model": f"models/{model.removeprefix('models/')}", **counted}
        return counted if counted.keys() == {"contents"} else {"generateContentRequest": whole}

    body = size_limits.load(request.body)
    inner = body.get("generateContentRequest") or body.get("generate_content_request") or body
    if not isinstance(inner, dict):
        raise invalid("generateContentRequest", "must be an object")
    size_limits.check(inner)
    body = inner | {"model": _model_in_url(request), "stream": False}
    return TokenCount(GEMINI, request.user_id, body, "totalTokens", wrap=wrap)


def _model_in_url(request: ClientRequest) -> str:
    return request.arguments["model"].removeprefix("models/")


def _gemini(method: str, parse: Callable[[ClientRequest], ProxyRequest]) -> Endpoint:
    return Endpoint(tuple(f"/{version}/models/<path:model>:{method}" for version in ("v1", "v1beta")), GEMINI, parse)


ENDPOINTS = (
    Endpoint(("/v1/chat/completions",), CHAT, _parse_chat),
    Endpoint(("/v1/messages",), ANTHROPIC, parsing.messages),
    Endpoint(("/v1/responses",), RESPONSES, parsing.responses),
    Endpoint(("/v1/responses/compact",), RESPONSES, parsing.compact_responses),
    _gemini("generateContent", partial(_parse_gemini, stream=False)),
    _gemini("streamGenerateContent", partial(_parse_gemini, stream=True)),
)
# These cost nothing, so they take no hold and leave no entry in the request log.
COUNTING_ENDPOINTS = (
    Endpoint(("/v1/messages/count_tokens",), ANTHROPIC, parsing.count_messages),
    Endpoint(("/v1/responses/input_tokens",), RESPONSES, parsing.count_responses),
    _gemini("countTokens", _count_gemini),
)
