"""Moderation: whether texts and images break a vendor's usage policy."""

from gateway.endpoints.base import ClientRequest, Endpoint, ProxyRequest
from gateway.endpoints.input_only import InputOnlyRequest, model_of, required, tokens_in
from gateway.protocol import translate
from gateway.protocol.types import CHAT

DEFAULT_MODEL = "omni-moderation-latest"  # as at OpenAI, where the field is optional


def parse(request: ClientRequest) -> ProxyRequest:
    body = translate.load(request.body)
    model = model_of(body) if body.get("model") else DEFAULT_MODEL
    return InputOnlyRequest("moderation", "moderations", body, model, tokens_in(required(body, "input", (str, list))))


def sample(upstream_format: str) -> ProxyRequest:
    """The smallest call that tests a key."""
    return parse(ClientRequest(0, b'{"input": "OK"}'))


ENDPOINTS = (Endpoint(("/v1/moderations",), CHAT, parse),)
