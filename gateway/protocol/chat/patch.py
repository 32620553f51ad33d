"""Patches a client's Chat request for passthrough, changing only what the upstream needs changed."""

import re
from collections.abc import Iterator
from itertools import takewhile

from gateway.protocol import cache_control, patching, reasoning_state
from gateway.protocol.chat import decode, encode
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.types import Call, Request
from gateway.protocol.wire import Json

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")


def patch(body: Json, asked: Request, fitted: Request, to: Destination, memory: Memory, dropped: Dropped) -> None:
    patching.common(body, to, dropped)
    patching.sampling(body, asked, fitted, decode.SAMPLING)
    patching.stop(body, "stop", asked, fitted)
    given = [name for name in _LIMIT_FIELDS if body.pop(name, None) is not None]
    patching.put(body, to.profile.limit_field or next(iter(given), "max_tokens"), fitted.limit)
    if fitted.thinking != asked.thinking:
        for name in decode.THINKING_FIELDS:
            body.pop(name, None)
        body |= encode.thinking_fields(fitted.thinking)
    if body.get("store"):
        body["store"] = False
    if body.get("n") == 1:
        del body["n"]  # newer OpenAI models refuse even that
    if asked.stream and to.ask_usage:
        body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
    elif to.ask_usage is False or not asked.stream:
        body.pop("stream_options", None)
    patching.no_empty_tools(body)

    opening = True
    for message, neutral in zip(body["messages"], asked.messages, strict=True):
        opening &= neutral.role == "system"
        if neutral.role == "system" and not opening and to.profile.late_system is False:
            message["role"] = "user"
        elif neutral.role == "system" and not to.profile.developer_role:
            message["role"] = "system"
        elif neutral.role == "assistant":
            calls = [part for part in neutral.parts if isinstance(part, Call)]
            _restore_reasoning(message, calls, to, memory, bool(asked.tools))
    results = (message for message in body["messages"] if message["role"] == "tool")
    patching.result_media(results, "content", {"image_url": "image"}, "text", to, dropped)
    cache_control.trim(_breakpoint_holders(body), to.profile, dropped)
    if (
        to.profile.cache_marks
        and to.profile.auto_cache
        and not any("cache_control" in h for h in _breakpoint_holders(body))
    ):
        _add_breakpoints(body["messages"])
    slots, tools = list(_id_slots(body["messages"])), body.get("tools") or ()
    made = [call for call, _, is_call in slots if is_call]
    patching.functions(
        (tool["function"] for tool in tools if (tool.get("type") or "function") == "function"),
        (call["function"] for call in made if call.get("type") != "custom"),
    )
    patching.call_ids(slots, to)
    patching.tool_names(_named([*tools, *made], body.get("tool_choice")), TOOL_NAME)


def _restore_reasoning(message: Json, calls: list[Call], to: Destination, memory: Memory, has_tools: bool) -> None:
    layout = memory.get(calls[0].id, []) if calls else []
    foreign = to.drop_reasoning or any(state.issuer != to.issuer for state in reasoning_state.states_in(layout))
    if foreign:
        for holder in (message, *(message.get("tool_calls") or ())):
            holder.pop("reasoning_details", None)
            holder.pop("extra_content", None)
    if to.profile.reasoning_field == "" or (foreign and not to.profile.reasoning_field):
        message.pop("reasoning_content", None)
        message.pop("reasoning", None)
    encode.add_reasoning(
        message, reasoning_state.restore(layout, calls) if layout and not foreign else (), to.profile, has_tools
    )


def _breakpoint_holders(body: Json) -> Iterator[Json]:
    yield from body.get("tools") or ()
    for message in body["messages"]:
        yield from (*message["content"], message) if isinstance(message.get("content"), list) else (message,)
    yield body


def _add_breakpoints(messages: list[Json]) -> None:
    """Add breakpoints after the instructions and the last message.

    Standard Chat has no field for them, so a client that sets none has not chosen to go without.
    """
    leading = list(takewhile(lambda message: message["role"] in ("system", "developer"), messages))
    for message in (*leading[-1:], messages[-1]):
        if content := message.get("content"):
            message["content"] = [{"type": "text", "text": content}] if isinstance(content, str) else content
            cache_control.written(message["content"][-1], "default")


def _id_slots(messages: list[Json]) -> Iterator[tuple[Json, str, bool]]:
    for message in messages:
        if message["role"] == "tool":
            yield message, "tool_call_id", False
        elif message["role"] == "assistant":
            yield from ((call, "id", True) for call in message.get("tool_calls") or ())


def _named(holders: list[Json], choice: object) -> Iterator[Json]:
    match choice:
        case {"type": "allowed_tools", "allowed_tools": {"tools": list(allowed)}}:
            holders += allowed
    for holder in (*holders, choice):
        if isinstance(holder, dict) and isinstance(spec := holder.get("function") or holder.get("custom"), dict):
            yield spec
