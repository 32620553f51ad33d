"""From a URL as people paste it to the endpoint for a format."""

import re
from urllib.parse import quote, urlsplit

from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES

_PATHS = {CHAT: "/chat/completions", RESPONSES: "/responses", ANTHROPIC: "/messages"}
_WHOLE = re.compile(r"/(chat/completions|responses|messages|embeddings|rerank|models(/.*)?)$", re.IGNORECASE)
_VERSION = re.compile(r"/v\d+((alpha|beta)\d*)?(?=/|$)", re.IGNORECASE)
_NAMES_FORMAT = (
    (re.compile(r"/v1beta/openai(/|$)"), CHAT),  # Gemini's own Chat endpoint
    (re.compile(r"/(anthropic|messages)(/|$)"), ANTHROPIC),
    (re.compile(r"/(google|v1beta)(/|$)|:(stream)?generatecontent$"), GEMINI),
    (re.compile(r"/responses$"), RESPONSES),
)


def host(url: str) -> tuple[str | None, int] | None:
    try:
        parts = urlsplit(url)
        return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None


def same_host(url: str, other: str) -> bool:
    """The port is part of the host. The scheme counts too, so that a key is never downgraded to plain HTTP."""
    return host(url) is not None and host(url) == host(other) and url[:5].lower() == other[:5].lower()


def format_named_by(url: str) -> str | None:
    path = urlsplit(url).path.lower()
    return next((wire_format for pattern, wire_format in _NAMES_FORMAT if pattern.search(path)), None)


def root(url: str, wire_format: str, *, exact: bool = False) -> str:
    """The URL that a format's own paths hang from. An `exact` one, like a whole endpoint, gets no version added."""
    parts = urlsplit(url)
    given = parts.path.rstrip("/")
    path = _WHOLE.sub("", given)
    whole = path != given and (wire_format == GEMINI) == given[len(path) :].lower().startswith("/models")
    if not (exact or whole):
        if wire_format == GEMINI and path.lower().endswith("/v1"):
            path = path[:-3] + "/v1beta"
        elif not _VERSION.search(path) or (wire_format == ANTHROPIC and not _VERSION.match(path, path.rfind("/"))):
            path += "/v1beta" if wire_format == GEMINI else "/v1"
    return parts._replace(path=path).geturl()


def join(base: str, path: str, query: str = "") -> str:
    """A query in the base, such as Azure's api-version, is kept."""
    start, _, given = base.partition("?")
    query = "&".join(filter(None, (given, query)))
    return f"{start}{path}?{query}" if query else start + path


def generation(base: str, wire_format: str, model: str, *, stream: bool = False) -> str:
    if wire_format != GEMINI:
        return join(base, _PATHS[wire_format])
    method = "streamGenerateContent" if stream else "generateContent"
    return join(base, f"{_gemini_model(model)}:{method}", "alt=sse" if stream else "")


def counting(base: str, wire_format: str, model: str) -> str:
    paths = {ANTHROPIC: "/messages/count_tokens", RESPONSES: "/responses/input_tokens"}
    return join(base, paths.get(wire_format) or f"{_gemini_model(model)}:countTokens")


def _gemini_model(model: str) -> str:
    # A prefix-routed name is the customer's text, so it must not be able to leave this path.
    name = model.removeprefix("models/")
    return "/models/" + quote(name, safe="" if ".." in name else "/:@")
