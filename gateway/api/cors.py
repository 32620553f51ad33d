"""Letting web pages on other origins call the routes that a customer's key opens (CORS).

No reply allows credentials, so a browser never attaches a cookie: a page can do only what the key that it holds can.
"""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from gateway.settings import ANY_ORIGIN

Wsgi = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]
Headers = list[tuple[str, str]]

# The console, the admin API, metrics and payment callbacks lie outside these.
OPEN_PATHS = ("/v1/", "/v1beta/", "/api/v1/", "/api/usage/")
_PREFLIGHT = [
    ("Access-Control-Allow-Methods", "GET, POST, DELETE"),
    ("Access-Control-Max-Age", "7200"),  # the longest that Chromium honours
    ("Vary", "Origin, Access-Control-Request-Headers"),
]
_REFUSAL = b"This gateway does not allow that origin. Its operator can add it to GATEWAY_CORS_ORIGINS.\n"


def allow(inner: Wsgi, origins: Sequence[str]) -> Wsgi:
    """Wrap an application, so that pages on these origins can call its open paths."""

    def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        origin = environ.get("HTTP_ORIGIN")
        if origin is None or not environ["PATH_INFO"].startswith(OPEN_PATHS):
            return inner(environ, start_response)
        granted = _grant(origin, origins)
        if environ["REQUEST_METHOD"] == "OPTIONS" and "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in environ:
            return _preflight(environ, granted, start_response)

        def start(status: str, headers: Headers, *more: Any) -> Any:
            names = dict.fromkeys([*(name for name, _ in headers), "X-Request-Id"])
            exposed = [("Access-Control-Expose-Headers", ", ".join(names))] if granted else []
            return start_response(status, [*headers, *granted, *exposed, ("Vary", "Origin")], *more)

        return inner(environ, start)

    return application


def _grant(origin: str, origins: Sequence[str]) -> Headers:
    if ANY_ORIGIN in origins:
        return [("Access-Control-Allow-Origin", "*")]
    # The brackets of an IPv6 address are not a pattern.
    is_listed = any(fnmatchcase(origin.lower(), allowed.replace("[", "[[]")) for allowed in origins)
    return [("Access-Control-Allow-Origin", origin)] if is_listed else []


def _preflight(environ: dict[str, Any], granted: Headers, start_response: Callable[..., Any]) -> list[bytes]:
    """Answer a browser that asks before it calls. It sends no key with the question."""
    if not granted:
        start_response("403 Forbidden", [("Content-Type", "text/plain"), ("Content-Length", str(len(_REFUSAL)))])
        return [_REFUSAL]
    headers = [*granted, *_PREFLIGHT]
    if asked := environ.get("HTTP_ACCESS_CONTROL_REQUEST_HEADERS"):  # a * would not cover Authorization
        headers.append(("Access-Control-Allow-Headers", asked))
    if "HTTP_ACCESS_CONTROL_REQUEST_PRIVATE_NETWORK" in environ:  # a public page, and a gateway on the user's machine
        headers.append(("Access-Control-Allow-Private-Network", "true"))
    start_response("204 No Content", headers)
    return []
