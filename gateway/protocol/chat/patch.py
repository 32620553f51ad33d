"""A Chat request for a Chat upstream: the client's own body, changed only where it must be."""

import re
from collections.abc import Iterator

from gateway.protocol import patching, seals
from gateway.protocol.chat import decode, encode
from gateway.protocol.codec import Destination, Dropped, Memory
from gateway.protocol.types import Call, Reasoning, Request
from gateway.protocol.wire import Json

TOOL_NAME = r"[A-Za-z0-9_-]{1,64}"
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
    if asked.search and not fitted.search:
        body.pop("web_search_options", None)
        body["tools"] = [tool for tool in body.get("tools") or () if "search" not in (tool.get("type") or "")]
    if "tools" in body and not body["tools"]:
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            body.pop(name, None)

    for message, neutral in zip(body["messages"], asked.messages, strict=True):
        if message["role"] == "developer" and not to.profile.developer_role:
            message["role"] = "system"
        elif message["role"] == "assistant":
            calls = [part for part in neutral.parts if isinstance(part, Call)]
            _restore_reasoning(message, calls, to, memory, bool(asked.tools))
        if to.profile.cache_marks is False:
            _remove_cache_marks(message, dropped)
    patching.call_ids(_id_slots(body["messages"]), to)
    patching.tool_names(_named(body), re.compile(TOOL_NAME))


def _restore_reasoning(message: Json, calls: list[Call], to: Destination, memory: Memory, has_tools: bool) -> None:
    layout = memory.get(calls[0].id, []) if calls else []
    foreign = to.forget or any(seal.issuer != to.issuer for seal in seals.seals_in(layout))
    if foreign:
        for holder in (message, *(message.get("tool_calls") or ())):
            holder.pop("reasoning_details", None)
            holder.pop("extra_content", None)
    if to.profile.reasoning_field == "" or (foreign and not to.profile.reasoning_field):
        message.pop("reasoning_content", None)
        message.pop("reasoning", None)
    parts = seals.restore([] if foreign else layout, calls)
    encode.add_reasoning(message, (p for p in parts if isinstance(p, Call | Reasoning)), to.profile, has_tools)


def _remove_cache_marks(message: Json, dropped: Dropped) -> None:
    content = message.get("content")
    for holder in (message, *(content if isinstance(content, list) else ())):
        if holder.pop("cache_control", None):
            dropped["cache_control"] = None


def _id_slots(messages: list[Json]) -> Iterator[tuple[Json, str, bool]]:
    for message in messages:
        if message["role"] == "tool":
            yield message, "tool_call_id", False
        elif message["role"] == "assistant":
            yield from ((call, "id", True) for call in message.get("tool_calls") or ())


def _named(body: Json) -> Iterator[Json]:
    calls = [call for m in body["messages"] if m["role"] == "assistant" for call in m.get("tool_calls") or ()]
    for holder in (*(body.get("tools") or ()), *calls, body.get("tool_choice")):
        if isinstance(holder, dict) and isinstance(spec := holder.get("function") or holder.get("custom"), dict):
            yield spec
