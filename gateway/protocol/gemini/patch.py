"""Patches a client's Gemini request for passthrough, changing only what the upstream needs changed."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.protocol import pairing, patching, reasoning_state, schema, wire
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.gemini import decode, encode
from gateway.protocol.history import CONTINUE, EMPTY_TURN, NO_CALL, NO_RESULT
from gateway.protocol.names import legal_name
from gateway.protocol.pairing import Entry
from gateway.protocol.schema_dialects import Slot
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
    if not encode.is_seed(fitted.sampling.get("seed", 0)):
        dropped["seed"] = None
        del config["seed"]
    _set_output(body, config, asked, fitted, to)
    if config:
        body[_key(body, "generationConfig")] = config
    if fitted.search and not asked.search:
        body["tools"] = [*_list(body, "tools"), {"googleSearch": {}}]
        if asked.tools:
            tool_config = body[_key(body, "toolConfig")] = _get(body, "toolConfig") or {}
            tool_config[_key(tool_config, "includeServerSideToolInvocations")] = True
    _repair_signatures(body, to, memory, dropped)
    _remove_blanks(body)
    _repair_history(body, to, dropped)

    specs = _declarations(body)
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


def schema_slots(body: Json) -> Iterator[Slot]:
    yield from (Slot(spec, _key(spec, "parametersJsonSchema"), "tools") for spec in _declarations(body))
    config = _get(body, "generationConfig") or {}
    yield Slot(config, _key(config, "responseJsonSchema"), "output schema", always_enforced=True)


def _declarations(body: Json) -> list[Json]:
    return [spec for group in _list(body, "tools") for spec in _list(group, "functionDeclarations")]


def _set_output(body: Json, config: Json, asked: Request, fitted: Request, to: Destination) -> None:
    """Write the output schema as the host takes it, or what stands in for it."""
    if fitted.output is not asked.output:
        for name in ("responseJsonSchema", "responseSchema", "responseFormat", "responseMimeType"):
            config.pop(_key(config, name), None)
        patching.put(config, "responseMimeType", "application/json" if fitted.output else None)
    elif to.profile.schemas == "openapi" and (given := config.pop(_key(config, "responseJsonSchema"), None)):
        config["responseSchema"] = schema.to_openapi(given)
    if added := patching.added_tools(asked, fitted):
        declared = [encode.declaration(tool, to.profile) for tool in added]
        body["tools"] = [*_list(body, "tools"), {"functionDeclarations": declared}]
        tool_config = body[_key(body, "toolConfig")] = _get(body, "toolConfig") or {}
        patching.put(tool_config, _key(tool_config, "functionCallingConfig"), encode.calling_config(fitted))
    for part in fitted.system:
        key = _key(body, "systemInstruction")
        given = {"parts": [{"text": body[key]}]} if type(body.get(key)) is str else _get(body, key) or {}
        body[key] = {**given, "parts": [*_list(given, "parts"), {"text": part.text}]}


def _repair_history(body: Json, to: Destination, dropped: Dropped) -> None:
    # Older models give their calls no ids, and some clients leave the ids out of the results.
    key = "id" if all(holder.get("id") for holder, _, _ in _id_slots(body)) else "name"
    entries = (entry for content in body["contents"] for entry in _entries(content, key))
    contents = pairing.regrouped(pairing.paired(entries, _missing_result, _orphan), "parts")
    body["contents"] = contents = contents if to.profile.media_in_results else list(_with_media_moved(contents))
    if decode.is_model(contents[-1]) and not to.profile.prefill and _key(body, "continuationToken") not in body:
        dropped["assistant prefill"] = None
        contents.append({"role": "user", "parts": [{"text": CONTINUE}]})


def _entries(content: Json, key: str) -> Iterator[Entry]:
    if decode.is_model(content):
        calls = (call for part in content["parts"] if (call := _get(part, "functionCall")))
        yield Entry("assistant", content, [(str(call.get(key)), call) for call in calls], message=content)
        return
    for part in content["parts"]:
        if result := _get(part, "functionResponse"):
            yield Entry("result", part, answers=str(result.get(key)), message=content)
        else:
            yield Entry("other", part, message=content)


def _missing_result(call: Json) -> Json:
    return {"functionResponse": wire.present(id=call.get("id"), name=call["name"], response={"output": NO_RESULT})}


def _orphan(part: Json) -> list[Json]:
    result = _get(part, "functionResponse") or {}
    response = _get(result, "response") or {}
    text = response["output"] if type(response.get("output")) is str and len(response) == 1 else wire.to_text(response)
    heading = NO_CALL.format(result.get("id") or result.get("name"))
    return [{"text": f"{heading}\n\n{text}"}, *_list(result, "parts")]


def _with_media_moved(contents: list[Json]) -> Iterator[Json]:
    """Move the media inside results to a user's turn after them."""
    for content in contents:
        yield content
        shown: list[Json] = []
        for result in filter(None, (_get(part, "functionResponse") for part in content["parts"])):
            if media := _list(result, "parts"):
                shown += [{"text": encode.ATTACHED.format(result.get("name"))}, *media]
                del result["parts"]
        if shown:
            yield {"role": "user", "parts": shown}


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
            elif encode.signs_images(to.profile) and _get(part, "inlineData") and not part.get(key):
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
