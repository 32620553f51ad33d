"""HTTP to a provider. The adapter is used without a session, so there are no cookies, redirects or netrc."""

import contextlib
import os
import re
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3.exceptions import ProtocolError

from gateway.protocol import failures, wire
from gateway.protocol.failures import UpstreamError
from gateway.protocol.types import ANTHROPIC, GEMINI, RESPONSES
from gateway.routing.targets import Key, Upstream

MAX_REPLY_BYTES = 256 * 1024 * 1024
_READ_BYTES = 16_384
_WRITE_BYTES = 1024 * 1024  # the connect timeout applies to each write
_MAX_ERROR_BYTES = 65_536
_POOL_SIZE = 256  # idle connections kept for each host; more are opened when needed
_COMMON = {"content-type": "application/json", "accept-encoding": "gzip", "user-agent": "llm-gateway"}
# A client's headers that change how its own format is read. Only a relay sends them on.
_RELAYED = {
    ANTHROPIC: ("anthropic-version", "anthropic-beta"),
    RESPONSES: ("openai-beta", "x-codex-beta-features", "x-openai-internal-codex-responses-lite"),
}
# Without keep-alive probes, a NAT forgets a connection that is idle or waiting on a model, and tells neither end.
_SOCKET_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
_SOCKET_OPTIONS += [(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)] if hasattr(socket, "TCP_KEEPIDLE") else []
_BROKEN = (OSError, ValueError, urllib3.exceptions.HTTPError)


class StaleConnectionError(UpstreamError):
    """A kept connection broke before any reply. That the host had dropped it shows only when it is used."""


class _Adapter(HTTPAdapter):
    """The adapter for one endpoint. It works out its pool and path once, where the library does so on every call."""

    def __init__(self, url: str, proxy: str | None) -> None:
        super().__init__(pool_maxsize=_POOL_SIZE)
        self.poolmanager, self.proxy_manager = _pools.poolmanager, _pools.proxy_manager
        request, proxies = requests.PreparedRequest(), {"all": proxy} if proxy else None
        request.method, request.url = "POST", url
        self._pool = super().get_connection_with_tls_context(request, True, proxies)
        self._path = super().request_url(request, proxies)

    def exchange(self, request: requests.PreparedRequest, timeout: tuple[float, float]) -> requests.Response:
        idle = self._pool.pool.queue  # type: ignore[attr-defined]
        was_kept = any(connection and connection.sock for connection in idle[-1:])
        try:
            return self.send(request, stream=True, timeout=timeout)
        except requests.ConnectionError as error:
            dropped = isinstance(error, requests.exceptions.SSLError) or isinstance(error.args[0], ProtocolError)
            if not (was_kept and dropped):
                raise
        for connection in filter(None, list(idle)):  # these have been idle for longer still
            connection.close()
        raise StaleConnectionError("server", "the connection failed")

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        """With one TLS context for all. By default each new connection loads the CA bundle again, at 23 ms a time."""
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        tls = {"ssl_context": _tls()} if host["scheme"] == "https" else {}
        return host, {**pool, **tls, "socket_options": _SOCKET_OPTIONS}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The shared context verifies."""

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        return self._pool

    def request_url(self, request: Any, proxies: Any) -> str:
        return self._path

    def build_response(self, req: Any, resp: Any) -> requests.Response:
        """Without the work of reading cookies and a character set."""
        response = requests.Response()
        response.request, response.raw = req, resp
        response.status_code, response.headers = resp.status, resp.headers
        return response


_pools = HTTPAdapter(pool_connections=100, pool_maxsize=_POOL_SIZE)
_adapter_for = lru_cache(maxsize=1024)(_Adapter)


@cache
def _tls() -> ssl.SSLContext:
    bundle = os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
    return ssl.create_default_context(cafile=bundle)


def headers_for(upstream: Upstream, key: Key, wire_format: str, client: Mapping[str, str] | None) -> dict[str, str]:
    """`client` is the caller's headers, if the request is relayed."""
    if wire_format == ANTHROPIC:
        headers = {**_COMMON, "x-api-key": key.secret, "anthropic-version": "2023-06-01"}
    elif wire_format == GEMINI:
        headers = {**_COMMON, "x-goog-api-key": key.secret}
    else:
        headers = {**_COMMON, "authorization": f"Bearer {key.secret}"}
    if client is not None:
        headers |= {name: value for name in _RELAYED.get(wire_format, ()) if (value := client.get(name))}
    for name, value in upstream.headers.items():
        if name.startswith("anthropic-") and wire_format != ANTHROPIC:
            continue
        if name == "anthropic-beta" and name in headers:
            value = ",".join(dict.fromkeys(beta.strip() for beta in f"{headers[name]},{value}".split(",")))
        headers[name] = value.replace("{key}", key.secret)
    return headers


def send(
    upstream: Upstream, url: str, headers: dict[str, str], body: bytes | None, idle_seconds: float | None = None
) -> requests.Response:
    """The accepted reply, which the caller must close. Raises UpstreamError for any other outcome."""
    request = requests.PreparedRequest()
    request.method, request.url, request.body = "GET" if body is None else "POST", url, body
    request.headers = CaseInsensitiveDict(headers if body is None else {**headers, "content-length": str(len(body))})
    if body and len(body) > _WRITE_BYTES:
        pieces = [memoryview(body)[start : start + _WRITE_BYTES] for start in range(0, len(body), _WRITE_BYTES)]
        request.body = pieces  # type: ignore[assignment]
    connect, idle = upstream.timeouts
    try:
        timeout = (connect, min(idle, idle_seconds or idle))
        response = _adapter_for(url, upstream.proxy).exchange(request, timeout)
    except _BROKEN as error:
        raise _failure(error) from None
    if 200 <= response.status_code < 300:
        return response
    with response:
        raise _refusal(response)


def chunks(response: requests.Response) -> Iterator[bytes]:
    """The decoded body, each piece as soon as it arrives."""
    raw, total = response.raw, 0
    pieces = raw.stream(_READ_BYTES, True) if raw.chunked else iter(lambda: raw.read1(_READ_BYTES, True), b"")
    try:
        for piece in pieces:
            total += len(piece)
            if total > MAX_REPLY_BYTES:
                raise UpstreamError("server", f"the reply is larger than {MAX_REPLY_BYTES // 2**20} MB")
            yield piece
    except _BROKEN as error:
        raise _failure(error) from None


def fetch(upstream: Upstream, url: str, headers: dict[str, str], body: bytes | None, idle_seconds: float) -> bytes:
    with send(upstream, url, headers, body, idle_seconds) as response:
        return b"".join(chunks(response))


def redact(text: str, upstream: Upstream) -> str:
    """Vendors echo keys in their errors, whole or with the middle starred out."""
    # A placeholder such as "none" is no secret, and replacing it would garble the message.
    hidden = [key.secret for key in upstream.keys] + [value.split()[-1] for value in upstream.headers.values()]
    for secret in sorted((secret for secret in hidden if len(secret) >= 8), key=len, reverse=True):
        text = text.replace(secret, "[key]")
    text = re.sub(r"\b(sk-[\w*.-]{12,}|AIza[\w*-]{12,}|[\w-]{2,40}\*{3,}[\w-]+)", "[key]", text)
    return wire.storable(text)


def _refusal(response: requests.Response) -> UpstreamError:
    status, body = response.status_code, bytearray()
    if status < 400:
        return UpstreamError(
            "server", f"it answered with a redirect ({status}), which is never followed", status=status
        )
    with contextlib.suppress(UpstreamError):  # the status alone still says much
        for piece in chunks(response):
            body += piece
            if len(body) > _MAX_ERROR_BYTES:
                break
    return failures.read_error(status, bytes(body), _retry_after(response.headers))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


def _failure(error: Exception) -> UpstreamError:
    """In our own words, because the library's quote the URL."""
    reasons = (
        (requests.exceptions.ProxyError, "its proxy could not be used"),
        (requests.exceptions.SSLError, "the TLS handshake failed"),
        (requests.ConnectTimeout, "the connection timed out"),
        ((requests.ReadTimeout, urllib3.exceptions.ReadTimeoutError), "it timed out, silent for longer than its limit"),
        (urllib3.exceptions.DecodeError, "its compressed reply is corrupt"),
        (requests.ConnectionError, "the connection failed"),
    )
    return UpstreamError(
        "server", next((why for kind, why in reasons if isinstance(error, kind)), "the connection broke")
    )
