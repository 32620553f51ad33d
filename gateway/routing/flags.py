"""The profile flags that an operator overrides on a provider or a target: changing them, and their text form."""

import json
from collections.abc import Iterable, Mapping

import msgspec

from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.protocol.fields import MAX_TOKENS
from gateway.protocol.profiles import Profile

FlagValue = bool | int | float | str | list[str]
Flags = dict[str, FlagValue]
FlagChange = Mapping[str, FlagValue | None]  # None clears a flag

LIMITS = ("context_window", "output_limit")  # stored as flags, but with options and fields of their own
_COUNTS = {
    "context_window": term("context window"),
    "output_limit": term("output limit"),
    "min_budget": term("thinking budget"),
    "max_budget": term("thinking budget"),
}
_LISTS = ("thinking", "efforts", "inputs", "paid_fields", "model_fields", "refused_fields", "body_fields", "betas")
_BOOLEANS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def apply(stored: str, change: FlagChange) -> str:
    """The JSON of a `flags` column after a change."""
    flags = json.loads(stored)
    for given, value in change.items():
        name = known_name(given)
        flags.pop(name, None)
        if value is not None:
            flags[name] = _checked(name, value)
    return json.dumps(flags)


def known_name(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    if name not in Profile.__struct_fields__:
        raise InputError(
            "A flag is written NAME=VALUE, where NAME is one of {names}.",
            code="unknown_flag",
            names=", ".join(Profile.__struct_fields__),
        )
    return name


def parse(pairs: Iterable[str]) -> FlagChange:
    """Read NAME=VALUE pairs. An empty value clears the flag."""
    change = {}
    for pair in pairs:
        given, equals, text = pair.partition("=")
        name = known_name(given if equals else "")
        change[name] = parse_value(name, text)
    return change


def parse_value(name: str, text: str) -> FlagValue | None:
    """Read one flag's value, or None for a blank. A list is written with commas, or as `[]`."""
    text = text.strip() if name.endswith("_fields") else text.strip().lower()  # a field's case marks its words
    if not text:
        return None
    if name in _COUNTS:
        return parsing.count(text, _COUNTS[name], MAX_TOKENS)
    if name in _LISTS:
        return [item for piece in text.strip("[]").split(",") if (item := piece.strip(" '\""))]
    if name == "reasoning_field" and text in ("none", '""'):
        return ""
    try:
        return _BOOLEANS[text] if text in _BOOLEANS else json.loads(text.replace(",", "").replace("_", ""))
    except (ValueError, RecursionError):
        return text


def as_pairs(flags: Mapping[str, FlagValue]) -> list[str]:
    """Flags as the text that `parse` takes."""
    return [f"{name}={_as_text(value)}" for name, value in flags.items()]


def _as_text(value: FlagValue) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "[]"
    return value if value and isinstance(value, str) else json.dumps(value)


def _checked(name: str, value: FlagValue) -> FlagValue:
    try:
        msgspec.convert({name: value}, Profile)
    except ValueError as error:
        raise InputError(
            "The flag {name} cannot be {value!r}: {reason}",
            code="invalid_flag_value",
            name=name,
            value=_as_text(value),
            reason=str(error),
        ) from None
    return value
