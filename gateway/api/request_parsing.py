"""Reading an API request: whose it is, which format it speaks, and its body, within limits."""

import gzip
import io
import zlib

import zstandard
from flask import Request

from gateway.accounts import keys
from gateway.accounts.keys import Caller
from gateway.base import tasks
from gateway.endpoints import ENDPOINTS
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI

MAX_BODY_BYTES = 50 * 1024 * 1024
UPLOAD_SECONDS = 300
# A URL that is not quite right still gets its error in the format that its first part suggests.
_FORMAT_BY_PATH = {path.split("/")[2]: endpoint.format for endpoint in ENDPOINTS for path in endpoint.paths}
_TOO_LARGE = f"The request body is larger than {MAX_BODY_BYTES // 2**20} MB."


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
        environ.get("HTTP_X_GOOG_API_KEY", ""),
        request.args.get("key", "") if request.query_string else "",
    ]
    return [key for given in found if (key := given.strip())]


def caller(request: Request) -> Caller:
    return keys.authenticate(presented_keys(request))


def body(request: Request) -> bytes:
    """The request's body, decompressed. It has a limit of its own, as Flask's would silently cut a chunked body."""
    length = request.content_length
    if length and length > MAX_BODY_BYTES:
        raise GatewayError(413, _TOO_LARGE)
    try:
        with tasks.deadline(UPLOAD_SECONDS):
            data = request.stream.read(length or MAX_BODY_BYTES + 1)
    except TimeoutError:
        raise GatewayError(408, "The request body did not arrive in time.") from None
    except Exception:  # each server has its own errors for broken chunks
        raise GatewayError(400, "The request body could not be read to its end.") from None
    coding = request.environ.get("HTTP_CONTENT_ENCODING", "").strip().lower()
    if coding not in ("", "identity") and len(data) <= MAX_BODY_BYTES:
        data = tasks.offload(lambda: _decompress(data, coding))
    if len(data) > MAX_BODY_BYTES:
        raise GatewayError(413, _TOO_LARGE)
    return data.removeprefix(b"\xef\xbb\xbf")


def _decompress(data: bytes, coding: str) -> bytes:
    """At most one byte more than the limit, however much the input would make."""
    try:
        if coding == "zstd":
            decompressor = zstandard.ZstdDecompressor(max_window_size=2**27)
            return decompressor.stream_reader(data, read_across_frames=True).read(MAX_BODY_BYTES + 1)
        if coding in ("gzip", "x-gzip"):
            return gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BODY_BYTES + 1)
        if coding == "deflate":
            return zlib.decompressobj().decompress(data, MAX_BODY_BYTES + 1)
    except (zstandard.ZstdError, zlib.error, OSError, EOFError):
        raise GatewayError(400, f"The request body is not valid {coding} data.") from None
    raise GatewayError(415, f"Content-Encoding {coding[:40]} is not supported. Use zstd, gzip or deflate.")
