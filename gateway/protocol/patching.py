"""Edits to a client's own body that the passthroughs of several formats share. Each edits in place.

`asked` is the request as the client sent it, and `fitted` is the same request after `fit.fit_request`.
"""

import re
from collections import deque
from collections.abc import Iterable

from gateway.protocol import reasoning_state, schema
from gateway.protocol.codec import Dropped, Memory
from gateway.protocol.destination import Destination
from gateway.protocol.history import LEFT_OUT
from gateway.protocol.names import UpstreamIds, legal_name
from gateway.protocol.types import Request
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
    """Give each function's schema an object root, and each call with blank arguments `{}`.

    OpenAI refuses a schema with no `properties`, and hosts that parse a call's arguments fail on blank ones.
    """
    for spec in specs:
        if spec.get("parameters"):
            spec["parameters"] = schema.object_root(spec["parameters"])
    for call in calls:
        if not str(call.get("arguments") or "").strip():
            call["arguments"] = "{}"


def result_media(
    results: Iterable[Json], key: str, kinds: dict[str, str], text_type: str, to: Destination, dropped: Dropped
) -> None:
    """In tool results, replace media that the model cannot read with a note. `kinds` maps part types to media kinds."""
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
