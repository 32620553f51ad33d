"""Patches a client's Responses request for passthrough, changing only what the upstream needs changed."""

import re
from collections.abc import Iterator

from gateway.protocol import patching, reasoning_state
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.errors import stored_object
from gateway.protocol.responses import decode, encode
from gateway.protocol.responses.write import OUR_ITEM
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
    if encode.ENCRYPTED_REASONING not in include and to.profile.thinking != ():
        body["include"] = [*include, encode.ENCRYPTED_REASONING]
    if fitted.thinking != asked.thinking:
        reasoning = (body.get("reasoning") or {}) if to.profile.thinking != () else {}
        patching.put(reasoning, "effort", fitted.thinking.effort if fitted.thinking.forms else None)
        patching.put(body, "reasoning", reasoning or None)
    items = []
    if isinstance(body.get("input"), list):
        body["input"] = items = list(_replayable(body["input"], to, memory, dropped))
    holders = [body, *(item for item in items if item.get("type") in ("additional_tools", "tool_search_output"))]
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
    patching.call_ids(((item, "call_id", item["type"] in _CALLS) for item in paired), to)
    named = tools + [item for item in paired if item["type"] in _CALLS]
    if isinstance(choice := body.get("tool_choice"), dict):
        named += (choice.get("tools") or ()) if choice["type"] == "allowed_tools" else [choice]
    patching.tool_names((holder for holder in named if not holder.get("namespace")), TOOL_NAME)


def _replayable(items: list[Json], to: Destination, memory: Memory, dropped: Dropped) -> Iterator[Json]:
    """Leave out reasoning that this upstream cannot read, and item ids that it would fail to find."""
    orphaned = False  # the item follows reasoning that was left out, to which its id is tied
    for item in items:
        kind, ours = item.get("type"), OUR_ITEM in str(item.get("id"))
        if kind == "reasoning":
            state = item.get("encrypted_content") or ""
            if own := patching.own_state(state, to):
                yield from filter(None, [encode.sealed_item(own)])
            elif patching.is_foreign(state, to, memory) or not (state or (item.get("content") and not ours)):
                dropped[reasoning_state.FOREIGN_REASONING], orphaned = None, True
            else:
                yield item if state else {key: value for key, value in item.items() if key != "id"}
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
