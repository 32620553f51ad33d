"""Images and speech that a model makes, as they cross between formats."""

import base64
import io
import re
import wave
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gateway.protocol.destination import Destination
from gateway.protocol.types import Drawing, Media, Request
from gateway.protocol.wire import Json, present

PCM = "audio/L16;codec=pcm;rate=24000"  # what Gemini speaks, and OpenAI's `pcm16`
OPENAI_VOICES = (
    "alloy",
    "ash",
    "ballad",
    "cedar",
    "coral",
    "echo",
    "fable",
    "marin",
    "nova",
    "onyx",
    "sage",
    "shimmer",
)
GEMINI_VOICE = "Kore"
IMAGE_TOOL = "image_generation"
USUAL_RESOLUTION = "1k"
_TOOL_SIZES = {"1:1": "1024x1024", "3:2": "1536x1024", "2:3": "1024x1536"}  # those that all of OpenAI's models take
_ASPECT_RATIOS = ((1, 1), (2, 3), (3, 2), (3, 4), (4, 3), (4, 5), (5, 4), (9, 16), (16, 9), (21, 9))  # Gemini's
# A Chat reply does not name its audio's type. These are the base64 forms of the containers' first bytes.
_CONTAINERS = {"UklGR": "audio/wav", "SUQz": "audio/mpeg", "T2dnU": "audio/ogg", "ZkxhQ": "audio/flac"}


def has_image_unit(units: Iterable[str]) -> bool:
    """Whether any of these units counts whole images, of any size or quality."""
    return any(unit.startswith("image") for unit in units)


def with_image_output(request: Request, to: Destination) -> Request:
    """Ask a model that draws by itself for images, where the client offers it Responses' tool for them."""
    if to.format == request.format or not (to.profile.image_output and IMAGE_TOOL in request.hosted):
        return request
    choice = request.tool_choice
    return replace(
        request,
        hosted=tuple(name for name in request.hosted if name != IMAGE_TOOL),
        modalities=("text", "image"),
        tool_choice=None if choice and choice.mode == "hosted" and choice.names == (IMAGE_TOOL,) else choice,
    )


def image_tool(drawing: Drawing, dropped: dict[str, None]) -> Json:
    """The tool by which a Responses model draws."""
    size = _TOOL_SIZES.get(drawing.aspect_ratio)
    lost = {"aspect_ratio": drawing.aspect_ratio and not size, "image_size": drawing.resolution not in ("", "1K")}
    dropped.update((name, None) for name, is_lost in lost.items() if is_lost)
    return present(type=IMAGE_TOOL, size=size)


def drawing_of(size: str) -> Drawing:
    """The aspect ratio nearest to that of a size such as 1536x1024."""
    if not (found := re.fullmatch(r"([1-9]\d{0,4})x([1-9]\d{0,4})", size.strip().lower())):
        return Drawing()
    width, height = min(_ASPECT_RATIOS, key=lambda pair: abs(pair[0] / pair[1] - int(found[1]) / int(found[2])))
    return Drawing(f"{width}:{height}")


def from_data_url(link: str) -> Media:
    """The image in a reply's link. Only a data URL gives it any data."""
    head, _, data = link.partition(";base64,")
    return Media(head.removeprefix("data:"), data) if head.startswith("data:") else Media("image/png", url=link)


def speech(data: str) -> Media:
    return Media(next((mime for start, mime in _CONTAINERS.items() if data.startswith(start)), PCM), data)


def joined_speech(pieces: Sequence[Media], *, as_wav: bool) -> str:
    """The base64 of a whole answer's audio. `as_wav` gives bare samples the header that players need."""
    sound = b"".join(base64.b64decode(piece.data) for piece in pieces)
    if as_wav and pieces[0].mime.lower().startswith(("audio/l16", "audio/pcm")):
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, 24_000, 0, "NONE", ""))
            writer.writeframes(sound)
        sound = file.getvalue()
    return base64.b64encode(sound).decode()
