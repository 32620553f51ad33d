"""Reading the fields that providers and models share. One that its user did not change is None."""

import json
from collections.abc import Mapping

from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.billing.pricing import price_config
from gateway.console import edits
from gateway.protocol.wire import Json
from gateway.routing.flags import FlagValue, as_pairs


def typed_prices() -> dict[str, str | None]:
    rules = {name: edits.text(name) for name in price_config.RULES}
    return {name: edits.text(f"{name}_price") for name in price_config.NAMES} | rules


def flag_lines(flags: Mapping[str, FlagValue]) -> str:
    return "\n".join(as_pairs(flags))


def body_text(patch: Json | None) -> str:
    return json.dumps(patch, ensure_ascii=False) if patch else ""


def typed_flags() -> list[str]:
    """The changed flags as NAME=VALUE pairs. The box holds them all, so taking out a line clears its flag."""
    if (text := edits.text("flags")) is None:
        return []
    before, after = (list(filter(None, map(str.strip, box.splitlines()))) for box in (edits.seen("flags") or "", text))
    cleared = [f"{line.partition('=')[0]}=" for line in before if line not in after]
    return cleared + [line for line in after if line not in before]


def whole(name: str, what: str, blank: int | None = None) -> int | None:
    if (text := edits.text(name)) is None:
        return None
    return parsing.count(text.strip(), what, 10**8, least=0) if text.strip() else blank


def decimal(name: str, what: str) -> float | None:
    """A field's new number, or None if it was not changed. A blank is zero."""
    text = edits.text(name)
    try:
        return None if text is None else float(text.strip() or 0)
    except ValueError:
        raise InputError(Message("The {what} must be a number.", code="number_expected", what=what)) from None
