"""Encodes the neutral form as a Chat request for an upstream."""

from collections.abc import Iterable, Iterator, Sequence

from gateway.protocol import cache_control, media_output, openai_shapes, rewriting, schema, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.profiles import Profile
from gateway.protocol.types import Call, Media, Message, Part, Reasoning, Request, Result, Shown, Text, Thinking, Tool
from gateway.protocol.wire import Json, present

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_details", "extra_content")
SEE_BELOW, ATTACHED = "(see the attachment below)", "Attached to the result of tool call {}:"
_AUDIO_FORMATS = {"audio/mpeg": "mp3", "audio/x-wav": "wav", "audio/wave": "wav"}
_UNSIGNED_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def encode(request: Request, to: Destination, dropped: Dropped) -> Json:
    profile = to.profile
    system = request.system + openai_shapes.json_reminder(request, request.system + request.messages[0].parts)
    messages = [{"role": "system", "content": _content(system, profile)}] if system else []
    for message in request.messages:
        messages += _messages(message, profile, bool(request.tools))
    mark_prefill(messages[-1], profile)
    body: Json = {"model": to.model, "messages": messages}
    if request.tools:
        body["tools"] = [tool_field(tool) for tool in request.tools]
        body |= present(tool_choice=tool_choice_field(request), parallel_tool_calls=request.parallel_calls)
    if request.search:
        body["web_search_options"] = {}
    if request.limit is not None:
        body[profile.limit_field or "max_tokens"] = request.limit
    body |= {profile.seed_field if name == "seed" else name: value for name, value in request.sampling.items()}
    output = openai_shapes.write_format(request.output, "json_schema")
    body |= present(stop=list(request.stop) or None, response_format=output)
    body |= _output_media(request, dropped)
    body |= thinking_fields(request.thinking)
    body |= present(verbosity=request.verbosity, prompt_cache_key=request.cache_key)
    if request.stream:
        body["stream"] = True
        if to.ask_usage:
            body["stream_options"] = {"include_usage": True}
    return body


def mark_prefill(last: Json, profile: Profile) -> None:
    """Mark a last message of the assistant's as one to be continued, where the host refuses it unmarked."""
    if profile.prefill_field and last["role"] == "assistant":
        last.setdefault(profile.prefill_field, True)


def _output_media(request: Request, dropped: Dropped) -> Json:
    if "audio" not in request.modalities:
        shape = present(
            aspect_ratio=request.drawing.aspect_ratio or None, image_size=request.drawing.resolution or None
        )
        return present(modalities=list(request.modalities) or None, image_config=shape or None)
    voice = request.speech.voice.lower()
    if voice and voice not in media_output.OPENAI_VOICES:
        voice, dropped["voice"] = "", None
    audio = {"voice": voice or media_output.OPENAI_VOICES[0], "format": request.speech.encoding}
    return {"modalities": list(dict.fromkeys(("text", *request.modalities))), "audio": audio}  # never without text


def thinking_fields(thinking: Thinking) -> Json:
    if thinking.on is None:
        return {}
    if "openrouter" in thinking.forms:
        amount = present(max_tokens=thinking.budget, effort=thinking.effort) if thinking.on else {}
        return {"reasoning": amount or {"enabled": thinking.on}}
    written: Json = {}
    if "switch" in thinking.forms:
        written["thinking"] = {"type": "enabled" if thinking.on else "disabled"}
    if "enable_thinking" in thinking.forms:
        written |= present(enable_thinking=thinking.on, thinking_budget=thinking.budget)
    elif "budget" in thinking.forms:
        written |= present(thinking_budget=thinking.budget)
    if "effort" in thinking.forms and thinking.effort:
        written["reasoning_effort"] = thinking.effort
    return written


def add_reasoning(message: Json, parts: Iterable[Part], profile: Profile, has_tools: bool) -> None:
    """Give an assistant message the reasoning state that it lacks, in the fields in which it was issued."""
    pieces: dict[str, list] = {}
    texts = []
    calls = message.get("tool_calls") or []
    position = 0
    for part in parts:
        if isinstance(part, Call):
            position += 1
        elif isinstance(part, Reasoning) and not part.seal:
            texts.append(part.text)
        elif isinstance(part, Reasoning) and part.seal:
            for name, value in part.seal.data.items():
                if name == "call" and position < len(calls):
                    calls[position].setdefault("extra_content", value)
                elif name == rewriting.TAGGED and calls and type(message.get("content") or "") is str:
                    message["content"] = f"{value}{message.get('content') or ''}"  # a tool loop goes on from it
                elif name in REASONING_FIELDS:
                    pieces.setdefault(name, []).append(value)
    state, plain_text = {name: _joined(values) for name, values in pieces.items()}, "".join(texts)
    if profile.reasoning_field == "":
        state = {name: value for name, value in state.items() if not isinstance(value, str)}
    message.update((name, value) for name, value in state.items() if not message.get(name))
    field = profile.reasoning_field
    placeholder = " " if profile.reasoning_required and has_tools else ""
    if field and not message.get(field) and not state and (plain_text or placeholder):
        message[field] = plain_text or placeholder
    if profile.call_signatures and calls and "extra_content" not in message:
        calls[0].setdefault("extra_content", _UNSIGNED_CALL)


def _joined(values: list) -> object:
    if all(isinstance(value, str) for value in values):
        return "".join(values)
    return [item for value in values for item in value] if all(type(v) is list for v in values) else values[-1]


def _messages(message: Message, profile: Profile, has_tools: bool) -> Iterator[Json]:
    if message.role == "assistant":
        yield _assistant(message, profile, has_tools)
        return
    shown: list[Shown] = []
    for part in message.parts:
        if isinstance(part, Result):
            # A tool message holds text only, so its media follow in the user's turn.
            media = [inner for inner in part.parts if isinstance(inner, Media)]
            text = openai_shapes.result_text(part) or (SEE_BELOW if media else "(no output)")
            yield {"role": "tool", "tool_call_id": part.id, "content": _content([Text(text, part.cache)], profile)}
            if media:
                shown += [Text(ATTACHED.format(part.id)), *media]
        elif isinstance(part, Shown):
            shown.append(part)
    if shown:
        yield {"role": message.role, "content": _content(shown, profile)}


def _assistant(message: Message, profile: Profile, has_tools: bool) -> Json:
    texts = [part for part in message.parts if type(part) is Text]
    encoded: Json = {"role": "assistant", "content": _content(texts, profile) if texts else None}
    if calls := [part for part in message.parts if type(part) is Call]:
        encoded["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": _arguments(call)}}
            for call in calls
        ]
    if images := [_part(part) for part in message.parts if type(part) is Media]:
        encoded |= {"content": encoded["content"] or "", "images": images}
    if profile.reasoning_required or profile.call_signatures or len(texts) + len(calls) < len(message.parts):
        add_reasoning(encoded, message.parts, profile, has_tools)
    return encoded


def _arguments(call: Call) -> str:
    # Many hosts parse the arguments to fill a chat template, and fail on a call that was cut off.
    return call.arguments if wire.to_object(call.arguments) is not None else "{}"


def _content(parts: Sequence[Shown], profile: Profile) -> str | list[Json]:
    """Encode message content, as a plain string where possible, since every host takes that."""
    texts = [part.text for part in parts if type(part) is Text]
    if not profile.cache_marks:
        return "\n\n".join(texts) if len(texts) == len(parts) else [_part(part) for part in parts]
    return [cache_control.written(_part(part), part.cache) for part in parts]


def _part(part: Shown) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.kind == "image":
        detail = "high" if part.detail == "original" else part.detail or None
        return {"type": "image_url", "image_url": present(url=part.link, detail=detail)}
    if part.kind == "audio":
        encoding = _AUDIO_FORMATS.get(part.mime) or part.mime.partition("/")[2]
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": encoding}}
    return {"type": "file", "file": {"filename": openai_shapes.file_name(part), "file_data": part.link}}


def tool_field(tool: Tool) -> Json:
    spec = present(
        name=tool.name,
        description=tool.description or None,
        parameters=schema.object_root(tool.schema),
        strict=tool.strict or None,
    )
    return {"type": "function", "function": spec}


def tool_choice_field(request: Request) -> str | Json | None:
    choice = request.tool_choice
    if choice is None or choice.mode == "hosted":
        return None
    return {"type": "function", "function": {"name": choice.names[0]}} if choice.names else choice.mode
