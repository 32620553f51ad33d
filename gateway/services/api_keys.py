"""Making, changing and revoking customers' keys."""

from collections.abc import Sequence

from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.accounts import addresses as addressing
from gateway.accounts import group_access, key_spellings, keys
from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.billing import groups
from gateway.billing import limits as limiting
from gateway.billing.limits import NO_CHANGE, LimitsChange
from gateway.services import actors
from gateway.services.actors import Actor
from models import ApiKey, User

MAX_KEYS = 100  # that a customer can make for themselves
PARSERS: parsing.Parsers = {"group": parsing.optional, "addresses": addressing.parse}


class KeyChange(Struct, frozen=True, kw_only=True):
    name: str | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET
    limits: LimitsChange = NO_CHANGE
    group: str | UnsetType | None = UNSET  # None follows the user's
    addresses: Sequence[str] | UnsetType | None = UNSET  # None allows all


def add(
    actor: Actor,
    user: User,
    name: str = "",
    limits: LimitsChange = NO_CHANGE,
    *,
    key: str | None = None,
    group: str | None = None,
    addresses: Sequence[str] | None = None,
) -> str:
    """Make a key, or adopt the one given, and return it. It cannot be shown again."""
    if key is not None and _is_customer(actor, user):  # the refusal of a duplicate would confirm a guess
        raise InputError("Only the operator can adopt a key.", code="key_adopted_by_customer")
    adopted = None if key is None else key_spellings.parse(key)

    def job() -> str:
        in_use = ApiKey.select().where(ApiKey.user == user, ~ApiKey.revoked)
        if _is_customer(actor, user) and in_use.count() >= MAX_KEYS:
            raise InputError("An account can have {most} keys. Revoke one first.", code="too_many_keys", most=MAX_KEYS)
        secret = keys.add(user, adopted=adopted)
        change = KeyChange(name=name, limits=limits, group=group, addresses=addresses)
        _change(actor, "key add", keys.find(secret), change)
        return secret

    return store.write(job)


def update(actor: Actor, key: ApiKey, change: KeyChange) -> None:
    store.write(lambda: _change(actor, "key set", ApiKey.get_by_id(key.id), change))


def revoke(actor: Actor, key: ApiKey) -> None:
    """Switch a key off for good. Its row stays, because old charges name it."""

    def job() -> None:
        key.revoked, key.enabled = True, False
        key.save()
        actors.record(actor, "key remove", key.user.name, {"key_id": key.id})

    store.write(job)


def _change(actor: Actor, action: str, key: ApiKey, change: KeyChange) -> None:
    if change.enabled is True and key.revoked:
        raise InputError("A removed key cannot be enabled again. Make a new one.", code="key_revoked")
    before = _settings(key)
    if change.name is not UNSET:
        key.name = keys.check_label(change.name)
    if change.enabled is not UNSET:
        if key.locked and _is_customer(actor, key.user):
            raise InputError("The operator disabled this key, and only the operator can enable it.", code="key_locked")
        key.enabled, key.locked = change.enabled, not (change.enabled or _is_customer(actor, key.user))
    if change.group is not UNSET:
        group = None if change.group is None else groups.find(change.group)
        if group and group != key.group:
            group_access.check_allowed(key.user, group)
        key.group = group
    if change.addresses is not UNSET:
        key.addresses = addressing.to_stored(change.addresses)
    limiting.apply(key, change.limits)
    key.save()
    actors.record(actor, action, key.user.name, {"key_id": key.id} | actors.differences(before, _settings(key)))


def _is_customer(actor: Actor, owner: User) -> bool:
    """Whether a key's owner is acting, with no more than an owner's rights."""
    return actor.user_id == owner.id and not owner.is_admin


def _settings(key: ApiKey) -> dict[str, object]:
    return {
        "name": key.name,
        "enabled": key.enabled,
        "group": key.group.name if key.group else None,
        "addresses": addressing.from_stored(key.addresses),
        **limiting.show_limits(key.limits, key.expires_at),
    }
