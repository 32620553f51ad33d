"""Encodes the neutral form as a Messages request for an upstream."""

from gateway.protocol import cache_control, schema, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.history import is_blank
from gateway.protocol.profiles import Profile
from gateway.protocol.types import (
    Call,
    Message,
    Part,
    Reasoning,
    Request,
    Shown,
    Text,
    Thinking,
    Tool,
    WebSearch,
)
from gateway.protocol.wire import Json, present

DEFAULT_SEARCHES = 5
# The types of block that a reasoning state may hold.
SEALED_BLOCKS = ("thinking", "redacted_thinking", "server_tool_use", "web_search_tool_result")


def encode(request: Request, to: Destination, dropped: Dropped) -> Json:
    body: Json = {"model": to.model, "max_tokens": request.limit}
    system = [block for part in request.system for block in _blocks(part)]
    config: Json = {}
    if request.output and request.output.schema is not None:
        config["format"] = {"type": "json_schema", "schema": request.output.schema}
    body |= _tools(request, to.profile, dropped)
    if system:
        body["system"] = system
    body["messages"] = _messages(request.messages)
    body |= request.sampling
    body |= present(stop_sequences=list(request.stop) or None)
    config |= present(effort=effort_field(request.thinking))
    body |= present(thinking=thinking_field(request.thinking, to.profile), output_config=config or None)
    if request.stream:
        body["stream"] = True
    return body


def thinking_field(thinking: Thinking, profile: Profile) -> Json | None:
    if not thinking.forms:
        return None
    if thinking.on is False:
        return {"type": profile.thinking_off}
    if thinking.budget is not None:
        return {"type": "enabled", "budget_tokens": thinking.budget}
    if "adaptive" not in thinking.forms:
        return None
    # The newer models hide their thinking unless asked for it.
    return {"type": "adaptive", "display": "omitted" if thinking.visible is False else "summarized"}


def effort_field(thinking: Thinking) -> str | None:
    return thinking.effort if "effort" in thinking.forms and thinking.on is not False else None


def search_tool(search: WebSearch) -> Json:
    return present(
        type="web_search_20250305",
        name="web_search",
        max_uses=search.max_uses or DEFAULT_SEARCHES,
        allowed_domains=list(search.allowed) or None,
        blocked_domains=None if search.allowed else list(search.blocked) or None,
        user_location={**search.location, "type": "approximate"} if search.location else None,
    )


def sealed_blocks(data: Json) -> list[Json]:
    """The content blocks held in a reasoning state.

    A client can forge an envelope, so only the block types that the gateway puts in one are returned.
    """
    blocks = data.get("blocks")
    return (
        [b for b in blocks if isinstance(b, dict) and b.get("type") in SEALED_BLOCKS]
        if isinstance(blocks, list)
        else []
    )


def _messages(messages: tuple[Message, ...]) -> list[Json]:
    encoded: list[Json] = []
    was_system = False
    for index, message in enumerate(messages):
        role: str = message.role
        # A system message is legal only between a user's turn and the answer to it.
        before_user = index + 1 < len(messages) and messages[index + 1].role == "user"
        if role == "system" and (messages[index - 1].role != "user" or before_user):
            role = "user"
        content = [block for part in message.parts for block in _blocks(part)]
        if (was_system or message.role == "system") and encoded[-1]["role"] == role:
            encoded[-1]["content"] += content
        else:
            encoded.append({"role": role, "content": content})
        was_system = message.role == "system"
    last = encoded[-1]["content"][-1]
    if encoded[-1]["role"] == "assistant" and last["type"] == "text":
        last["text"] = last["text"].rstrip()  # a prefill may not end in white space
    return encoded


def _blocks(part: Part) -> list[Json]:
    if isinstance(part, Shown):
        block = _text_or_media(part)
    elif isinstance(part, Reasoning):
        return sealed_blocks(part.seal.data) if part.seal else []
    elif isinstance(part, Call):
        block = {"type": "tool_use", "id": part.id, "name": part.name, "input": wire.to_object(part.arguments) or {}}
    else:
        content = [_text_or_media(inner) for inner in part.parts if type(inner) is not Text or not is_blank(inner.text)]
        block = {"type": "tool_result", "tool_use_id": part.id}
        if content or part.error:
            block["content"] = content or [{"type": "text", "text": "Error"}]
        if part.error:
            block["is_error"] = True
    return [cache_control.written(block, part.cache)]


def _text_or_media(part: Shown) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = (
        {"type": "url", "url": part.url} if part.url else {"type": "base64", "media_type": part.mime, "data": part.data}
    )
    if part.kind == "image":
        return {"type": "image", "source": source}
    return present(type="document", source=source, title=part.name or None)


def _tools(request: Request, profile: Profile, dropped: Dropped) -> Json:
    tools = [tool_field(tool) for tool in request.tools]
    if request.search and any(tool.name == "web_search" for tool in request.tools):
        dropped["tools.web_search"] = None  # the name is taken by the client's own tool
    elif request.search:
        tools.append(search_tool(request.search))
    if not tools:
        return {}
    return present(tools=tools, tool_choice=tool_choice_field(request, profile))


def tool_choice_field(request: Request, profile: Profile) -> Json | None:
    choice: Json = {}
    if asked := request.tool_choice:
        mode = "any" if asked.mode in ("required", "hosted") else asked.mode
        choice = {"type": "tool", "name": asked.names[0]} if asked.names else {"type": mode}
        if asked.mode == "hosted" and profile.forced_tools == "never":
            choice = {"type": "auto"}
    if request.parallel_calls is False and choice.get("type") != "none":
        choice = {"type": "auto", **choice, "disable_parallel_tool_use": True}
    return choice or None


def tool_field(tool: Tool) -> Json:
    spec = present(name=tool.name, description=tool.description or None, input_schema=schema.object_root(tool.schema))
    return cache_control.written(spec | present(strict=tool.strict or None), tool.cache)
