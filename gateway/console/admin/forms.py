"""Reading the fields that providers and models share."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from flask import request

from gateway.base.errors import InputError
from gateway.billing.pricing import price_config
from gateway.console.pages import field, lines


def typed_prices() -> dict[str, str | None]:
    rules = {name: request.form.get(name) for name in price_config.RULES}
    return {name: request.form.get(f"{name}_price") for name in price_config.NAMES} | rules


def flag_lines(flags: Mapping[str, Any]) -> str:
    return "\n".join(f"{name}={_flag_text(value)}" for name, value in flags.items())


def typed_flags(stored: Iterable[str]) -> list[str]:
    """The box holds all of the flags, so one that is no longer in it is cleared."""
    return [*(f"{name}=" for name in stored), *lines("flags")]


def decimal(name: str, what: str) -> float:
    """A blank is zero."""
    try:
        return float(field(name).strip() or 0)
    except ValueError:
        raise InputError(f"The {what} must be a number.") from None


def _flag_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(value) or "[]"
    return value if value and isinstance(value, str) else json.dumps(value)
