"""Users and their keys."""

from flask import Blueprint, Response

from gateway import customers
from gateway.accounts import keys, users
from gateway.api import arguments
from gateway.api.admin import common
from gateway.api.admin.common import ID, done
from gateway.api.arguments import switch, text
from gateway.usage import reports

routes = Blueprint("accounts", __name__)
_TERMS: dict[str, arguments.Reader] = {"unlimited": switch, "group": text, "limits": arguments.limits}
_PAGING = {"after": common.row_id, "limit": common.page_size}


@routes.get("/users")
def list_users() -> Response:
    return common.paged(reports.accounts, **arguments.query({"search": text, **_PAGING}))


@routes.post("/users")
def add_user() -> Response:
    given = arguments.body({"name": text, "credit": arguments.figure, **_TERMS}, "name")
    given["credit"] = given.get("credit") or None
    user = customers.add_user(given.pop("name"), **given)
    done("user add", user.name, given)
    return _user(user.name, 201)


@routes.get("/users/<path:name>")
def show_user(name: str) -> Response:
    return _user(name)


@routes.patch("/users/<path:name>")
def set_user(name: str) -> Response:
    given = arguments.body({"rename": text, "enabled": switch, **_TERMS})
    user = customers.update_user(name, **given)
    done("user set", name, given)
    return _user(user.name)


@routes.delete("/users/<path:name>")
def remove_user(name: str) -> Response:
    customers.remove_user(name)
    done("user remove", name)
    return common.removed()


@routes.get("/keys")
def list_keys() -> Response:
    given = arguments.query({"user": text, **_PAGING})
    user_id = users.find(given.pop("user")).id if "user" in given else None
    return common.paged(reports.api_keys, user_id=user_id, **given)


@routes.post("/keys")
def add_key() -> Response:
    given = arguments.body({"user": text, "name": text, "limits": arguments.limits}, "user")
    user = users.find(given.pop("user"))
    key = customers.add_key(user, **given)
    key_id = keys.find(key).id
    done("key add", user.name, given, key_id=key_id)
    return common.shown(lambda: {"key": key, **reports.api_keys(key_id=key_id)[0]}, 201)


@routes.get(f"/keys/<{ID}:key_id>")
def show_key(key_id: int) -> Response:
    return common.shown(lambda: reports.api_keys(key_id=keys.find(str(key_id)).id)[0])


@routes.patch(f"/keys/<{ID}:key_id>")
def set_key(key_id: int) -> Response:
    key, given = keys.find(str(key_id)), arguments.body({"name": text, "enabled": switch, "limits": arguments.limits})
    customers.update_key(key, **given)
    done("key set", key.user.name, given, key_id=key_id)
    return show_key(key_id)


@routes.delete(f"/keys/<{ID}:key_id>")
def remove_key(key_id: int) -> Response:
    key = keys.find(str(key_id))
    keys.revoke(key)
    done("key remove", key.user.name, key_id=key_id)
    return common.removed()


def _user(name: str, status: int = 200) -> Response:
    return common.shown(lambda: reports.accounts(users.find(name).id)[0], status)
