"""Decodes a client's Chat request into the neutral form."""

from collections.abc import Iterator

from msgspec.structs import replace

from gateway.protocol import extras, fields, openai_shapes, reasoning_state, stored_objects, wire
from gateway.protocol.errors import invalid, stored_object
from gateway.protocol.fields import Notes, get, need, objects, section, string
from gateway.protocol.types import (
    CHAT,
    Call,
    Drawing,
    Media,
    Message,
    Part,
    Reasoning,
    Request,
    Speech,
    Text,
    Thinking,
    Tool,
    ToolChoice,
    WebSearch,
)
from gateway.protocol.wire import Json

SAMPLING = {name: name for name in fields.SAMPLING_RANGES}
THINKING_FIELDS = ("reasoning_effort", "reasoning", "thinking", "enable_thinking", "thinking_budget")
_SPOKEN = "(a spoken answer)"
_STORED = ("previous_response_id", "conversation", "background", "cached_content", "cachedContent")
_LINKS = {"image_url": "image/jpeg", "file_url": "application/pdf", "video_url": "video/mp4", "audio_url": "audio/wav"}
_KNOWN = {
    *("model", "messages", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls", "n", "stop"),
    *("max_tokens", "max_completion_tokens", "response_format", "web_search_options", "verbosity", "store"),
    *(
        "prompt_cache_key",
        "modalities",
        "audio",
        "image_config",
        "functions",
        "function_call",
        *SAMPLING,
        *THINKING_FIELDS,
    ),
}
_MESSAGE_FIELDS = {
    *("role", "content", "cache_control", "tool_calls", "tool_call_id", "refusal"),
    *("reasoning_content", "reasoning", "images"),
}


def decode(body: Json) -> Request:
    notes = Notes()
    notes.drop_rest(body, _KNOWN)
    stored_objects.refuse_fields(body, _STORED)
    for name in ("extra_body", "google"):
        stored_objects.refuse_within({name: body.get(name)}, name)  # where Gemini's Chat endpoint takes a cache
    messages = tuple(_message(message, where, notes) for message, where in objects(body, "messages"))
    if not messages:
        raise invalid("messages", "at least one message is required")
    if body.get("functions"):
        notes.block("functions", "the deprecated `functions` (use `tools`)", body["functions"])
    limits = [fields.integer(body, name, 1) for name in ("max_completion_tokens", "max_tokens")]
    output = section(body, "response_format")
    spec = section(output, "json_schema", "response_format")
    return Request(
        format=CHAT,
        model=fields.model_name(need(body, "model", str)),
        messages=messages,
        stream=bool(get(body, "stream", bool)),
        tools=tuple(_tools(body, notes)),
        tool_choice=_tool_choice(body, notes),
        parallel_calls=get(body, "parallel_tool_calls", bool),
        search=_search(body),
        limit=limits[0] or limits[1],
        choices=fields.integer(body, "n", 1, fields.MAX_CHOICES) or 1,
        sampling=fields.sampling(body, SAMPLING),
        stop=fields.strings(body, "stop"),
        thinking=_thinking(body),
        output=openai_shapes.read_output(string(output, "type", "response_format"), spec, "response_format", notes),
        modalities=fields.modalities(body, "modalities"),
        speech=_speech(section(body, "audio")),
        drawing=_drawing(section(body, "image_config"), notes),
        verbosity=get(body, "verbosity", str),
        cache_key=get(body, "prompt_cache_key", str),
        tier=get(body, "service_tier", str),
        wants_usage=bool(get(section(body, "stream_options"), "include_usage", bool, "stream_options")),
        **notes.as_fields(),
    )


def _message(message: Json, where: str, notes: Notes) -> Message:
    role = need(message, "role", str, where)
    notes.drop_rest(message, _MESSAGE_FIELDS, "messages.")
    content = fields.content(message, "content", where, notes, _part)
    cache = fields.cache_mark(message, where)
    if role == "tool":
        return Message("user", (fields.result(string(message, "tool_call_id", where), content, cache),))
    if cache and content:
        content[-1] = replace(content[-1], cache=cache)
    if role == "assistant":
        return Message("assistant", tuple(_assistant_parts(message, content, where, notes)))
    if role == "function":
        notes.block(f"{where}.role", "the deprecated `function` role (use `tool`)")
    elif role not in ("system", "developer", "user"):
        raise invalid(f"{where}.role", "must be system, developer, user, assistant or tool")
    return Message("system" if role in ("system", "developer") else "user", tuple(content))


def _assistant_parts(message: Json, content: list[Text | Media], where: str, notes: Notes) -> Iterator[Part]:
    # A client that returns a spoken answer whole has no need of the vendor's copy.
    audio = section(message, "audio", where) if "audio" in message else {}
    if audio.get("id") and "transcript" not in audio:
        raise stored_object(f"{where}.audio")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if isinstance(reasoning, str) and reasoning:
        yield Reasoning(reasoning)
    yield from content
    if audio and not any(type(part) is Text and part.text for part in content):
        yield Text(string(audio, "transcript", f"{where}.audio") or _SPOKEN)
    for image, at in objects(message, "images", where) if "images" in message else ():
        yield from _part({"type": "image_url", **image}, at, notes)
    if message.get("refusal"):
        yield Text(string(message, "refusal", where))
    for call, at in objects(message, "tool_calls", where):
        if call.get("type") == "custom":
            spec = need(call, "custom", dict, at)
            arguments = fields.wrap_free_text(string(spec, "input", at + ".custom"))
        else:
            spec = need(call, "function", dict, at)
            given = spec.get("arguments")
            arguments = wire.to_text(given) if isinstance(given, dict) else string(spec, "arguments", at + ".function")
        yield Call(string(call, "id", at), need(spec, "name", str, at + ".function"), arguments)


def _part(part: Json, where: str, notes: Notes) -> Iterator[Text | Media]:
    kind, cache = need(part, "type", str, where), fields.cache_mark(part, where)
    if kind in ("text", "refusal"):
        yield Text(need(part, kind, str, where), cache)
        return
    stored_objects.refuse_within(part, where)
    if kind in _LINKS:
        link = {"url": part[kind]} if isinstance(part.get(kind), str) else need(part, kind, dict, where)
        at = f"{where}.{kind}"
        url, detail = need(link, "url", str, at), string(link, "detail", at)
        yield fields.linked_media(url, _LINKS[kind], at, detail=detail, cache=cache)
    elif kind == "input_audio":
        yield openai_shapes.read_audio(part, where)
    elif kind == "file":
        file, at = need(part, "file", dict, where), where + ".file"
        yield fields.file_media(need(file, "file_data", str, at), string(file, "filename", at), at, cache)
    elif kind in ("thinking", "redacted_thinking"):
        notes.drop(reasoning_state.FOREIGN_REASONING, part)
    else:
        other = part.get(kind)  # some host's own kind of link
        stored_objects.refuse_link(other.get("url") if isinstance(other, dict) else other, where)
        notes.block(where, f"content of type {kind}", part)


def _tools(body: Json, notes: Notes) -> Iterator[Tool]:
    for tool, where in objects(body, "tools"):
        kind = string(tool, "type", where) or "function"
        if kind == "function":
            spec = need(tool, "function", dict, where)
            yield openai_shapes.read_function(spec, where + ".function", cache=fields.cache_mark(tool, where))
        elif kind == "custom":
            yield fields.free_text_tool(need(tool, "custom", dict, where), where + ".custom")
        else:
            stored_objects.refuse_within(tool, where)
            notes.hosted += [] if extras.is_search(tool) else [kind]


def _drawing(config: Json, notes: Notes) -> Drawing:
    notes.drop_rest(config, {"aspect_ratio", "image_size"}, "image_config.")
    return Drawing(string(config, "aspect_ratio", "image_config"), string(config, "image_size", "image_config"))


def _speech(audio: Json) -> Speech:
    if type(audio.get("voice")) is dict:
        raise stored_object("audio.voice.id")
    return Speech(string(audio, "voice", "audio"), string(audio, "format", "audio").lower() or "pcm16")


def _search(body: Json) -> WebSearch | None:
    options = get(body, "web_search_options", dict)
    if options is None:
        offered = any(tool.get("type") != "function" and extras.is_search(tool) for tool, _ in objects(body, "tools"))
        return WebSearch() if offered else None
    location = section(options, "user_location", "web_search_options")
    return WebSearch(location=get(location, "approximate", dict, "web_search_options.user_location"))


def _tool_choice(body: Json, notes: Notes) -> ToolChoice | None:
    match body.get("tool_choice"):
        case None:
            return None
        case "auto" | "none" | "required" as mode:
            return ToolChoice(mode)
        case "any":
            return ToolChoice("required")
        case {"type": "allowed_tools", "allowed_tools": dict(allowed)}:
            listed = objects(allowed, "tools", "tool_choice.allowed_tools")
            names = tuple(_chosen_name(tool, at) for tool, at in listed)
            return ToolChoice("required" if allowed.get("mode") == "required" else "auto", names)
        case dict(choice) if "function" in choice or "custom" in choice:
            return ToolChoice("required", (_chosen_name(choice, "tool_choice"),))
        case {"type": str(kind)} if kind != "function":
            notes.block("tool_choice", f"a tool choice of type {kind}")
            return None
    raise invalid("tool_choice", "must be auto, none, required or an object that names a tool")


def _chosen_name(choice: Json, where: str) -> str:
    return need(section(choice, "function", where) or section(choice, "custom", where), "name", str, where)


def _thinking(body: Json) -> Thinking:
    """Read the thinking setting from OpenAI's field, or from those of OpenRouter, DeepSeek, GLM, Kimi and Qwen."""
    if body.keys().isdisjoint(THINKING_FIELDS):
        return Thinking()
    router, switch = section(body, "reasoning"), section(body, "thinking")
    plain, enabled = fields.effort(body, "reasoning_effort"), get(body, "enable_thinking", bool)
    effort = plain or fields.effort(router, "effort", "reasoning")
    budget = (
        fields.integer(router, "max_tokens", 0, where="reasoning")
        or fields.integer(switch, "budget_tokens", 0, where="thinking")
        or fields.integer(body, "thinking_budget", -1)
    )
    budget = budget if budget and budget > 0 else None
    kind, routed = string(switch, "type", "thinking"), get(router, "enabled", bool, "reasoning")
    off = effort == "none" or kind == "disabled" or enabled is False or routed is False
    on = False if off else True if (effort or budget or kind or enabled or routed) else None
    given = {"effort": plain, "openrouter": router, "switch": switch, "enable_thinking": enabled is not None}
    forms = tuple(form for form, value in given.items() if value)
    return Thinking(on, effort, budget, False if router.get("exclude") else None, forms)
