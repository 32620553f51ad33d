"""Embeddings where the client, the upstream or both speak Gemini's format."""

import base64
from array import array
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec import Raw, Struct

from gateway.endpoints.base import Built, ClientRequest, Endpoint, Measured, ProxyRequest, ReplyReader, ReplyWriter
from gateway.endpoints.input_only import VECTOR_BYTES, count_inputs, tokens_in
from gateway.protocol import failures, fields, stored_objects, translate, usage, vendor_cost, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import invalid
from gateway.protocol.gemini.decode import camel
from gateway.protocol.types import GEMINI, Usage
from gateway.protocol.usage import Estimate
from gateway.protocol.wire import Json
from gateway.upstreams.adapter import EMBED
from gateway.upstreams.framing import Framing

_CARRIED = ("model", "content", "outputDimensionality")


def for_gemini(body: Json, to: Destination, estimate: Estimate) -> Built:
    """A request in OpenAI's format, for a Gemini upstream."""
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    if not all(isinstance(text, str) for text in texts):
        raise invalid("input", f"{to.shown_model} takes only text, not token ids")
    size = wire.present(outputDimensionality=fields.integer(body, "dimensions", 1))
    entries = [{"content": {"parts": [{"text": text}]}, **size} for text in texts]
    dropped = dict.fromkeys(body.keys() - {"model", "input", "dimensions", "encoding_format"})
    return Built(EMBED, _batch(entries, to), partial(VectorReader, estimate, len(entries)), dropped)


class _GeminiRequest(ProxyRequest):
    kind = "embedding"

    def __init__(self, request: ClientRequest, *, batch: bool) -> None:
        body, self._is_batch = translate.load(request.body), batch
        self.reply_size = count_inputs(body.get("requests"), "requests") * VECTOR_BYTES
        stored_objects.refuse_in_inputs(body)
        self.model = fields.model_name(request.arguments["model"].removeprefix("models/"))
        self._entries = [
            camel(entry, at) for entry, at in (fields.objects(body, "requests") if batch else [(body, "")])
        ]
        self._parts = [
            [camel(part, at) for part, at in fields.objects(fields.need(entry, "content", dict), "parts", "content")]
            for entry in self._entries
        ]
        if not self._parts or not all(self._parts):
            raise invalid("content", "at least one content with a part is required")
        parts = [part for content in self._parts for part in content]
        tokens = sum(tokens_in(fields.string(part, "text")) if "text" in part else usage.IMAGE_TOKENS for part in parts)
        self.estimate = Estimate(max(tokens, 1), 0, unknown_size=any("text" not in part for part in parts))

    def build(self, to: Destination, request_id: str) -> Built:
        reader = partial(VectorReader, self.estimate, len(self._entries))
        if to.format == GEMINI:
            return Built(EMBED, _batch(self._entries, to), reader, {}, passthrough=True)
        sizes = {fields.integer(entry, "outputDimensionality", 1) for entry in self._entries}
        if self.estimate.unknown_size or len(sizes) > 1:
            raise invalid("content", f"{to.shown_model} takes only text, and one outputDimensionality for all of it")
        texts = ["\n".join(part["text"] for part in parts) for parts in self._parts]
        dropped: Dropped = {name: None for entry in self._entries for name in entry if name not in _CARRIED}
        return Built("embeddings", wire.present(model=to.model, input=texts, dimensions=sizes.pop()), reader, dropped)

    def drop_body(self) -> None:
        self._entries, self._parts = [], []

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        return _GeminiWriter(self._is_batch)


def _batch(entries: list[Json], to: Destination) -> Json:
    """The body of a batch request. Each entry names the upstream's model, whatever the client put there."""
    return {"requests": [{**entry, "model": f"models/{to.model.removeprefix('models/')}"} for entry in entries]}


class _Vector(Struct):
    """One result in either format. Its numbers stay unparsed: as Python floats, a large batch would take gigabytes."""

    values: Raw = Raw()
    embedding: Raw = Raw()
    index: int = 0


class VectorReader(ReplyReader):
    def __init__(self, estimate: Estimate, count: int, framing: Framing) -> None:
        self.vectors: list[Raw] = []
        self._estimate, self._count, self._framing = estimate, count, framing
        self._counts: Json = {}
        self._cost: int | None = None

    def feed(self, data: bytes) -> None:
        if self._framing.feed(data):
            raise TypeError("these replies are never streamed")

    def close(self, cut: bool) -> bool:
        for document in () if cut else self._framing.close():
            parts = msgspec.json.decode(document, type=dict[str, Raw])
            listed = parts.pop("embeddings", None) or parts.pop("data", None)
            rest = {name: wire.loads(bytes(raw)) for name, raw in parts.items()}
            if not listed:
                raise failures.error_in(rest)
            results = sorted(msgspec.json.decode(listed, type=list[_Vector]), key=lambda result: result.index)
            self.vectors = [result.values or result.embedding for result in results]
            if len(self.vectors) != self._count or any(memoryview(raw)[:1] != b"[" for raw in self.vectors):
                raise ValueError("there is not one vector for each input")
            self._cost, self.has_answer = vendor_cost.take(rest), True
            self._counts = {**(rest.get("usageMetadata") or rest.get("usage") or {})}
        return self.has_answer

    def measure(self) -> Measured:
        tokens = next(filter(None, map(self._counts.get, ("promptTokenCount", "prompt_tokens", "total_tokens"))), None)
        used, estimated = usage.settle_counts(usage.report(tokens, 0), self._estimate, (), self.has_answer)
        return Measured(used, used, estimated, vendor_cost=self._cost)


def as_openai(reader: VectorReader, model: str, used: Usage, encoding: str) -> bytes:
    """The reply for a client of OpenAI's format."""
    encode: Callable[[Raw], object] = as_base64 if encoding == "base64" else lambda raw: raw
    data = [{"object": "embedding", "index": at, "embedding": encode(raw)} for at, raw in enumerate(reader.vectors)]
    counts = {"prompt_tokens": used.prompt, "total_tokens": used.prompt}
    return wire.dumps({"object": "list", "data": data, "model": model, "usage": counts})


def as_base64(raw: Raw) -> str:
    """A vector as OpenAI packs it, in 32-bit floats."""
    return base64.b64encode(array("f", msgspec.json.decode(raw, type=list[float]))).decode()


class _GeminiWriter(ReplyWriter[VectorReader]):
    def __init__(self, is_batch: bool) -> None:
        self._is_batch = is_batch

    def finish(self, reader: VectorReader, usage: Usage) -> bytes:
        vectors = [{"values": raw} for raw in reader.vectors]
        results = {"embeddings": vectors} if self._is_batch else {"embedding": vectors[0]}
        return wire.dumps({**results, "usageMetadata": {"promptTokenCount": usage.prompt}})


ENDPOINTS = tuple(
    Endpoint(
        tuple(f"/{version}/models/<path:model>:{method}" for version in ("v1", "v1beta")),
        GEMINI,
        partial(_GeminiRequest, batch=method == "batchEmbedContents"),
    )
    for method in ("embedContent", "batchEmbedContents")
)
