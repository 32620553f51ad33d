"""Edits to a client's own body that the passthroughs of several formats share. Each edits in place.

`asked` is the request as the client sent it, and `fitted` is the same request after `fit.fit_request`.
"""

import re
from collections import deque
from collections.abc import Iterable

from gateway.protocol import openai_shapes, reasoning_state, schema, wire
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.history import LEFT_OUT, NO_CALL
from gateway.protocol.names import UpstreamIds, legal_name
from gateway.protocol.types import Message, Request, Text, Tool
from gateway.protocol.wire import Json

# Each of these lets the vendor serve a model other than the one that was priced.
_OTHER_MODELS = ("models", "fallbacks")


def common(body: Json, to: Destination, dropped: Dropped) -> None:
    """Set the upstream's model id, and remove the fields that could select another model."""
    body["model"] = to.model
    for name in _OTHER_MODELS:
        if body.pop(name, None):
            dropped[name] = None


def sampling(holder: Json, asked: Request, fitted: Request, names: dict[str, str]) -> None:
    """Apply the changes that fitting made to the sampling parameters."""
    for name, value in asked.sampling.items():
        if name not in fitted.sampling:
            holder.pop(names[name], None)
        elif fitted.sampling[name] != value:
            holder[names[name]] = fitted.sampling[name]


def stop(holder: Json, key: str, asked: Request, fitted: Request) -> None:
    """Apply the change that fitting made to the stop strings."""
    if fitted.stop != asked.stop:
        put(holder, key, list(fitted.stop) or None)


def added_tools(asked: Request, fitted: Request) -> tuple[Tool, ...]:
    """The tools that fitting has declared."""
    return fitted.tools[len(asked.tools) :]


def json_reminder(fitted: Request, messages: Iterable[Message]) -> tuple[Text, ...]:
    """The instruction that OpenAI's JSON mode needs, unless one of these messages has the word "JSON"."""
    return openai_shapes.json_reminder(fitted, (part for message in messages for part in message.parts))


def orphan_parts(call_id: object, content: object, text_type: str) -> list[Json]:
    """The content of a result that has no call, as parts of a user's message."""
    parts = content if type(content) is list else [{"type": text_type, "text": content}] if content else []
    return [{"type": text_type, "text": NO_CALL.format(call_id or "")}, *parts]


def put(holder: Json, key: str, value: object) -> None:
    """Set a field, or remove it if the value is None."""
    if value is None:
        holder.pop(key, None)
    else:
        holder[key] = value


def call_ids(slots: Iterable[tuple[Json, str, bool]], to: Destination) -> None:
    """Make tool-call ids legal and unique, keeping each result paired with its call.

    Each slot is a JSON object, the key of its id, and True for a call or False for a result.
    """
    ids = UpstreamIds(to.profile.call_ids)
    waiting: dict[str, deque[str]] = {}
    in_calls = False
    this_turn: set[str] = set()
    for holder, key, is_call in slots:
        given = holder.get(key) or ""
        if is_call:
            this_turn = this_turn if in_calls else set()
            if given not in this_turn:
                waiting[given] = deque()
                this_turn.add(given)
            holder[key] = ids.assign(given)
            waiting[given].append(holder[key])
        elif waiting.get(given):
            holder[key] = waiting[given].popleft()
        in_calls = is_call


def tool_names(holders: Iterable[Json], rule: re.Pattern[str], key: str = "name") -> None:
    """Replace the tool names that do not match `rule`."""
    for holder in holders:
        if isinstance(holder.get(key), str):
            holder[key] = legal_name(holder[key], rule)


def no_empty_tools(body: Json) -> None:
    """Remove the tool settings from a body that declares no tools."""
    if not body.get("tools"):
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            body.pop(name, None)


def functions(specs: Iterable[Json], calls: Iterable[Json]) -> None:
    """Give each function's schema an object root, and each call with blank or cut-off arguments `{}`.

    OpenAI refuses a schema with no `properties`, and hosts that parse a call's arguments fail on such ones.
    """
    for spec in specs:
        if spec.get("parameters"):
            spec["parameters"] = schema.object_root(spec["parameters"])
    for call in calls:
        given = call.get("arguments")
        if type(given) is dict:
            call["arguments"] = wire.to_text(given)
        elif wire.to_object(given or "") is None:
            call["arguments"] = "{}"
        else:
            call["arguments"] = wire.well_formed(given or "")


def result_media(
    results: Iterable[Json], key: str, kinds: dict[str, str], text_type: str, to: Destination, dropped: Dropped
) -> None:
    """In results and earlier turns, put a note for media that the model cannot read. `kinds` is by part type."""
    if unreadable := {name: kind for name, kind in kinds.items() if kind not in to.profile.inputs}:
        for parts in (result[key] for result in results if type(result.get(key)) is list):
            for index, part in enumerate(parts):
                if kind := unreadable.get(part["type"]):
                    parts[index], dropped[kind] = {"type": text_type, "text": LEFT_OUT.format(kind)}, None


def is_foreign(signature: str, to: Destination, memory: Memory) -> bool:
    """Whether a reasoning signature must not be sent as it is to this upstream. One of unknown origin may be sent."""
    return to.drop_reasoning or reasoning_state.is_envelope(signature) or memory.get(signature, to.issuer) != to.issuer


def own_state(signature: str, to: Destination) -> Json | None:
    """The reasoning state inside one of the gateway's envelopes, if this upstream issued it."""
    state = reasoning_state.unwrap(signature)
    return state.data if state and state.issuer == to.issuer and not to.drop_reasoning else None
