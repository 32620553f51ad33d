"""Groups of users, each with a multiplier on every price."""

from typing import Any

from peewee import JOIN, fn

from gateway import store
from gateway.base import inputs, parsing
from gateway.base.errors import InputError, NotFoundError
from gateway.billing import money
from models import Group, User


def find(name: str) -> Group:
    group = Group.get_or_none(Group.folded == inputs.fold(name))
    if group is None:
        raise NotFoundError(f"There is no group named {name.strip()!r}. `gateway group list` shows them.")
    return group


def listed(name: str | None = None) -> list[dict[str, Any]]:
    query = Group.select(Group, fn.COUNT(User.id).alias("users")).join(User, JOIN.LEFT_OUTER).group_by(Group.id)
    return [
        {"name": row["name"], "multiplier": money.show_factor(row["multiplier"]), "users": row["users"]}
        for row in store.dicts((query if name is None else query.where(Group.id == find(name).id)).order_by(Group.id))
    ]


def add(name: str, multiplier: str = "1") -> Group:
    return store.write(lambda: _save(Group(), name, multiplier))


def update(name: str, *, rename: str | None = None, multiplier: str | None = None) -> Group:
    return store.write(lambda: _save(find(name), rename, multiplier))


def remove(name: str) -> None:
    def job() -> None:
        group = find(name)
        if members := [user.name for user in User.select().where(User.group == group).limit(5)]:
            raise InputError(f"{group.name} still has {', '.join(members)}. Move them out first.")
        group.delete_instance()

    store.write(job)


def assign(user: User, name: str) -> None:
    """A blank or "none" leaves the user in no group."""
    store.write(
        lambda: User.update(group=None if parsing.is_blank(name) else find(name)).where(User.id == user.id).execute()
    )


def _save(group: Group, name: str | None, multiplier: str | None) -> Group:
    if name is not None:
        folded = inputs.fold(inputs.name(name))
        if parsing.is_blank(name):
            raise InputError("A group cannot be named `none`, which means no group.")
        if folded != group.folded and Group.select().where(Group.folded == folded).exists():
            raise InputError(f"A group named {name.strip()!r} already exists.")
        group.name, group.folded = name.strip(), folded
    if multiplier is not None:
        group.multiplier = money.parse_factor(multiplier, "multiplier")
    group.save()
    return group
