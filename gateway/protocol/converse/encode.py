"""Encodes the neutral form as a Converse request. The model and the choice to stream travel in the URL."""

import re
from collections.abc import Iterator
from itertools import count

from gateway.protocol import schema, schema_dialects, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.history import EMPTY_TURN, is_blank
from gateway.protocol.profiles import Profile
from gateway.protocol.schema_dialects import DIALECTS, Slot
from gateway.protocol.types import Call, Media, Message, Part, Reasoning, Request, Result, Text, Thinking, Tool
from gateway.protocol.wire import Json, present

_RESULTS_READ = "I have the results."
_MEDIA_FORMATS = {"jpg": "jpeg", "quicktime": "mov", "x-matroska": "mkv", "x-flv": "flv", "3gpp": "three_gp"}


def encode(request: Request, to: Destination, dropped: Dropped) -> Json:
    profile, sampling = to.profile, request.sampling
    tools = _tool_config(request, profile, dropped)
    system = [block for part in request.system for block in ({"text": part.text}, *_cache_point(part.cache))]
    output = None
    if request.output and request.output.schema is not None:
        holder = {"schema": request.output.schema}  # it travels as text, so it is fitted before the body is made
        schema_dialects.fit([Slot(holder, "schema", "output schema", True)], DIALECTS[profile.schemas], dropped)
        text = wire.to_text(holder["schema"])
        named = present(name=request.output.name, description=request.output.description or None, schema=text)
        output = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": named}}}
    inference = present(
        maxTokens=request.limit,
        temperature=sampling.get("temperature"),
        topP=sampling.get("top_p"),
        stopSequences=list(request.stop) or None,
    )
    additional = _thinking(request.thinking, profile) | present(top_k=sampling.get("top_k"))
    return present(
        system=system or None,
        messages=_Conversation(profile, has_tools=tools is not None).messages(request.messages),
        inferenceConfig=inference or None,
        toolConfig=tools,
        outputConfig=output,
        additionalModelRequestFields=additional or None,
    )


def _thinking(thinking: Thinking, profile: Profile) -> Json:
    """The thinking fields of the model's maker. Converse has none of its own, and hands these on to the model."""
    if not thinking.forms:
        return {}
    if "level" in thinking.forms:
        level = {"type": "enabled", "maxReasoningEffort": thinking.effort or "medium"}
        return {"reasoningConfig": level} if thinking.on else {}
    if {"budget", "adaptive"}.isdisjoint(profile.thinking or ()):
        return present(reasoning_effort=thinking.effort)
    if thinking.on is False:
        return {"thinking": {"type": profile.thinking_off}}
    fields: Json = {"output_config": {"effort": thinking.effort}} if thinking.effort and not thinking.budget else {}
    if thinking.budget:
        fields["thinking"] = {"type": "enabled", "budget_tokens": thinking.budget}
    elif "adaptive" in thinking.forms:
        fields["thinking"] = {"type": "adaptive", "display": "omitted" if thinking.visible is False else "summarized"}
    return fields


class _Conversation:
    """Encodes one request's messages. Without declared tools, calls and results are refused, so they become text."""

    def __init__(self, profile: Profile, *, has_tools: bool) -> None:
        self._profile, self._has_tools = profile, has_tools
        self._documents = count(1)

    def messages(self, messages: tuple[Message, ...]) -> list[Json]:
        turns: list[Json] = []
        for role, content in (turn for message in messages for turn in self._turns(message)):
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += content
            else:
                turns.append({"role": role, "content": content})
        last = turns[-1]["content"][-1]
        if turns[-1]["role"] == "assistant" and "text" in last:
            last["text"] = last["text"].rstrip()  # a prefill may not end in white space
        return turns

    def _turns(self, message: Message) -> Iterator[tuple[str, list[Json]]]:
        results = [part for part in message.parts if type(part) is Result]
        others: list[Part] = [part for part in message.parts if type(part) is not Result]
        if not (self._has_tools and self._profile.media_in_results):
            others[:0] = [inner for result in results for inner in result.parts if type(inner) is Media]
        if results:
            yield "user", [block for result in results for block in self._blocks(result)]
        if results and others and self._has_tools and self._profile.results_alone:
            yield "assistant", [{"text": _RESULTS_READ}]
        content = [block for part in others for block in self._blocks(part)]
        if any("document" in block for block in content) and not any("text" in block for block in content):
            content.append({"text": EMPTY_TURN})  # a document is refused without text beside it
        if content:
            yield "assistant" if message.role == "assistant" else "user", content

    def _blocks(self, part: Part) -> list[Json]:
        if isinstance(part, Reasoning):
            return _reasoning(part.seal.data) if part.seal else []
        if isinstance(part, Call):
            use = {"toolUseId": part.id, "name": part.name, "input": wire.to_object(part.arguments) or {}}
            block = {"toolUse": use} if self._has_tools else {"text": f"[Called {part.name} with {part.arguments}]"}
        else:
            block = self._result(part) if isinstance(part, Result) else self._shown(part)
        return [block, *_cache_point(part.cache)]

    def _result(self, result: Result) -> Json:
        kept = [part for part in result.parts if not (type(part) is Text and is_blank(part.text))]
        if not self._has_tools:
            heading = "[The tool's error]" if result.error else "[The tool's result]"
            return {"text": "\n".join([heading, *(part.text for part in kept if type(part) is Text)])}
        content = [self._shown(part) for part in kept if type(part) is Text or self._profile.media_in_results]
        has_status = result.error and self._profile.result_status
        if result.error and not has_status:
            content.insert(0, {"text": "Error:"})
        status = "error" if has_status else None
        return {"toolResult": present(toolUseId=result.id, content=content or [{"text": EMPTY_TURN}], status=status)}

    def _shown(self, part: Text | Media) -> Json:
        if isinstance(part, Text):
            return {"text": part.text}
        subtype = part.mime.partition("/")[2].partition(";")[0].lower()
        media = {"format": _MEDIA_FORMATS.get(subtype, subtype), "source": {"bytes": part.data}}
        if part.kind != "pdf":
            return {part.kind: media}
        # A name may hold few kinds of character, and no two documents may share one.
        words = re.findall(r"[A-Za-z0-9-]+", part.name[:150]) or ["document"]
        return {"document": {**media, "name": f"{' '.join(words)} ({next(self._documents)})"}}


def _reasoning(state: Json) -> list[Json]:
    """The block of a reasoning state. It has been through a client's hands, so its shape is checked."""
    match state:
        case {"text": str(text), "signature": str(signature)}:
            return [{"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}]
        case {"redacted": str(data)}:
            return [{"reasoningContent": {"redactedContent": data}}]
    return []


def _cache_point(mark: str) -> list[Json]:
    return [{"cachePoint": present(type="default", ttl=mark if mark == "1h" else None)}] if mark else []


def _tool_config(request: Request, profile: Profile, dropped: Dropped) -> Json | None:
    """The request's `toolConfig`. None if no tool may be called, since Converse has no choice that says so."""
    choice = request.tool_choice
    if not request.tools or (choice and choice.mode == "none"):
        return None
    if request.parallel_calls is False:
        dropped["parallel_tool_calls"] = None
    tools: list[Json] = []
    for tool in request.tools:
        tools += [_tool(tool, profile, dropped), *_cache_point(tool.cache if profile.tool_cache_marks else "")]
    if choice and choice.mode == "required":
        return {"tools": tools, "toolChoice": {"tool": {"name": choice.names[0]}} if choice.names else {"any": {}}}
    return {"tools": tools}


def _tool(tool: Tool, profile: Profile, dropped: Dropped) -> Json:
    strict = bool(tool.strict and profile.output_schema)  # one feature of the host enforces both
    holder = {"json": schema.object_root(tool.schema), "strict": strict}
    schema_dialects.fit([Slot(holder, "json", "tools")], DIALECTS[profile.schemas], dropped)
    if tool.strict and not strict:
        dropped["tools.strict"] = None
    spec = present(
        name=tool.name,
        description=None if is_blank(tool.description) else tool.description,
        inputSchema={"json": holder["json"]},
        strict=holder["strict"] or None,
    )
    return {"toolSpec": spec}
