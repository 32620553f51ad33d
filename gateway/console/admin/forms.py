"""Reading the fields that providers and models share."""

import json
from collections.abc import Iterable, Mapping

from flask import request

from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.billing.pricing import price_config
from gateway.console.pages import field, lines
from gateway.protocol.wire import Json
from gateway.routing.flags import FlagValue, as_pairs


def typed_prices() -> dict[str, str | None]:
    rules = {name: request.form.get(name) for name in price_config.RULES}
    return {name: request.form.get(f"{name}_price") for name in price_config.NAMES} | rules


def flag_lines(flags: Mapping[str, FlagValue]) -> str:
    return "\n".join(as_pairs(flags))


def body_text(patch: Json | None) -> str:
    return json.dumps(patch, ensure_ascii=False) if patch else ""


def typed_flags(stored: Iterable[str]) -> list[str]:
    """The form's flags as NAME=VALUE pairs. Its box holds all of them, so a stored one that is missing is cleared."""
    return [*(f"{name}=" for name in stored), *lines("flags")]


def decimal(name: str, what: str) -> float:
    """A field's number, or zero if it is blank."""
    try:
        return float(field(name).strip() or 0)
    except ValueError:
        raise InputError(Message("The {what} must be a number.", code="number_expected", what=what)) from None
