"""Customers' keys. Only a digest is stored; the keys are random, so a fast hash is enough."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gateway import store
from gateway.base import inputs
from gateway.base.errors import NotFoundError
from gateway.protocol.errors import GatewayError
from gateway.store import options
from models import ApiKey, User

PREFIX = "sk-gw-"
ADMIN_TOKEN_OPTION = "admin_token"
_LOOKUP = """
    SELECT revoked, api_keys.enabled, api_keys.expires_at, users.enabled, users.expires_at, api_keys.id, users.id,
        unlimited, config, health, COALESCE(multiplier, 1000000), users.limits, api_keys.limits, capture_until{more}
    FROM api_keys JOIN users ON users.id = user_id LEFT JOIN user_groups ON user_groups.id = group_id
    CROSS JOIN versions WHERE digest = ?"""


class Caller(Struct, frozen=True):
    """The key and account behind a request, with the versions of the configuration and of key health at that time."""

    key_id: int
    user_id: int
    unlimited: bool
    config_version: int
    health_version: int
    multiplier: int = 1_000_000  # in millionths
    user_limits: str | None = None
    key_limits: str | None = None
    capture_until: float | None = None


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def authenticate(presented: list[str], *, may_be_expired: bool = False) -> Caller:
    """The caller that a request's keys identify. Each is tried, since some clients send a stale one too."""
    return authenticate_and_read(presented, (), may_be_expired=may_be_expired)[0]


def authenticate_and_read(
    presented: list[str], columns: Sequence[str], *, may_be_expired: bool = False
) -> tuple[Caller, list[Any]]:
    """The caller, and from the same read the values of more SQL expressions about `users` and `api_keys`."""
    return _first_valid([digest(key) for key in presented], columns, may_be_expired)


def caller_of(key: ApiKey) -> Caller:
    """The caller that a request with this key would be."""
    return _first_valid([key.digest], (), may_be_expired=False)[0]


def operator() -> Caller:
    """An unlimited caller that belongs to no account, for building a request that will not be sent."""
    return Caller(0, 0, True, *store.rows("SELECT config, health FROM versions")[0])


def _first_valid(digests: list[str], columns: Sequence[str], may_be_expired: bool) -> tuple[Caller, list[Any]]:
    refusal, query = None, _LOOKUP.replace("{more}", ", ".join(("", *columns)))
    for one in digests:
        for revoked, key_on, key_ends, user_on, user_ends, key_id, user_id, unlimited, *rest in store.rows(
            query, (one,)
        ):
            key_ends = None if may_be_expired else key_ends
            if problem := "was revoked. Make a new one" if revoked else _lapsed(key_on, key_ends):
                refusal = refusal or GatewayError(401, f"This API key {problem}.")
            elif problem := _lapsed(user_on, user_ends):
                refusal = refusal or GatewayError(403, f"This account {problem}.")
            else:
                own = len(rest) - len(columns)
                return Caller(key_id, user_id, bool(unlimited), *rest[:own]), rest[own:]
    if refusal:
        raise refusal
    if digests:
        raise GatewayError(401, "This API key is not valid here. Use a key that this gateway issued.")
    raise GatewayError(401, "No API key was sent. Send one as `Authorization: Bearer KEY` or `x-api-key: KEY`.")


def add(user: User, name: str = "") -> str:
    """The new key. It cannot be shown again."""
    key = PREFIX + secrets.token_hex(24)
    label = check_label(name)
    store.write(lambda: ApiKey.create(user=user, name=label, digest=digest(key), hint=f"{key[:10]}...{key[-4:]}"))
    return key


def check_label(name: str) -> str:
    """A key's name, which may be blank."""
    return inputs.name(name) if name.strip() else ""


def find(reference: str) -> ApiKey:
    """By its id, or by the key itself."""
    reference = inputs.plain(reference)
    by_id = reference.isascii() and reference.isdecimal() and len(reference) < 10
    key = ApiKey.get_or_none(ApiKey.id == int(reference) if by_id else ApiKey.digest == digest(reference))
    if key is None:
        raise NotFoundError("There is no such key.", code="key_not_found", hint="`gateway key list` shows their ids.")
    return key


def is_admin_token(token: str) -> bool:
    return hmac.compare_digest(digest(token), options.get(ADMIN_TOKEN_OPTION, ""))


def _lapsed(enabled: bool, expires_at: float | None) -> str | None:
    if not enabled:
        return "is disabled"
    return "has expired" if expires_at is not None and expires_at <= time.time() else None
