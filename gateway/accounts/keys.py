"""Customers' keys. Only a digest is stored; the keys are random, so a fast hash is enough."""

import hashlib
import hmac
import secrets

from msgspec import Struct

from gateway import inputs, store
from gateway.inputs import InputError, NotFoundError
from gateway.protocol.errors import GatewayError
from gateway.store import options
from models import ApiKey, User

PREFIX = "sk-gw-"
_ADMIN_TOKEN = "admin_token"
_LOOKUP = """
    SELECT api_keys.id, api_keys.enabled, users.id, users.enabled, unlimited, config, health
    FROM api_keys JOIN users ON users.id = user_id CROSS JOIN versions WHERE digest = ? AND NOT revoked"""


class Caller(Struct, frozen=True):
    """Who is asking, and the versions current when they asked: one read gives both."""

    key_id: int
    user_id: int
    unlimited: bool
    config_version: int
    health_version: int


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def authenticate(presented: list[str]) -> Caller:
    """Some clients send two headers, one with a stale key, so each is tried."""
    for key in presented:
        for key_id, key_enabled, user_id, user_enabled, unlimited, *versions in store.rows(_LOOKUP, (digest(key),)):
            if not key_enabled:
                raise GatewayError(401, "This API key is disabled.")
            if not user_enabled:
                raise GatewayError(403, "This account is disabled.")
            return Caller(key_id, user_id, bool(unlimited), *versions)
    if presented:
        raise GatewayError(401, "This API key is not valid here. Use a key that this gateway issued.")
    raise GatewayError(401, "No API key was sent. Send one as `Authorization: Bearer KEY` or `x-api-key: KEY`.")


def add(user: User, name: str = "") -> str:
    """The new key. It cannot be shown again."""
    key = PREFIX + secrets.token_hex(24)
    label = inputs.name(name) if name.strip() else ""
    store.write(lambda: ApiKey.create(user=user, name=label, digest=digest(key), hint=f"{key[:10]}...{key[-4:]}"))
    return key


def find(reference: str) -> ApiKey:
    """By its id, or by the key itself."""
    reference = reference.strip()
    by_id = reference.isascii() and reference.isdecimal() and len(reference) < 10
    key = ApiKey.get_or_none(ApiKey.id == int(reference) if by_id else ApiKey.digest == digest(reference))
    if key is None:
        raise NotFoundError("There is no such key. `gateway key list` shows their ids.")
    return key


def update(key: ApiKey, *, name: str | None = None, enabled: bool | None = None) -> None:
    if enabled and key.revoked:
        raise InputError("A removed key cannot be enabled again. Make a new one.")
    if name is not None:
        key.name = inputs.name(name) if name.strip() else ""
    if enabled is not None:
        key.enabled = enabled
    store.write(key.save)


def revoke(key: ApiKey) -> None:
    key.revoked, key.enabled = True, False
    store.write(key.save)


def new_admin_token() -> str:
    """The admin API has one token, and making one ends the last."""
    token = f"{PREFIX}admin-{secrets.token_hex(24)}"
    options.put(_ADMIN_TOKEN, digest(token))
    return token


def is_admin_token(token: str) -> bool:
    return hmac.compare_digest(digest(token), options.get(_ADMIN_TOKEN, ""))
