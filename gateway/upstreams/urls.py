"""Reading a base URL as people paste it: its host, the format that it suggests, and the root of a format's paths."""

import re
from urllib.parse import quote, urlsplit

from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES

_OPENAI_END = (
    r"/((chat/)?completions|responses|embeddings|rerank|moderations|images/generations|audio/(speech|transcriptions))$"
)
# What ends each format's whole endpoint.
_ENDS = {
    CHAT: _OPENAI_END,
    RESPONSES: _OPENAI_END,
    ANTHROPIC: r"/messages$",
    GEMINI: r"/models/.+:(stream)?generatecontent$|(?<=/v1beta)/models(/.*)?$",
}
_ANY_END = re.compile("|".join([*_ENDS.values(), r"(?<=/v1)/models$"]), re.IGNORECASE)
_VERSION = re.compile(r"/v\d+((alpha|beta)\d*)?(?=/|$)", re.IGNORECASE)
_NAMES_FORMAT = (
    (re.compile(r"/v1beta/openai(/|$)"), CHAT),  # Gemini's own Chat endpoint
    (re.compile(r"/(anthropic|messages)(/|$)"), ANTHROPIC),
    (re.compile(r"/(google|v1beta)(/|$)|:(stream)?generatecontent$"), GEMINI),
    (re.compile(r"/responses$"), RESPONSES),
)


def origin(url: str) -> tuple[str, str | None, int] | None:
    """A URL's scheme, host and port. The scheme counts so that a key is never downgraded to plain HTTP."""
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None


def same_host(url: str, other: str) -> bool:
    return origin(url) is not None and origin(url) == origin(other)


def with_path_of(url: str, other: str) -> str:
    """`url` with the path of `other`. However `other` spells its host, a key still goes to the one in `url`."""
    return urlsplit(url)._replace(path=urlsplit(other).path).geturl()


def format_named_by(url: str) -> str | None:
    path = urlsplit(url).path.lower()
    return next((wire_format for pattern, wire_format in _NAMES_FORMAT if pattern.search(path)), None)


def root(url: str, wire_format: str, *, exact: bool = False) -> str:
    """The URL that a format's own paths hang from.

    A version is added if there is none, except to the format's whole endpoint and to an `exact` OpenAI-style base.
    """
    parts = urlsplit(url)
    given = re.sub("/+", "/", parts.path).rstrip("/")
    path = _VERSION.sub(lambda found: found[0].lower(), _ANY_END.sub("", given))
    whole = re.search(_ENDS[wire_format], given, re.IGNORECASE)
    if not (whole or (exact and wire_format in (CHAT, RESPONSES))):
        if wire_format == GEMINI and path.endswith("/v1") and not exact:
            path += "beta"
        elif not _VERSION.search(path) or (wire_format == ANTHROPIC and not _VERSION.match(path, path.rfind("/"))):
            path += "/v1beta" if wire_format == GEMINI else "/v1"
    query = "&".join(pair for pair in parts.query.split("&") if pair != "alt=sse")
    return parts._replace(path=path, query=query).geturl()


def segment(model: str, safe: str = "") -> str:
    """A model's name for a path. One that is routed by prefix is the customer's text, and must not leave that path."""
    return quote(model, safe="" if ".." in model else safe) if model.strip(".") else "%2E" * len(model)


def without_version(base: str) -> str:
    return re.sub(r"/v\d+(?=$|\?)", "", base)


def join(base: str, path: str, query: str = "") -> str:
    """A root with a path and a query added. A query in the root, such as Azure's api-version, is kept."""
    start, _, given = base.partition("?")
    query = "&".join(filter(None, (given, query)))
    return f"{start}{path}?{query}" if query else start + path
