"""HTTP to a provider. The adapter is used without a session, so there are no cookies, redirects or netrc."""

import contextlib
import os
import re
import socket
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict
from requests.utils import DEFAULT_CA_BUNDLE_PATH
from urllib3.exceptions import ConnectTimeoutError, ProtocolError, ProxyError

from gateway.base.messages import Message
from gateway.protocol import failures, wire
from gateway.protocol.failures import SilenceError, UpstreamError
from gateway.upstreams.adapter import Host, SpooledBody
from gateway.upstreams.conventions import CONVENTIONS

MAX_REPLY_BYTES = 256 * 1024 * 1024
_READ_BYTES = 16_384
_WRITE_BYTES = 1024 * 1024  # the connect timeout applies to each write
_MAX_ERROR_BYTES = 65_536
_POOL_SIZE = 256  # idle connections kept for each host; more are opened when needed
# Without keep-alive probes, a NAT forgets a connection that is idle or waiting on a model, and tells neither end.
_SOCKET_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
_SOCKET_OPTIONS += [(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)] if hasattr(socket, "TCP_KEEPIDLE") else []
_CONNECTION_FAILED = Message("the connection failed", code="upstream_connection_failed")
_TOO_LARGE = Message(
    "the reply is larger than {megabytes} MB", code="reply_too_large", megabytes=MAX_REPLY_BYTES // 2**20
)
_FROM_CLIENTS = {name for convention in CONVENTIONS.values() for name in convention.forwarded_headers}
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
        raise StaleConnectionError("server", _CONNECTION_FAILED, outage=None)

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


def send(
    host: Host, url: str, headers: dict[str, str], body: bytes | SpooledBody | None, idle_seconds: float | None = None
) -> requests.Response:
    """Send a request and return its successful reply, which the caller must close. Else raises UpstreamError."""
    request = requests.PreparedRequest()
    request.method, request.url = "GET" if body is None else "POST", url
    request.body = _writes(body)  # type: ignore[assignment]
    request.headers = CaseInsensitiveDict(headers if body is None else {**headers, "content-length": str(len(body))})
    connect, idle = host.timeouts
    try:
        timeout = (connect, min(idle, idle_seconds or idle))
        response = _adapter_for(url, host.proxy).exchange(request, timeout)
    except _BROKEN as error:
        raise _failure(error) from None
    if 200 <= response.status_code < 300:
        _free_write_buffer(response)
        return response
    with response:
        raise _refusal(response, _echoable(headers, body))


def chunks(response: requests.Response) -> Iterator[bytes]:
    """The decoded body, each piece as soon as it arrives."""
    raw, total = response.raw, 0
    pieces = raw.stream(_READ_BYTES, True) if raw.chunked else iter(lambda: raw.read1(_READ_BYTES, True), b"")
    try:
        for piece in pieces:
            total += len(piece)
            if total > MAX_REPLY_BYTES:
                raise UpstreamError("server", _TOO_LARGE, outage=None)
            yield piece
    except _BROKEN as error:
        raise _failure(error) from None


def fetch(
    host: Host, url: str, headers: dict[str, str], body: bytes | SpooledBody | None, idle_seconds: float
) -> bytes:
    with send(host, url, headers, body, idle_seconds) as response:
        return b"".join(chunks(response))


def redact(text: str, host: Host, keys: Iterable[str]) -> str:
    """A vendor's error without our secrets. Vendors echo keys, whole or with the middle starred out."""
    # A placeholder such as "none" is no secret, and replacing it would garble the message.
    parts = [part for key in keys for part in (key, *key.split(":", 2))]  # a cloud's key may join several
    hidden, clean = [*parts, *(value.split()[-1] for value in host.headers.values())], text
    for secret in sorted((secret for secret in hidden if len(secret) >= 8), key=len, reverse=True):
        clean = clean.replace(secret, "[key]")
    clean = wire.storable(re.sub(r"\b(sk-[\w*.-]{12,}|AIza[\w*-]{12,}|[\w-]{2,40}\*{3,}[\w-]+)", "[key]", clean))
    return text if clean == text else clean  # an unchanged Message keeps its code


def _free_write_buffer(response: requests.Response) -> None:
    """OpenSSL takes 16 KB for writing when it reads a session ticket, and keeps them until the next write.

    An empty write sends nothing, and gives them back.
    """
    connection = getattr(response.raw.connection, "sock", None)
    if isinstance(connection, ssl.SSLSocket):
        with contextlib.suppress(OSError):
            connection.send(b"")


def _writes(body: bytes | SpooledBody | None) -> bytes | Iterable[bytes | memoryview] | None:
    if isinstance(body, bytes) and len(body) > _WRITE_BYTES:
        return [memoryview(body)[start : start + _WRITE_BYTES] for start in range(0, len(body), _WRITE_BYTES)]
    return body


def _echoable(headers: Mapping[str, str], body: bytes | SpooledBody | None) -> bytes:
    """The text of a request that a client may have chosen. A body that is too large to search is not copied."""
    text = body.without_files() if isinstance(body, SpooledBody) else body or b""
    if len(text) > failures.MAX_SEARCHED:
        return text
    return b"\n".join([text, *(headers[name].encode() for name in _FROM_CLIENTS if name in headers)])


def _refusal(response: requests.Response, sent: bytes) -> UpstreamError:
    status = response.status_code
    body = _start_of_body(response) if status >= 400 else b""
    if status < 400:
        why = Message("it answered with a redirect ({status}), which is never followed", code="redirect", status=status)
        error = UpstreamError("server", why, status=status)
    else:
        code = response.headers.get("x-amzn-errortype", "").partition(":")[0]
        error = failures.read_error(status, body, _retry_after(response.headers), sent=sent, code=code)
    error.reply = list(response.headers.items()), body
    return error


def _start_of_body(response: requests.Response) -> bytes:
    body = bytearray()
    with contextlib.suppress(UpstreamError):  # the status alone still says much
        for piece in chunks(response):
            body += piece
            if len(body) > _MAX_ERROR_BYTES:
                break
    return bytes(body)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    waits = []
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", value := headers.get(name, "").strip()):
            waits.append(float(value) * unit)
    if waits:
        return waits[0] or waits[-1]  # Azure sends 0 ms beside its real wait
    try:
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


def _failure(error: Exception) -> UpstreamError:
    """A network error in our own words, because the library's quote the URL."""
    if isinstance(error, requests.ReadTimeout | urllib3.exceptions.ReadTimeoutError):
        return SilenceError("server", Message("it timed out, silent for longer than its limit", code="idle_timeout"))
    reasons = (
        (requests.exceptions.ProxyError, Message("its proxy could not be used", code="proxy_failed")),
        (requests.exceptions.SSLError, Message("the TLS handshake failed", code="tls_failed")),
        (requests.ConnectTimeout, Message("the connection timed out", code="connect_timeout")),
        (urllib3.exceptions.DecodeError, Message("its compressed reply is corrupt", code="corrupt_reply")),
        (requests.ConnectionError, _CONNECTION_FAILED),
        (Exception, Message("the connection broke", code="connection_broke")),
    )
    why = next(why for kind, why in reasons if isinstance(error, kind))
    return UpstreamError("server", why, outage="host" if _never_connected(error) else "target")


def _never_connected(error: Exception) -> bool:
    """Whether the call failed before any of the request was sent, so that the request cannot be the cause."""
    reason = getattr(error.args[0], "reason", None) if error.args else None
    if isinstance(reason, urllib3.exceptions.SSLError):
        return isinstance(reason.args[0], ssl.SSLCertVerificationError)
    return isinstance(reason, ConnectTimeoutError | ProxyError)  # the first covers a refusal and an unknown name too
