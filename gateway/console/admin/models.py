"""The model names that clients ask for, their targets and their prices."""

import json
from typing import Any

from flask import Blueprint, flash
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.base.messages import term
from gateway.billing.pricing import price_config, prices
from gateway.console import pages
from gateway.console.admin import forms
from gateway.console.pages import action, field, ticked
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import FORMATS
from gateway.routing import describe, flags, kinds, price_warnings
from gateway.routing.table import RoutingTable
from gateway.services import models, option_parsing
from gateway.services.models import TargetChange
from models import Mapping, MappingTarget

routes = Blueprint("models", __name__, url_prefix="/models")


@routes.get("")
def index() -> str:
    table, search = pages.routing_table(), pages.argument("search").casefold()
    page = pages.numbered([row for name, row in table.mappings.items() if search in name.casefold()])
    rows = [{**row, "route": explain(row["name"], table) if row["enabled"] else {}} for row in page.rows]
    return pages.render("admin/models.html", models=rows, page=page, default=table.default())


@routes.get("/new")
def new() -> str:
    table = pages.routing_table()
    return pages.render("admin/model_new.html", names=list(table.mappings), **_choices(table))


@action(routes, "/new", new)
def add() -> ResponseReturnValue:
    added = models.add(
        pages.actor(), field("name"), _target_change(), option_parsing.model_change(kind=field("kind") or None)
    )
    flash(_("Added."))
    return pages.go(".show", model_id=added.id)


@action(routes, "/alias", new)
def add_alias() -> ResponseReturnValue:
    added = models.set_alias(pages.actor(), field("name"), field("alias_of"))
    flash(_("Saved."))
    return pages.go(".show", model_id=added.id)


@routes.get("/<id:model_id>")
def show(model_id: int) -> str:
    table, model = pages.routing_table(), describe.model(_model(model_id))
    shown = {**model, "targets": [_as_form(target) for target in model["targets"]]}
    route = explain(model["name"], table) if model["enabled"] else {}
    names = [name for name in table.mappings if name != model["name"]]
    return pages.render("admin/model.html", id=model_id, model=shown, route=route, names=names, **_choices(table))


@action(routes, "/<id:model_id>/settings", show)
def update(model_id: int) -> None:
    model = _model(model_id)
    change = option_parsing.model_change(
        kind=field("kind") or None,
        enabled=ticked("enabled"),
        default=ticked("default"),
        web_search=ticked("web_search"),
        alias_of=field("alias_of") if model.alias_of else None,
    )
    models.update(pages.actor(), model.name, TargetChange(), change)
    flash(_("Saved."))


@action(routes, "/<id:model_id>/remove", show)
def remove(model_id: int) -> ResponseReturnValue:
    name = _model(model_id).name
    models.remove(pages.actor(), name)
    flash(_("Removed."))
    return pages.go(".index")


@action(routes, "/<id:model_id>/targets", show)
def add_target(model_id: int) -> None:
    name = _model(model_id).name
    models.add_target(pages.actor(), name, _target_change())
    flash(_("Added."))


@action(routes, "/<id:model_id>/targets/<id:target_id>", show)
def update_target(model_id: int, target_id: int) -> None:
    name, stored = _model(model_id).name, json.loads(pages.row(MappingTarget, MappingTarget.id == target_id).flags)
    models.update_target(pages.actor(), name, target_id, _target_change(*stored.keys() - flags.LIMITS))
    flash(_("Saved."))


@action(routes, "/<id:model_id>/targets/<id:target_id>/remove", show)
def remove_target(model_id: int, target_id: int) -> None:
    name = _model(model_id).name
    models.remove_target(pages.actor(), name, target_id)
    flash(_("Removed."))


def explain(name: str, table: RoutingTable) -> dict[str, Any]:
    """Where a name leads, with all of its targets in one list, or why it leads nowhere."""
    try:
        route = describe.route(name, table)
    except GatewayError as error:
        return {"problem": error.message}
    warnings = price_warnings.for_route(name.strip(), table.route(name.strip(), table.kind_of(name.strip())))
    return {**route, "targets": [route, *route["fallbacks"]], "warnings": warnings}


def _as_form(target: describe.TargetRecord) -> dict[str, Any]:
    """A target's settings as the text of its form's fields."""
    other_flags = dict(target["flags"])
    limits = {name: other_flags.pop(name, None) for name in flags.LIMITS}
    return {
        **target,
        **limits,
        "prices": price_config.as_typed(target["prices"]),
        "flags": forms.flag_lines(other_flags),
        "body": forms.body_text(target["body"]),
    }


def _choices(table: RoutingTable) -> dict[str, Any]:
    providers = [upstream.name for upstream in table.upstreams.values()]
    return {"providers": providers, "formats": FORMATS, "kinds": kinds.KINDS, "price_names": prices.NAMES}


def _target_change(*stored_flags: str) -> TargetChange:
    return option_parsing.target_change(
        provider=field("provider"),
        upstream_model=field("upstream_model"),
        like=field("like"),
        body=field("body"),
        format=field("format"),
        priority=pages.whole("priority", term("priority")),
        weight=pages.whole("weight", term("weight")),
        context_window=pages.whole("context_window", term("context window")) or 0,
        output_limit=pages.whole("output_limit", term("output limit")) or 0,
        prices=forms.typed_prices(),
        flags=forms.typed_flags(stored_flags),
    )


def _model(model_id: int) -> Mapping:
    return pages.row(Mapping, Mapping.id == model_id)
