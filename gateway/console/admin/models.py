"""The model names that clients ask for, their targets and their prices."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from flask import Blueprint, flash, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing.pricing import price_config, prices
from gateway.console import edits, pages
from gateway.console.admin import forms
from gateway.console.pages import action, field
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import UPSTREAM_FORMATS
from gateway.routing import config_warnings, describe, flags, kinds, readiness
from gateway.routing.table import ModelRow, RoutingTable
from gateway.services import models, option_parsing
from gateway.services.models import TargetChange
from models import Mapping

routes = Blueprint("models", __name__, url_prefix="/models")


@routes.get("")
def index() -> str:
    table = pages.routing_table()
    found = _searched(table)
    page = pages.numbered(found)
    rows = [
        {
            **row,
            "route": explain(row["name"], table) if row["enabled"] else {},
            "default": readiness.of_default(row, table),
        }
        for row in page.rows
    ]
    return pages.render("admin/models.html", models=rows, page=page, count=len(found))


@routes.get("/several")
def several() -> str:
    """The models that were ticked, or all that fit the search, with the forms that change them together."""
    table, ids = pages.routing_table(), _ticked_ids()
    chosen = _searched(table) if pages.argument("all") else [row for row in table.mappings.values() if row["id"] in ids]
    return pages.render("admin/models_bulk.html", models=chosen, price_names=prices.NAMES)


@action(routes, "/several/prices", several)
def price_several() -> ResponseReturnValue:
    change = price_config.parse(forms.typed_prices())
    if change == price_config.PriceChange():
        raise InputError("Fill in at least one price.", code="no_price_typed")
    flash(_("Models priced: %(count)s.", count=models.set_prices(pages.actor(), _ticked_names(), change)))
    return pages.go(".index")


@action(routes, "/several/remove", several)
def remove_several() -> ResponseReturnValue:
    names = _ticked_names()
    models.remove(pages.actor(), *names)
    flash(_("Models removed: %(count)s.", count=len(names)))
    return pages.go(".index")


@routes.get("/new")
def new() -> str:
    table = pages.routing_table()
    return pages.render("admin/model_new.html", names=list(table.mappings), **_choices(table))


@action(routes, "/new", new)
def add() -> ResponseReturnValue:
    added = models.add(
        pages.actor(), field("name"), _new_target(), option_parsing.model_change(kind=field("kind") or None)
    )
    flash(_("Added."))
    return pages.go(".show", model_id=added.id)


@action(routes, "/alias", new)
def add_alias() -> ResponseReturnValue:
    added = models.add_alias(pages.actor(), field("name"), field("alias_of"))
    flash(_("Added."))
    return pages.go(".show", model_id=added.id)


@routes.get("/<id:model_id>")
def show(model_id: int) -> str:
    table, model = pages.routing_table(), describe.model(_model(model_id))
    shown = {**model, "targets": [_as_form(model["name"], target) for target in model["targets"]]}
    route = explain(model["name"], table) if model["enabled"] else {}
    names = [name for name in table.mappings if name != model["name"]]
    stored = table.mappings.get(model["name"])
    return pages.render(
        "admin/model.html",
        id=model_id,
        model=shown,
        route=route,
        default=stored and readiness.of_default(stored, table),
        names=names,
        **_choices(table),
    )


@action(routes, "/<id:model_id>/settings", show)
def update(model_id: int) -> None:
    given = edits.changed("kind", "alias_of", switches=("enabled", "default", "web_search"))
    models.update(pages.actor(), _model(model_id).name, TargetChange(), option_parsing.model_change(**given))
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
    models.add_target(pages.actor(), name, _new_target())
    flash(_("Added."))


@action(routes, "/<id:model_id>/targets/<id:target_id>", show)
def update_target(model_id: int, target_id: int) -> None:
    models.update_target(pages.actor(), _model(model_id).name, target_id, _target_change())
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
    warnings = config_warnings.likely_mistakes(
        name.strip(), table.route(name.strip(), table.kind_of(name.strip())), table
    )
    return {**route, "targets": [route, *route["fallbacks"]], "warnings": warnings}


def _as_form(model: str, target: describe.TargetRecord) -> dict[str, Any]:
    """A target's settings as the text of its form's fields."""
    other_flags = dict(target["flags"])
    limits = {name: other_flags.pop(name, None) for name in flags.LIMITS}
    return {
        **target,
        **limits,
        "serves": target["upstream_model"],
        "upstream_model": None if target["upstream_model"] == model else target["upstream_model"],
        "prices": price_config.as_typed(target["prices"]),
        "flags": forms.flag_lines(other_flags),
        "body": forms.body_text(target["body"]),
    }


def _choices(table: RoutingTable) -> dict[str, Any]:
    providers = [upstream.name for upstream in table.upstreams.values()]
    return {"providers": providers, "formats": UPSTREAM_FORMATS, "kinds": kinds.KINDS, "price_names": prices.NAMES}


def _target_change() -> TargetChange:
    return option_parsing.target_change(
        **edits.changed("provider", "upstream_model", "like", "body", "format"),
        priority=forms.whole("priority", term("priority")),
        weight=forms.whole("weight", term("weight")),
        context_window=forms.whole("context_window", term("context window"), blank=0),
        output_limit=forms.whole("output_limit", term("output limit"), blank=0),
        prices=forms.typed_prices(),
        flags=forms.typed_flags(),
    )


def _new_target() -> TargetChange:
    return replace(_target_change(), provider=field("provider"))


def _searched(table: RoutingTable) -> list[ModelRow]:
    """The models that have each word of the search in their name, an alias's, a provider's or an upstream model's."""
    words = pages.argument("search").casefold().split()
    texts: dict[str, list[str]] = defaultdict(list)
    for model in describe.models() if words else ():
        texts[model["name"]] += [model["name"], model["alias_of"] or ""]
        texts[model["name"]] += [f"{target['provider']} {target['upstream_model']}" for target in model["targets"]]
        texts[model["alias_of"] or ""].append(model["name"])
    return [
        row for name, row in table.mappings.items() if all(word in " ".join(texts[name]).casefold() for word in words)
    ]


def _ticked_ids() -> set[int]:
    return set(map(int, re.findall(pages.RowId.regex, ",".join(request.values.getlist("ids")))))


def _ticked_names() -> list[str]:
    names, ids = {row["id"]: name for name, row in pages.routing_table().mappings.items()}, _ticked_ids()
    if not ids:
        raise InputError("Tick at least one model.", code="no_model_ticked")
    if ids - names.keys():
        raise InputError("Some of those models are gone. Check those that are left.", code="ticked_model_removed")
    return [names[model_id] for model_id in sorted(ids)]


def _model(model_id: int) -> Mapping:
    return pages.row(Mapping, Mapping.id == model_id)
