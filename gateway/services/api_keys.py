"""Making, changing and revoking customers' keys."""

from collections.abc import Sequence

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import asdict

from gateway import store
from gateway.accounts import addresses as addressing
from gateway.accounts import group_access, key_spellings, keys
from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.billing import groups
from gateway.billing import limits as limiting
from gateway.billing.limits import NO_CHANGE, LimitsChange
from gateway.services import actors
from gateway.services.actors import Actor
from models import ApiKey, Group, User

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
    by_customer = _is_customer(actor, key.user)
    if change.enabled is True and key.revoked:
        raise InputError("A removed key cannot be enabled again. Make a new one.", code="key_revoked")
    before = _settings(key)
    if change.name is not UNSET:
        key.name = keys.check_label(change.name)
    if change.enabled is not UNSET:
        if key.locked and by_customer:
            raise InputError("The operator disabled this key, and only the operator can enable it.", code="key_locked")
        key.enabled, key.locked = change.enabled, not (change.enabled or by_customer)
    if change.group is not UNSET:
        key.group = None if change.group is None else _allowed_group(key, change.group, by_customer)
    if change.addresses is not UNSET:
        key.addresses = addressing.to_stored(change.addresses)
    limiting.apply(key, change.limits)
    altered = actors.differences(before, _settings(key))
    if not by_customer:
        _lock_limits(key, change)
    elif altered.keys() & key.locked_limits.split():
        raise InputError("The operator set that limit, and only the operator can change it.", code="key_limit_locked")
    key.save()
    actors.record(actor, action, key.user.name, {"key_id": key.id} | altered)


def _allowed_group(key: ApiKey, name: str, by_customer: bool) -> Group:
    """The group to put a key in. A customer is refused in the same words whether or not a group of that name exists."""
    if key.group and key.group.folded == inputs.fold(name):
        return key.group
    if by_customer and inputs.fold(name) not in map(inputs.fold, group_access.choices_of(key.user.id)):
        raise group_access.not_allowed(key.user, name.strip())
    group = groups.find(name)
    group_access.check_allowed(key.user, group)
    return group


def _lock_limits(key: ApiKey, change: KeyChange) -> None:
    """Lock the limits that the operator sets, the addresses among them, and unlock those that the operator removes."""
    given = asdict(change.limits) | {"addresses": change.addresses}
    was_locked = key.locked_limits.split()
    locked = (name for name, value in given.items() if (name in was_locked if value is UNSET else value is not None))
    key.locked_limits = " ".join(locked)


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
