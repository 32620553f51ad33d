"""Adding, changing and removing groups. A multiplier is in millionths."""

import json
import re
from collections.abc import Mapping, Sequence

from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import groups, limits, money
from gateway.billing.plans import subscriptions
from gateway.billing.pricing.prices import MILLION
from gateway.routing import providers
from gateway.services import actors
from gateway.services.actors import Actor
from models import ApiKey, Group, User


class GroupChange(Struct, frozen=True, kw_only=True):
    """Providers and groups are given by name. For `providers` and `models`, None stands for all."""

    rename: str | UnsetType = UNSET
    multiplier: int | UnsetType = UNSET
    providers: Sequence[str] | UnsetType | None = UNSET
    models: Sequence[str] | UnsetType | None = UNSET
    allows: Mapping[str, int | None] | UnsetType = UNSET  # the groups for its users' keys, with any special multiplier
    first_of: Sequence[str] | UnsetType = UNSET  # a model is served by the first of these groups that has it
    is_default: bool | UnsetType = UNSET  # it holds the users who have no group


NO_CHANGE = GroupChange()


def parse_multiplier(text: str) -> int:
    return money.parse_factor(text, term("multiplier"))


def parse_names(text: str | Sequence[str]) -> list[str] | None:
    """Names with commas between them, or None for a blank or "none"."""
    text = text if isinstance(text, str) else ",".join(text)
    if parsing.is_blank(text):
        return None
    if names := [name.strip() for name in re.split("[,，、\n]", text) if name.strip()]:
        return names
    raise InputError("List at least one name, with commas between them.", code="empty_name_list")


def parse_allows(text: str | Sequence[str]) -> dict[str, int | None]:
    """Names of groups, as in `claude, fast=1.2`."""
    pairs = (piece.replace("＝", "=").partition("=") for piece in parse_names(text) or ())
    return {name.strip(): parse_multiplier(special) if equals else None for name, equals, special in pairs}


PARSERS: parsing.Parsers = {
    "multiplier": parse_multiplier,
    "providers": parse_names,
    "models": limits.parse_models,
    "allows": parse_allows,
    "first_of": lambda text: parse_names(text) or [],
}


def add(actor: Actor, name: str, multiplier: int = MILLION, change: GroupChange = NO_CHANGE) -> Group:
    def job() -> Group:
        group = Group(multiplier=multiplier)
        _rename(group, name)
        group.save()
        before = _settings(group)
        _apply(group, change)
        given = actors.differences(before, _settings(group)) | {"multiplier": money.show_factor(group.multiplier)}
        actors.record(actor, "group add", group.name, given)
        return group

    return store.configure(job)


def update(actor: Actor, name: str, change: GroupChange) -> Group:
    def job() -> Group:
        group = groups.find(name)
        old_name, before = group.name, _settings(group)
        _apply(group, change)
        actors.record(actor, "group set", old_name, actors.differences(before, _settings(group)))
        return group

    return store.configure(job)


def remove(actor: Actor, name: str) -> None:
    """Remove a group that nothing is in, since whatever was would get other providers and prices unasked."""

    def job() -> None:
        group = groups.find(name)
        _check_unused(group)
        ApiKey.update(group=None).where(ApiKey.group == group).execute()  # the revoked ones
        group.delete_instance()
        actors.record(actor, "group remove", group.name)

    store.configure(job)


def _check_unused(group: Group) -> None:
    if members := [user.name for user in User.select().where(User.group == group).limit(5)]:
        raise InputError(
            "{name} still has {members}. Move them out first.",
            code="group_not_empty",
            name=group.name,
            members=", ".join(members),
        )
    if key_ids := [str(key.id) for key in ApiKey.select().where(ApiKey.group == group, ~ApiKey.revoked).limit(5)]:
        raise InputError(
            "{name} still has the keys {ids}. Move or revoke them first.",
            code="group_has_keys",
            name=group.name,
            ids=", ".join(key_ids),
        )
    if subscriptions.uses_group(group):
        raise InputError(
            "A plan puts its holders in {name}. Change the plan, and let its subscriptions end.",
            code="group_in_plan",
            name=group.name,
        )
    if group.is_default:
        raise InputError("{name} is the default group. Change that first.", code="group_is_default", name=group.name)
    if other := _first_trying(group):
        raise InputError(
            "{name} is one of the groups that {other} tries. Take it out of that list first.",
            code="group_is_tried",
            name=group.name,
            other=other.name,
        )


def _apply(group: Group, change: GroupChange) -> None:
    if change.rename is not UNSET:
        _rename(group, change.rename)
    if change.multiplier is not UNSET:
        group.multiplier = change.multiplier
    if change.providers is not UNSET:
        ids = sorted({providers.find(name).id for name in change.providers or ()})
        group.providers = None if change.providers is None else json.dumps(ids)
    if change.models is not UNSET:
        group.models = None if change.models is None else json.dumps(list(change.models))
    if change.allows is not UNSET:
        group.allows = json.dumps({groups.find(name).id: special for name, special in change.allows.items()})
    if change.first_of is not UNSET:
        group.first_of = json.dumps(list(dict.fromkeys(groups.find(name).id for name in change.first_of)))
    if change.is_default is not UNSET:
        if change.is_default:
            Group.update(is_default=False).where(Group.id != group.id).execute()
        group.is_default = change.is_default
    group.save()
    _check_first_of()


def _check_first_of() -> None:
    """Refuse a group that tries others and is itself tried, or has settings of its own, which would do nothing."""
    found = list(Group.select())
    tried = {member for group in found for member in json.loads(group.first_of)}
    special = {int(one) for group in found for one, times in json.loads(group.allows).items() if times is not None}
    for group in (group for group in found if json.loads(group.first_of)):
        if group.id in tried:
            raise InputError(
                "{name} cannot both try other groups and be tried by one.", code="group_nested", name=group.name
            )
        if (group.multiplier, group.providers, group.models) != (MILLION, None, None) or group.id in special:
            raise InputError(
                "{name} tries other groups, and takes its providers, models and multiplier from them. "
                "It cannot have its own.",
                code="group_tries_others",
                name=group.name,
            )


def _first_trying(group: Group) -> Group | None:
    return next((other for other in Group.select() if group.id in json.loads(other.first_of)), None)


def _rename(group: Group, name: str) -> None:
    name = inputs.name(name)
    if parsing.is_blank(name):
        raise InputError("A group cannot be named `none`, which means no group.", code="group_named_none")
    if inputs.fold(name) != group.folded and Group.named(name):
        raise InputError("A group named {name!r} already exists.", code="group_exists", name=name)
    group.name, group.folded = name, inputs.fold(name)


def _settings(group: Group) -> dict[str, object]:
    (shown,) = groups.settings_of(group)
    return {
        "rename": group.name,
        "multiplier": shown["multiplier"],
        "providers": "all" if shown["providers"] is None else shown["providers"],
        "models": shown["models"],
        "allows": [name if times is None else f"{name}={times}" for name, times in shown["allows"].items()],
        "first_of": shown["first_of"],
        "default": shown["default"],
    }
