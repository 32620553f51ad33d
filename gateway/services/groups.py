"""Adding, changing and removing price groups. A multiplier is in millionths."""

from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import groups, money
from gateway.services import actors
from gateway.services.actors import Actor
from models import Group, User

PARSERS: parsing.Parsers = {"multiplier": lambda text: money.parse_factor(text, term("multiplier"))}


class GroupChange(Struct, frozen=True, kw_only=True):
    rename: str | UnsetType = UNSET
    multiplier: int | UnsetType = UNSET


def add(actor: Actor, name: str, multiplier: int = 1_000_000) -> Group:
    def job() -> Group:
        group = Group(multiplier=multiplier)
        _rename(group, name)
        group.save()
        actors.record(actor, "group add", group.name, {"multiplier": money.show_factor(multiplier)})
        return group

    return store.write(job)


def update(actor: Actor, name: str, change: GroupChange) -> Group:
    def job() -> Group:
        group = groups.find(name)
        old_name, before = group.name, _settings(group)
        if change.rename is not UNSET:
            _rename(group, change.rename)
        if change.multiplier is not UNSET:
            group.multiplier = change.multiplier
        group.save()
        actors.record(actor, "group set", old_name, actors.differences(before, _settings(group)))
        return group

    return store.write(job)


def remove(actor: Actor, name: str) -> None:
    def job() -> None:
        group = groups.find(name)
        if members := [user.name for user in User.select().where(User.group == group).limit(5)]:
            raise InputError(
                "{name} still has {members}. Move them out first.",
                code="group_not_empty",
                name=group.name,
                members=", ".join(members),
            )
        group.delete_instance()
        actors.record(actor, "group remove", group.name)

    store.write(job)


def _rename(group: Group, name: str) -> None:
    name = inputs.name(name)
    if parsing.is_blank(name):
        raise InputError("A group cannot be named `none`, which means no group.", code="group_named_none")
    if inputs.fold(name) != group.folded and Group.select().where(Group.folded == inputs.fold(name)).exists():
        raise InputError("A group named {name!r} already exists.", code="group_exists", name=name)
    group.name, group.folded = name, inputs.fold(name)


def _settings(group: Group) -> dict[str, object]:
    return {"rename": group.name, "multiplier": money.show_factor(group.multiplier)}
