"""Embeddings: a vector for each input."""

from gateway.endpoints.base import ClientRequest, Endpoint, ProxyRequest
from gateway.endpoints.input_only import InputOnlyRequest, model_of, required, tokens_in
from gateway.protocol import translate
from gateway.protocol.types import CHAT


def parse(request: ClientRequest) -> ProxyRequest:
    body = translate.load(request.body)
    model = model_of(body)
    return InputOnlyRequest("embedding", "embeddings", body, model, tokens_in(required(body, "input", (str, list))))


def sample(upstream_format: str) -> ProxyRequest:
    """The smallest call that tests a key."""
    return parse(ClientRequest(0, b'{"model": "test", "input": "OK"}'))


ENDPOINTS = (Endpoint(("/v1/embeddings",), CHAT, parse),)
