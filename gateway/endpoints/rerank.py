"""Rerank: documents in the order of their relevance to a query."""

from gateway.endpoints.base import ClientRequest, Endpoint, ProxyRequest
from gateway.endpoints.input_only import InputOnlyRequest, model_of, required, tokens_in
from gateway.protocol import translate
from gateway.protocol.types import CHAT


def parse(request: ClientRequest) -> ProxyRequest:
    body = translate.load(request.body)
    model, documents = model_of(body), required(body, "documents", (list,))
    # The model reads the query again with each document.
    tokens = tokens_in(documents) + len(documents) * tokens_in(required(body, "query", (str, dict)))
    return InputOnlyRequest("rerank", "rerank", body, model, tokens)


def sample(upstream_format: str) -> ProxyRequest:
    """The smallest call that tests a key."""
    return parse(ClientRequest(0, b'{"model": "test", "query": "OK", "documents": ["OK"]}'))


ENDPOINTS = (Endpoint(("/v1/rerank",), CHAT, parse),)
