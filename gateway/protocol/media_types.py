"""Corrects the type of an image whose label disagrees with its bytes, which Claude refuses."""

from typing import Any

from gateway.protocol import usage
from gateway.protocol.types import Media, Request

# The base64 forms of each type's first bytes.
_OPENINGS = {"iVBORw0KG": "image/png", "/9j/": "image/jpeg", "_9j_": "image/jpeg", "R0lGOD": "image/gif"}
_OPENINGS |= {"UklGR": "image/webp"}
_LABELS = ("media_type", "mimeType", "mime_type")
_LINKS = ("url", "image_url")
_HOLDERS = ("messages", "input", "contents", "content", "parts", "output", "source", "image_url")
_HOLDERS_AT_GEMINI = ("inlineData", "inline_data", "functionResponse", "function_response")


def actual(label: str, data: str) -> str:
    """The type that base64 bytes have, if they are labelled as an image and are one. Otherwise the label."""
    if not label.lower().startswith("image/"):
        return label
    return next((mime for opening, mime in _OPENINGS.items() if data.startswith(opening)), label)


def correct(body: Any, request: Request) -> None:
    """Correct the labels in a passthrough's body, including `image/jpg`, which decoding has put right in `request`."""
    if any(map(_is_inline_image, usage.media_in(request))):
        _correct(body)


def _is_inline_image(media: Media) -> bool:
    return media.kind == "image" and bool(media.data)


def _correct(value: Any) -> None:
    if type(value) is list:
        for member in value:
            _correct(member)
    elif type(value) is dict:
        for key, member in value.items():
            if type(member) is not str:
                _correct(member if key in _HOLDERS or key in _HOLDERS_AT_GEMINI else None)
            elif key in _LABELS and type(value.get("data")) is str:
                value[key] = actual(member, value["data"])
            elif key in _LINKS and member.startswith("data:"):
                label, _, opening = member[5:100].partition(";base64,")
                if (mime := actual(label, opening)) != label:
                    value[key] = member.replace(label, mime, 1)
