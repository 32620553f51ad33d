"""Patches a client's Gemini request for passthrough, changing only what the upstream needs changed."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.protocol import patching, reasoning_state
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.gemini import decode, encode
from gateway.protocol.history import EMPTY_TURN
from gateway.protocol.names import legal_name
from gateway.protocol.types import Request
from gateway.protocol.wire import Json

TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")


def patch(body: Json, asked: Request, fitted: Request, to: Destination, memory: Memory, dropped: Dropped) -> None:
    patching.common(body, to, dropped)
    for name in ("model", "stream"):
        body.pop(name, None)  # it travels in the URL
    config = _get(body, "generationConfig") or {}
    patching.sampling(config, asked, fitted, {name: _key(config, key) for name, key in decode.SAMPLING.items()})
    patching.stop(config, _key(config, "stopSequences"), asked, fitted)
    patching.put(config, _key(config, "maxOutputTokens"), fitted.limit)
    if fitted.thinking != asked.thinking:
        thinking = encode.thinking_config(fitted.thinking) or {}
        patching.put(thinking, "includeThoughts", asked.thinking.visible if fitted.thinking.on else None)
        patching.put(config, _key(config, "thinkingConfig"), thinking or None)
    if config:
        body[_key(body, "generationConfig")] = config
    if fitted.search and not asked.search:
        body["tools"] = [*_list(body, "tools"), {"googleSearch": {}}]
        if asked.tools:
            tool_config = body[_key(body, "toolConfig")] = _get(body, "toolConfig") or {}
            tool_config[_key(tool_config, "includeServerSideToolInvocations")] = True
    _repair_signatures(body, to, memory, dropped)
    _remove_blanks(body)

    specs = [spec for group in _list(body, "tools") for spec in _list(group, "functionDeclarations")]
    if not specs:
        _remove_tool_choice(body)
    if to.profile.schemas == "openapi":
        for spec in specs:
            if given := spec.pop(_key(spec, "parametersJsonSchema"), None):
                spec |= encode.parameters_field(given, to.profile)
    slots = list(_id_slots(body))
    patching.call_ids((slot for slot in slots if slot[0].get("id")), to)
    patching.tool_names((*specs, *(holder for holder, _, _ in slots)), TOOL_NAME)
    if specs and asked.tool_choice and asked.tool_choice.names:
        calling = _get(_get(body, "toolConfig") or {}, "functionCallingConfig") or {}
        allowed = [legal_name(name, TOOL_NAME) for name in asked.tool_choice.names]
        calling[_key(calling, "allowedFunctionNames")] = allowed


def _repair_signatures(body: Json, to: Destination, memory: Memory, dropped: Dropped) -> None:
    step_has_call = False
    for content in _list(body, "contents"):
        if not decode.is_model(content):
            step_has_call = False
            continue
        for part in _list(content, "parts"):
            key = _key(part, "thoughtSignature")
            if part.get(key) and patching.is_foreign(decode.standard_base64(part[key]), to, memory):
                patching.put(part, key, _own_signature(part[key], to))
                if key not in part:
                    dropped[reasoning_state.FOREIGN_REASONING] = None
                    if part.get("thought"):
                        part.clear()
            if _get(part, "functionCall") and not step_has_call:
                step_has_call = True
                if to.profile.call_signatures and not part.get(key):
                    part[key] = encode.UNSIGNED


def _remove_blanks(body: Json) -> None:
    """Remove empty parts and turns. Google refuses an empty turn, yet sends one when thinking uses up the limit."""
    contents = _list(body, "contents")
    for content in contents:
        content["parts"] = [part for part in _list(content, "parts") if any(part.values())]
    body["contents"] = [content for content in contents if content["parts"]] or [{"parts": [{"text": EMPTY_TURN}]}]


def _remove_tool_choice(body: Json) -> None:
    """Remove the function-calling settings, which Google refuses when no function is declared."""
    groups = [g for g in _list(body, "tools") if g.keys() != {_key(g, "functionDeclarations")} and g]
    patching.put(body, "tools", groups or None)
    config = _get(body, "toolConfig") or {}
    config.pop(_key(config, "functionCallingConfig"), None)
    patching.put(body, _key(body, "toolConfig"), config or None)


def _own_signature(envelope: str, to: Destination) -> str | None:
    found = (
        reasoning_state.states_in(reasoning_state.unpack(envelope))
        if reasoning_state.is_envelope(envelope) and not to.drop_reasoning
        else []
    )
    signature = next((state.data.get("signature") for state in reversed(found) if state.issuer == to.issuer), None)
    return signature if isinstance(signature, str) else None


def _id_slots(body: Json) -> Iterator[tuple[Json, str, bool]]:
    for content in _list(body, "contents"):
        is_call = decode.is_model(content)
        for part in _list(content, "parts"):
            if holder := _get(part, "functionCall" if is_call else "functionResponse"):
                yield holder, "id", is_call


def _key(obj: Json, name: str) -> str:
    """The spelling of a field that the client used."""
    if name in obj or "_" not in "".join(obj):
        return name
    return next((key for key in obj if len(key) < 64 and decode.camel_key(key) == name), name)


def _get(obj: Json, name: str) -> Json | None:
    value = obj.get(_key(obj, name))
    return value if isinstance(value, dict) else None


def _list(obj: Json, name: str) -> list[Any]:
    value = obj.get(_key(obj, name)) or []
    return [value] if isinstance(value, dict) else value
