"""Decodes a client's Gemini request into the neutral form. The route puts `model` and `stream` into the body."""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from gateway.protocol import extras, fields, reasoning_state, schema, stored_objects, wire
from gateway.protocol.errors import invalid, stored_object
from gateway.protocol.fields import Notes, get, need, objects, string
from gateway.protocol.types import (
    GEMINI,
    Call,
    Drawing,
    Media,
    Message,
    Output,
    Part,
    Reasoning,
    Request,
    Result,
    Speech,
    Text,
    Thinking,
    Tool,
    ToolChoice,
    WebSearch,
)
from gateway.protocol.wire import Json

SAMPLING = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
}
_KNOWN = {"model", "stream", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig"}
_IMAGE_SIZES = {
    "IMAGE_SIZE_UNSPECIFIED": "",
    "IMAGE_SIZE_FIVE_TWELVE": "512",
    "IMAGE_SIZE_ONE_K": "1K",
    "IMAGE_SIZE_TWO_K": "2K",
    "IMAGE_SIZE_FOUR_K": "4K",
}
_CONFIG = {
    *("maxOutputTokens", "candidateCount", "stopSequences", "thinkingConfig", "responseModalities", "responseFormat"),
    *("speechConfig", "imageConfig", "responseMimeType", "responseSchema", "responseJsonSchema", *SAMPLING.values()),
}
_ROLES = {
    **dict.fromkeys(("", "user", "function", "tool"), "user"),
    **dict.fromkeys(("model", "assistant"), "assistant"),
    "system": "system",
}
_TRACES = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_PART_FIELDS = {"text", "thought", "thoughtSignature", "inlineData", "fileData", *_TRACES}
_TOOL_FIELDS = {"name", "description", "parameters", "parametersJsonSchema"}


@lru_cache(maxsize=1024)
def camel_key(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(word.title() for word in rest)


def camel(obj: Json, where: str = "") -> Json:
    """Respell an object's keys in camelCase. Google also takes snake_case, even mixed in one body."""
    if "_" not in "".join(obj):
        return obj
    spelled = {camel_key(key) if "_" in key and len(key) < 64 else key: value for key, value in obj.items()}
    if len(spelled) < len(obj):
        raise invalid(where or "body", "a field is given in both of its spellings")
    return spelled


def standard_base64(text: str) -> str:
    """Convert to standard base64. Google's SDK uses the URL-safe alphabet, which other vendors refuse."""
    return text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4)


def decode(body: Json) -> Request:
    notes, body = Notes(), camel(body)
    notes.drop_rest(body, _KNOWN)
    stored_objects.refuse_fields(body, ("cachedContent", "outputConfig"))
    messages = list(_messages(body, notes))
    if not messages:
        raise invalid("contents", "at least one content is required")
    system = body.get("systemInstruction")
    system = {"parts": [{"text": system}]} if isinstance(system, str) else _section(body, "systemInstruction")
    if parts := [
        found for part, at in _parts(system, "systemInstruction") for found in _text_or_media(part, at, notes)
    ]:
        messages.insert(0, Message("system", tuple(parts)))
    config, at = _section(body, "generationConfig"), "generationConfig"
    notes.drop_rest(config, _CONFIG, "generationConfig.")
    voice = _section(_section(_section(config, "speechConfig", at), "voiceConfig", at), "prebuiltVoiceConfig", at)
    notes.drop_rest(_section(config, "speechConfig", at), {"voiceConfig"}, "generationConfig.speechConfig.")
    shape = _section(config, "imageConfig", at)
    notes.drop_rest(shape, {"aspectRatio", "imageSize"}, "generationConfig.imageConfig.")
    tools, search = _tools(body, notes)
    return Request(
        format=GEMINI,
        model=fields.model_name(need(body, "model", str)),
        messages=tuple(messages),
        stream=bool(body.get("stream")),
        tools=tuple(tools),
        tool_choice=_tool_choice(_section(_section(body, "toolConfig"), "functionCallingConfig", "toolConfig")),
        search=search,
        limit=fields.integer(config, "maxOutputTokens", 1, where=at),
        choices=fields.integer(config, "candidateCount", 1, fields.MAX_CHOICES, at) or 1,
        sampling={k: int(v) if k == "top_k" else v for k, v in fields.sampling(config, SAMPLING, at).items()},
        stop=fields.strings(config, "stopSequences", at),
        thinking=_thinking(_section(config, "thinkingConfig", at)),
        output=_output(config, notes),
        modalities=fields.modalities(config, "responseModalities", at),
        speech=Speech(string(voice, "voiceName", at)),
        drawing=Drawing(string(shape, "aspectRatio", at), _resolution(config, at)),
        tier=string(body, "serviceTier").lower() or None,
        **notes.as_fields(),
    )


def _section(obj: Json, key: str, where: str = "") -> Json:
    return camel(fields.section(obj, key, where), fields.path(where, key)) if key in obj else {}


def _objects(obj: Json, key: str, where: str = "") -> list[tuple[Json, str]]:
    """Each object of an array, with its path. Google also takes a lone object where an array belongs."""
    holder = {key: [obj[key]]} if isinstance(obj.get(key), dict) else obj
    return [(camel(item, at), at) for item, at in objects(holder, key, where)]


def _parts(holder: Json, where: str) -> list[tuple[Json, str]]:
    """Each part of a content, with its path. Any part is checked for stored files, since a passthrough sends all."""
    parts = _objects(holder, "parts", where)
    for part, at in parts:
        if "fileData" in part and (file := _section(part, "fileData", at)):
            uri = need(file, "fileUri", str, at + ".fileData")
            stored_objects.refuse_link(uri, at + ".fileData.fileUri")
            if not stored_objects.is_web_address(uri):  # Google reads anything else as one of the account's own files
                raise stored_object(at + ".fileData.fileUri")
    return parts


def _messages(body: Json, notes: Notes) -> Iterator[Message]:
    calls: list[Call] = []  # of the latest model turn
    count = 0
    # A streamed chat sends each chunk back as a turn of its own.
    for role, run in groupby(_objects(body, "contents"), lambda content: _role(*content)):
        parts = [part for content, where in run for part in _parts(content, where)]
        if role == "assistant":
            turn = _model_turn(parts, count, notes)
            calls = [part for part in turn if isinstance(part, Call)]
            count += len(calls)
            yield Message("assistant", turn)
        else:
            yield Message("system" if role == "system" else "user", tuple(_user_turn(parts, calls, notes)))


def is_model(content: Json) -> bool:
    """Whether an entry of `contents` is the model's turn."""
    return _role(content, "contents") == "assistant"


def _role(content: Json, where: str) -> str:
    role = _ROLES.get(string(content, "role", where).lower())
    if role is None:
        raise invalid(f"{where}.role", "must be user or model")
    return role


def _model_turn(parts: list[tuple[Json, str]], earlier_calls: int, notes: Notes) -> tuple[Part, ...]:
    turn: list[Part] = []
    layout: reasoning_state.Layout = []
    for part, where in parts:
        if len(part) == 1 and type(part.get("text")) is str:
            turn.append(Text(part["text"]))
            continue
        signature = string(part, "thoughtSignature", where)
        if reasoning_state.is_envelope(signature):
            layout += reasoning_state.unpack(signature)
        elif signature:
            notes.signatures.append(standard_base64(signature))
        if "functionResponse" in part:
            _parts(_section(part, "functionResponse", where), where)  # out of place, but a passthrough forwards it
        if call := _section(part, "functionCall", where):
            at = where + ".functionCall"
            # A made-up id depends only on the call's place, so it is the same on every turn.
            call_id = string(call, "id", at) or f"call_{earlier_calls}_unnamed"
            earlier_calls += 1
            turn.append(Call(call_id, need(call, "name", str, at), wire.to_text(fields.section(call, "args", at))))
        elif part.get("thought"):
            turn.append(Reasoning(string(part, "text", where)))
        else:
            turn += _text_or_media(part, where, notes)
    joined: list[Part] = []
    for kind, group in groupby(turn, type):
        run = list(group)
        if kind is Text and len(run) > 1:
            run = [Text("".join(part.text for part in run if isinstance(part, Text)))]
        joined += run
    return reasoning_state.restore(layout, joined) if layout else tuple(joined)


def _user_turn(parts: list[tuple[Json, str]], calls: list[Call], notes: Notes) -> Iterator[Part]:
    """Decode a user's turn, pairing each function response with its call.

    An id decides the pairing. Without one, the nth response of a name answers the nth call of that name.
    """
    responses = {where: found for part, where in parts if (found := _section(part, "functionResponse", where))}
    claimed = {call.id for call in calls} & {string(found, "id", where) for where, found in responses.items()}
    unanswered: dict[str, deque[str]] = {}
    for call in calls:
        if call.id not in claimed:
            unanswered.setdefault(call.name, deque()).append(call.id)
    for part, where in parts:
        if where not in responses:
            yield from _text_or_media(part, where, notes)
            continue
        response, at = responses[where], where + ".functionResponse"
        name, call_id = string(response, "name", at), string(response, "id", at)
        if call_id not in claimed and unanswered.get(name):
            call_id = unanswered[name].popleft()
        value = fields.section(response, "response", at)
        plain = next(iter(value.values())) if len(value) == 1 and value.keys() <= {"output", "error"} else value
        inner = _parts(response, at) if "parts" in response else ()
        media = [found for one in inner for found in _text_or_media(*one, notes)]
        text = Text(plain if isinstance(plain, str) else wire.to_text(plain))
        yield Result(call_id or name, (text, *media), error=bool(value.get("error")) and "output" not in value)


def _text_or_media(part: Json, where: str, notes: Notes) -> Iterator[Text | Media]:
    notes.drop_rest(part, _PART_FIELDS, "contents.")
    if blob := _section(part, "inlineData", where):
        at = where + ".inlineData"
        yield Media(fields.media_type(need(blob, "mimeType", str, at)), standard_base64(need(blob, "data", str, at)))
    elif file := _section(part, "fileData", where):
        uri, mime = file["fileUri"], fields.media_type(string(file, "mimeType", where + ".fileData"))
        yield Media(mime, url=uri) if mime else fields.linked_media(uri, "video/mp4", where)
    elif (text := get(part, "text", str, where)) is not None:
        yield Text(text)
    elif trace := next((name for name in _TRACES if name in part), None):
        notes.drop(f"contents.{trace}", part)  # the trace of a vendor-run tool; the answer after it stays
    elif unknown := [key for key, value in part.items() if key != "thoughtSignature" and value is not None]:
        notes.block(where, f"a part with {unknown[0]}", part)


def _tools(body: Json, notes: Notes) -> tuple[list[Tool], WebSearch | None]:
    tools, search = [], None
    for group, where in _objects(body, "tools"):
        for spec, at in _objects(group, "functionDeclarations", where):
            notes.drop_rest(spec, _TOOL_FIELDS, "tools.")
            parameters = get(spec, "parametersJsonSchema", dict, at) or get(spec, "parameters", dict, at)
            converted = schema.from_openapi(parameters) if parameters else None
            tools.append(Tool(need(spec, "name", str, at), string(spec, "description", at), converted))
        for kind in (kind for kind, value in group.items() if kind != "functionDeclarations" and value is not None):
            if kind in ("fileSearch", "retrieval"):
                raise stored_object(f"{where}.{kind}")
            if extras.is_search({"type": kind}):
                search = WebSearch(blocked=fields.strings(_section(group, kind, where), "excludeDomains", where))
            else:
                notes.hosted.append(kind)
    return tools, search


def _tool_choice(config: Json) -> ToolChoice | None:
    at = "toolConfig.functionCallingConfig"
    names = fields.strings(config, "allowedFunctionNames", at)
    match string(config, "mode", at).upper():
        case "ANY":
            return ToolChoice("required", names)
        case "NONE":
            return ToolChoice("none")
        case "AUTO" | "VALIDATED":
            return ToolChoice("auto", names)
    return None


def _thinking(config: Json) -> Thinking:
    at = "generationConfig.thinkingConfig"
    budget, level = fields.integer(config, "thinkingBudget", -1, where=at), fields.effort(config, "thinkingLevel", at)
    level = None if level == "thinking_level_unspecified" else level
    given = {"budget": budget is not None, "level": level}
    return Thinking(
        on=True if level else None if budget is None else budget != 0,
        effort=level,
        budget=budget if budget and budget > 0 else None,
        visible=get(config, "includeThoughts", bool, at),
        forms=tuple(form for form, value in given.items() if value),
    )


def _resolution(config: Json, at: str) -> str:
    """The images' size. It may set their price, and Google takes it in two places."""
    newer = _section(_section(config, "responseFormat", at), "image", at + ".responseFormat")
    given = (string(shape, "imageSize", at) for shape in (_section(config, "imageConfig", at), newer))
    sizes = {_IMAGE_SIZES.get(size.upper(), size) for size in given} - {""}
    if len(sizes) > 1:
        raise invalid(at, "imageConfig and responseFormat ask for different sizes")
    return next(iter(sizes), "")


def _output(config: Json, notes: Notes) -> Output | None:
    at = "generationConfig"
    newer = _section(_section(config, "responseFormat", at), "text", at + ".responseFormat")
    given = get(config, "responseJsonSchema", dict, at) or get(config, "responseSchema", dict, at)
    if given := given or get(newer, "schema", dict, at) or get(newer, "jsonSchema", dict, at):
        return Output(schema.from_openapi(given))
    mime = (string(config, "responseMimeType", at) or string(newer, "mimeType", at)).lower().replace("_", "/")
    if mime not in ("", "text/plain", "application/json"):
        notes.block("generationConfig.responseMimeType", f"the output type {mime}")
    return Output() if mime == "application/json" else None
