"""The units in which usage is priced, and how much of each one price pays for."""

import re

from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.protocol import tool_names

MILLION = 1_000_000
TOKEN_BUCKETS = ("input", "cache_read", "cache_write", "cache_write_long", "output")
BASIC = (*TOKEN_BUCKETS, "search")  # those that have an option and a column of their own
# Tokens that may have a price of their own, each with the bucket whose price they have otherwise.
TOKEN_DETAILS = {
    "input_audio": "input",
    "input_image": "input",
    "output_audio": "output",
    "output_image": "output",
    "reasoning": "output",
}
_FIXED = (*BASIC, *TOKEN_DETAILS, "character", "request", "image", "minute")
_PER = dict.fromkeys((*TOKEN_BUCKETS, *TOKEN_DETAILS, "character"), MILLION) | {"minute": 60}
# An image's size and quality, in that order. Either may be left out.
_IMAGE = re.compile(r"image(\.(\d{1,5}x\d{1,5}|\d{1,4}k?))?(\.[a-z]{1,20})?")
_TOOL = re.compile(r"tool\.[\w:$.-]{1,80}", re.ASCII)
# For each kind of model that makes or reads media, the units that can stand in for its token prices.
MEDIA = {"image": ("image",), "speech": ("character", "minute"), "transcription": ("minute",)}


def needed_for(kind: str) -> tuple[str, ...]:
    """The simplest prices with which a model of this kind can be sold."""
    return ("input", "output") if kind == "chat" else MEDIA.get(kind, ("input",))[:1]


def per(unit: str) -> int:
    """How many a price is for. A minute's price is charged by the second."""
    return _PER.get(unit, 1)


def is_tool(unit: str) -> bool:
    return unit == "search" or unit.startswith("tool.")


def is_unit(name: str) -> bool:
    return name in _FIXED or name.startswith(("tool.", "image."))


def image_fallbacks(unit: str) -> list[str]:
    """The units whose price an image may have, the most exact first."""
    _, *details = unit.split(".")
    return [unit, *(f"image.{detail}" for detail in details), "image"]


def parse(text: str) -> str:
    """A unit's name as it is stored."""
    typed = inputs.half_width(text)
    if _TOOL.fullmatch(typed.lower()):
        # A type may be written in camel case, as Gemini's are, so its letter case counts unless it is all capitals.
        kind = typed[len("tool.") :]
        unit = tool_names.tool_unit(kind.lower() if kind.isupper() else kind)
        return "search" if unit == "tool.web_search" else unit
    name = typed.lower().replace("-", "_").replace("×", "x").replace("*", "x")
    if name not in _FIXED and not _IMAGE.fullmatch(name):
        raise InputError(
            "The name of a price must be one of {units}, image.SIZE.QUALITY or tool.TYPE.",
            code="unknown_price_unit",
            units=", ".join(_FIXED),
        )
    return name
