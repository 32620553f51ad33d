"""Asking a Gemini model for an image or for speech, on behalf of a client of OpenAI's media routes."""

import re
from collections.abc import Iterator

from gateway.protocol import names
from gateway.protocol.failures import UpstreamError
from gateway.protocol.gemini.decode import standard_base64
from gateway.protocol.gemini.read import GeminiReader
from gateway.protocol.media_output import USUAL_RESOLUTION
from gateway.protocol.usage import Reported
from gateway.protocol.wire import Json

_RATIOS = ("1:1", "2:3", "3:2", "3:4", "4:3", "4:5", "5:4", "9:16", "16:9", "21:9")
_EDGES = re.compile(r"(\d+)x(\d+)")


def resolution(size: str) -> str:
    """What Gemini draws, and charges for, when a client asks for this size: 512, 1k, 2k and so on."""
    if edges := _EDGES.fullmatch(size):
        pixels = int(edges[1]) * int(edges[2])
        return "4k" if pixels > 8_000_000 else "2k" if pixels > 3_000_000 else USUAL_RESOLUTION
    return USUAL_RESOLUTION if size == "auto" else size


def image_request(prompt: str, images: list[tuple[str, str]], size: str) -> Json:
    """`images` are the media types and base64 data of those to edit."""
    parts = [*({"inlineData": {"mimeType": mime, "data": data}} for mime, data in images), {"text": prompt}]
    config: Json = {"responseModalities": ["TEXT", "IMAGE"]}
    if edges := _EDGES.fullmatch(size):
        width, height = int(edges[1]), int(edges[2])
        ratios = {name: int(name.split(":")[0]) / int(name.split(":")[1]) for name in _RATIOS}
        config["imageConfig"] = {"aspectRatio": min(ratios, key=lambda name: abs(ratios[name] - width / height))}
    if (level := resolution(size)) != USUAL_RESOLUTION:
        config.setdefault("imageConfig", {})["imageSize"] = level.upper()
    return {"contents": [{"role": "user", "parts": parts}], "generationConfig": config}


def speech_request(text: str, voice: str, instructions: str) -> Json:
    config = {
        "responseModalities": ["AUDIO"],
        "speechConfig": {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": voice}}},
    }
    said = f"{instructions}: {text}" if instructions else text
    return {"contents": [{"role": "user", "parts": [{"text": said}]}], "generationConfig": config}


class MediaReply:
    """Gathers the media and the usage from the chunks of a generateContent reply."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._codec = GeminiReader("", names.ClientCalls({}, (), names.ANY_ID, ""))
        self._found = False

    @property
    def is_whole(self) -> bool:
        return self._codec.stop is not None

    def read(self, payload: Json) -> Iterator[tuple[str, str]]:
        """The media type and base64 data of each image or sound in a chunk."""
        self._codec.feed(payload)
        self._codec.blocks.take()
        for candidate in payload.get("candidates") or ():
            for part in (candidate.get("content") or {}).get("parts") or ():
                blob = part.get("inlineData")
                if blob and not part.get("thought") and blob["mimeType"].startswith(self._kind):
                    self._found = True
                    yield blob["mimeType"], standard_base64(blob["data"])
        if self.is_whole and not self._found:
            reason = self._codec.detail or "it answered in words"
            raise UpstreamError("bad_request", f"The model made no {self._kind} for this prompt: {reason}.")

    def reported(self) -> Reported:
        return self._codec.reported()
