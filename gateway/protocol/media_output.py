"""Images and speech that a model makes, as they cross between formats."""

import base64
import io
import wave
from collections.abc import Sequence

from gateway.protocol.types import Media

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
# A Chat reply does not name its audio's type. These are the base64 forms of the containers' first bytes.
_CONTAINERS = {"UklGR": "audio/wav", "SUQz": "audio/mpeg", "T2dnU": "audio/ogg", "ZkxhQ": "audio/flac"}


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
