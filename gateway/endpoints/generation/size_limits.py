"""Limits on the number of messages, parts and tools in a request, checked before any of them is decoded."""

from collections.abc import Iterable
from typing import Any

from gateway.base.messages import Message
from gateway.protocol import translate
from gateway.protocol.errors import GatewayError
from gateway.protocol.wire import Json

MAX_MESSAGES = 30_000
MAX_PARTS = 200_000
MAX_TOOLS = 5_000

# The four formats' names for each.
_MESSAGES = ("messages", "input", "contents")
_SYSTEM = ("system", "systemInstruction", "system_instruction")
_PARTS = ("content", "parts", "tool_calls", "output", "summary", "reasoning_details", "thinking_blocks")
_TOOLS = ("tools", "functions", "functionDeclarations", "function_declarations")


def load(raw: bytes) -> Json:
    """Parse the body of a request for generated text, or raise a 400."""
    body = translate.load(raw)
    if len(raw) > 2 * MAX_TOOLS:  # each member of a list takes two bytes at least
        check(body)
    return body


def check(body: Json) -> None:
    """Raise a 400 if a request for generated text has too many of any."""
    messages = _members([body], _MESSAGES)
    if len(messages) > MAX_MESSAGES:
        text = Message("A request may have at most {most:,} messages.", code="too_many_messages", most=MAX_MESSAGES)
        raise GatewayError(400, text, param=next(name for name in _MESSAGES if body.get(name)))
    system = [{"parts": value} if type(value := body.get(name)) is list else value for name in _SYSTEM]
    if _exceeds(messages + system, _PARTS, MAX_PARTS):
        text = Message(
            "A request's messages may have at most {most:,} parts in all.", code="too_many_parts", most=MAX_PARTS
        )
        raise GatewayError(400, text)
    if _exceeds([body, *messages], _TOOLS, MAX_TOOLS):
        text = Message("A request may have at most {most:,} tools.", code="too_many_tools", most=MAX_TOOLS)
        raise GatewayError(400, text, param="tools")


def _exceeds(level: list[Any], names: tuple[str, ...], most: int) -> bool:
    """Whether these arrays have more than `most` members, at all depths: a result has parts, and a namespace tools."""
    while level and most >= 0:
        level = _members(level, names)
        most -= len(level)
    return most < 0


def _members(objects: Iterable[Any], names: tuple[str, ...]) -> list[Any]:
    found: list[Any] = []
    for value in objects:
        if type(value) is dict:
            for name, member in value.items():
                if type(member) is list and name in names:
                    found += member
    return found
