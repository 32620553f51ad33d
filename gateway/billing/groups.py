"""Finding and listing groups. `accounts.group_access` says what each gives a key."""

import json
from typing import TypedDict

from peewee import fn

from gateway import store
from gateway.base.errors import NotFoundError
from gateway.billing import money
from models import ApiKey, Group, Provider, User


class GroupSettings(TypedDict):
    name: str
    multiplier: str
    providers: list[str] | None  # None stands for all
    models: list[str] | None
    allows: dict[str, str | None]  # the groups for its users' keys, each with any special multiplier
    first_of: list[str]
    default: bool


class GroupRow(GroupSettings):
    id: int
    users: int
    keys: int


def find(name: str) -> Group:
    if (group := Group.named(name)) is None:
        raise NotFoundError(
            "There is no group named {name!r}.",
            code="group_not_found",
            name=name.strip(),
            hint="`gateway group list` shows them.",
        )
    return group


def listed(name: str | None = None) -> list[GroupRow]:
    found = [find(name)] if name is not None else list(Group.select().order_by(Group.id))
    users, keys = _counts(User), _counts(ApiKey, ~ApiKey.revoked)
    for default in (group for group in found if group.is_default):
        users[default.id] = users.get(default.id, 0) + User.select().where(User.group.is_null()).count()
    return [
        {"id": group.id, **shown, "users": users.get(group.id, 0), "keys": keys.get(group.id, 0)}
        for group, shown in zip(found, settings_of(*found), strict=True)
    ]


def settings_of(*found: Group) -> list[GroupSettings]:
    """What groups store, with names in place of ids. A provider or a group that was removed is left out."""
    providers, groups = _names(Provider), _names(Group)
    return [
        {
            "name": group.name,
            "multiplier": money.show_factor(group.multiplier),
            "providers": None if group.providers is None else _named(group.providers, providers),
            "models": json.loads(group.models or "null"),
            "allows": {
                groups[int(group_id)]: None if special is None else money.show_factor(special)
                for group_id, special in json.loads(group.allows).items()
                if int(group_id) in groups
            },
            "first_of": _named(group.first_of, groups),
            "default": bool(group.is_default),
        }
        for group in found
    ]


def _names(table: type[Group | Provider]) -> dict[int, str]:
    return {row["id"]: row["name"] for row in store.dicts(table.select(table.id, table.name))}


def _named(stored_ids: str, names: dict[int, str]) -> list[str]:
    return [names[row_id] for row_id in json.loads(stored_ids) if row_id in names]


def _counts(table: type[User | ApiKey], *tests: object) -> dict[int, int]:
    query = table.select(table.group, fn.COUNT(table.id).alias("count")).where(table.group.is_null(False), *tests)
    return {row["group"]: row["count"] for row in store.dicts(query.group_by(table.group))}
