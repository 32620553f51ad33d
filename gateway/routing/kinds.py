"""The kinds of model: which of them the gateway serves, and how a model's name gives its kind away."""

import re

from gateway.upstreams.adapter import GENERATE

# The kinds that the gateway serves, each with the operation that its upstream is asked for.
OPERATIONS = {"chat": GENERATE, "embedding": "embeddings", "rerank": "rerank"}
KINDS = tuple(OPERATIONS)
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
        r"\b(dall-e|imagen|flux|sdxl|stable-diffusion|seedream|cogview|kolors)(\b|\d)|(gpt|qwen|glm|imagine)-image\b",
    ),
)


def guess_kind(listed: str | None, names: str) -> str:
    """A model's kind: the one that the catalog lists, else the one that its names suggest, else chat."""
    if listed not in (None, "chat"):
        return str(listed)
    suggested = next((kind for kind, pattern in _NAMES if re.search(pattern, names.lower())), "chat")
    # A catalog that names no kind means chat, but often says so of embedding and rerank models too.
    return suggested if listed is None or suggested in KINDS else "chat"
