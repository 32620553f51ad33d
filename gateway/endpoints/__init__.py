"""The kinds of call that the gateway serves. A new kind is a module with ENDPOINTS and `sample`, and its line here."""

from gateway.endpoints import embeddings, generation, rerank

BY_KIND = {"chat": generation, "embedding": embeddings, "rerank": rerank}
ENDPOINTS = tuple(endpoint for module in BY_KIND.values() for endpoint in module.ENDPOINTS)
