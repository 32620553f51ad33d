"""The model names that clients ask for, their targets and their prices."""

import json
from typing import Any

from flask import Blueprint
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.billing.pricing import price_config, prices
from gateway.console import pages
from gateway.console.admin import forms
from gateway.console.pages import action, field, ticked
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import FORMATS
from gateway.routing import describe, mappings
from gateway.routing.table import RoutingTable
from models import Mapping, MappingTarget

routes = Blueprint("models", __name__, url_prefix="/models")
_LIMITS = ("context_window", "output_limit")  # stored as flags, but with fields of their own


@routes.get("")
def index() -> str:
    table, search = pages.routing_table(), pages.argument("search").casefold()
    page = pages.numbered([row for name, row in table.mappings.items() if search in name.casefold()])
    rows = [row | {"route": explain(row["name"], table) if row["enabled"] else {}} for row in page.rows]
    return pages.render("admin/models.html", models=rows, page=page, default=table.default())


@routes.get("/new")
def new() -> str:
    table = pages.routing_table()
    return pages.render("admin/model_new.html", names=list(table.mappings), **_choices(table))


@action(routes, "/new", new)
def add() -> ResponseReturnValue:
    added = mappings.add(field("name"), _target_options(), mappings.Options())
    pages.done("model add", added.name, _("Added."))
    return pages.go(".show", model_id=added.id)


@action(routes, "/alias", new)
def add_alias() -> ResponseReturnValue:
    added = mappings.alias(field("name"), field("alias_of"))
    pages.done("model alias", added.name, _("Saved."))
    return pages.go(".show", model_id=added.id)


@routes.get("/<id:model_id>")
def show(model_id: int) -> str:
    table, model = pages.routing_table(), describe.model(_model(model_id))
    for target in model["targets"]:
        flags, target["prices"] = target["flags"], price_config.as_typed(target["prices"])
        target |= {name: flags.pop(name, None) for name in _LIMITS} | {"flags": forms.flag_lines(flags)}
    route = explain(model["name"], table) if model["enabled"] else {}
    names = [name for name in table.mappings if name != model["name"]]
    return pages.render("admin/model.html", id=model_id, model=model, route=route, names=names, **_choices(table))


@action(routes, "/<id:model_id>/settings", show)
def update(model_id: int) -> None:
    model = _model(model_id)
    options = mappings.Options(
        kind=field("kind") or None,
        enabled=ticked("enabled"),
        default=ticked("default"),
        web_search=ticked("web_search"),
    )
    if model.alias_of and field("alias_of") != model.alias_of:
        mappings.alias(model.name, field("alias_of"))
    mappings.update(model.name, mappings.TargetOptions(), options)
    pages.done("model set", model.name, _("Saved."))


@action(routes, "/<id:model_id>/remove", show)
def remove(model_id: int) -> ResponseReturnValue:
    name = _model(model_id).name
    mappings.remove(name)
    pages.done("model remove", name, _("Removed."))
    return pages.go(".index")


@action(routes, "/<id:model_id>/targets", show)
def add_target(model_id: int) -> None:
    name = _model(model_id).name
    mappings.add_target(name, _target_options())
    pages.done("model target add", name, _("Added."))


@action(routes, "/<id:model_id>/targets/<id:target_id>", show)
def update_target(model_id: int, target_id: int) -> None:
    name, stored = _model(model_id).name, json.loads(pages.row(MappingTarget, MappingTarget.id == target_id).flags)
    mappings.update_target(name, target_id, _target_options(*stored.keys() - _LIMITS))
    pages.done("model target set", name, _("Saved."), target_id=target_id)


@action(routes, "/<id:model_id>/targets/<id:target_id>/remove", show)
def remove_target(model_id: int, target_id: int) -> None:
    name = _model(model_id).name
    mappings.remove_target(name, target_id)
    pages.done("model target remove", name, _("Removed."), target_id=target_id)


def explain(name: str, table: RoutingTable) -> dict[str, Any]:
    """Where a name leads, with all of its targets in one list, or why it leads nowhere."""
    try:
        route = describe.route(name, table)
    except GatewayError as error:
        return {"problem": error.message}
    return route | {"targets": [route, *route["fallbacks"]]}


def _choices(table: RoutingTable) -> dict[str, Any]:
    providers = [upstream.name for upstream in table.upstreams.values()]
    return {"providers": providers, "formats": FORMATS, "kinds": mappings.KINDS, "price_names": prices.NAMES}


def _target_options(*stored_flags: str) -> mappings.TargetOptions:
    return mappings.TargetOptions(
        provider=field("provider"),
        upstream_model=field("upstream_model"),
        format=field("format"),
        priority=pages.whole("priority", "priority"),
        weight=pages.whole("weight", "weight"),
        context_window=pages.whole("context_window", "context window") or 0,
        output_limit=pages.whole("output_limit", "output limit") or 0,
        prices=forms.typed_prices(),
        flags=forms.typed_flags(stored_flags),
    )


def _model(model_id: int) -> Mapping:
    return pages.row(Mapping, Mapping.id == model_id)
