"""A site's groups: their ratios, and which of them each group's users may put a key in."""

from collections.abc import Iterable
from decimal import Decimal

from gateway.billing.pricing.units import MILLION
from gateway.importers import databases
from gateway.importers.one_api.options import Options, Ratios, exact
from gateway.importers.report import Report, Topic
from gateway.importers.site import Group, Site

DEFAULT, AUTO = "default", "auto"
_MAX_RATIO = 1000
_AUTO_OF = "auto: "  # begins the name of a group for keys that have their own list, which follows it
_BUILT_IN: Ratios = dict.fromkeys((DEFAULT, "vip", "svip"), Decimal(1))


def for_key(options: Options, user_group: str, group: str, own_list: Iterable[str]) -> str | None:
    """The group that a key which names one is in here. None if the old site refused the key for it."""
    usable = _usable(options, user_group)
    if group != AUTO:
        return group if group in usable else None
    members = [name for name in own_list if name in _ratios(options) and name != AUTO]
    return None if AUTO not in usable else _AUTO_OF + " > ".join(members) if members else AUTO


def read(site: Site, options: Options, report: Report) -> None:
    """Add the groups to a site. Call it when all else that names a group has been read."""
    held = [*site.accounts, *site.plans, *site.subscriptions]
    of_users = dict.fromkeys(one.group for one in held if one.group)  # type: ignore[attr-defined]
    of_keys = dict.fromkeys(key.group for key in site.keys if key.group)
    of_channels = [name for provider in site.providers for name in provider.groups]
    saved = _ratios(options) if options.has("GroupRatio") else ()
    names = list(dict.fromkeys([DEFAULT, *saved, *of_users, *of_channels, *of_keys]))
    if options.is_new_api and AUTO not in names and AUTO in _usable(options, DEFAULT):
        names.append(AUTO)
    autos = {name: _members(options, name, names) for name in names if options.is_new_api and _is_auto(name)}
    for name in names:
        if autos.get(name):
            site.groups.append(Group(name=name, first_of=autos[name]))
            continue
        multiplier = _multiplier(_ratios(options).get(name), name, report)
        allows = _allows(options, name, names, report) if options.is_new_api else {}
        site.groups.append(Group(name=name, multiplier=multiplier, allows=allows, is_default=name == DEFAULT))


def _allows(options: Options, user_group: str, names: list[str], report: Report) -> dict[str, int | None]:
    usable, special = _usable(options, user_group), options.value("GroupGroupRatio", dict[str, Ratios], {})
    allows: dict[str, int | None] = {}
    for name in names:
        ratio = special.get(user_group, {}).get(name)
        if _is_auto(name):
            allows |= {name: None} if AUTO in usable else {}
        elif ratio is not None and (name in usable or name == user_group):
            allows[name] = _multiplier(ratio, f"{name}, for the users of {user_group}", report)
        elif name in usable and name != user_group:
            allows[name] = None
    return allows


def _usable(options: Options, user_group: str) -> set[str]:
    names = set(options.value("UserUsableGroups", dict[str, object], (DEFAULT, "vip")))
    amended = options.value("group_ratio_setting.group_special_usable_group", dict[str, dict[str, object] | None], {})
    changes = amended.get(user_group) or {}
    names |= {change.removeprefix("+:") for change in changes if not change.startswith("-:")}
    names -= {change.removeprefix("-:") for change in changes if change.startswith("-:")}
    return {name for name in (*names, user_group) if name == AUTO or name in _ratios(options)}


def _members(options: Options, name: str, known: list[str]) -> tuple[str, ...]:
    listed = options.value("AutoGroups", list[str], [DEFAULT]) if name == AUTO else name[len(_AUTO_OF) :].split(" > ")
    return tuple(dict.fromkeys(member for member in listed if member in known and not _is_auto(member)))


def _is_auto(name: str) -> bool:
    return name == AUTO or name.startswith(_AUTO_OF)


def _ratios(options: Options) -> Ratios:
    return options.value("GroupRatio", Ratios, _BUILT_IN)


def _multiplier(ratio: Decimal | None, name: str, report: Report) -> int:
    wanted = exact(Decimal(1) if ratio is None else ratio) * MILLION
    if not 0 <= wanted <= _MAX_RATIO * MILLION:
        raise databases.damaged(f"the ratio of the group {name} is not from 0 to {_MAX_RATIO}")
    multiplier = max(round(wanted), wanted > 0)
    if abs(multiplier - wanted) * MILLION > 1:
        report.note(Topic.GROUP, name, f"its ratio {ratio} was rounded to six decimal places")
    return multiplier
