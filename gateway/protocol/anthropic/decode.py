"""Decodes a client's Messages request into the neutral form."""

from collections.abc import Iterable, Iterator

from gateway.protocol import fields, reasoning_state, stored_objects, wire
from gateway.protocol.errors import invalid, stored_object
from gateway.protocol.fields import Notes, content, get, need, objects, section, string
from gateway.protocol.types import (
    ANTHROPIC,
    Call,
    Media,
    Message,
    Output,
    Part,
    Reasoning,
    Request,
    Text,
    Thinking,
    Tool,
    ToolChoice,
    WebSearch,
)
from gateway.protocol.wire import Json

SAMPLING = {name: name for name in ("temperature", "top_p", "top_k")}
# Claude Code's first system block. It changes between prompts, which would spoil other vendors' caches.
_ATTRIBUTION = "x-anthropic-billing-header:"
_KNOWN = {
    *("model", "messages", "system", "stream", "tools", "tool_choice", "max_tokens", "stop_sequences", "thinking"),
    *("output_config", "output_format", "mcp_servers", *SAMPLING),
}
_TOOL_FIELDS = {"type", "name", "description", "input_schema", "strict", "cache_control", "defer_loading"}
_TEXT_FIELDS = {"type", "text", "cache_control"}
_TRACES = ("_tool_use", "_tool_result", "mcp_tool_listing", "fallback")
# The client runs these, but only Claude knows their schemas.
_SCHEMALESS_TOOLS = ("bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_")


class _DecodeState(Notes):
    def __init__(self) -> None:
        super().__init__()
        self.loaded: dict[str, None] = {}  # deferred tools that the conversation has found, in that order
        self.inline_tools: list[tuple[Json, str]] = []
        self.removed: set[str] = set()


def decode(body: Json) -> Request:
    notes = _DecodeState()
    notes.drop_rest(body, _KNOWN)
    stored_objects.refuse_fields(body, ("container", "thread", "resumption"))
    if body.get("mcp_servers"):
        notes.hosted.append("mcp_servers")
    if body.get("compaction") is not None:
        notes.block("compaction", "a request for Anthropic's own compaction")
    system = [part for part in content(body, "system", "", notes, _block) if isinstance(part, Text)]
    system = [Text(text, part.cache) for part in system if (text := without_attribution(part.text))]
    listed = list(objects(body, "messages"))
    if not listed:
        raise invalid("messages", "at least one message is required")
    last_user = max((i for i, (message, _) in enumerate(listed) if message.get("role") == "user"), default=0)
    messages = [_message(message, where, notes, i < last_user) for i, (message, where) in enumerate(listed)]
    config = section(body, "output_config")
    notes.drop_rest(config, {"effort", "format"}, "output_config.")
    output = section(config, "format", "output_config") or section(body, "output_format")
    choice = section(body, "tool_choice")
    tools, search = _tools(body, notes)
    return Request(
        format=ANTHROPIC,
        model=fields.model_name(need(body, "model", str)),
        messages=(Message("system", tuple(system)), *messages) if system else tuple(messages),
        stream=bool(get(body, "stream", bool)),
        tools=tools,
        tool_choice=_tool_choice(choice, tools, search, notes),
        parallel_calls=False if get(choice, "disable_parallel_tool_use", bool, "tool_choice") else None,
        search=search,
        limit=fields.integer(body, "max_tokens", 0),
        sampling=fields.sampling(body, SAMPLING),
        stop=fields.strings(body, "stop_sequences"),
        thinking=_thinking(section(body, "thinking"), notes.effort or fields.effort(config, "effort", "output_config")),
        output=Output(need(output, "schema", dict, "output_config.format")) if output else None,
        tier="fast" if get(body, "speed", str) == "fast" else None,
        **notes.as_fields(),
    )


def without_attribution(text: str) -> str:
    """Remove Claude Code's billing header line from the start of a system prompt."""
    return text.partition("\n")[2].lstrip() if text.startswith(_ATTRIBUTION) else text


def _message(message: Json, where: str, notes: _DecodeState, answered: bool) -> Message:
    role = need(message, "role", str, where)
    if message.get("content") is None and role != "system":
        raise invalid(f"{where}.content", "is required")
    if role == "user":
        return Message("user", tuple(content(message, "content", where, notes, _user_block)))
    if role == "assistant":
        return Message("assistant", tuple(content(message, "content", where, notes, _assistant_block)))
    if role != "system":
        raise invalid(f"{where}.role", "must be user, assistant or system")
    parts = tuple(content(message, "content", where, notes, _block))
    notes.effort = fields.effort(section(message, "output_config", where), "effort", where) or notes.effort
    return Message("system", () if answered and message.get("clear_at") == "next_user_message" else parts)


def _user_block(block: Json, where: str, notes: _DecodeState) -> Iterable[Part]:
    if block.get("type") != "tool_result":
        return _block(block, where, notes)
    parts, failed = content(block, "content", where, notes, _block), bool(get(block, "is_error", bool, where))
    return [fields.result(need(block, "tool_use_id", str, where), parts, fields.cache_mark(block, where), failed)]


def _assistant_block(block: Json, where: str, notes: _DecodeState) -> Iterable[Part]:
    kind = need(block, "type", str, where)
    if kind == "tool_use":
        name, arguments = need(block, "name", str, where), wire.to_text(section(block, "input", where))
        notes.loaded.setdefault(name)
        return [Call(need(block, "id", str, where), name, arguments, cache=fields.cache_mark(block, where))]
    if kind in ("thinking", "redacted_thinking"):
        text = string(block, "thinking", where)
        signature = string(block, "signature" if kind == "thinking" else "data", where)
        if not reasoning_state.is_envelope(signature):
            notes.signatures.append(signature or text)
        return [Reasoning(text, reasoning_state.unwrap(signature))]
    if not kind.endswith(_TRACES):
        return _block(block, where, notes)
    if kind == "web_fetch_tool_result":
        stored_objects.refuse_within(block, where)  # it holds a document; other results only name the files they made
    notes.drop(f"messages.{kind}", block)  # the trace of a vendor-run tool; the answer after it stays
    return []


def _block(block: Json, where: str, notes: _DecodeState) -> Iterator[Part]:
    kind, cache = need(block, "type", str, where), fields.cache_mark(block, where)
    if kind == "text":
        notes.drop_rest(block, _TEXT_FIELDS, "messages.")
        yield Text(need(block, "text", str, where), cache)
    elif kind in ("tool_use", "tool_result", "thinking", "redacted_thinking"):
        role = "a user" if kind == "tool_result" else "an assistant"
        raise invalid(where, f"a {kind} block belongs in {role} message")
    elif kind in ("image", "document"):
        yield from _media(block, kind, where, cache, notes)
    elif kind in ("tool_reference", "tool_addition", "tool_removal"):
        yield Text(_tool_change(block, kind, where, notes), cache)
    elif kind == "search_result":
        yield Text(f"{string(block, 'title', where)} ({string(block, 'source', where)})")
        yield from content(block, "content", where, notes, _block)
    elif kind == "compaction":
        yield Text(string(block, "content", where), cache)  # none, if the compaction failed
    else:
        stored_objects.refuse_within(block, where)
        notes.block(where, f"a block of type {kind}", block)


def _media(block: Json, kind: str, where: str, cache: str, notes: _DecodeState) -> Iterator[Part]:
    source, at = need(block, "source", dict, where), where + ".source"
    default = "image/jpeg" if kind == "image" else "application/pdf"
    title = string(block, "title", where)
    notes.drop_rest(block, {"type", "source", "title", "cache_control"}, f"messages.{kind}.")
    match need(source, "type", str, at):
        case "base64":
            mime = fields.media_type(string(source, "media_type", at)) or default
            yield Media(mime, need(source, "data", str, at), name=title, cache=cache)
        case "url":
            yield fields.linked_media(need(source, "url", str, at), default, at, name=title, cache=cache)
        case "text":
            yield Text(f"{title}\n\n{need(source, 'data', str, at)}".lstrip(), cache)
        case "content":
            yield from content(source, "content", at, notes, _block)
        case "file":
            raise stored_object(f"{at}.file_id")
        case other:
            notes.block(at, f"a source of type {other}", block)


def _tool_change(block: Json, kind: str, where: str, notes: _DecodeState) -> str:
    """Record a tool that is added or removed in mid-conversation, and return a notice for the model.

    Other formats have no such block, so the tool list is changed and the model is told in words.
    """
    tool = section(block, "tool", where)
    if definition := section(tool, "definition", where + ".tool"):
        notes.inline_tools.append((definition, where + ".tool.definition"))
    name = string(block, "tool_name", where) or string(definition or tool, "name", where)
    if kind == "tool_removal":
        notes.removed.add(name)
        return f"The tool {name} is no longer available."
    notes.removed.discard(name)
    notes.loaded.setdefault(name)
    return loaded_notice(name)


def loaded_notice(name: str) -> str:
    """The text that tells a model that a deferred tool has been loaded."""
    return f"The tool {name} is now available to call."


def _tools(body: Json, notes: _DecodeState) -> tuple[tuple[Tool, ...], WebSearch | None]:
    tools: list[Tool] = []
    deferred: dict[str, Tool] = {}
    search, vendor_searches_tools = None, False
    for spec, where in (*objects(body, "tools"), *notes.inline_tools):
        kind = string(spec, "type", where) or "custom"
        if kind == "custom":
            notes.drop_rest(spec, _TOOL_FIELDS, "tools.")
            tool = Tool(
                need(spec, "name", str, where),
                string(spec, "description", where),
                get(spec, "input_schema", dict, where),
                get(spec, "strict", bool, where),
                cache=fields.cache_mark(spec, where),
            )
            if spec.get("defer_loading"):
                deferred[tool.name] = tool
            else:
                tools.append(tool)
        elif kind.startswith("web_search_"):
            search = WebSearch(
                fields.strings(spec, "allowed_domains", where),
                fields.strings(spec, "blocked_domains", where),
                get(spec, "user_location", dict, where),
                fields.integer(spec, "max_uses", 0, where=where),
            )
        elif kind.startswith("tool_search_tool_"):
            vendor_searches_tools = True
            notes.drop("tools.tool_search")
        elif kind.startswith(_SCHEMALESS_TOOLS):
            notes.block(where, f"the tool {kind}, whose schema only Claude knows,")
        else:
            stored_objects.refuse_within(spec, where)
            notes.hosted.append(kind)
    # Found tools go last, in the order found, so that the earlier ones stay a cached prefix.
    unfindable = vendor_searches_tools or not tools
    forced = string(section(body, "tool_choice"), "name", "tool_choice")
    tools += [
        deferred[name] for name in (deferred if unfindable else {**notes.loaded, forced: None}) if name in deferred
    ]
    return tuple(tool for tool in tools if tool.name not in notes.removed), search


def _tool_choice(choice: Json, tools: tuple[Tool, ...], search: WebSearch | None, notes: Notes) -> ToolChoice | None:
    if not choice:
        return None
    match need(choice, "type", str, "tool_choice"):
        case "auto":
            return ToolChoice("auto")
        case "none":
            return ToolChoice("none")
        case "any":
            return ToolChoice("hosted" if not tools and (search or notes.hosted) else "required")
        case "tool":
            name = need(choice, "name", str, "tool_choice")
            if (search or notes.hosted) and all(tool.name != name for tool in tools):
                return ToolChoice("hosted", (name,) if name == "web_search" else ())
            return ToolChoice("required", (name,))
    raise invalid("tool_choice.type", "must be auto, any, tool or none")


def _thinking(setting: Json, effort: str | None) -> Thinking:
    kind, display = string(setting, "type", "thinking"), string(setting, "display", "thinking")
    budget = fields.integer(setting, "budget_tokens", 0, where="thinking")
    given = {"budget": kind == "enabled", "adaptive": kind == "adaptive", "effort": effort}
    return Thinking(
        on=kind not in ("disabled", "between_tools") if kind else None,
        effort=effort,
        budget=budget if kind == "enabled" else None,
        visible=display != "omitted" if display else None,
        forms=tuple(form for form, value in given.items() if value),
    )
