"""Users and their keys."""

from flask import Blueprint, Response

from gateway.accounts import addresses, keys, users
from gateway.api import arguments, replies
from gateway.api.admin import common
from gateway.api.admin.common import ID
from gateway.api.arguments import switch, text
from gateway.base import parsing
from gateway.base.messages import term
from gateway.protocol import fields
from gateway.protocol.errors import invalid
from gateway.protocol.wire import Json
from gateway.services import api_keys, logins
from gateway.services import users as user_service
from gateway.services.actors import ADMIN_API
from gateway.usage import reports

routes = Blueprint("accounts", __name__)
_USER_SETTINGS: dict[str, arguments.Reader] = {
    "unlimited": switch,
    "is_admin": switch,
    "group": arguments.parsed(user_service.PARSERS["group"]),
    "limits": arguments.limits,
}
_PAGING = {"after": common.row_id, "limit": common.page_size}


def _addresses(given: Json, name: str) -> tuple[str, ...] | None:
    if given[name] == []:
        raise invalid(name, "must list an address, or be null to allow all")
    return addresses.parse(fields.strings(given, name))


_KEY_SETTINGS: dict[str, arguments.Reader] = {
    "name": text,
    "limits": arguments.limits,
    "group": arguments.parsed(api_keys.PARSERS["group"]),
    "addresses": _addresses,
}


@routes.get("/users")
def list_users() -> Response:
    return common.paged(reports.accounts, **arguments.query({"search": text, **_PAGING}))


@routes.post("/users")
def add_user() -> Response:
    credit = arguments.parsed(lambda typed: user_service.PARSERS["credit"](typed or "0"))
    given = arguments.body({"name": text, "credit": credit, "password": text, **_USER_SETTINGS}, "name")
    return _user(user_service.add(ADMIN_API, **given).name, 201)


@routes.get("/users/<path:name>")
def show_user(name: str) -> Response:
    return _user(name)


@routes.patch("/users/<path:name>")
def set_user(name: str) -> Response:
    change = user_service.UserChange(**arguments.body({"rename": text, "enabled": switch, **_USER_SETTINGS}))
    return _user(user_service.update(ADMIN_API, name, change).name)


@routes.put("/users/<path:name>/password")
def set_password(name: str) -> Response:
    given = arguments.body({"password": text}, "password")
    return _user(logins.set_password(ADMIN_API, users.find(name), given["password"]).name)


@routes.post("/users/<path:name>/password-link")
def new_password_link(name: str) -> Response:
    given = arguments.body({"days": arguments.parsed(lambda days: parsing.number(days, term("number of days")))})
    return replies.json({"url": logins.new_password_link(ADMIN_API, users.find(name), **given)}, 201)


@routes.delete("/users/<path:name>")
def remove_user(name: str) -> Response:
    user_service.remove(ADMIN_API, name)
    return common.removed()


@routes.get("/keys")
def list_keys() -> Response:
    given = arguments.query({"user": text, "search": text, **_PAGING})
    return common.paged(reports.api_keys, **common.with_user_id(given))


@routes.post("/keys")
def add_key() -> Response:
    given = arguments.body({"user": text, "key": text, **_KEY_SETTINGS}, "user")
    key = api_keys.add(ADMIN_API, users.find(given.pop("user")), **given)
    return common.shown(lambda: {"key": key, **reports.api_keys(key_id=keys.find(key).id)[0]}, 201)


@routes.get(f"/keys/<{ID}:key_id>")
def show_key(key_id: int) -> Response:
    return common.shown(lambda: reports.api_keys(key_id=keys.find(str(key_id)).id)[0])


@routes.patch(f"/keys/<{ID}:key_id>")
def set_key(key_id: int) -> Response:
    key, given = keys.find(str(key_id)), arguments.body({"enabled": switch, **_KEY_SETTINGS})
    api_keys.update(ADMIN_API, key, api_keys.KeyChange(**given))
    return show_key(key_id)


@routes.delete(f"/keys/<{ID}:key_id>")
def remove_key(key_id: int) -> Response:
    api_keys.revoke(ADMIN_API, keys.find(str(key_id)))
    return common.removed()


def _user(name: str, status: int = 200) -> Response:
    return common.shown(lambda: reports.accounts(users.find(name).id)[0], status)
