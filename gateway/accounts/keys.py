"""Customers' keys. Only a digest is stored; the keys are random, so a fast hash is enough."""

import hashlib
import hmac
import json
import secrets
import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gateway import store
from gateway.accounts import addresses, group_access, key_spellings
from gateway.accounts.group_access import UNGROUPED, Access
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.protocol.errors import GatewayError
from gateway.store import options
from models import ApiKey, User

PREFIX = "sk-gw-"
ADMIN_TOKEN_OPTION = "admin_token"
_NOT_VALID = "This API key is not valid here. Use a key that this gateway issued."
_COLUMNS = (  # in the order of `_Found`
    *("api_keys.id", "revoked", "api_keys.enabled", "api_keys.expires_at", "api_keys.limits", "chosen_group_id"),
    *("addresses", "capture_until"),
    *("users.id", "users.enabled", "users.expires_at", "users.limits", "users.group_id", "plans_until"),
    *("unlimited", "is_admin"),
    *("config", "health"),
)
_LOOKUP = f"""
    SELECT {", ".join(_COLUMNS)}{{more}}
    FROM api_keys JOIN users ON users.id = api_keys.user_id CROSS JOIN versions WHERE digest = ?"""


class _Found(Struct, frozen=True):
    key_id: int
    revoked: bool
    key_enabled: bool
    key_ends: float | None
    key_limits: str | None
    key_group: int | None
    addresses: str | None
    capture_until: float | None
    user_id: int
    user_enabled: bool
    user_ends: float | None
    user_limits: str | None
    user_group: int | None
    plans_until: float
    unlimited: bool
    is_admin: bool
    config: int
    health: int


class Caller(Struct, frozen=True):
    """The key and account behind a request, with the versions of the configuration and of key health at that time."""

    key_id: int
    user_id: int
    unlimited: bool
    config_version: int
    health_version: int
    multiplier: int = 1_000_000  # in millionths; that of the first of `groups`
    user_limits: str | None = None
    key_limits: str | None = None
    capture_until: float | None = None
    groups: tuple[Access, ...] = UNGROUPED  # admission keeps only the one that serves the request
    has_plan: bool = False  # one that is running or waiting


def digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def hint(key: str) -> str:
    """Enough of a key to tell it from its owner's others. An adopted key may be short, and then less is shown."""
    return f"{key[:10]}...{key[-4:]}" if len(key) >= 48 else f"{key[:5]}...{key[-2:]}"


def authenticate(presented: list[str]) -> Caller:
    """The caller that a request's keys identify. With no address known, a key that is limited to some is refused."""
    return authenticate_and_read(presented, ())[0]


def authenticate_and_read(
    presented: list[str], columns: Sequence[str], *, address: str | None = None, may_have_run_out: bool = False
) -> tuple[Caller, list[Any]]:
    """The caller, and from the same read the values of more SQL expressions about `users` and `api_keys`.

    Each key is tried, since some clients send a stale one too.
    """
    refusal = None
    for key in presented:
        for spelling, had_suffix in key_spellings.spellings(key).items():
            if found := _look_up(digest(spelling), columns):
                try:
                    caller = _caller(found[0], may_have_run_out)
                    _check_use(found[0], address, had_suffix)
                    return caller, found[1]
                except GatewayError as error:
                    refusal = refusal or error
                    break
    if refusal:
        raise refusal
    if presented:
        raise GatewayError(401, _NOT_VALID)
    raise GatewayError(401, "No API key was sent. Send one as `Authorization: Bearer KEY` or `x-api-key: KEY`.")


def caller_of(key: ApiKey) -> Caller:
    """The caller that a request with this key would be, from an address that it allows."""
    if found := _look_up(key.digest, ()):
        return _caller(found[0], may_have_run_out=False)
    raise GatewayError(401, _NOT_VALID)


def operator() -> Caller:
    """An unlimited caller that belongs to no account, for building a request that will not be sent."""
    return Caller(0, 0, True, *store.rows("SELECT config, health FROM versions")[0])


def _look_up(key_digest: str, columns: Sequence[str]) -> tuple[_Found, list[Any]] | None:
    for row in store.rows(_LOOKUP.replace("{more}", ", ".join(("", *columns))), (key_digest,)):
        return _Found(*row[: len(_COLUMNS)]), list(row[len(_COLUMNS) :])
    return None


def _is_spent(found: _Found) -> bool:
    """Whether a key has reached its total limit. An import disables such a key, or free models would answer it."""
    [(spent,)] = store.rows("SELECT spent_total FROM api_keys WHERE id = ?", (found.key_id,))
    cap = json.loads(found.key_limits or "{}").get("total_spend")
    return cap is not None and spent >= cap


def _caller(found: _Found, may_have_run_out: bool) -> Caller:
    key_ends = None if may_have_run_out else found.key_ends
    enabled = found.key_enabled or (may_have_run_out and _is_spent(found))
    if problem := "was revoked. Make a new one" if found.revoked else _lapsed(enabled, key_ends):
        raise GatewayError(401, f"This API key {problem}.")
    if problem := _lapsed(found.user_enabled, found.user_ends):
        raise GatewayError(403, f"This account {problem}.")
    groups = group_access.current(found.config).of_key(
        found.user_id, found.user_group, found.plans_until, found.key_group
    )
    if not groups:
        message = "This API key is in a group that its account may not use. Choose another group for it."
        raise GatewayError(403, message, code="group_not_allowed")
    return Caller(
        found.key_id,
        found.user_id,
        bool(found.unlimited),
        found.config,
        found.health,
        groups[0].multiplier,
        found.user_limits,
        found.key_limits,
        found.capture_until,
        groups,
        found.plans_until > time.time(),
    )


def _check_use(found: _Found, address: str | None, had_suffix: bool) -> None:
    if found.addresses is not None:
        addresses.check(found.addresses, address)
    if had_suffix and not found.is_admin:
        raise GatewayError(403, "Only an administrator may add a suffix to an API key.", code="key_suffix_not_allowed")


def add(user: User, name: str = "", *, adopted: str | None = None) -> str:
    """Store a new or an adopted key, and return it. It cannot be shown again."""
    key = adopted or PREFIX + secrets.token_hex(24)
    label = check_label(name)

    def job() -> None:
        if adopted and _stored_as(adopted):
            raise InputError("That key exists here already, or did until it was revoked.", code="key_exists")
        ApiKey.create(user=user, name=label, digest=digest(key), hint=hint(key))

    store.write(job)
    return key


def check_label(name: str) -> str:
    """A key's name, which may be blank."""
    return inputs.name(name) if name.strip() else ""


def find(reference: str) -> ApiKey:
    """Find a key by its id, or by the key itself."""
    reference = inputs.half_width(reference)
    if reference.lower().startswith(PREFIX) and not _stored_as(reference):  # letter case matters only in adopted keys
        reference = reference.lower()
    by_id = reference.isascii() and reference.isdecimal() and len(reference) < 10
    key = ApiKey.get_or_none(ApiKey.id == int(reference)) if by_id else _stored_as(reference)
    if key is None:
        raise NotFoundError("There is no such key.", code="key_not_found", hint="`gateway key list` shows their ids.")
    return key


def is_admin_token(token: str) -> bool:
    return hmac.compare_digest(digest(token), options.get(ADMIN_TOKEN_OPTION, ""))


def _stored_as(key: str) -> ApiKey | None:
    found = (ApiKey.get_or_none(ApiKey.digest == digest(spelling)) for spelling in key_spellings.spellings(key))
    return next(filter(None, found), None)


def _lapsed(enabled: bool, expires_at: float | None) -> str | None:
    if not enabled:
        return "is disabled"
    return "has expired" if expires_at is not None and expires_at <= time.time() else None
