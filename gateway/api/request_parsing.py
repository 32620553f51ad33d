"""Reading an API request: whose it is, and which format it speaks."""

from collections.abc import Sequence
from typing import Any

from flask import Request

from gateway.accounts import keys
from gateway.accounts.keys import Caller
from gateway.endpoints import ENDPOINTS
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES

NO_ADDRESS = "gateway.no_address"  # set in the WSGI environment if a proxy did not say whose request this is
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
    found = [
        _without_bearer(environ.get("HTTP_AUTHORIZATION", "")),
        environ.get("HTTP_X_API_KEY", ""),
        environ.get("HTTP_API_KEY", ""),
        environ.get("HTTP_X_GOOG_API_KEY", ""),
        _without_bearer(environ.get("HTTP_X_LITELLM_API_KEY", "")),
        request.args.get("key", "") if request.query_string else "",
    ]
    return [key for given in found if (key := given.strip())]


def caller(request: Request) -> Caller:
    return authenticate(request)[0]


def authenticate(
    request: Request, columns: Sequence[str] = (), *, may_have_run_out: bool = False
) -> tuple[Caller, list[Any]]:
    """The caller and the values of more columns. The address is the connection's, or the proxy listener's header."""
    environ = request.environ
    address = None if NO_ADDRESS in environ else environ.get("REMOTE_ADDR")
    return keys.authenticate_and_read(
        presented_keys(request), columns, address=address, may_have_run_out=may_have_run_out
    )


def _without_bearer(header: str) -> str:
    header = header.strip()
    return header[6:] if header[:6].lower() == "bearer" else header
