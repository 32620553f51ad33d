"""Taking credentials out of HTTP messages that an operator is to be shown."""

import re
from collections.abc import Iterable

from gateway.routing.targets import Upstream

HIDDEN = "[hidden]"
_MIN_SECRET = 8  # a placeholder such as "none" is no secret, and replacing it would garble the text
# A credential may come under any name, so only the headers and parameters that are known to hold none are shown.
_PLAIN_HEADER = re.compile(
    r"accept(-.*)?|content-.*|transfer-encoding|connection|cache-control|date|server|host|origin|user-agent|allow"
    r"|(anthropic|openai)-(beta|version)|x-goog-api-client|x-app|x-(stainless|gateway|accel)-.*|x-should-retry"
    r"|retry-after(-ms)?|.*ratelimit-.*|.*request-?id|cf-ray|x-amzn-errortype",
    re.IGNORECASE,
)
_IN_URL = re.compile(r"(?<=://)[^/?@]+(?=@)|(?P<name>[?&](?!(?:alt|beta|api-version)=)[^&=]*=)[^&]*")
_KEY_SHAPES = re.compile(r"(?:sk-[\w*.-]{16,}|AIza[\w*-]{16,}|ya29\.[\w.-]{16,})", re.ASCII)
# Such as the token or the headers that a client gives for an MCP server. A body that was cut may end inside one.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_FIELDS = re.compile(
    r'("(?:authorization(?:_token)?|(?:x-)?(?:api|access|auth|secret|private|refresh)[-_]?(?:key|token)'
    rf'|(?:client_)?secret|password)"\s*:\s*){_STRING}'
    rf'|("headers"\s*:\s*)\{{(?:\s*{_STRING}\s*:\s*{_STRING}\s*,?)++\}}?',
    re.IGNORECASE,
)


def of_upstream(upstream: Upstream) -> list[str]:
    """A provider's secrets. A cloud's key may be several of them, joined by colons."""
    keys = [key.secret for key in upstream.keys]
    pieces = [piece for key in keys if not key.startswith("{") for piece in key.split(":")]
    return [*keys, *pieces, *(value.rpartition(" ")[2] for value in upstream.headers.values())]


def from_headers(headers: Iterable[tuple[str, str]], secrets: Iterable[str]) -> dict[str, str]:
    return {name: from_text(value, secrets) if _PLAIN_HEADER.fullmatch(name) else HIDDEN for name, value in headers}


def from_url(url: str, secrets: Iterable[str]) -> str:
    return from_text(_IN_URL.sub(lambda found: (found["name"] or "") + HIDDEN, url), secrets)


def from_text(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted((secret for secret in secrets if len(secret) >= _MIN_SECRET), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    text = _FIELDS.sub(lambda found: f'{found[1] or found[2]}"{HIDDEN}"', text)
    return _KEY_SHAPES.sub(_unless_inside_a_word, text)


def _unless_inside_a_word(found: re.Match[str]) -> str:
    """As in "task-management-for-teams". The letter of an escape such as \\n is not part of a word."""
    before = found.string[max(found.start() - 2, 0) : found.start()]
    return found[0] if before[-1:].isalnum() and before[:1] != "\\" else HIDDEN
