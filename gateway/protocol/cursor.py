"""Decodes requests that arrive on the Chat route with Responses or Messages shapes, as Cursor is reported to send."""

from collections.abc import Iterator

from msgspec.structs import replace

from gateway.protocol import anthropic, chat, fields, responses
from gateway.protocol.fields import objects
from gateway.protocol.types import CHAT, Call, Message, Request
from gateway.protocol.wire import Json

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "image", "document")


def departs(body: Json) -> bool:
    """Whether a body on the Chat route uses another format's shapes, and so needs this module's `decode`."""
    if not body.get("messages"):
        return "input" in body
    choice = body.get("tool_choice")
    return (
        any("name" in tool and "function" not in tool and "custom" not in tool for tool, _ in objects(body, "tools"))
        or (isinstance(choice, dict) and ("name" in choice or choice.get("type") in ("auto", "any", "none")))
        or isinstance(body.get("system"), str | list)
        or any(map(_is_anthropic, fields.need(body, "messages", list)))
    )


def decode(body: Json) -> Request:
    """Decode a mixed-format body. The request is never a passthrough, and its reply is written as Chat."""
    request = _mixed(body) if body.get("messages") else _responses_shaped(body)
    nested = {fields.string(fields.section(tool, "custom", at), "name", at) for tool, at in objects(body, "tools")}
    # Cursor takes a free-text call as a function call whose arguments are the raw text.
    raw = {tool.name for tool in request.tools if tool.kind == "custom"} - nested
    tools = tuple(replace(tool, kind="raw") if tool.name in raw else tool for tool in request.tools)
    messages = tuple(
        Message(
            m.role, tuple(_wrapped(part) if isinstance(part, Call) and part.name in raw else part for part in m.parts)
        )
        for m in request.messages
    )
    return replace(request, format=CHAT, relayable=False, tools=tools, messages=messages)


def _responses_shaped(body: Json) -> Request:
    tools = [_flat(tool, where) for tool, where in objects(body, "tools")]
    limit = body.get("max_output_tokens") or body.get("max_completion_tokens") or body.get("max_tokens")
    chat_only = ("messages", "stream_options", "max_completion_tokens", "max_tokens", "reasoning_effort")
    kept = {key: value for key, value in body.items() if key not in chat_only}
    if isinstance(body.get("tool_choice"), dict):
        kept["tool_choice"] = _flat(body["tool_choice"], "tool_choice")
    if body.get("reasoning_effort"):
        kept["reasoning"] = {"effort": body["reasoning_effort"], **fields.section(body, "reasoning")}
    request = responses.CODEC.decode({**kept, "tools": tools, "max_output_tokens": limit})
    return replace(request, wants_usage=bool(fields.section(body, "stream_options").get("include_usage")))


def _flat(tool: Json, where: str) -> Json:
    return {**tool, **fields.section(tool, "function", where), **fields.section(tool, "custom", where)}


def _mixed(body: Json) -> Request:
    messages = [message for message, _ in objects(body, "messages")]
    if body.get("system"):
        messages.insert(0, {"role": "system", "content": body["system"]})
    standard = {key: value for key, value in body.items() if key != "system"}
    standard["messages"] = [{"role": "user"} if _is_anthropic(message) else message for message in messages]
    standard["tools"] = list(_nested_tools(body))
    match body.get("tool_choice"):
        case {"name": name}:
            standard["tool_choice"] = {"type": "function", "function": {"name": name}}
        case {"type": "auto" | "any" | "none" as mode}:
            standard["tool_choice"] = mode
    request = chat.CODEC.decode(standard)
    foreign = [message for message in messages if _is_anthropic(message)]
    if not foreign:
        return request
    other = anthropic.CODEC.decode({"model": request.model, "messages": foreign})
    decoded = iter(other.messages)
    merged = (
        next(decoded) if _is_anthropic(given) else read for given, read in zip(messages, request.messages, strict=True)
    )
    return replace(
        request,
        messages=tuple(merged),
        dropped=request.dropped + other.dropped,
        blockers=request.blockers + other.blockers,
    )


def _nested_tools(body: Json) -> Iterator[Json]:
    for tool, _ in objects(body, "tools"):
        if "name" not in tool or "function" in tool or "custom" in tool:
            yield tool
        elif tool.get("type") == "custom" and "input_schema" not in tool:
            yield {"type": "custom", "custom": tool}
        elif tool.get("type") in (None, "function", "custom"):
            yield {"type": "function", "function": {"parameters": tool.get("input_schema"), **tool}}
        else:
            yield tool


def _is_anthropic(message: object) -> bool:
    content = message.get("content") if type(message) is dict else None
    return type(content) is list and any(
        isinstance(block, dict) and block.get("type") in _ANTHROPIC_BLOCKS for block in content
    )


def _wrapped(call: Call) -> Call:
    already = fields.unwrap_free_text(call.arguments) != call.arguments
    return call if already else replace(call, arguments=fields.wrap_free_text(call.arguments))
