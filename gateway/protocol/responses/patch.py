"""Patches a client's Responses request for passthrough, changing only what the upstream needs changed."""

import re
from collections.abc import Iterator

from gateway.protocol import history, openai_shapes, pairing, patching, reasoning_state
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.errors import stored_object
from gateway.protocol.pairing import Entry
from gateway.protocol.responses import decode, encode
from gateway.protocol.responses.item_ids import OUR_ITEM, vendors_own
from gateway.protocol.schema_dialects import Slot
from gateway.protocol.types import Request
from gateway.protocol.wire import Json

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


def patch(body: Json, asked: Request, fitted: Request, to: Destination, memory: Memory, dropped: Dropped) -> None:
    patching.common(body, to, dropped)
    patching.sampling(body, asked, fitted, decode.SAMPLING)
    patching.put(body, "max_output_tokens", fitted.limit)
    body["store"] = False
    include = [body["include"]] if isinstance(body.get("include"), str) else body.get("include") or []
    if decode.ENCRYPTED_REASONING not in include and encode.may_reason(to.profile):
        body["include"] = [*include, decode.ENCRYPTED_REASONING]
    if fitted.thinking != asked.thinking:
        reasoning = (body.get("reasoning") or {}) if to.profile.thinking != () else {}
        patching.put(reasoning, "effort", fitted.thinking.effort if fitted.thinking.forms else None)
        patching.put(body, "reasoning", reasoning or None)
    _set_output(body, asked, fitted)
    items = []
    if isinstance(body.get("input"), list):
        # An asynchronous call's result comes whenever it is ready.
        unhurried = {str(item.get("call_id")) for item in body["input"] if item.get("async")}
        entries = (_entry(item, unhurried) for item in _replayable(body["input"], to, memory, dropped))
        body["input"] = items = [entry.value for entry in pairing.paired(entries, _missing_result, _orphan)]
        if items and items[-1].get("role") == "assistant" and not to.profile.prefill:
            dropped["assistant prefill"] = None
            items.append({"role": "user", "content": history.CONTINUE})
    holders = _tool_holders(body)
    if fitted.search and not asked.search:
        body["tools"] = [*(body.get("tools") or ()), encode.search_tool(fitted.search)]
    if len(holders) == 1:
        patching.no_empty_tools(body)

    tools = [tool for holder in holders for tool in holder.get("tools") or () if tool["type"] in ("function", "custom")]
    paired = [item for item in items if item.get("type") in _CALLS or item.get("type") in _OUTPUTS]
    calls = (item for item in paired if item["type"] == "function_call")
    patching.functions((tool for tool in tools if tool["type"] == "function"), calls)
    outputs = (item for item in paired if item["type"] in _OUTPUTS)
    patching.result_media(outputs, "output", {"input_image": "image"}, "input_text", to, dropped)
    earlier = (item for item in items[:-1] if item.get("role") == "user")
    patching.result_media(earlier, "content", {"input_image": "image"}, "input_text", to, dropped)
    patching.call_ids(((item, "call_id", item["type"] in _CALLS) for item in paired), to)
    named = tools + [item for item in paired if item["type"] in _CALLS]
    if isinstance(choice := body.get("tool_choice"), dict):
        named += (choice.get("tools") or ()) if choice["type"] == "allowed_tools" else [choice]
    patching.tool_names((holder for holder in named if not holder.get("namespace")), TOOL_NAME)


def schema_slots(body: Json) -> Iterator[Slot]:
    pending = [tool for holder in _tool_holders(body) for tool in holder.get("tools") or ()]
    for tool in pending:
        if tool["type"] == "namespace":
            pending += tool.get("tools") or ()
        elif tool["type"] == "function":
            yield Slot(tool, "parameters", "tools")
    yield Slot((body.get("text") or {}).get("format") or {}, "schema", "output schema")


def _tool_holders(body: Json) -> list[Json]:
    items = body["input"] if type(body.get("input")) is list else ()
    return [body, *(item for item in items if item.get("type") in ("additional_tools", "tool_search_output"))]


def _set_output(body: Json, asked: Request, fitted: Request) -> None:
    """Write what stands in for an output format that the model does not take."""
    if fitted.output is not asked.output:
        patching.put(body["text"], "format", openai_shapes.write_format(fitted.output))
        patching.put(body, "text", body["text"] or None)
    if added := patching.added_tools(asked, fitted):
        body["tools"] = [*(body.get("tools") or ()), *map(encode.tool_field, added)]
        patching.put(body, "tool_choice", encode.tool_choice_field(fitted))
    # JSON mode needs the word "JSON" in `input`; it does not count in `instructions`.
    for part in patching.json_reminder(fitted, asked.messages[bool(body.get("instructions")) :]):
        given = [{"role": "user", "content": body["input"]}] if type(body.get("input")) is str else body.get("input")
        body["input"] = [{"role": "developer", "content": part.text}, *(given or ())]
    for part in fitted.system:
        body["instructions"] = f"{body.get('instructions') or ''}\n\n{part.text}".lstrip()


def _entry(item: Json, unhurried: set[str]) -> Entry:
    kind, is_due = item.get("type") or "", str(item.get("call_id")) not in unhurried
    if kind in _CALLS and is_due:
        return Entry("assistant", item, [(item["call_id"], item)])
    if kind in _OUTPUTS and is_due:
        return Entry("result", item, answers=item.get("call_id") or "")
    if item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call"):
        return Entry("assistant", item)
    return Entry("result" if kind.endswith("_output") else "other", item)


def _missing_result(call: Json) -> Json:
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": history.NO_RESULT}


def _orphan(result: Json) -> list[Json]:
    parts = patching.orphan_parts(result.get("call_id"), result["output"], "input_text")
    return [{"type": "message", "role": "user", "content": parts}]


def _replayable(items: list[Json], to: Destination, memory: Memory, dropped: Dropped) -> Iterator[Json]:
    """Leave out reasoning that this upstream cannot read, and item ids that it would fail to find."""
    orphaned = False  # the item follows reasoning that was left out, to which its id is tied
    for item in items:
        kind, ours = item.get("type"), OUR_ITEM in str(item.get("id"))
        if type(item.get("id")) is str:
            item["id"] = vendors_own(item["id"])
        if kind == "reasoning":
            state, is_plain = item.get("encrypted_content") or "", item.get("content") and to.profile.plain_reasoning
            if own := patching.own_state(state, to):
                yield from filter(None, [encode.sealed_item(own)])
            elif patching.is_foreign(state, to, memory) or not (state or (is_plain and not ours)):
                dropped[reasoning_state.FOREIGN_REASONING], orphaned = None, True
            else:
                unwanted = "id" if not state else "content" if item.get("content") and not is_plain else None
                yield {key: value for key, value in item.items() if key != unwanted}
            continue
        if kind == "code_interpreter_call" and item.get("container_id"):
            raise stored_object("input.container_id")  # the vendor would go on in that container
        if item.get("role") == "developer" and not to.profile.developer_role:
            item["role"] = "system"
        if kind == "web_search_call" and (ours or orphaned):
            continue
        if item.get("role") == "user" or kind in _OUTPUTS:
            orphaned = False
        if ours or orphaned:
            item.pop("id", None)
        yield item
