"""Images and speech that a model makes, as they cross between formats."""

import base64
import io
import wave
from collections.abc import Sequence

from msgspec.structs import replace

from gateway.protocol.destination import Destination
from gateway.protocol.types import Media, Request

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
_IMAGE_TOOL = "image_generation"
# A Chat reply does not name its audio's type. These are the base64 forms of the containers' first bytes.
_CONTAINERS = {"UklGR": "audio/wav", "SUQz": "audio/mpeg", "T2dnU": "audio/ogg", "ZkxhQ": "audio/flac"}


def with_image_output(request: Request, to: Destination) -> Request:
    """Ask a model that draws by itself for images, where the client offers it Responses' tool for them."""
    if to.format == request.format or not (to.profile.image_output and _IMAGE_TOOL in request.hosted):
        return request
    choice = request.tool_choice
    return replace(
        request,
        hosted=tuple(name for name in request.hosted if name != _IMAGE_TOOL),
        modalities=("text", "image"),
        tool_choice=None if choice and choice.mode == "hosted" and choice.names == (_IMAGE_TOOL,) else choice,
    )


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
