"""Names, choices, URLs and keys as people type or paste them."""

import re
import unicodedata
from urllib.parse import urlsplit

from gateway.base.errors import InputError
from gateway.base.messages import term

MAX_NAME = 200
_NAME, _URL = term("name"), term("URL")
# What comes with text that is copied from a page or a saved file: other kinds of space, and invisible marks.
_PASTED = str.maketrans(dict.fromkeys("\xa0\u2009\u202f\u3000", " ") | dict.fromkeys("\ufeff\u200b\u200e\u200f", ""))
_JOINERS = str.maketrans("", "", "\u200c\u200d")  # invisible, but part of Persian words and of emoji
# Not NFKC, which would read 10² as 102.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("。"): ord("."), ord("−"): ord("-")}


def plain(text: str) -> str:
    """A number, date or keyword in ASCII and lower case, however an input method wrote it."""
    return half_width(text).lower()


def half_width(text: str) -> str:
    """As `plain`, but with its letter case kept."""
    return text.translate(_PASTED).translate(_FULL_WIDTH).strip()


def name(text: str, what: str = _NAME) -> str:
    text = text.translate(_PASTED).strip()
    if not fold(text) or len(text) > MAX_NAME or not text.translate(_JOINERS).isprintable():
        raise InputError(
            "The {what} must be 1 to {most} printable characters.", code="bad_name", what=what, most=MAX_NAME
        )
    return text


def fold(text: str) -> str:
    """A name in the form in which names are compared: without letter case or invisible characters."""
    visible = text.translate(_PASTED).translate(_JOINERS).replace("\0", "").strip()
    return unicodedata.normalize("NFC", visible.casefold()).encode(errors="replace").decode()


def choice(text: str, allowed: tuple[str, ...], what: str) -> str:
    value = plain(text).replace("-", "_")
    if value not in allowed:
        raise InputError(
            "The {what} must be one of {allowed}.", code="bad_choice", what=what, allowed=", ".join(allowed)
        )
    return value


def url(text: str, what: str = _URL) -> str:
    text = text.strip()
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not text.isascii() or re.search(r"[\s\x00-\x1f]", text):
        raise InputError(
            "The {what} must begin with http:// or https://, name a host, and have no spaces.",
            code="bad_url",
            what=what,
        )
    return parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()


def secrets(pasted: list[str] | tuple[str, ...]) -> list[str]:
    """Keys as people paste them: one to a line or between commas, in quotes, or after "Bearer"."""
    text = re.sub(r"(?i)\bbearer[ \t]+", "", "\n".join(pasted))
    keys = [key for piece in re.split(r"[\s,\ufeff]+", text) if (key := piece.strip("'\""))]
    if not all(key.isascii() and key.isprintable() and len(key) <= 8192 for key in keys):
        raise InputError(
            "A key holds characters that cannot go in an HTTP header. Copy it again from the vendor.",
            code="bad_key_characters",
        )
    return list(dict.fromkeys(keys))
