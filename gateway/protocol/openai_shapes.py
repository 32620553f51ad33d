"""JSON shapes that Chat and Responses share: errors, model lists, tools, output formats, citations and usage."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gateway.protocol import events, fields, schema
from gateway.protocol.errors import OVERFLOW, GatewayError
from gateway.protocol.types import Citation, Media, ModelCard, Output, Part, Request, Result, Text, Tool, Usage
from gateway.protocol.usage import Reported, count, report
from gateway.protocol.wire import Json, present

_OVERFLOW_WORDS = "Your input exceeds the context window of this model."
_ERRORS = {
    401: ("authentication_error", "invalid_api_key"),
    402: ("insufficient_quota", "insufficient_quota"),
    403: ("permission_error", None),
    404: ("invalid_request_error", "not_found"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
}
# Hosts' names for each counter. "in." and "out." stand for the details of the prompt and of the output.
_COUNTERS = {
    "read": (
        *("in.cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"),
        *("cache_read_input_tokens", "in.cache_read_input_tokens", "cache_read_tokens", "in.cache_read_tokens"),
    ),
    "written": (
        *("in.cache_write_tokens", "cache_creation_input_tokens", "in.cache_creation_input_tokens"),
        *("in.cache_creation_tokens", "in.cached_creation_tokens", "cache_creation_tokens", "cache_write_tokens"),
        *("cache_write_input_tokens", "in.cache_write_input_tokens"),
    ),
    "long": (
        *("in.cache_write_tokens_details.ttl_12h_tokens", "cache_creation.ephemeral_1h_input_tokens"),
        *("in.cache_creation.ephemeral_1h_input_tokens", "in.cache_creation_token_details.ephemeral_1h_input_tokens"),
        "claude_cache_creation_1_h_tokens",
    ),
    "reasoning": ("out.reasoning_tokens", "reasoning_tokens", "out.thinking_tokens"),
    "input_audio": ("in.audio_tokens", "audio_prompt_tokens"),
    "input_image": ("in.image_tokens",),
    "cached_audio": ("in.cached_tokens_details.audio_tokens",),
    "cached_image": ("in.cached_tokens_details.image_tokens",),
    "output_audio": ("out.audio_tokens",),
    "output_image": ("out.image_tokens",),
}
_COUNTER_AT = {path: name for name, paths in _COUNTERS.items() for path in paths}
_DETAILS = {
    **dict.fromkeys(("prompt_tokens_details", "input_tokens_details", "input_token_details"), "in"),
    **dict.fromkeys(("completion_tokens_details", "output_tokens_details", "output_token_details"), "out"),
}


def error_body(error: GatewayError) -> Json:
    kind, code = _ERRORS.get(error.status, ("invalid_request_error", None))
    message = error.message
    if error.status >= 500:
        kind = code = "server_error"
    elif error.code == OVERFLOW:
        code, message = OVERFLOW, f"{_OVERFLOW_WORDS} {message.removeprefix(_OVERFLOW_WORDS).lstrip()}"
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
    """Read a requested output format. None means plain text."""
    if kind == "json_schema":
        if spec.get("schema") is None:
            notes.drop(f"{where}.json_schema")  # with nothing under `schema`, it is plain JSON mode
        return Output(
            fields.get(spec, "schema", dict, where),
            fields.string(spec, "name", where) or "response",
            fields.get(spec, "strict", bool, where) or False,
            fields.get(spec, "description", str, where),
        )
    if kind not in ("", "text", "json_object"):
        notes.block(where, f"the output format {kind}")
    return Output() if kind == "json_object" else None


def json_reminder(request: Request, opening: Iterable[Part]) -> tuple[Text, ...]:
    """An instruction to add when JSON mode is on and the prompt lacks the word "JSON", which OpenAI demands.

    Only the conversation's opening is searched, so that later turns do not change the cached prefix.
    """
    if request.output is None or request.output.schema is not None:
        return ()
    said = any(type(part) is Text and "json" in part.text.lower() for part in opening)
    return () if said else (Text("Answer in JSON."),)


def write_format(output: Output | None, nest: str = "") -> Json | None:
    """The object that asks for JSON. Chat holds the schema's fields under the key `nest`."""
    if output is None or output.schema is None:
        return {"type": "json_object"} if output else None
    return {"type": "json_schema", **({nest: write_schema(output)} if nest else write_schema(output))}


def write_schema(output: Output) -> Json:
    strict = schema.is_strict(output.schema or {}) if output.strict is None else output.strict
    return present(name=output.name, description=output.description, schema=output.schema, strict=strict)


def read_audio(part: Json, where: str) -> Media:
    audio = fields.need(part, "input_audio", dict, where)
    return Media(f"audio/{fields.string(audio, 'format', where) or 'wav'}", fields.need(audio, "data", str, where))


def file_name(media: Media) -> str:
    return media.name or ("document.pdf" if media.kind == "pdf" else "file")


def result_text(result: Result) -> str:
    """A tool result as text. Neither format has an error flag, so a failure gets "Error: " unless it says so itself."""
    text = "\n\n".join([part.text for part in result.parts if isinstance(part, Text)])
    return f"Error: {text}" if result.error and "error" not in text[:40].lower() else text


def read_citation(annotation: Json, offset: int = 0) -> Citation:
    start, end = (offset + (count(annotation.get(key)) or 0) for key in ("start_index", "end_index"))
    return Citation(events.source_of(annotation), start, end)


def write_citation(citation: Citation) -> Json:
    span = {"start_index": citation.start, "end_index": citation.end}
    return {"url": citation.source.url, "title": citation.source.title, **span}


def read_tokens(counts: Json, tier: Any) -> Reported:
    """Read the token counts under either format's names, since hosts mix them."""
    given = dict(_counters(counts, ""))
    found = {_COUNTER_AT[path]: given[path] for path in filter(given.get, reversed(_COUNTER_AT))}  # the first one wins
    for kind in ("audio", "image"):
        if cached := count(found.pop(f"cached_{kind}", None)):
            found[f"input_{kind}"] = max((count(found.get(f"input_{kind}")) or 0) - cached, 0)
    prompt = count(counts.get("prompt_tokens", counts.get("input_tokens")))
    if prompt is not None and counts.keys().isdisjoint(("prompt_tokens", "total_tokens", *_DETAILS)):
        # Anthropic's own usage, whose input leaves out the cache.
        prompt += sum(count(counts.get(f"cache_{use}_input_tokens")) or 0 for use in ("read", "creation"))
    output = counts.get("completion_tokens", counts.get("output_tokens"))
    total = counts.get("total_tokens") if output is None or count(output) is not None else None
    return report(prompt, output, total=total, tier=tier or counts.get("service_tier"), **found)


def _counters(counts: Json, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in counts.items():
        if type(value) is dict:
            yield from _counters(value, f"{prefix}{_DETAILS.get(name, name)}.")
        elif value:
            yield prefix + name, value


def write_usage(usage: Usage, given: Any, prompt: str, output: str) -> Json:
    """Write usage under a format's field names. `given` is a passthrough's own usage, whose other fields are kept."""
    given = given if type(given) is dict else {}
    cache = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.written}
    cache |= present(audio_tokens=usage.input_audio or None, image_tokens=usage.input_image or None)
    made = present(audio_tokens=usage.output_audio or None, image_tokens=usage.output_image or None)
    return {
        **given,
        prompt: usage.prompt,
        output: usage.output,
        "total_tokens": usage.prompt + usage.output,
        f"{prompt}_details": _details(given, f"{prompt}_details") | cache,
        f"{output}_details": _details(given, f"{output}_details") | {"reasoning_tokens": usage.reasoning} | made,
    }


def _details(counts: Json, name: str) -> Json:
    return counts[name] if type(counts.get(name)) is dict else {}
