"""Groups of users, each with a multiplier on every price."""

from typing import TypedDict

from peewee import JOIN, fn

from gateway import store
from gateway.base import inputs
from gateway.base.errors import NotFoundError
from gateway.billing import money
from models import Group, User


class GroupRow(TypedDict):
    name: str
    multiplier: str
    users: int


def find(name: str) -> Group:
    group = Group.get_or_none(Group.folded == inputs.fold(name))
    if group is None:
        raise NotFoundError(
            "There is no group named {name!r}.",
            code="group_not_found",
            name=name.strip(),
            hint="`gateway group list` shows them.",
        )
    return group


def listed(name: str | None = None) -> list[GroupRow]:
    query = Group.select(Group, fn.COUNT(User.id).alias("users")).join(User, JOIN.LEFT_OUTER).group_by(Group.id)
    return [
        {"name": row["name"], "multiplier": money.show_factor(row["multiplier"]), "users": row["users"]}
        for row in store.dicts((query if name is None else query.where(Group.id == find(name).id)).order_by(Group.id))
    ]
