"""Patches a client's Chat request for passthrough, changing only what the upstream needs changed."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile

from gateway.protocol import cache_control, history, openai_shapes, pairing, patching, reasoning_state
from gateway.protocol.chat import decode, encode
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.pairing import Entry
from gateway.protocol.schema_dialects import Slot
from gateway.protocol.types import Call, Message, Request, Text
from gateway.protocol.wire import Json

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")


def patch(body: Json, asked: Request, fitted: Request, to: Destination, memory: Memory, dropped: Dropped) -> None:
    patching.common(body, to, dropped)
    patching.sampling(body, asked, fitted, decode.SAMPLING)
    patching.stop(body, "stop", asked, fitted)
    if to.profile.seed_field != "seed" and "seed" in body:
        body[to.profile.seed_field] = body.pop("seed")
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
            if message.pop("audio", None):  # its id would reach into the vendor's store
                message["content"] = "\n\n".join(part.text for part in neutral.parts if type(part) is Text)
                dropped["messages.audio"] = None
    _set_output(body, asked, fitted)
    _repair_history(body, to, dropped)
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
        _function_specs(body),
        (call["function"] for call in made if call.get("type") != "custom"),
    )
    patching.call_ids(slots, to)
    built_in = [spec.get("name") for spec in _named([t for t in tools if t.get("type") == "builtin_function"], None)]
    named = _named([*tools, *made], body.get("tool_choice"))
    patching.tool_names((spec for spec in named if spec.get("name") not in built_in), TOOL_NAME)


def schema_slots(body: Json) -> Iterator[Slot]:
    yield from (Slot(spec, "parameters", "tools") for spec in _function_specs(body))
    if output := (body.get("response_format") or {}).get("json_schema"):
        yield Slot(output, "schema", "output schema")


def _function_specs(body: Json) -> Iterator[Json]:
    return (tool["function"] for tool in body.get("tools") or () if (tool.get("type") or "function") == "function")


def _set_output(body: Json, asked: Request, fitted: Request) -> None:
    """Write what stands in for an output format that the model does not take."""
    if fitted.output is not asked.output:
        patching.put(body, "response_format", openai_shapes.write_format(fitted.output, "json_schema"))
    if added := patching.added_tools(asked, fitted):
        body["tools"] = [*(body.get("tools") or ()), *map(encode.tool_field, added)]
        patching.put(body, "tool_choice", encode.tool_choice_field(fitted))
    messages = body["messages"]
    for part in fitted.system + patching.json_reminder(fitted, (Message("system", fitted.system), *asked.messages)):
        if messages[0]["role"] not in ("system", "developer"):
            messages.insert(0, {"role": "system", "content": part.text})
        elif type(content := messages[0].get("content") or "") is list:
            content.append({"type": "text", "text": part.text})
        else:  # many chat templates take only one system message
            messages[0]["content"] = f"{content}\n\n{part.text}"


def _repair_history(body: Json, to: Destination, dropped: Dropped) -> None:
    entries = pairing.paired(map(_entry, body["messages"]), _missing_result, _orphan)
    messages = [entry.value for entry in entries]
    earlier = (message for message in messages if message is not messages[-1] or message["role"] == "tool")
    patching.result_media(earlier, "content", {"image_url": "image"}, "text", to, dropped)
    body["messages"] = messages = messages if to.profile.media_in_results else list(_with_media_moved(messages))
    if messages[-1]["role"] == "assistant" and not to.profile.prefill:
        dropped["assistant prefill"] = None
        messages.append({"role": "user", "content": history.CONTINUE})
    encode.mark_prefill(messages[-1], to.profile)


def _entry(message: Json) -> Entry:
    if message["role"] == "tool":
        return Entry("result", message, answers=message.get("tool_call_id") or "")
    if message["role"] == "assistant":
        return Entry("assistant", message, [(call.get("id") or "", call) for call in message.get("tool_calls") or ()])
    return Entry("other", message)


def _missing_result(call: Json) -> Json:
    return {"role": "tool", "tool_call_id": call.get("id"), "content": history.NO_RESULT}


def _orphan(result: Json) -> list[Json]:
    parts = patching.orphan_parts(result.get("tool_call_id"), result.get("content"), "text")
    is_text = all(part["type"] == "text" for part in parts)
    return [{"role": "user", "content": "\n\n".join(part["text"] for part in parts) if is_text else parts}]


def _with_media_moved(messages: list[Json]) -> Iterator[Json]:
    """Move the images in tool messages, which hold only text, to a user's message after them."""
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        shown: list[Json] = []
        for message in run:
            parts = message["content"] if is_result and type(message.get("content")) is list else []
            if media := [part for part in parts if part["type"] == "image_url"]:
                message["content"] = [part for part in parts if part["type"] != "image_url"] or encode.SEE_BELOW
                shown += [{"type": "text", "text": encode.ATTACHED.format(message.get("tool_call_id"))}, *media]
            yield message
        if shown:
            yield {"role": "user", "content": shown}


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
