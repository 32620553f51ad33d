"""Models, their targets and aliases, and what they cost."""

from flask import Blueprint, Response

from gateway.accounts import users
from gateway.api import arguments
from gateway.api.admin import common
from gateway.api.admin.common import ID, done
from gateway.api.arguments import switch, text
from gateway.protocol import fields
from gateway.protocol.wire import Json
from gateway.routing import describe, mappings, price_list, table

routes = Blueprint("models", __name__)
_OWN: dict[str, arguments.Reader] = {"kind": text, "enabled": switch, "default": switch, "web_search": switch}
_TARGET: dict[str, arguments.Reader] = {
    **dict.fromkeys(("provider", "upstream_model", "format"), text),
    **dict.fromkeys(("priority", "weight", "context_window", "output_limit"), arguments.whole(fields.MAX_TOKENS)),
    "prices": arguments.prices,
    "flags": arguments.pairs,
}


@routes.get("/models")
def list_models() -> Response:
    return common.listed(describe.models)


@routes.post("/models")
def add_model() -> Response:
    given = arguments.body({"name": text, **_TARGET, **_OWN}, "name", "provider")
    name = mappings.add(given.pop("name"), *_options(given)).name
    done("model add", name, given)
    return _model(name, 201)


@routes.get("/models/<path:name>")
def show_model(name: str) -> Response:
    return _model(name)


@routes.patch("/models/<path:name>")
def set_model(name: str) -> Response:
    given = arguments.body(_TARGET | _OWN)
    name = mappings.update(name, *_options(given)).name
    done("model set", name, given)
    return _model(name)


@routes.delete("/models/<path:name>")
def remove_model(name: str) -> Response:
    mappings.remove(name)
    done("model remove", name)
    return common.removed()


@routes.post("/aliases")
def set_alias() -> Response:
    given = arguments.body({"name": text, "alias_of": text}, "name", "alias_of")
    name = mappings.alias(given.pop("name"), given["alias_of"]).name
    done("model alias", name, given)
    return _model(name)


@routes.post("/models/<path:name>/targets")
def add_target(name: str) -> Response:
    given = arguments.body(_TARGET, "provider")
    mappings.add_target(name, mappings.TargetOptions(**given))
    done("model target add", name, given)
    return _model(name, 201)


@routes.patch(f"/models/<path:name>/targets/<{ID}:target_id>")
def set_target(name: str, target_id: int) -> Response:
    given = arguments.body(_TARGET)
    mappings.update_target(name, target_id, mappings.TargetOptions(**given))
    done("model target set", name, given, target_id=target_id)
    return _model(name)


@routes.delete(f"/models/<path:name>/targets/<{ID}:target_id>")
def remove_target(name: str, target_id: int) -> Response:
    mappings.remove_target(name, target_id)
    done("model target remove", name, target_id=target_id)
    return _model(name)


@routes.get("/prices")
def list_prices() -> Response:
    user = arguments.query({"user": text}).get("user")
    return common.listed(lambda: price_list.price_list(users.find(user).id if user else None))


def _options(given: Json) -> tuple[mappings.TargetOptions, mappings.Options]:
    target, own = ({name: given[name] for name in known if name in given} for known in (_TARGET, _OWN))
    return mappings.TargetOptions(**target), mappings.Options(**own)


def _model(name: str, status: int = 200) -> Response:
    routing = table.latest()

    def read() -> Json:
        row = mappings.find(name)
        return describe.model(row) | {"warnings": describe.warnings(row.name, routing)}

    return common.shown(read, status)
