"""Repairs a conversation so that the upstream model accepts it: turn order, tool calls, reasoning and media.

The result depends only on the arguments, and a turn's repair never depends on later turns. That keeps prompt caches and
reasoning signatures valid as the conversation grows.
"""

import base64
from collections import deque
from itertools import pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gateway.protocol import cache_control, media_types, wire
from gateway.protocol.codec import Codec, Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import invalid
from gateway.protocol.names import ToolNames, UpstreamIds
from gateway.protocol.reasoning_state import FOREIGN_REASONING
from gateway.protocol.stored_objects import is_web_address
from gateway.protocol.types import Call, Media, Message, Part, Reasoning, Request, Result, Text, Tool, ToolChoice

NO_RESULT = "No result was recorded for this call."
NO_CALL = "Result of the earlier tool call {}:"
EMPTY_TURN = "(no content)"
CONTINUE = "Continue."
LEFT_OUT = "[{} left out: this model cannot read it]"
MADE_IMAGE, MADE_IMAGES = "[an image]", "What you drew in your last turn:"
_MISSING_RESULT = (Text(NO_RESULT),)


class _Turn(Struct):
    role: Literal["system", "user", "assistant"]
    parts: list[Part]
    results: list[Result] = []  # of an assistant turn: one for each call, in order


def repair(
    request: Request, to: Destination, codec: Codec, names: ToolNames, dropped: Dropped, *, aside: bool = False
) -> Request:
    """Return the request with a conversation that the destination accepts.

    Afterwards the leading instructions are in `system`, no turn is empty, each call has a legal id and name, and the
    user turn after a call begins with its result.

    `aside` means that the gateway itself added the last message, as it does for compaction. That message is not merged
    into another turn, so everything before it is encoded exactly as it would be without it.
    """
    given, ours = (request.messages[:-1], request.messages[-1:]) if aside else (request.messages, ())
    leading = next((i for i, message in enumerate(given) if message.role != "system"), 0)
    system = [part for message in given[:leading] for part in message.parts]
    turns = _merge_turns(_pair_calls_and_results(given[leading:], to, names, dropped))
    if "image" in to.profile.inputs and not _takes_own_images(to, codec):
        _show_made_images(turns)
    # Media that the model cannot take is an error only in the user's newest turn. Elsewhere it would lock the
    # user out of the conversation.
    newest = next((turn for turn in reversed(turns) if turn.role != "system" and not aside), None)
    messages = [_message(turn, to, codec, dropped, turn is newest) for turn in turns]
    if not messages or (codec.opens_with_user and messages[0].role != "user"):
        messages.insert(0, Message("user", (Text(EMPTY_TURN),)))
    if messages[-1].role == "assistant" and not to.profile.prefill and not aside:
        dropped["assistant prefill"] = None
        messages.append(Message("user", (Text(CONTINUE),)))
    tools, choice = _tools(request, names)
    request = replace(
        request,
        system=tuple(part for part in system if isinstance(part, Text) and part.text.strip()),
        messages=tuple(messages),
        tools=tools,
        tool_choice=choice,
    )
    if any(isinstance(part, Media) for part in system):
        dropped["system attachment"] = None
    request = cache_control.place(request, to.profile, dropped)
    return replace(request, messages=request.messages + ours) if aside else request


def is_blank(text: str) -> bool:
    return not text or text.isspace()  # unlike strip, it copies nothing


def _pair_calls_and_results(
    messages: tuple[Message, ...], to: Destination, names: ToolNames, dropped: Dropped
) -> list[_Turn]:
    """Group messages into turns, and move each result to the nearest earlier call with its id."""
    ids = UpstreamIds(to.profile.call_ids)
    turns: list[_Turn] = []
    waiting: dict[str, deque[tuple[_Turn, int]]] = {}
    for message in messages:
        role = "user" if message.role == "system" and not to.profile.late_system else message.role
        if not turns or turns[-1].role != role:
            turns.append(_Turn(role, []))
        turn = turns[-1]
        kept_state = has_bare_reasoning = False
        for part in message.parts:
            if type(part) is Text:
                if part.text and not part.text.isspace():
                    turn.parts.append(part)
            elif type(part) is Call:
                queue = waiting.get(part.id)
                if not queue or queue[0][0] is not turn:
                    queue = waiting[part.id] = deque()
                queue.append((turn, len(turn.results)))
                call_id, name = ids.assign(part.id), names.upstream(part.name, part.namespace)
                turn.parts.append(
                    Call(call_id, name, wire.well_formed(part.arguments.strip()) or "{}", cache=part.cache)
                )
                turn.results.append(Result(call_id, _MISSING_RESULT))
            elif type(part) is Result:
                if queue := waiting.get(part.id):
                    caller, index = queue.popleft()
                    caller.results[index] = Result(caller.results[index].id, part.parts, part.error, part.cache)
                else:
                    turn.parts.append(Text(NO_CALL.format(part.id)))
                    turn.parts += [inner for inner in part.parts if isinstance(inner, Media) or inner.text.strip()]
            elif type(part) is not Reasoning or (part.seal and part.seal.issuer == to.issuer and not to.drop_reasoning):
                turn.parts.append(part)
                kept_state |= type(part) is Reasoning
            elif to.profile.reasoning_field and part.text:
                turn.parts.append(Reasoning(part.text))
            elif part.seal:
                dropped[FOREIGN_REASONING] = None
            else:
                has_bare_reasoning = True
        if has_bare_reasoning and not kept_state:  # beside kept state, the text is only a copy of it
            dropped[FOREIGN_REASONING] = None
    return turns


def _merge_turns(turns: list[_Turn]) -> list[_Turn]:
    """Put results straight after their calls, leave out empty turns, and merge the neighbours that this makes."""
    joined: list[_Turn] = []
    for turn in turns:
        if turn.role != "user" and all(type(part) is Reasoning for part in turn.parts):
            continue
        if joined and joined[-1].role == turn.role:
            joined[-1].parts += turn.parts
        elif turn.parts or not joined or joined[-1].role != "system":
            joined.append(turn)
        if turn.results:
            joined.append(_Turn("user", list(turn.results)))
    return joined


def _takes_own_images(to: Destination, codec: Codec) -> bool:
    return to.profile.image_output and "image" in codec.modalities


def _show_made_images(turns: list[_Turn]) -> None:
    """Move the images that a model has made to the user's next turn, the only place where most models can see one."""
    for turn, following in pairwise(turns):
        if turn.role == "assistant" and following.role == "user" and Media in map(type, turn.parts):
            images = {at: part for at, part in enumerate(turn.parts) if type(part) is Media and part.kind == "image"}
            turn.parts = [Text(MADE_IMAGE) if at in images else part for at, part in enumerate(turn.parts)]
            after_results = len(turn.results)
            following.parts[after_results:after_results] = [Text(MADE_IMAGES), *images.values()] if images else []


def _message(turn: _Turn, to: Destination, codec: Codec, dropped: Dropped, is_newest: bool) -> Message:
    parts = turn.parts or [Text(EMPTY_TURN)]
    for index, part in enumerate(parts):
        if type(part) is Media:
            parts[index] = _fit_media(part, turn.role, to, codec, dropped, is_newest and type(parts[0]) is not Result)
        elif type(part) is Result and Media in map(type, part.parts):
            inner = (p if isinstance(p, Text) else _fit_media(p, "user", to, codec, dropped, False) for p in part.parts)
            parts[index] = replace(part, parts=tuple(inner))
    return Message(turn.role, tuple(parts))


def _fit_media(media: Media, role: str, to: Destination, codec: Codec, dropped: Dropped, newest: bool) -> Text | Media:
    if media.kind == "text" and media.data:
        try:
            text = base64.b64decode(media.data + "==").decode(errors="replace")
        except ValueError:
            raise invalid("messages", f"a {media.mime} document is not valid base64") from None
        return Text(f"{media.name}\n\n{text}".strip() or EMPTY_TURN, media.cache)
    if media.url and not is_web_address(media.url):
        raise invalid("messages", "a link to media must be an http, https or data URL")
    kind = "file" if media.kind == "text" else media.kind
    linked = codec.linked_inputs if to.profile.linked_media else ()
    has_place = role == "user" or (role == "assistant" and kind == "image" and _takes_own_images(to, codec))
    if has_place and kind in to.profile.inputs and kind in (linked if media.url else codec.inputs):
        return replace(media, mime=media_types.actual(media.mime, media.data))
    what = f"{kind} by URL" if media.url and kind in to.profile.inputs and kind in codec.inputs else kind
    if newest:
        raise invalid("messages", f"{to.shown_model} cannot take {what} input ({media.mime[:60]})")
    dropped[kind] = None
    return Text(LEFT_OUT.format(what), media.cache)


def _tools(request: Request, names: ToolNames) -> tuple[tuple[Tool, ...], ToolChoice | None]:
    tools: dict[str, Tool] = {}
    for tool in request.tools:
        name = names.upstream(tool.name, tool.namespace)
        tools[name] = Tool(name, tool.description, tool.schema, tool.strict, cache=tool.cache)
    choice = request.tool_choice
    if choice and choice.names and choice.mode != "hosted":
        chosen = tuple(names.upstream(name, choice.namespace) for name in choice.names)
        if unknown := [given for given, name in zip(choice.names, chosen, strict=True) if name not in tools]:
            raise invalid("tool_choice", f"no tool is named {wire.to_text(unknown[0][:100])}")
        if choice.mode == "required" and len(chosen) == 1:
            return tuple(tools.values()), ToolChoice("required", chosen)
        return tuple(tools[name] for name in dict.fromkeys(chosen)), ToolChoice(choice.mode)
    return tuple(tools.values()), choice
