"""Short-lived OAuth tokens: fetched once for each worker, shared by its requests, and renewed before they expire."""

import logging
import re
import time
from collections.abc import Callable
from functools import lru_cache, partial
from threading import Event
from urllib.parse import urlencode

import msgspec
from requests import Response

from gateway.base import tasks
from gateway.base.messages import Message
from gateway.protocol.failures import UpstreamError
from gateway.upstreams import transport
from gateway.upstreams.adapter import Host, HttpRequest

Grant = Callable[[], dict[str, str]]  # makes the form that asks for a token

_FETCH_SECONDS = 20
_EARLY_SECONDS = 300  # or half of a shorter life
_RETRY_SECONDS = 10  # between failed renewals of a token that still works
_HEADERS = {"content-type": "application/x-www-form-urlencoded", "user-agent": "llm-gateway"}
_NO_TOKEN = Message("its sign-in service gave no token", code="token_not_given")

log = logging.getLogger(__name__)


class _Issued(msgspec.Struct):
    access_token: str
    expires_in: float = 3600


class _Token:
    """The token of one credential. A fetch runs on its own, so that no request's end interrupts it for the others."""

    def __init__(self, url: str, secret: str) -> None:
        """The secret only tells apart, in the cache below, the tokens that one URL gives."""
        self._url = url
        self._value = ""
        self._renew_at = self._expires_at = 0.0
        self._fetching: Event | None = None
        self._failure: Callable[[], UpstreamError] = partial(UpstreamError, "server", _NO_TOKEN)

    def current(self) -> str:
        return self._value if time.monotonic() < self._expires_at else ""

    def get(self, host: Host, grant: Grant) -> str:
        """Waits only if there is no token that still works."""
        done = self._fetching
        if done is None and time.monotonic() >= self._renew_at:
            done = self._fetching = tasks.event()
            tasks.spawn(partial(self._renew, host, grant, done))
        if done and not self.current():
            done.wait()
        if token := self.current():
            return token
        raise self._failure()

    def discard(self, refused: str) -> None:
        if self._value == refused:
            self._renew_at = self._expires_at = 0.0

    def _renew(self, host: Host, grant: Grant, done: Event) -> None:
        try:
            issued = _fetch(host, self._url, grant)
            now, life = time.monotonic(), issued.expires_in
            self._value, self._expires_at = issued.access_token, now + life - min(30, life / 10)
            self._renew_at = now + life - min(_EARLY_SECONDS, life / 2)
        except UpstreamError as error:
            self._failure = _failure_of(error)
            self._renew_at = min(time.monotonic() + _RETRY_SECONDS, self._expires_at)
            if self.current():
                log.warning("A cloud's token could not be renewed, and stays in use: %s", self._failure().kind)
        finally:
            self._fetching = None
            done.set()


_token_of = lru_cache(maxsize=4096)(_Token)


def send(host: Host, secret: str, url: str, grant: Grant, request: HttpRequest, idle_seconds: float | None) -> Response:
    """Send a request with the token that `url` gives for `grant`. A kept token that is refused is replaced once."""
    token = _token_of(url, secret)
    may_be_revoked = bool(token.current())
    while True:
        bearer = token.get(host, grant)
        headers = request.headers | {"authorization": f"Bearer {bearer}"}
        try:
            return transport.send(host, request.url, headers, request.body, idle_seconds)
        except UpstreamError as error:
            if bearer in error.message:
                error.message = error.message.replace(bearer, "[key]")
            if error.status != 401:
                raise
            token.discard(bearer)
            if not may_be_revoked:
                raise
            may_be_revoked = False


def _fetch(host: Host, url: str, grant: Grant) -> _Issued:
    ask = partial(transport.fetch, host, url, _HEADERS, urlencode(grant()).encode(), _FETCH_SECONDS)
    try:
        reply = ask()
    except transport.StaleConnectionError:  # likely, as it has been idle for a token's life
        reply = ask()
    try:
        issued = msgspec.json.decode(reply, type=_Issued, strict=False)
    except ValueError:
        raise UpstreamError("server", _NO_TOKEN) from None
    if not (re.fullmatch("[!-~]+", issued.access_token) and issued.expires_in > 0):
        raise UpstreamError("server", _NO_TOKEN)
    return issued


def _failure_of(error: UpstreamError) -> Callable[[], UpstreamError]:
    """Makes the error for each request that waited. No client has a part in a sign-in, so it is never the request's."""
    if error.status in (400, 401, 403):
        why = Message("its sign-in service refused the credentials: {why}", code="token_refused", why=error.message)
        return partial(UpstreamError, "bad_key", why, status=401)
    if error.status == 429:
        why = Message("its sign-in service is limiting requests", code="token_rate_limited")
        return partial(UpstreamError, "rate_limit", why, status=429, retry_after=error.retry_after)
    said = f"HTTP {error.status}" if error.status else error.message
    return partial(UpstreamError, "server", Message("signing in failed: {why}", code="token_failed", why=said))
