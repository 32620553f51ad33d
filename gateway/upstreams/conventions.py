"""How each wire format is reached over HTTP: one row for each format."""

from collections.abc import Mapping

from msgspec import Struct

from gateway.protocol.types import ANTHROPIC, CHAT, CONVERSE, GEMINI, RESPONSES
from gateway.upstreams.adapter import COUNT_TOKENS, EMBED, GENERATE


class Convention(Struct, frozen=True, kw_only=True):
    paths: Mapping[str, str]  # by operation
    stream_paths: Mapping[str, str] = {}  # where a stream has a path of its own
    safe_in_model: str = ""  # the characters of a model's name that a path takes as they are
    key_header: str = "authorization"
    key_prefix: str = ""
    headers: Mapping[str, str] = {}
    forwarded_headers: tuple[str, ...] = ()  # a client's headers that change how the format is read
    next_page: tuple[str, str, str] | None = None  # of the model list: the "more" field, cursor field and parameter


_AFTER_ID = ("has_more", "last_id", "after_id")

CONVENTIONS = {
    CHAT: Convention(paths={GENERATE: "/chat/completions"}, key_prefix="Bearer "),
    RESPONSES: Convention(
        paths={GENERATE: "/responses", COUNT_TOKENS: "/responses/input_tokens"},
        key_prefix="Bearer ",
        forwarded_headers=("openai-beta", "x-codex-beta-features", "x-openai-internal-codex-responses-lite"),
        next_page=_AFTER_ID,
    ),
    ANTHROPIC: Convention(
        paths={GENERATE: "/messages", COUNT_TOKENS: "/messages/count_tokens"},
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
        forwarded_headers=("anthropic-version", "anthropic-beta"),
        next_page=_AFTER_ID,
    ),
    GEMINI: Convention(
        paths={
            GENERATE: "/models/{model}:generateContent",
            COUNT_TOKENS: "/models/{model}:countTokens",
            EMBED: "/models/{model}:batchEmbedContents",
        },
        stream_paths={GENERATE: "/models/{model}:streamGenerateContent?alt=sse"},
        safe_in_model="/:@",
        key_header="x-goog-api-key",
        next_page=("nextPageToken", "nextPageToken", "pageToken"),
    ),
    CONVERSE: Convention(
        paths={GENERATE: "/model/{model}/converse"}, stream_paths={GENERATE: "/model/{model}/converse-stream"}
    ),
}
