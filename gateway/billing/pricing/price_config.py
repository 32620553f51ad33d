"""Prices as an operator types them, and as they are stored."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.billing import money

TOKEN_BUCKETS = ("input", "cache_read", "cache_write", "cache_write_long", "output")
NAMES = (*TOKEN_BUCKETS, "search")
MAX_PRICE_DOLLARS = 100_000
_MAX_TIERS = 10

# Name -> decimal dollars, with blanks left out. The catalog's may have "tiers", and the operator's any of RULES.
Sheet = Mapping[str, Any]


def edit(stored: str, changes: Mapping[str, str | None]) -> str:
    """Apply typed prices and rules to a stored sheet. None keeps one; a blank or "none" removes it."""
    sheet = json.loads(stored)
    for given, text in changes.items():
        name = inputs.choice(given, (*NAMES, *RULES), "name of a price")
        if text is not None and parsing.is_blank(text):
            sheet.pop(name, None)
        elif text is not None:
            sheet[name] = RULES[name](inputs.plain(text)) if name in RULES else _price(name, text)
    return json.dumps(sheet)


def as_typed(sheet: Sheet) -> dict[str, str]:
    """A stored sheet as the text that `edit` takes, to fill a form."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            return "; ".join(f"{tier['above']} {text({n: tier[n] for n in NAMES if n in tier})}" for tier in value)
        return value if isinstance(value, str) else " ".join(f"{name}={inner}" for name, inner in value.items())

    return {name: text(value) for name, value in sheet.items()}


def _price(name: str, text: str) -> str:
    return money.show(money.parse(text, f"{name.replace('_', ' ')} price", MAX_PRICE_DOLLARS))


def _pairs(text: str, example: str) -> list[list[str]]:
    words = re.split(r"[\s;]+|,(?!\d)", "=".join(side.strip() for side in text.split("=")))
    pairs = [word.split("=") for word in words if word]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise InputError(f"Write NAME=VALUE pairs, such as `{example}`.")
    return pairs


def _prices(text: str, example: str = "input=1 output=4") -> dict[str, str]:
    named = {inputs.choice(name, NAMES, "name of a price"): value for name, value in _pairs(text, example)}
    if "input" not in named:
        raise InputError(f"Give an input price too, as in `{example}`.")
    return {name: _price(name, value) for name, value in named.items()}


def _long_context(text: str) -> list[dict[str, Any]]:
    tiers = {}
    for line in filter(str.strip, re.split(r"[;\n]", text)):
        size, *rest = line.replace(":", " ").split(maxsplit=1) or [""]
        above = parsing.count(size, "prompt size that begins a long-context tier", 10**9)
        tiers[above] = _prices("".join(rest), "200k input=6 output=22.5")
    if not 0 < len(tiers) <= _MAX_TIERS:
        raise InputError(f"Give 1 to {_MAX_TIERS} long-context tiers, such as `200k input=6 output=22.5`.")
    return [{"above": above, **tiers[above]} for above in sorted(tiers)]


def _service_tiers(text: str) -> dict[str, str]:
    return {
        inputs.name(name, "service tier"): money.show_factor(money.parse_factor(times, "tier's multiplier"))
        for name, times in _pairs(text, "priority=2 flex=0.5")
    }


RULES: dict[str, Callable[[str], Any]] = {
    "long_context": _long_context,
    "service_tiers": _service_tiers,
    "upstream_cost": _prices,
}
