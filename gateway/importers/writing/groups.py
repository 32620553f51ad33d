"""Storing a site's groups. One whose name the gateway has already gets another, so that no price here changes."""

import json
from collections.abc import Mapping

from gateway.importers.report import Report, Topic
from gateway.importers.site import Site
from gateway.importers.writing import names
from gateway.importers.writing.records import Record, Records, state_of
from gateway.services import groups
from gateway.services.actors import Actor
from gateway.services.groups import GroupChange
from models import Group, Provider

GROUPS = "groups"


def add(
    actor: Actor,
    site: Site,
    provider_ids: Mapping[str, int],
    new_providers: set[str],
    records: Records,
    report: Report,
    *,
    may_set_default: bool,
) -> dict[str, int]:
    """Store a site's groups, and return their ids. One that was removed here is made again, for new accounts."""
    known, present = records.of(GROUPS), {row.id: row for row in Group.select()}
    rows = {name: present[record.new_id] for name, record in known.items() if record.new_id in present}
    new = [group for group in site.groups if group.name not in rows]
    for group, name in zip(new, names.free("user_groups", [one.name for one in new], "group", ["none"]), strict=True):
        rows[group.name] = groups.add(actor, name, group.multiplier)
        record = Record(rows[group.name].id, state_of(group))
        if group.name in known:
            records.update(GROUPS, group.name, record)
        else:
            records.add(GROUPS, [(group.name, record)])
        if name != group.name:
            report.note(Topic.RENAMED, f"group {group.name}", f"is now {name}")
    provider_names = {row.id: row.name for row in Provider.select()}
    for group in site.groups:
        row = rows[group.name]
        own = [one.id for one in site.providers if group.name in one.groups and one.id in provider_ids]
        if group in new:
            change = GroupChange(
                providers=None if group.first_of else [provider_names[provider_ids[one]] for one in own],
                allows={rows[name].name: special for name, special in group.allows.items()},
                first_of=[rows[name].name for name in group.first_of],
                is_default=group.is_default and may_set_default,
            )
            groups.update(actor, row.name, change)
            if group.is_default and not may_set_default:
                detail = (
                    "it is not made the default, so an account with no group may use every provider at a ratio of 1"
                )
                report.note(Topic.GROUP, row.name, detail)
            continue
        records.compare(GROUPS, known[group.name], state_of(group), f"group {row.name}")
        if row.providers is not None and (added := [provider_ids[one] for one in own if one in new_providers]):
            ids = [one for one in (*json.loads(row.providers), *added) if one in provider_names]
            groups.update(actor, row.name, GroupChange(providers=[provider_names[one] for one in ids]))
    if not site.groups and (
        default := next((row for row in present.values() if row.is_default and row.providers), None)
    ):
        report.note(Topic.GROUP, default.name, "the default group lists its providers; add the imported ones to it")
    return {name: row.id for name, row in rows.items()}
