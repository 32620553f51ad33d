"""Prompt-cache breakpoints: where they go, and Anthropic's `cache_control` field, which some Chat hosts also take."""

from collections.abc import Iterable

from msgspec.structs import replace

from gateway.protocol.codec import Dropped
from gateway.protocol.profiles import Profile
from gateway.protocol.types import Message, Reasoning, Request
from gateway.protocol.wire import Json, present

MAX_MARKS = 4  # the most breakpoints that Anthropic takes in a request


def place(request: Request, profile: Profile, dropped: Dropped) -> Request:
    """Choose the cache breakpoints of a translated request.

    The client's last four are kept. If it set none, they go at the end of the instructions and of the conversation.
    """
    groups: list[tuple] = [request.tools, request.system, *[message.parts for message in request.messages]]
    breakpoints = [
        (g, i)
        for g, group in enumerate(groups)
        for i, item in enumerate(group)
        if type(item) is not Reasoning and item.cache
    ]
    changes = dict.fromkeys(breakpoints[:-MAX_MARKS] if profile.cache_marks else breakpoints, "")
    if changes:
        dropped["cache_control"] = None
    if not breakpoints and profile.cache_marks and profile.auto_cache:
        ends = (g for g in (1 if request.system else 0, len(groups) - 1) if groups[g])
        changes = {(g, len(groups[g]) - 1): "default" for g in ends if type(groups[g][-1]) is not Reasoning}
    if not changes:
        return request
    for g in {g for g, _ in changes}:
        groups[g] = tuple(
            replace(item, cache=changes[g, i]) if (g, i) in changes else item for i, item in enumerate(groups[g])
        )
    messages = [
        message if message.parts is parts else Message(message.role, parts)
        for message, parts in zip(request.messages, groups[2:], strict=True)
    ]
    return replace(request, tools=groups[0], system=groups[1], messages=tuple(messages))


def written(holder: Json, mark: str) -> Json:
    """Add `cache_control` to a JSON object if `mark` asks for a breakpoint, and return the object."""
    if mark:
        holder["cache_control"] = present(type="ephemeral", ttl=mark if mark in ("5m", "1h") else None)
    return holder


def trim(holders: Iterable[Json], profile: Profile, dropped: Dropped) -> None:
    """Remove the breakpoints that a passthrough's upstream would refuse: the earliest extras, and any on thinking."""
    if profile.cache_marks is None:
        return
    room = MAX_MARKS if profile.cache_marks else 0
    for holder in reversed([holder for holder in holders if "cache_control" in holder]):
        if room and holder.get("type") not in ("thinking", "redacted_thinking"):
            room -= bool(holder["cache_control"])
        elif holder.pop("cache_control"):
            dropped["cache_control"] = None
