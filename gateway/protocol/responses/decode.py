"""Decodes a client's Responses request into the neutral form."""

from collections.abc import Iterator

from msgspec.structs import replace

from gateway.protocol import fields, media_output, openai_shapes, reasoning_state, stored_objects, wire
from gateway.protocol.errors import invalid, stored_object
from gateway.protocol.fields import Notes, get, need, objects, section, string
from gateway.protocol.types import (
    RESPONSES,
    Call,
    Drawing,
    Media,
    Message,
    Reasoning,
    Request,
    Result,
    Text,
    Thinking,
    Tool,
    ToolChoice,
    WebSearch,
)
from gateway.protocol.wire import Json

SAMPLING = {name: name for name in ("temperature", "top_p")}
TOOL_SEARCH = "tool_search"
ENCRYPTED_REASONING = "reasoning.encrypted_content"
_STORED = ("previous_response_id", "conversation", "background", "prompt", "storage_routing")
_KNOWN = {
    *("model", "input", "instructions", "stream", "tools", "tool_choice", "parallel_tool_calls", "max_output_tokens"),
    *("reasoning", "text", "store", "include", "prompt_cache_key", *SAMPLING, *_STORED),
}
_TEXTS = {
    **dict.fromkeys(("input_text", "output_text", "text"), "text"),
    "refusal": "refusal",
    "encrypted_content": "encrypted_content",  # Codex labels a subagent's task so, but it is what the model wrote
}
_LINKS = {
    "input_image": ("image_url", "image/jpeg"),
    "input_file": ("file_url", "application/pdf"),
    "input_audio": ("audio_url", "audio/wav"),
}
# The client runs these, but only OpenAI's models know their schemas.
_SCHEMALESS_TOOLS = ("local_shell", "shell", "apply_patch", "computer", "computer_use_preview")
_HOSTED_TRACES = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call", "mcp_list_tools", "tool_search_call"),
    *("clock_call", "clock_call_output", "current_time_reminder", "reasoning_deadline"),
)


class _DecodeState(Notes):
    def __init__(self) -> None:
        super().__init__()
        self.tools: dict[tuple[str, str], Tool] = {}  # those in `tools`, then those that items add
        self.deferred: list[Tool] = []
        self.search: WebSearch | None = None
        self.drawing = Drawing()


def decode(body: Json) -> Request:
    notes = _DecodeState()
    notes.drop_rest(body, _KNOWN)
    stored_objects.refuse_fields(body, _STORED)
    _add_tools(body, "", notes)
    messages = [Message("system", (Text(text),))] if (text := string(body, "instructions")) else []
    if isinstance(body.get("input"), str):
        messages.append(Message("user", (Text(body["input"]),)))
    else:
        messages += [message for item, where in objects(body, "input") if (message := _item(item, where, notes))]
    if not messages and not body.get("input"):
        raise invalid("input", "at least one item is required")
    if all(tool.kind != "search" for tool in notes.tools.values()):
        notes.tools |= {(tool.namespace, tool.name): tool for tool in notes.deferred}  # nothing here could find them
    include = set(fields.strings(body, "include"))
    if include - {ENCRYPTED_REASONING}:
        notes.drop("include")
    if section(body, "prompt_cache_options").get("prewarm"):
        notes.block("prompt_cache_options.prewarm", "a request that only warms the cache")
    text_config, reasoning = section(body, "text"), section(body, "reasoning")
    output = section(text_config, "format", "text")
    notes.drop_rest(reasoning, {"effort", "summary"}, "reasoning.")
    return Request(
        format=RESPONSES,
        model=fields.model_name(need(body, "model", str)),
        messages=tuple(messages),
        stream=bool(get(body, "stream", bool)),
        tools=tuple(notes.tools.values()),
        tool_choice=_tool_choice(body),
        parallel_calls=get(body, "parallel_tool_calls", bool),
        search=notes.search,
        limit=fields.integer(body, "max_output_tokens", 1),
        sampling=fields.sampling(body, SAMPLING),
        thinking=_thinking(reasoning, notes.effort),
        output=openai_shapes.read_output(string(output, "type", "text.format"), output, "text.format", notes),
        drawing=notes.drawing,
        verbosity=get(text_config, "verbosity", str, "text"),
        cache_key=get(body, "prompt_cache_key", str),
        tier=get(body, "service_tier", str),
        may_lose_state=ENCRYPTED_REASONING not in include,
        **notes.as_fields(),
    )


def _item(item: Json, where: str, notes: _DecodeState) -> Message | None:
    kind = string(item, "type", where) or ("item_reference" if "id" in item and "role" not in item else "message")
    match kind:
        case "message":
            return _message(item, where, notes)
        case "function_call" | "custom_tool_call":
            name, custom = need(item, "name", str, where), kind == "custom_tool_call"
            text = fields.wrap_free_text(string(item, "input", where)) if custom else string(item, "arguments", where)
            call = Call(need(item, "call_id", str, where), name, text, fields.namespace(item, "namespace", where))
            return Message("assistant", (call,))
        case "function_call_output" | "custom_tool_call_output":
            result = fields.result(string(item, "call_id", where), _content(item, "output", where, notes))
            return Message("user", (result,))
        case "reasoning":
            return _reasoning(item, where, notes)
        case "tool_search_call" if item.get("execution") != "server":
            arguments = item.get("arguments")
            text = arguments if isinstance(arguments, str) else wire.to_text(arguments or {})
            return Message("assistant", (Call(string(item, "call_id", where), TOOL_SEARCH, text),))
        case "tool_search_output" | "additional_tools":
            found = _add_tools(item, where, notes, loaded=True)
            if kind == "tool_search_output" and item.get("execution") != "server":
                said = (
                    f"These tools are now available to call: {', '.join(found)}." if found else "No tools were found."
                )
                return Message("user", (Result(string(item, "call_id", where), (Text(said),)),))
        case "agent_message":
            sender = Text(f"Message from the agent {string(item, 'author', where)}:")
            return Message("user", (sender, *_content(item, "content", where, notes)))
        case "item_reference":
            raise stored_object(f"{where} (item_reference)")
        case "compaction":
            notes.signatures.append(string(item, "encrypted_content", where))
            notes.block(where, "a compaction that another vendor encrypted", item)
        case "configuration_update":
            notes.effort = fields.effort(section(item, "reasoning", where), "effort", where) or notes.effort
            if item.keys() - {"type", "id", "reasoning"}:
                notes.block(where, "a configuration_update of anything but the effort", item)
        case "image_generation_call":
            stored_objects.refuse_within(item, where)
            if not item.get("result"):
                raise stored_object(f"{where}.id")
            return Message("assistant", (Media("image/png", string(item, "result", where)),))
        case _ if kind in _HOSTED_TRACES:
            notes.drop(f"input.{kind}", item)  # the trace of a vendor-run tool; the answer after it stays
        case _:
            stored_objects.refuse_within(item, where)
            notes.block(where, f"an item of type {kind}", item)
    return None


def _message(item: Json, where: str, notes: Notes) -> Message:
    role, parts = need(item, "role", str, where), _content(item, "content", where, notes)
    if role in ("system", "developer"):
        return Message("system", parts)
    if role not in ("user", "assistant"):
        raise invalid(f"{where}.role", "must be system, developer, user or assistant")
    return Message("user" if role == "user" else "assistant", parts)


def _reasoning(item: Json, where: str, notes: Notes) -> Message:
    pieces = [string(part, "text", at) for key in ("summary", "content") for part, at in objects(item, key, where)]
    state = string(item, "encrypted_content", where)
    if state and not reasoning_state.is_envelope(state):
        notes.signatures.append(state)
    return Message("assistant", (Reasoning("\n\n".join(pieces), reasoning_state.unwrap(state)),))


def _content(holder: Json, key: str, where: str, notes: Notes) -> tuple[Text | Media, ...]:
    if holder.get(key) is None:
        raise invalid(f"{where}.{key}", "is required")
    return tuple(fields.content(holder, key, where, notes, _part))


def _part(part: Json, where: str, notes: Notes) -> Iterator[Text | Media]:
    kind, cache = need(part, "type", str, where), fields.cache_mark(part, where)
    if kind in _TEXTS:
        yield Text(need(part, _TEXTS[kind], str, where), cache)
        return
    stored_objects.refuse_within(part, where)
    if kind in _LINKS and (kind == "input_image" or part.get(_LINKS[kind][0])):
        key, mime = _LINKS[kind]
        about = {"name": string(part, "filename", where), "detail": string(part, "detail", where), "cache": cache}
        yield fields.linked_media(need(part, key, str, where), mime, where, **about)
    elif kind == "input_file":
        yield fields.file_media(need(part, "file_data", str, where), string(part, "filename", where), where, cache)
    elif kind == "input_audio":
        yield openai_shapes.read_audio(part, where)
    else:
        notes.block(where, f"content of type {kind}", part)


def _add_tools(holder: Json, where: str, notes: _DecodeState, *, loaded: bool = False) -> list[str]:
    added = []
    for tool, deferred in _tools(holder, where, "", notes):
        if deferred and not loaded:
            notes.deferred.append(tool)
        else:
            notes.tools.setdefault((tool.namespace, tool.name), tool)
            added.append(f"{tool.namespace}__{tool.name}" if tool.namespace else tool.name)
    return added


def _tools(holder: Json, where: str, namespace: str, notes: _DecodeState) -> Iterator[tuple[Tool, bool]]:
    for spec, at in objects(holder, "tools", where):
        kind, deferred = need(spec, "type", str, at), bool(spec.get("defer_loading"))
        if kind == "function":
            yield openai_shapes.read_function(spec, at, namespace), deferred
        elif kind == "custom":
            yield fields.free_text_tool(spec, at, namespace), deferred
        elif kind == "namespace":
            about = string(spec, "description", at)
            for index, (tool, inner_deferred) in enumerate(_tools(spec, at, fields.namespace(spec, "name", at), notes)):
                # The group's own description has no other place, so its first tool carries it.
                yield (
                    replace(tool, description=f"{about}\n\n{tool.description}") if about and not index else tool,
                    inner_deferred,
                )
        elif kind == TOOL_SEARCH and spec.get("execution") == "client":
            yield (
                Tool(TOOL_SEARCH, string(spec, "description", at), get(spec, "parameters", dict, at), kind="search"),
                False,
            )
        elif kind == TOOL_SEARCH:
            notes.drop("tools.tool_search")
        elif kind.startswith("web_search"):
            allowed = fields.strings(section(spec, "filters", at), "allowed_domains", at + ".filters")
            location = get(spec, "user_location", dict, at)
            notes.drop_rest(spec, {"type", "filters", "user_location", "external_web_access"}, "tools.web_search.")
            notes.search = WebSearch(allowed, location=location, live=spec.get("external_web_access") is not False)
        else:
            _note_vendor_tool(spec, kind, at, notes)
            if kind == media_output.IMAGE_TOOL:
                notes.drawing = media_output.drawing_of(string(spec, "size", at))
                notes.drop_rest(spec, {"type", "size"}, f"tools.{kind}.")


def _note_vendor_tool(spec: Json, kind: str, where: str, notes: Notes) -> None:
    stored_objects.refuse_within(spec, where)
    if isinstance(spec.get("container"), str):
        raise stored_object(f"{where}.container")
    if kind in _SCHEMALESS_TOOLS:
        notes.block(where, f"the tool {kind}, whose schema only OpenAI's models know,")
    else:
        notes.hosted.append(kind)


def _tool_choice(body: Json) -> ToolChoice | None:
    match body.get("tool_choice"):
        case None:
            return None
        case "auto" | "none" | "required" as mode:
            return ToolChoice(mode)
        case {"type": "function" | "custom"} as choice:
            name = need(choice, "name", str, "tool_choice")
            return ToolChoice("required", (name,), fields.namespace(choice, "namespace", "tool_choice"))
        case {"type": "allowed_tools"} as choice:
            names = tuple(
                name for tool, at in objects(choice, "tools", "tool_choice") if (name := string(tool, "name", at))
            )
            return ToolChoice("required" if choice.get("mode") == "required" else "auto", names)
        case {"type": str(kind)}:
            return ToolChoice("hosted", ("web_search" if kind.startswith("web_search") else kind,))
    raise invalid("tool_choice", "must be auto, none, required or an object that names a tool")


def _thinking(reasoning: Json, later_effort: str | None) -> Thinking:
    effort, summary = fields.effort(reasoning, "effort", "reasoning"), string(reasoning, "summary", "reasoning")
    effort = later_effort or effort
    return Thinking(
        on=effort != "none" if effort else None,
        effort=effort,
        visible=summary != "none" if summary else None,
        forms=("effort",) if effort or summary else (),
    )
