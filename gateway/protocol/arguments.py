"""Recovers a tool call's arguments from hosts that repeat them, send them as snapshots, or wrap them in a string."""

import json
import re
from collections.abc import Sequence
from typing import Any

from gateway.protocol import wire

_SEAM = re.compile(r"\}\s*\{")
_FENCED = re.compile(r"\s*+```(?:json)?(.*)```\s*+", re.DOTALL)
_MAX_COPIES = 16
_next_value = json.JSONDecoder().raw_decode


def opens_oddly(piece: str) -> bool:
    """Whether the first piece of a call's arguments may be a wrapping around them, a placeholder, or several copies."""
    text = piece.strip()
    return text[:1] in ('"', "`") or text.startswith("{}") or (_SEAM.search(text) is not None and mended(text) != text)


def restates(piece: str, sent: Sequence[str]) -> bool:
    """Whether a piece begins with all that came before it, as a snapshot does. So may an object nested in its like."""
    offset = 0
    for earlier in sent:
        if not piece.startswith(earlier, offset):
            return False
        offset += len(earlier)
    return True


def remainder(sent: str, held: Sequence[str]) -> str:
    """What must follow the text that has been sent, given the pieces that were held back as doubtful."""
    rest = "".join(held)
    for reading in (mended(sent + rest), held[-1], rest):
        if reading.startswith(sent) and wire.to_object(reading) is not None:
            return reading[len(sent) :]
    if sent and all(map(str.startswith, held, (sent, *held))):
        return held[-1][len(sent) :]  # snapshots that were cut off
    return "" if sent.startswith(rest) else rest


def as_object(value: Any) -> Any:
    """Arguments that a format gives as an object, taken out of the string in which some hosts put them."""
    found = wire.to_object(mended(value)) if type(value) is str else None
    return value if found is None else found


def mended(text: str) -> str:
    """The one object in arguments that are quoted, fenced or repeated. Any other text is returned as it is."""
    if (fenced := _FENCED.fullmatch(text)) and wire.to_object(fenced[1]) is not None:
        return fenced[1].strip()
    if not text.lstrip().startswith('"') and not _SEAM.search(text):
        return text
    copies: list[tuple[object, str]] = []
    rest = text.strip()
    while rest and len(copies) < _MAX_COPIES:
        try:
            value, end = _next_value(rest)
        except (ValueError, RecursionError):
            return text
        source, rest = mended(value) if type(value) is str else rest[:end], rest[end:].lstrip()
        copies.append((wire.to_object(source), source))
    value, source = next((copy for copy in copies if copy[0]), copies[0])
    if rest or value is None or any(other not in (value, {}) for other, _ in copies):
        return text
    return text if source == text.strip() else source
