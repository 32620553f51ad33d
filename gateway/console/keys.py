"""API keys: a customer's own, and under /admin everyone's."""

from typing import Any

from flask import Blueprint, flash, g
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway import store
from gateway.accounts import group_access, users
from gateway.console import edits, group_choices, pages, standing
from gateway.console.pages import action, field
from gateway.routing.price_list import price_list
from gateway.services import api_keys
from gateway.usage import reports
from models import ApiKey, Group

routes = Blueprint("keys", __name__)


@routes.get("/keys")
def index(made: str = "") -> str:
    filters: dict[str, Any] = {"search": pages.argument("search"), "after": pages.number_argument("after") or 0}
    page = pages.by_id(lambda limit: reports.api_keys(user_id=pages.scope(), limit=limit, **filters), "after")
    return pages.render(
        "keys.html",
        page=page,
        states=standing.key_states(page.rows),
        models=_models(None if g.operating else g.user.id),
        groups=_group_options(None if g.operating else g.user.id),
        made=made,
        url=store.settings().public_url,
    )


@action(routes, "/keys/new", index)
def add() -> str:
    owner = users.find(field("user")) if g.operating else g.user
    given = pages.fields("key", "group", "addresses", parsers=api_keys.PARSERS)
    made = api_keys.add(pages.actor(), owner, field("name"), pages.limits_change(), **given)
    # Not a redirect, which would have to carry the key in a cookie or a URL.
    return pages.off_the_loop(lambda: index(made))


@routes.get("/keys/<id:key_id>")
def show(key_id: int) -> str:
    row = _key(key_id)
    [key] = reports.api_keys(key_id=row.id)
    state, locked = standing.key_states([key])[row.id], row.locked and not g.user.is_admin
    groups, models = _group_options(key["user_id"], key["group"]), _models(key["user_id"])
    locked_limits = [] if g.user.is_admin else row.locked_limits.split()
    return pages.render(
        "key.html", key=key, state=state, locked=locked, locked_limits=locked_limits, groups=groups, models=models
    )


@action(routes, "/keys/<id:key_id>/settings", show)
def update(key_id: int) -> None:
    key = _key(key_id)
    given = edits.changed("name", "group", "addresses", switches=("enabled",), parsers=api_keys.PARSERS)
    api_keys.update(pages.actor(), key, api_keys.KeyChange(**given, limits=pages.limits_change()))
    flash(_("Saved."))


@action(routes, "/keys/<id:key_id>/revoke", show)
def revoke(key_id: int) -> ResponseReturnValue:
    key = _key(key_id)
    api_keys.revoke(pages.actor(), key)
    flash(_("The key is revoked."))
    return pages.go(".index", user=key.user.name if g.operating else None)


def _key(key_id: int) -> ApiKey:
    return pages.row(ApiKey, ApiKey.id == key_id, *(() if g.operating else (ApiKey.user == g.user.id,)))


def _models(user_id: int | None) -> list[str]:
    """The names in all of the groups that the user may choose."""
    groups = [None] if user_id is None else [None, *list(group_access.choices_of(user_id))[1:]]
    return list(dict.fromkeys(row["model"] for group in groups for row in price_list(user_id, group=group)))


def _group_options(user_id: int | None, present: str | None = None) -> list[tuple[str, str]]:
    """The menu of a key's groups, or nothing if there is no choice. With no user it has all of them."""
    if user_id is None:
        options = [(group.name, group.name) for group in Group.select().order_by(Group.id)]
        return [("", _("The account's group")), *options] if options else []
    options = group_choices.options(group_access.choices_of(user_id))
    if present and present not in dict(options):
        options.append((present, f"{present} ({_('Group not allowed')})"))
    if len(options) < 2 and not present:
        return []
    return [("", _("The account's group")), *options]
