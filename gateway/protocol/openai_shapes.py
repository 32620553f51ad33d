"""What OpenAI's two formats have in common."""

from collections.abc import Sequence

from gateway.protocol import fields, schema
from gateway.protocol.errors import OVERFLOW, GatewayError
from gateway.protocol.types import Citation, Media, ModelCard, Output, Result, Source, Text, Tool
from gateway.protocol.wire import Json, present

_ERRORS = {
    401: ("authentication_error", "invalid_api_key"),
    402: ("insufficient_quota", "insufficient_quota"),
    403: ("permission_error", None),
    404: ("invalid_request_error", "not_found"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
}
_AUDIO_FORMATS = {"audio/mpeg": "mp3", "audio/x-wav": "wav", "audio/wave": "wav"}


def error_body(error: GatewayError) -> Json:
    kind, code = _ERRORS.get(error.status, ("invalid_request_error", None))
    message = error.message
    if error.status >= 500:
        kind = code = "server_error"
    elif error.code == OVERFLOW:
        code, message = OVERFLOW, f"Your input exceeds the context window of this model. {message}"
    else:
        code = error.code or code
    return {"error": {"message": message, "type": kind, "param": error.param, "code": code}}


def model_entry(card: ModelCard) -> Json:
    entry = {"id": card.name, "object": "model", "created": int(card.created.timestamp()), "owned_by": "gateway"}
    return entry | present(context_length=card.context_window, max_output_tokens=card.output_limit)


def model_list(cards: Sequence[ModelCard]) -> Json:
    return {"object": "list", "data": [model_entry(card) for card in cards]}


def read_function(spec: Json, where: str, namespace: str = "", cache: str = "") -> Tool:
    return Tool(
        fields.need(spec, "name", str, where),
        fields.string(spec, "description", where),
        fields.get(spec, "parameters", dict, where),
        fields.get(spec, "strict", bool, where),
        namespace,
        cache=cache,
    )


def read_output(kind: str, spec: Json, where: str, notes: fields.Notes) -> Output | None:
    if kind == "json_schema":
        return Output(
            fields.get(spec, "schema", dict, where),
            fields.string(spec, "name", where) or "response",
            fields.get(spec, "strict", bool, where) or False,
            fields.get(spec, "description", str, where),
        )
    if kind not in ("", "text", "json_object"):
        notes.block(where, f"the output format {kind}")
    return Output() if kind == "json_object" else None


def write_schema(output: Output) -> Json:
    strict = schema.is_strict(output.schema or {}) if output.strict is None else output.strict
    return present(name=output.name, description=output.description, schema=output.schema, strict=strict)


def read_audio(part: Json, where: str) -> Media:
    audio = fields.need(part, "input_audio", dict, where)
    return Media(f"audio/{fields.string(audio, 'format', where) or 'wav'}", fields.need(audio, "data", str, where))


def write_audio(media: Media) -> Json:
    encoding = _AUDIO_FORMATS.get(media.mime) or media.mime.partition("/")[2]
    return {"type": "input_audio", "input_audio": {"data": media.data, "format": encoding}}


def file_name(media: Media) -> str:
    return media.name or ("document.pdf" if media.kind == "pdf" else "file")


def result_text(result: Result) -> str:
    """Neither format has an error flag, so a failure that does not say so in words is given some."""
    text = "\n\n".join([part.text for part in result.parts if isinstance(part, Text)])
    return f"Error: {text}" if result.error and "error" not in text[:40].lower() else text


def read_citation(annotation: Json, offset: int) -> Citation:
    start, end = (offset + int(annotation.get(key) or 0) for key in ("start_index", "end_index"))
    return Citation(Source(str(annotation.get("url") or ""), str(annotation.get("title") or "")), start, end)


def write_citation(citation: Citation, offset: int = 0) -> Json:
    span = {"start_index": max(citation.start - offset, 0), "end_index": max(citation.end - offset, 0)}
    return {"url": citation.source.url, "title": citation.source.title, **span}
