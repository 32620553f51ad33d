"""Embedding models whose cloud has a body of its own: each request from a standard format, and the reply back to it."""

from msgspec import Raw, Struct, json

from gateway.protocol import wire
from gateway.protocol.errors import invalid
from gateway.protocol.wire import Json, present
from gateway.upstreams import cloud

_VERTEX_OPTIONS = ("taskType", "title", "outputDimensionality")


def for_bedrock(body: Json, model: str) -> Json:
    """OpenAI's request, for Titan."""
    text = cloud.only_input([body["input"]] if isinstance(body["input"], str) else body["input"], model)
    if not isinstance(text, str):
        raise invalid("input", f"{model} takes only text, not token ids")
    return present(inputText=text, dimensions=body.get("dimensions"))


class _Titan(Struct, rename="camel"):
    embedding: Raw  # unparsed, as everywhere that vectors pass
    input_text_token_count: int | None = None


def from_bedrock(document: bytes) -> bytes:
    """Titan's reply as OpenAI's. Its SDKs ask for base64, but take numbers as well."""
    reply = json.decode(document, type=_Titan)
    data = [{"object": "embedding", "index": 0, "embedding": reply.embedding}]
    counts = dict.fromkeys(("prompt_tokens", "total_tokens"), reply.input_text_token_count)
    return wire.dumps({"object": "list", "data": data, "usage": present(**counts)})


def vertex_method(model: str) -> str:
    return "embedContent" if "gemini" in model and not model.endswith("-001") else "predict"


def for_vertex(body: Json, model: str) -> Json:
    """Gemini's batch, for the method that serves this model."""
    entries = body["requests"]
    if vertex_method(model) == "embedContent":
        entry = cloud.only_input(entries, model)
        config = {name: entry[name] for name in _VERTEX_OPTIONS if name in entry} | entry.get("embedContentConfig", {})
        return present(content=entry["content"], embedContentConfig=config or None)
    parts = [entry["content"]["parts"] for entry in entries]
    sizes = [entry.get("outputDimensionality") for entry in entries]
    if any("text" not in part for content in parts for part in content) or sizes.count(sizes[0]) < len(sizes):
        raise invalid("content", f"{model} takes only text, and one outputDimensionality for all of it")
    texts = ("\n".join(part["text"] for part in content) for content in parts)
    instances = [
        present(content=text, task_type=entry.get("taskType"), title=entry.get("title"))
        for text, entry in zip(texts, entries, strict=True)
    ]
    return present(instances=instances, parameters=present(outputDimensionality=sizes[0]) or None)


class _Vector(Struct):
    values: Raw
    statistics: Json = {}


class _Prediction(Struct):
    embeddings: _Vector


class _Vertex(Struct, rename="camel"):
    embedding: _Vector | None = None
    predictions: list[_Prediction] = []
    usage_metadata: Json = {}


def from_vertex(document: bytes) -> bytes:
    """Either method's reply as Gemini's batch."""
    reply = json.decode(document, type=_Vertex)
    vectors = [reply.embedding] if reply.embedding else [prediction.embeddings for prediction in reply.predictions]
    counts = reply.usage_metadata or {"promptTokenCount": int(sum(v.statistics.get("token_count", 0) for v in vectors))}
    return wire.dumps({"embeddings": [{"values": vector.values} for vector in vectors], "usageMetadata": counts})
