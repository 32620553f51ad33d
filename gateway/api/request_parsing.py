"""Reading an API request: whose it is, and which format it speaks."""

from flask import Request

from gateway.accounts import keys
from gateway.accounts.keys import Caller
from gateway.endpoints import ENDPOINTS
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES

# A URL that is not quite right still gets its error in the format that its first part suggests.
_FORMAT_BY_PATH = {path.split("/")[2]: endpoint.format for endpoint in ENDPOINTS for path in endpoint.paths}
_FORMAT_BY_PATH["conversations"] = RESPONSES


def format_of(request: Request) -> str:
    """The wire format in which to answer. The model list has one path for three formats, so there headers decide."""
    path, headers = request.path, request.headers
    first = path.split("/")[2] if path.startswith("/v1/") else ""
    if path.startswith("/v1beta"):
        return GEMINI
    if first in _FORMAT_BY_PATH and (first != "models" or (request.method == "POST" and ":" in path)):
        return _FORMAT_BY_PATH[first]
    if "x-goog-api-key" in headers or "key" in request.args:
        return GEMINI
    return ANTHROPIC if "anthropic-version" in headers or "x-api-key" in headers else CHAT


def presented_keys(request: Request) -> list[str]:
    environ = request.environ
    bearer = environ.get("HTTP_AUTHORIZATION", "").strip()
    found = [
        bearer[6:] if bearer[:6].lower() == "bearer" else bearer,
        environ.get("HTTP_X_API_KEY", ""),
        environ.get("HTTP_API_KEY", ""),
        environ.get("HTTP_X_GOOG_API_KEY", ""),
        request.args.get("key", "") if request.query_string else "",
    ]
    return [key for given in found if (key := given.strip())]


def caller(request: Request) -> Caller:
    return keys.authenticate(presented_keys(request))
