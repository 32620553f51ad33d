"""Profile flags as the operator types them."""

import json
from collections.abc import Iterable
from typing import Any

from gateway.base.errors import InputError
from gateway.protocol import profiles
from gateway.protocol.profiles import Profile
from gateway.protocol.types import CHAT

_LISTS = ("thinking", "efforts", "inputs")
_WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def edit(stored: str, pairs: Iterable[str]) -> str:
    """Apply NAME=VALUE pairs. An empty value removes the flag; lists are written with commas, or as `[]`."""
    flags = json.loads(stored)
    for pair in pairs:
        name, equals, text = (piece.strip().lower() for piece in pair.partition("="))
        name = name.replace("-", "_")
        if not equals or name not in Profile.__struct_fields__:
            raise InputError(
                f"A flag is written NAME=VALUE, where NAME is one of {', '.join(Profile.__struct_fields__)}."
            )
        flags.pop(name, None)
        if text:
            flags[name] = _value(name, text)
            try:
                profiles.build(CHAT, {name: flags[name]})
            except ValueError as error:
                raise InputError(f"The flag {name} cannot be {text!r}: {error}") from None
    return json.dumps(flags)


def _value(name: str, text: str) -> Any:
    if name in _LISTS:
        return [item for piece in text.strip("[]").split(",") if (item := piece.strip(" '\""))]
    if name == "reasoning_field" and text in ("none", '""'):
        return ""
    try:
        return _WORDS[text] if text in _WORDS else json.loads(text.replace(",", "").replace("_", ""))
    except (ValueError, RecursionError):
        return text
