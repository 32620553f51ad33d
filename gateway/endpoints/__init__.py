"""The kinds of call that the gateway serves. A new kind is a module with ENDPOINTS and `sample`, and its line here."""

from gateway.endpoints import (
    completions,
    embeddings,
    gemini_embeddings,
    generation,
    images,
    moderation,
    rerank,
    speech,
    transcription,
)

BY_KIND = {
    "chat": generation,
    "embedding": embeddings,
    "rerank": rerank,
    "image": images,
    "speech": speech,
    "transcription": transcription,
    "moderation": moderation,
}
_OTHER_ROUTES = (completions, gemini_embeddings)  # to models of those kinds
ENDPOINTS = tuple(endpoint for module in (*BY_KIND.values(), *_OTHER_ROUTES) for endpoint in module.ENDPOINTS)
