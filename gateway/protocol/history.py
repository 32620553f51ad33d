"""Repair of a conversation for the model that reads it next. It depends on nothing but its arguments, and a
turn's repair never depends on later turns, so prefix caches and signatures stay valid."""

import base64
from collections import deque

from msgspec.structs import replace

from gateway.protocol import schema, wire
from gateway.protocol.codec import Codec, Destination, Dropped
from gateway.protocol.errors import invalid
from gateway.protocol.names import ToolNames, UpstreamIds
from gateway.protocol.types import Call, Media, Message, Part, Reasoning, Request, Result, Text, Tool, ToolChoice

NO_RESULT = "No result was recorded for this call."
EMPTY_TURN = "(no content)"
CONTINUE = "Continue."
MAX_CACHE_MARKS = 4


class _Turn:
    def __init__(self, role: str) -> None:
        self.role = role
        self.parts: list[Part] = []
        self.results: list[Result] = []  # of an assistant turn: one for each call, in order


def repair(request: Request, to: Destination, codec: Codec, names: ToolNames, dropped: Dropped) -> Request:
    """Afterwards the leading instructions are in `system`, no turn is empty, each call has a legal id and
    name, and the user turn after it begins with its result."""
    leading = next((i for i, message in enumerate(request.messages) if message.role != "system"), 0)
    system = [part for message in request.messages[:leading] for part in message.parts]
    turns = _pair(request.messages[leading:], to, names, dropped)
    messages = _join(turns, to, codec, dropped)
    if not messages or (codec.opens_with_user and messages[0].role != "user"):
        messages.insert(0, Message("user", (Text(EMPTY_TURN),)))
    if messages[-1].role == "assistant" and not to.profile.prefill:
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
    return _cache_marks(request, to, dropped)


def _pair(messages: tuple[Message, ...], to: Destination, names: ToolNames, dropped: Dropped) -> list[_Turn]:
    """Group messages into turns, and move each result to the nearest earlier call with its id."""
    ids = UpstreamIds(to.profile.call_ids)
    turns: list[_Turn] = []
    waiting: dict[str, deque[tuple[_Turn, int]]] = {}
    for message in messages:
        role = "user" if message.role == "system" and not to.profile.late_system else message.role
        if not turns or turns[-1].role != role:
            turns.append(_Turn(role))
        turn = turns[-1]
        for part in message.parts:
            if isinstance(part, Text):
                if part.text and not part.text.isspace():
                    turn.parts.append(part)
            elif isinstance(part, Call):
                if not waiting.get(part.id) or waiting[part.id][0][0] is not turn:
                    waiting[part.id] = deque()
                waiting[part.id].append((turn, len(turn.results)))
                call = Call(
                    ids.assign(part.id), names.upstream(part.name, part.namespace), part.arguments, cache=part.cache
                )
                turn.parts.append(call if call.arguments.strip() else replace(call, arguments="{}"))
                turn.results.append(Result(call.id, (Text(NO_RESULT),)))
            elif isinstance(part, Result):
                if waiting.get(part.id):
                    caller, index = waiting[part.id].popleft()
                    caller.results[index] = replace(part, id=caller.results[index].id)
                else:
                    turn.parts += [
                        Text(f"Result of the earlier tool call {part.id}:"),
                        *filter(_has_content, part.parts),
                    ]
            elif isinstance(part, Reasoning) and (to.forget or not part.seal or part.seal.issuer != to.issuer):
                if to.profile.reasoning_field and part.text:
                    turn.parts.append(Reasoning(part.text))
                elif part.seal or not any(isinstance(other, Reasoning) and other.seal for other in message.parts):
                    dropped["reasoning from another model"] = None
            else:
                turn.parts.append(part)
    return turns


def _join(turns: list[_Turn], to: Destination, codec: Codec, dropped: Dropped) -> list[Message]:
    joined: list[tuple[str, list[Part]]] = []

    def add(role: str, parts: list[Part]) -> None:
        if joined and joined[-1][0] == role:
            joined[-1][1].extend(parts)
        else:
            joined.append((role, parts))

    for turn in turns:
        if turn.role == "user" or any(not isinstance(part, Reasoning) for part in turn.parts):
            add(turn.role, turn.parts)
        if turn.results:
            add("user", list(turn.results))

    messages = []
    for index, (role, parts) in enumerate(joined):
        # Media that the model cannot take is an error only in the user's newest words. Elsewhere it would
        # lock the user out of the conversation.
        newest = index == len(joined) - 1 and bool(parts) and not isinstance(parts[0], Result)
        fitted = [_fit_part(part, role, to, codec, dropped, newest) for part in parts] or [Text(EMPTY_TURN)]
        messages.append(Message(role, tuple(fitted)))  # type: ignore[arg-type]
    return messages


def _fit_part(part: Part, role: str, to: Destination, codec: Codec, dropped: Dropped, newest: bool) -> Part:
    if isinstance(part, Media):
        return _fit_media(part, role, to, codec, dropped, newest)
    if isinstance(part, Result) and not (len(part.parts) == 1 and isinstance(part.parts[0], Text)):
        inner = (p if isinstance(p, Text) else _fit_media(p, role, to, codec, dropped, False) for p in part.parts)
        return replace(part, parts=tuple(inner))
    return part


def _fit_media(media: Media, role: str, to: Destination, codec: Codec, dropped: Dropped, newest: bool) -> Text | Media:
    if media.kind == "text" and media.data:
        try:
            text = base64.b64decode(media.data + "==").decode(errors="replace")
        except ValueError:
            raise invalid("messages", f"a {media.mime} document is not valid base64") from None
        return Text(f"{media.name}\n\n{text}".strip() or EMPTY_TURN, media.cache)
    kind = "file" if media.kind == "text" else media.kind
    if role == "user" and kind in to.profile.inputs and kind in (codec.linked_inputs if media.url else codec.inputs):
        return media
    what = f"{kind} by URL" if media.url and kind in to.profile.inputs and kind in codec.inputs else kind
    if newest:
        raise invalid("messages", f"{to.model} cannot take {what} input ({media.mime[:60]})")
    dropped[kind] = None
    return Text(f"[{what} left out: this model cannot read it]", media.cache)


def _has_content(part: Text | Media) -> bool:
    return isinstance(part, Media) or bool(part.text.strip())


def _tools(request: Request, names: ToolNames) -> tuple[tuple[Tool, ...], ToolChoice | None]:
    tools: dict[str, Tool] = {}
    for tool in request.tools:
        name = names.upstream(tool.name, tool.namespace)
        tools[name] = Tool(name, tool.description, schema.object_root(tool.schema), tool.strict, cache=tool.cache)
    choice = request.tool_choice
    if choice and choice.names and choice.mode != "hosted":
        chosen = tuple(names.upstream(name, choice.namespace) for name in choice.names)
        if unknown := [given for given, name in zip(choice.names, chosen, strict=True) if name not in tools]:
            raise invalid("tool_choice", f"no tool is named {wire.to_text(unknown[0][:100])}")
        if choice.mode == "required" and len(chosen) == 1:
            return tuple(tools.values()), ToolChoice("required", chosen)
        return tuple(tools[name] for name in dict.fromkeys(chosen)), ToolChoice(choice.mode)
    return tuple(tools.values()), choice


def _cache_marks(request: Request, to: Destination, dropped: Dropped) -> Request:
    """Keep the client's last four marks; with none, mark the end of the instructions and of the conversation."""
    groups: list[list] = [list(request.tools), list(request.system), *(list(m.parts) for m in request.messages)]
    marked = [(group, i) for group in groups for i, item in enumerate(group) if getattr(item, "cache", "")]
    if not to.profile.cache_marks:
        if marked:
            dropped["cache_control"] = None
        return request
    for group, index in marked[:-MAX_CACHE_MARKS]:
        dropped["cache_control"] = None
        group[index] = replace(group[index], cache="")
    if not marked and to.profile.auto_cache:
        for group in (groups[1] or groups[0], groups[-1]):
            if group and not isinstance(group[-1], Reasoning):
                group[-1] = replace(group[-1], cache="default")
    messages = (Message(m.role, tuple(parts)) for m, parts in zip(request.messages, groups[2:], strict=True))
    return replace(request, tools=tuple(groups[0]), system=tuple(groups[1]), messages=tuple(messages))
