"""Embeddings: a vector for each input."""

import msgspec
from msgspec import Raw

from gateway.endpoints import gemini_embeddings
from gateway.endpoints.base import Built, ClientRequest, Endpoint, ProxyRequest, ReplyReader, ReplyWriter
from gateway.endpoints.input_only import (
    VECTOR_BYTES,
    InputOnlyRequest,
    ResultsReader,
    count_inputs,
    model_of,
    required,
    tokens_in,
)
from gateway.protocol import translate
from gateway.protocol.destination import Destination
from gateway.protocol.types import CHAT, GEMINI, Usage


class _Embedding(InputOnlyRequest):
    def build(self, to: Destination, request_id: str) -> Built:
        if to.format == GEMINI:
            return gemini_embeddings.for_gemini(self._body, to, self.estimate)
        return super().build(to, request_id)

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        return _Writer(super().writer(request_id, created), self.model, str(self._body.get("encoding_format")))


class _Writer(ReplyWriter[ReplyReader]):
    """Writes what either format's upstream answered."""

    def __init__(self, passthrough: ReplyWriter, model: str, encoding: str) -> None:
        self._passthrough, self._model, self._encoding = passthrough, model, encoding

    def finish(self, reader: ReplyReader, usage: Usage) -> bytes:
        if isinstance(reader, gemini_embeddings.VectorReader):
            return gemini_embeddings.as_openai(reader, self._model, usage, self._encoding)
        if self._encoding == "base64" and isinstance(reader, ResultsReader) and "data" in reader.body:
            reader.body["data"] = list(map(_packed, msgspec.json.decode(reader.body["data"], type=list[Raw])))
        return self._passthrough.finish(reader, usage)


def _packed(result: Raw) -> object:
    """A result with its vector in base64. Some hosts send floats whatever was asked for."""
    try:
        parts = msgspec.json.decode(result, type=dict[str, Raw])
        return {**parts, "embedding": gemini_embeddings.as_base64(parts["embedding"])}
    except (msgspec.ValidationError, KeyError):  # it is packed already, or is no plain vector
        return result


def parse(request: ClientRequest) -> ProxyRequest:
    body = translate.load(request.body)
    model = model_of(body)
    parsed = _Embedding("embedding", "embeddings", body, model, tokens_in(required(body, "input", (str, list))))
    parsed.reply_size = count_inputs(body["input"], "input") * VECTOR_BYTES
    return parsed


def sample(upstream_format: str) -> ProxyRequest:
    """The smallest call that tests a key."""
    return parse(ClientRequest(0, b'{"model": "test", "input": "OK"}'))


ENDPOINTS = (Endpoint(("/v1/embeddings",), CHAT, parse),)
