"""API keys: a customer's own, and under /admin everyone's."""

from flask import Blueprint, flash, g
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway import store
from gateway.accounts import users
from gateway.console import pages
from gateway.console.pages import action, field, ticked
from gateway.services import api_keys
from gateway.usage import reports
from models import ApiKey

routes = Blueprint("keys", __name__)


@routes.get("/keys")
def index(made: str = "") -> str:
    after = pages.number_argument("after") or 0
    page = pages.by_id(lambda limit: reports.api_keys(user_id=pages.scope(), after=after, limit=limit), "after")
    return pages.render("keys.html", page=page, made=made, url=store.settings().public_url)


@action(routes, "/keys/new", index)
def add() -> str:
    owner = users.find(field("user")) if g.operating else g.user
    made = api_keys.add(pages.actor(), owner, field("name"), pages.limits_change())
    # Not a redirect, which would have to carry the key in a cookie or a URL.
    return pages.off_the_loop(lambda: index(made))


@routes.get("/keys/<id:key_id>")
def show(key_id: int) -> str:
    return pages.render("key.html", key=reports.api_keys(key_id=_key(key_id).id)[0])


@action(routes, "/keys/<id:key_id>/settings", show)
def update(key_id: int) -> None:
    key = _key(key_id)
    change = api_keys.KeyChange(name=field("name"), enabled=ticked("enabled"), limits=pages.limits_change())
    api_keys.update(pages.actor(), key, change)
    flash(_("Saved."))


@action(routes, "/keys/<id:key_id>/revoke", show)
def revoke(key_id: int) -> ResponseReturnValue:
    key = _key(key_id)
    api_keys.revoke(pages.actor(), key)
    flash(_("The key is revoked."))
    return pages.go(".index", user=key.user.name if g.operating else None)


def _key(key_id: int) -> ApiKey:
    return pages.row(ApiKey, ApiKey.id == key_id, *(() if g.operating else (ApiKey.user == g.user.id,)))
