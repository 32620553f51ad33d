"""Admin routes for models, their targets, aliases and prices, and for the rules that route other names."""

from collections.abc import Sequence

from flask import Blueprint, Response

from gateway.api import arguments
from gateway.api.admin import common
from gateway.api.admin.common import ID
from gateway.api.admin.routing_fields import MODEL, TARGET
from gateway.api.arguments import switch, text
from gateway.protocol.wire import Json
from gateway.routing import config_warnings, describe, mappings, price_list, table
from gateway.services import models, routing_rules
from gateway.services.actors import ADMIN_API
from gateway.services.models import ModelChange, TargetChange

routes = Blueprint("models", __name__)


@routes.get("/models")
def list_models() -> Response:
    return common.listed(describe.models)


@routes.post("/models")
def add_model() -> Response:
    given = arguments.body({"name": text, **TARGET, **MODEL}, "name", "provider")
    return _model(models.add(ADMIN_API, given["name"], *_changes(given)).name, 201)


@routes.get("/models/<path:name>")
def show_model(name: str) -> Response:
    return _model(name)


@routes.patch("/models/<path:name>")
def set_model(name: str) -> Response:
    return _model(models.update(ADMIN_API, name, *_changes(arguments.body(TARGET | MODEL))).name)


@routes.delete("/models/<path:name>")
def remove_model(name: str) -> Response:
    models.remove(ADMIN_API, name)
    return common.removed()


@routes.post("/aliases")
def set_alias() -> Response:
    given = arguments.body({"name": text, "alias_of": text}, "name", "alias_of")
    before, after = mappings.alias_named(given["name"]), models.set_alias(ADMIN_API, given["name"], given["alias_of"])
    return _model(after.name, notes=config_warnings.for_alias(before, after))


@routes.post("/models/<path:name>/targets")
def add_target(name: str) -> Response:
    models.add_target(ADMIN_API, name, TargetChange(**arguments.body(TARGET, "provider")))
    return _model(name, 201)


@routes.patch(f"/models/<path:name>/targets/<{ID}:target_id>")
def set_target(name: str, target_id: int) -> Response:
    models.update_target(ADMIN_API, name, target_id, TargetChange(**arguments.body(TARGET)))
    return _model(name)


@routes.delete(f"/models/<path:name>/targets/<{ID}:target_id>")
def remove_target(name: str, target_id: int) -> Response:
    models.remove_target(ADMIN_API, name, target_id)
    return _model(name)


@routes.get("/prices")
def list_prices() -> Response:
    given = common.with_user_id(arguments.query({"user": text, "group": text}))
    return common.listed(lambda: price_list.price_list(**given))


@routes.get("/routes/<path:name>")
def explain_route(name: str) -> Response:
    routing = table.latest()
    return common.shown(
        lambda: {**describe.route(name, routing), "warnings": config_warnings.for_model(name.strip(), routing)}
    )


@routes.get("/rules")
def list_rules() -> Response:
    return common.listed(describe.rules)


@routes.post("/rules")
def add_rule() -> Response:
    routing_rules.add(ADMIN_API, **arguments.body({"prefix": text, "provider": text}, "prefix", "provider"))
    return list_rules()


@routes.delete("/rules/<path:name>")
def remove_rule(name: str) -> Response:
    routing_rules.remove(ADMIN_API, name, **arguments.query({"provider": text}))
    return common.removed()


@routes.get("/tiers")
def show_tiers() -> Response:
    return common.shown(table.stored_tiers)


@routes.patch("/tiers")
def switch_tiers() -> Response:
    routing_rules.switch_tiers(ADMIN_API, arguments.body(dict.fromkeys(table.TIER_SWITCHES, switch)))
    return show_tiers()


def _changes(given: Json) -> tuple[TargetChange, ModelChange]:
    target, own = ({name: given[name] for name in known if name in given} for known in (TARGET, MODEL))
    return TargetChange(**target), ModelChange(**own)


def _model(name: str, status: int = 200, notes: Sequence[str] = ()) -> Response:
    routing = table.latest()

    def read() -> Json:
        row = mappings.find(name)
        return {**describe.model(row), "warnings": [*notes, *config_warnings.for_model(row.name, routing)]}

    return common.shown(read, status)
