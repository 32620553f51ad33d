"""Patches a client's Messages request for passthrough, changing only what the upstream needs changed."""

import re
from collections.abc import Iterable, Iterator

from gateway.protocol import cache_control, pairing, patching, reasoning_state, schema
from gateway.protocol.anthropic import decode, encode
from gateway.protocol.anthropic.write import OUR_SEARCH
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.history import CONTINUE, EMPTY_TURN, NO_RESULT, is_blank
from gateway.protocol.pairing import Entry
from gateway.protocol.schema_dialects import Slot
from gateway.protocol.types import Request, Thinking
from gateway.protocol.wire import Json

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
_THINKING = ("thinking", "redacted_thinking")


def patch(body: Json, asked: Request, fitted: Request, to: Destination, memory: Memory, dropped: Dropped) -> None:
    patching.common(body, to, dropped)
    patching.sampling(body, asked, fitted, decode.SAMPLING)
    patching.stop(body, "stop_sequences", asked, fitted)
    body["max_tokens"] = fitted.limit
    messages = body["messages"]
    lost = [_remove_foreign(message, to, memory, dropped) for message in messages]
    thinking = fitted.thinking
    if thinking.budget is not None and _tool_loop_lacks_thinking(messages, lost):
        thinking, dropped["thinking"] = Thinking(), None
    body["messages"] = list(_without_blanks(messages)) or messages
    if isinstance(body.get("system"), list):
        patching.put(body, "system", _without_blank_text(body["system"]) or None)
    if thinking != asked.thinking:
        _set_thinking(body, thinking, to)
    if to.profile.late_system is False:
        body["messages"] = list(_without_system_role(body["messages"]))
    if not to.profile.attribution and body.get("system"):
        patching.put(body, "system", _without_attribution(body["system"]) or None)
    if not to.profile.deferred_tools:
        _load_deferred(body, asked)
    if fitted.search and not asked.search and all(tool.name != "web_search" for tool in asked.tools):
        body["tools"] = [*(body.get("tools") or ()), encode.search_tool(fitted.search)]
    patching.no_empty_tools(body)
    _set_output(body, asked, fitted, to)
    _repair_history(body, to, dropped)

    blocks, tools = list(_blocks(body["messages"])), body.get("tools") or ()
    results = [block for block in blocks if block["type"] == "tool_result" and type(block.get("content")) is list]
    for result in results:
        result["content"] = _without_blank_text(result["content"])
    patching.result_media((*results, *body["messages"][:-1]), "content", {"image": "image"}, "text", to, dropped)
    system = body["system"] if isinstance(body.get("system"), list) else ()
    cache_control.trim((*tools, *system, *_with_inner(blocks), body), to.profile, dropped)
    for tool in tools:
        if tool.get("type") in (None, "custom") and not schema.has_object_root(tool.get("input_schema") or {}):
            tool["input_schema"] = schema.object_root(tool.get("input_schema"))
    keys = {"tool_use": "id", "tool_result": "tool_use_id"}
    patching.call_ids(((b, keys[b["type"]], b["type"] == "tool_use") for b in blocks if b["type"] in keys), to)
    calls = [block for block in blocks if block["type"] == "tool_use"]
    patching.tool_names((*tools, *calls, body.get("tool_choice") or {}), TOOL_NAME)
    patching.tool_names(_blocks(results), TOOL_NAME, "tool_name")


def schema_slots(body: Json) -> Iterator[Slot]:
    yield from (Slot(tool, "input_schema", "tools") for tool in body.get("tools") or ())
    output = (body.get("output_config") or {}).get("format") or body.get("output_format") or {}
    yield Slot(output, "schema", "output schema", always_enforced=True)


def _set_output(body: Json, asked: Request, fitted: Request, to: Destination) -> None:
    """Write what stands in for an output schema that the model does not take."""
    if fitted.output is not asked.output:
        body.pop("output_format", None)
        config = {name: value for name, value in (body.get("output_config") or {}).items() if name != "format"}
        patching.put(body, "output_config", config or None)
    if added := patching.added_tools(asked, fitted):
        body["tools"] = [*(body.get("tools") or ()), *map(encode.tool_field, added)]
        patching.put(body, "tool_choice", encode.tool_choice_field(fitted, to.profile))
    for part in fitted.system:
        body["system"] = [*_as_blocks(body.get("system")), {"type": "text", "text": part.text}]


def _repair_history(body: Json, to: Destination, dropped: Dropped) -> None:
    entries = (entry for message in body["messages"] for entry in _entries(message))
    body["messages"] = messages = pairing.regrouped(pairing.paired(entries, _missing_result, _orphan), "content")
    blocks = _as_blocks(messages[-1].get("content")) if messages and messages[-1]["role"] == "assistant" else []
    # A turn that the vendor paused, to search or to compact, is sent back as it is.
    if not blocks or not all(block["type"] in ("text", *_THINKING) for block in blocks):
        return
    if not to.profile.prefill:
        dropped["assistant prefill"] = None
        messages.append({"role": "user", "content": CONTINUE})
    elif blocks[-1].get("text", "")[-1:].isspace():  # a prefill may not end in white space
        messages[-1]["content"] = [*blocks[:-1], {**blocks[-1], "text": blocks[-1]["text"].rstrip()}]


def _entries(message: Json) -> Iterator[Entry]:
    blocks = message["content"] if type(message.get("content")) is list else []
    if message["role"] == "assistant":
        calls = [(block.get("id") or "", block) for block in blocks if block["type"] == "tool_use"]
        yield Entry("assistant", message, calls, message=message)
    elif all(block["type"] != "tool_result" for block in blocks):
        yield Entry("other", message, message=message)
    else:
        for block in blocks:
            answers = block.get("tool_use_id") or "" if block["type"] == "tool_result" else None
            yield Entry("other" if answers is None else "result", block, answers=answers, message=message)


def _missing_result(call: Json) -> Json:
    return {"type": "tool_result", "tool_use_id": call.get("id"), "content": NO_RESULT}


def _orphan(result: Json) -> list[Json]:
    parts = patching.orphan_parts(result.get("tool_use_id"), result.get("content"), "text")
    return [part for part in _without_blank_text(parts) if part["type"] != "tool_reference"]


def _as_blocks(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _blocks(messages: Iterable[Json]) -> Iterator[Json]:
    for message in messages:
        if isinstance(message.get("content"), list):
            yield from message["content"]


def _with_inner(blocks: list[Json]) -> Iterator[Json]:
    for block in blocks:
        if block["type"] == "tool_result" and type(block.get("content")) is list:
            yield from block["content"]
        yield block


def _without_blank_text(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block["type"] != "text" or not is_blank(block["text"])]


def _without_blanks(messages: list[Json]) -> Iterator[Json]:
    """Remove blank text and empty turns, which Anthropic refuses. System messages stay: they may carry settings."""
    for message in messages:
        role, content = message["role"], message.get("content") or ""
        if role == "user" and type(content) is list:
            content = message["content"] = _without_blank_text(content)
        if role == "system" or (not is_blank(content) if isinstance(content, str) else content):
            yield message
        elif role == "user":
            yield {**message, "content": EMPTY_TURN}


def _remove_foreign(message: Json, to: Destination, memory: Memory, dropped: Dropped) -> bool:
    """Remove another model's reasoning, searches and citations from an assistant turn. True if anything changed."""
    if message["role"] != "assistant" or not isinstance(message["content"], list):
        return False
    kept = []
    # Claude's own cited answers have white space between the quotations.
    cited = any("citations" in block for block in message["content"])
    for block in message["content"]:
        if block["type"] in _THINKING:
            signature = block.get("signature" if block["type"] == "thinking" else "data") or ""
            # Some compatible hosts sign nothing; their own blocks are known by their text.
            unsigned = not signature and memory.get(block.get("thinking") or "") != to.issuer
            if unsigned or patching.is_foreign(signature, to, memory):
                own = patching.own_state(signature, to)
                kept += encode.sealed_blocks(own) if own else []
                if not own:
                    dropped[reasoning_state.FOREIGN_REASONING] = None
                continue
        elif str(block.get("id") or block.get("tool_use_id")).startswith(OUR_SEARCH):
            continue
        elif isinstance(block.get("citations"), list) and any(map(_is_our_citation, block["citations"])):
            block = {key: value for key, value in block.items() if key != "citations"}
        if block["type"] != "text" or (block["text"] if cited else block["text"].strip()):
            kept.append(block)
    changed, message["content"] = kept != message["content"], kept
    return changed


def _is_our_citation(citation: object) -> bool:
    return isinstance(citation, dict) and reasoning_state.is_envelope(str(citation.get("encrypted_index")))


def _tool_loop_lacks_thinking(messages: list[Json], changed: list[bool]) -> bool:
    """Whether an open tool loop's first assistant turn lacks the thinking that Anthropic demands with a budget."""
    opening = None
    for index in reversed(range(len(messages))):
        kinds = [block["type"] for block in _blocks([messages[index]])]
        if messages[index]["role"] == "assistant":
            opening = changed[index] or "tool_use" in kinds, kinds
        elif messages[index]["role"] == "user" and "tool_result" not in kinds:
            break
    return opening is not None and opening[0] and not any(kind in _THINKING for kind in opening[1])


def _set_thinking(body: Json, thinking: Thinking, to: Destination) -> None:
    given, setting = body.get("thinking") or {}, encode.thinking_field(thinking, to.profile)
    if setting and setting["type"] == given.get("type"):
        setting = given | {key: value for key, value in setting.items() if key != "display"}
    patching.put(body, "thinking", setting)
    config = body.get("output_config") or {}
    patching.put(config, "effort", encode.effort_field(thinking))
    patching.put(body, "output_config", config or None)
    edits = body["context_management"].get("edits") if isinstance(body.get("context_management"), dict) else None
    if isinstance(edits, list) and not thinking.on:
        # Anthropic refuses to clear thinking that is off.
        edits[:] = [e for e in edits if not (isinstance(e, dict) and str(e.get("type")).startswith("clear_thinking"))]
        if not edits:
            del body["context_management"]


def _without_attribution(system: str | list[Json]) -> str | list[Json]:
    if isinstance(system, str):
        return decode.without_attribution(system)
    texts = (block for block in system if block["type"] == "text")
    return [{**block, "text": text} for block in texts if (text := decode.without_attribution(block["text"]))]


def _without_system_role(messages: list[Json]) -> Iterator[Json]:
    for message in messages:
        content = message.get("content")
        if message["role"] != "system":
            yield message
        elif content := [b for b in content if b["type"] == "text"] if isinstance(content, list) else content:
            yield {"role": "user", "content": content}


def _load_deferred(body: Json, asked: Request) -> None:
    """Emulate tool search for hosts that lack it: declare the tools found so far, and announce them in text."""
    specs = {str(tool.get("name")): tool for tool in body.get("tools") or () if tool.get("defer_loading")}
    if specs:
        found = [specs[tool.name] for tool in asked.tools if tool.name in specs]
        body["tools"] = [tool for tool in body["tools"] if not tool.get("defer_loading")] + found
        for tool in found:
            tool.pop("defer_loading", None)
    for result in _blocks(body["messages"]):
        if result["type"] == "tool_result" and isinstance(result.get("content"), list):
            result["content"] = [
                {"type": "text", "text": decode.loaded_notice(b.get("tool_name") or "")}
                if b["type"] == "tool_reference"
                else b
                for b in result["content"]
            ]
