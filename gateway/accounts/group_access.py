"""Which group a user is in, which groups their keys may be in, and what each of those gives."""

import json
import time
from collections.abc import Mapping

from msgspec import Struct

from gateway import store
from gateway.base.errors import InputError
from gateway.store import local
from models import Group, User

_PLAN_GROUPS = """SELECT group_id FROM subscriptions WHERE user_id = ? AND starts_at <= ? AND ends_at > ?
                 AND group_id IS NOT NULL ORDER BY starts_at DESC, id DESC"""


class Access(Struct, frozen=True):
    """What a group lets one user's requests reach, and at what multiplier. None stands for all."""

    name: str | None = None
    multiplier: int = 1_000_000  # in millionths
    providers: frozenset[int] | None = None
    models: tuple[str, ...] | None = None

    @property
    def is_limited(self) -> bool:
        return self.providers is not None or self.models is not None


UNGROUPED = (Access(),)


class StoredGroup(Struct, frozen=True):
    name: str
    multiplier: int
    providers: frozenset[int] | None
    models: tuple[str, ...] | None
    allows: Mapping[int, int | None]  # the groups for its users' keys, each with any special multiplier
    first_of: tuple[int, ...]


class Groups:
    """All groups, as they were stored when it was made. One read gives them, so they agree with each other."""

    def __init__(self) -> None:
        rows = list(Group.select().order_by(Group.id))
        self.by_id = {row.id: _decode(row) for row in rows}
        self.default_id = next((row.id for row in rows if row.is_default), None)

    def access(self, user_group: int | None, key_group: int | None = None) -> tuple[Access, ...]:
        """The groups that serve a key, in the order in which they are tried. Empty if its group is not allowed."""
        own_id = user_group or self.default_id
        if own_id is None:
            return UNGROUPED if key_group is None else ()
        own, chosen_id = self.by_id.get(own_id), key_group or own_id
        if own is None or chosen_id not in self.by_id:
            return ()
        allowed = {own_id, *own.first_of, *own.allows}
        members = (self.by_id[chosen_id].first_of or (chosen_id,)) if chosen_id in allowed else ()
        return tuple(self._access(member, own.allows.get(member)) for member in members if member in allowed)

    def of_key(self, user_id: int, own: int | None, plans_until: float, key_group: int | None) -> tuple[Access, ...]:
        """The groups that serve a key, taking the user's plans into account.

        It uses the first of the user's groups that allows the key's, so that a new plan stops no key.
        """
        for user_group in _groups_now(user_id, own, plans_until):
            if found := self.access(user_group, key_group):
                return found
        return ()

    def choices(self, user_group: int | None) -> dict[str, tuple[Access, ...]]:
        """The groups that a user's keys may be in, by name, with the user's own first."""
        own_id = user_group or self.default_id
        ordered = sorted(self.by_id, key=lambda group_id: group_id != own_id)
        return {self.by_id[one].name: found for one in ordered if (found := self.access(user_group, one))}

    def name_of(self, group_id: int | None) -> str | None:
        group = self.by_id.get(group_id or 0)
        return group.name if group else None

    def _access(self, group_id: int, special: int | None) -> Access:
        group = self.by_id[group_id]
        return Access(group.name, group.multiplier if special is None else special, group.providers, group.models)


class _Cache:
    kept: tuple[int, Groups] | None = None


def current(version: int) -> Groups:
    """The groups for a version of the configuration that the caller has just read."""
    cache = local.instance(_Cache)
    kept = cache.kept
    if kept is None or kept[0] != version:
        kept = cache.kept = version, Groups()
    return kept[1]


def _groups_now(user_id: int, own: int | None, plans_until: float) -> list[int | None]:
    """The groups of a user's running plans, newest first, and then their own. None is the default group."""
    now = time.time()
    found = store.rows(_PLAN_GROUPS, (user_id, now, now)) if plans_until > now else ()
    return [*(group_id for (group_id,) in found), own]


def choices_of(user_id: int) -> dict[str, tuple[Access, ...]]:
    """The groups that a user's keys may be in now: any running plan's choices, then those of the user's own group."""
    groups, user = Groups(), User.get_by_id(user_id)
    choices: dict[str, tuple[Access, ...]] = {}
    for user_group in _groups_now(user.id, user.group_id, user.plans_until):
        choices |= {name: found for name, found in groups.choices(user_group).items() if name not in choices}
    return choices


def check_allowed(user: User, group: Group) -> tuple[Access, ...]:
    """What a key of this user's would get in a group. Raises InputError if it may not be in it."""
    if found := Groups().of_key(user.id, user.group_id, user.plans_until, group.id):
        return found
    raise not_allowed(user, group.name)


def not_allowed(user: User, name: str) -> InputError:
    return InputError(
        "The keys of {user} may not be in the group {name}.",
        code="group_not_allowed",
        hint="`gateway group set GROUP --allows` lists the groups that the users of GROUP may choose.",
        user=user.name,
        name=name,
    )


def _decode(row: Group) -> StoredGroup:
    return StoredGroup(
        row.name,
        row.multiplier,
        None if row.providers is None else frozenset(json.loads(row.providers)),
        None if row.models is None else tuple(json.loads(row.models)),
        {int(group_id): special for group_id, special in json.loads(row.allows).items()},
        tuple(json.loads(row.first_of)),
    )
