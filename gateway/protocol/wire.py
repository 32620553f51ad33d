"""Parses and serialises JSON, with limits on its depth and its number of values."""

import gc
import hashlib
import json
import re
from typing import Any

import msgspec

Json = dict[str, Any]

MAX_DEPTH = 200
# A parsed value takes some twenty times its bytes, so size alone does not bound memory.
MAX_VALUES = 2_000_000
_LARGE = 4096  # bytes, from which a walk through the values is quicker than a count of the brackets
_STEP = 2**20

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode  # the hook takes a Message for its text
_ESCAPE = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def loads(data: bytes, max_values: int = MAX_VALUES) -> Any:
    """Parse JSON, or raise ValueError with the cause."""
    if len(data) > max_values and _most_values(data) > max_values:
        raise ValueError(f"it has more than {max_values:,} commas and brackets")
    try:
        try:
            value = _decode(data)
        except msgspec.DecodeError:
            # JavaScript writes half a surrogate pair when it cuts a string inside an emoji. Only json takes that.
            value = json.loads(data.decode(), parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if len(data) > _LARGE or (len(data) > 2 * MAX_DEPTH and data.count(b"{") + data.count(b"[") > MAX_DEPTH):
        _check_depth(value)
    return value


def _most_values(data: bytes) -> int:
    """Count the commas and opening brackets. It goes in steps, between which another thread may run."""
    return sum(data.count(mark, at, at + _STEP) for at in range(0, len(data), _STEP) for mark in b"{[,")


def dumps(value: Any, *, is_piece: bool = False) -> bytes:
    """Serialise JSON. Half a surrogate pair becomes U+FFFD, unless this is a piece whose next may hold the other."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return _utf8(text if is_piece else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def to_text(value: Any) -> str:
    return dumps(value).decode()


def to_object(text: str) -> Json | None:
    """Parse a tool call's arguments. Returns None if they are cut off or are not a JSON object."""
    try:
        value = loads(_utf8(text))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def well_formed(text: str) -> str:
    """JSON text with U+FFFD for each escape of half a surrogate pair, on which a host that parses it would fail."""
    return _ESCAPE.sub(lambda found: "\ufffd" if found[1] else found[0], text) if "\\u" in text else text


def storable(text: str) -> str:
    """Make text safe for a database, which would refuse the lone surrogates and NULs that JSON can hold."""
    return text.encode(errors="replace").decode().replace("\0", "")


def digest(text: str) -> str:
    return hashlib.sha256(_utf8(text)).hexdigest()[:32]


def present(**fields: Any) -> Json:
    """An object of the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def members(holder: Json, name: str, marks: tuple[str, ...], *, strings: bool = False) -> Any:
    """The array in a reply's field. A member that a host sent alone, with no array around it, is put into one.

    It is known by having a field in `marks`. Any other object fails in the reader, rather than read as empty.
    With `strings`, a member may be a string.
    """
    found = holder.get(name)
    if (type(found) is dict and not found.keys().isdisjoint(marks)) or (strings and type(found) is str and found):
        found = holder[name] = [found]
    return found or ()


def _utf8(text: str) -> bytes:
    # A lone surrogate comes out as its own JSON escape.
    return text.encode(errors="backslashreplace")


def _finite(text: str) -> float:
    number = float(text)
    if number - number != 0:
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)  # the members of each array and object, gathered in C
        if not level:
            return
    if any(type(member) in (dict, list) for member in level):
        raise ValueError(_TOO_DEEP)
