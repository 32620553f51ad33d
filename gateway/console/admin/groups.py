"""One group's page: its providers and models, and the groups that it allows for keys."""

from typing import Any

from flask import Blueprint, flash
from flask_babel import gettext as _

from gateway.base import parsing
from gateway.billing import groups
from gateway.billing.groups import GroupSettings
from gateway.console import edits, pages
from gateway.console.pages import action
from gateway.services import groups as group_service
from models import Group, Provider

routes = Blueprint("groups", __name__)


@routes.get("/groups/<id:group_id>")
def show(group_id: int) -> str:
    [group] = groups.listed(pages.row(Group, Group.id == group_id).name)
    return pages.render("admin/group.html", group=group, groups=groups.listed(), providers=_providers())


@action(routes, "/groups/<id:group_id>/settings", show)
def update(group_id: int) -> None:
    [stored] = groups.settings_of(pages.row(Group, Group.id == group_id))
    texts = ("rename", "multiplier", "models", "first_of")
    given = edits.changed(*texts, switches=("is_default",), parsers=group_service.PARSERS)
    change = group_service.GroupChange(**given, providers=_chosen_providers(stored), allows=_allowed(stored))
    group_service.update(pages.actor(), stored["name"], change)
    flash(_("Saved."))


def _providers() -> list[Provider]:
    return list(Provider.select(Provider.id, Provider.name).order_by(Provider.folded))


def _chosen_providers(stored: GroupSettings) -> list[str] | None:
    """The providers that the form chooses, or None for all. Ticking one overrides the switch for all of them."""
    ticks = {provider.name: edits.switch(f"provider_{provider.id}") for provider in _providers()}
    has_all = edits.switch("all_providers")
    if has_all or (has_all is None and stored["providers"] is None and not any(ticks.values())):
        return None
    return [name for name, tick in ticks.items() if (name in (stored["providers"] or ()) if tick is None else tick)]


def _allowed(stored: GroupSettings) -> dict[str, Any]:
    """The groups that the form allows. Typing a special multiplier allows one, even if its switch was left off."""
    allowed = dict(stored["allows"])
    for group in Group.select():
        tick, typed = edits.switch(f"allow_{group.id}"), edits.text(f"special_{group.id}")
        special = allowed.get(group.name) if typed is None else parsing.optional(typed)
        if tick is False:
            allowed.pop(group.name, None)
        elif tick or special or group.name in allowed:
            allowed[group.name] = special
    return {name: special and group_service.parse_multiplier(special) for name, special in allowed.items()}
