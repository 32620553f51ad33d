"""The kinds of model: which of them the gateway serves, and how a model's name gives its kind away."""

import re

from gateway.protocol.types import GEMINI
from gateway.upstreams.adapter import EMBED, GENERATE

# The kinds that the gateway serves, each with the operation that its upstream is asked for.
OPERATIONS = {
    "chat": GENERATE,
    "embedding": "embeddings",
    "rerank": "rerank",
    "image": "images/generations",
    "speech": "audio/speech",
    "transcription": "audio/transcriptions",
    "moderation": "moderations",
}
KINDS = tuple(OPERATIONS)
AT_GEMINI = {"chat": GENERATE, "image": GENERATE, "speech": GENERATE, "embedding": EMBED}
# The families whose image and speech models answer chat requests too.
_ALSO_CHAT = re.compile(r"gemini|nano-banana|gpt-\d.*-image", re.IGNORECASE)
# The first row that fits a name decides.
_NAMES = (
    ("rerank", r"rerank"),
    ("embedding", r"embed|\b(bge|gte|e5|voyage)-"),
    ("moderation", r"\b(omni|text|mistral)-moderation"),
    ("realtime", r"-realtime\b|\bgemini-.*\b(live|native-audio)\b|\bgpt-live\b"),
    ("transcription", r"\bwhisper\b|-transcribe\b|-asr\b|sensevoice|paraformer"),
    ("speech", r"\btts\b|cosyvoice|fish-speech|\bspeech-\d"),
    ("video", r"\b(sora|veo|kling|seedance|hailuo|cogvideox)(\b|\d)|\b[it]2v\b|imagine-video"),
    (
        "image",
        r"\b(dall-e|imagen|flux|sdxl|stable-diffusion|seedream|cogview|kolors)(\b|\d)"
        r"|(gpt|qwen|glm|imagine|flash|lite|pro)-image\b",
    ),
)


def guess_kind(listed: str | None, names: str) -> str:
    """A model's kind: the one that the catalog lists, else the one that its names suggest, else chat."""
    if listed not in (None, "chat"):
        return str(listed)
    suggested = next((kind for kind, pattern in _NAMES if re.search(pattern, names.lower())), "chat")
    # A catalog that names no kind means chat, but often says so of the other kinds too.
    return suggested if listed is None or suggested in KINDS else "chat"


def operation(kind: str, wire_format: str) -> str:
    """What an upstream of this format is asked for on behalf of a model of this kind."""
    return AT_GEMINI.get(kind, OPERATIONS[kind]) if wire_format == GEMINI else OPERATIONS[kind]


def serves(actual: str, wanted: str, names: str) -> bool:
    """Whether a model of the `actual` kind, known by these names, answers calls of the `wanted` kind."""
    made = guess_kind(actual, names)
    return actual == wanted or (
        made in ("image", "speech") and wanted in ("chat", made) and bool(_ALSO_CHAT.search(names))
    )
