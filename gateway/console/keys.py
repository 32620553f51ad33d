"""API keys: a customer's own, and under /admin everyone's."""

from flask import Blueprint, g
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway import customers, store
from gateway.accounts import keys, users
from gateway.base.errors import InputError
from gateway.console import pages
from gateway.console.pages import action, field, ticked
from gateway.usage import reports
from models import ApiKey

routes = Blueprint("keys", __name__)
MAX_KEYS = 100  # that a customer can make for themselves


@routes.get("/keys")
def index(made: str = "") -> str:
    after = pages.number_argument("after") or 0
    page = pages.by_id(lambda limit: reports.api_keys(user_id=pages.scope(), after=after, limit=limit), "after")
    return pages.render("keys.html", page=page, made=made, url=store.settings().public_url)


@action(routes, "/keys/new", index)
def add() -> str:
    owner, name, limits = users.find(field("user")) if g.operating else g.user, field("name"), pages.typed_limits()
    capped = not g.user.is_admin

    def job() -> str:
        if capped and ApiKey.select().where(ApiKey.user == owner, ~ApiKey.revoked).count() >= MAX_KEYS:
            raise InputError(f"An account can have {MAX_KEYS} keys. Revoke one first.")
        return customers.add_key(owner, name, limits)

    made = store.write(job)
    pages.done("key add", owner.name)
    # Not a redirect, which would have to carry the key in a cookie or a URL.
    return pages.off_the_loop(lambda: index(made))


@routes.get("/keys/<id:key_id>")
def show(key_id: int) -> str:
    return pages.render("key.html", key=reports.api_keys(key_id=_key(key_id).id)[0])


@action(routes, "/keys/<id:key_id>/settings", show)
def update(key_id: int) -> None:
    key = _key(key_id)
    customers.update_key(key, name=field("name"), enabled=ticked("enabled"), limits=pages.typed_limits())
    pages.done("key set", key.user.name, _("Saved."), key_id=key_id)


@action(routes, "/keys/<id:key_id>/revoke", show)
def revoke(key_id: int) -> ResponseReturnValue:
    key = _key(key_id)
    keys.revoke(key)
    pages.done("key remove", key.user.name, _("The key is revoked."), key_id=key_id)
    return pages.go(".index", user=key.user.name if g.operating else None)


def _key(key_id: int) -> ApiKey:
    return pages.row(ApiKey, ApiKey.id == key_id, *(() if g.operating else (ApiKey.user == g.user.id,)))
