"""How a name with no model of its own is routed, and the catalog."""

from flask import Blueprint, flash
from flask_babel import gettext as _

from gateway.base import inputs
from gateway.console import edits, pages
from gateway.console.admin import models
from gateway.console.pages import action, field
from gateway.routing import describe, readiness
from gateway.routing.catalog import refresh
from gateway.routing.table import TIER_SWITCHES, ModelRow, RoutingTable
from gateway.services import catalog, routing_rules

routes = Blueprint("routing", __name__, url_prefix="/routing")


@routes.get("")
def index() -> str:
    table, name = pages.routing_table(), pages.argument("search")
    return pages.render(
        "admin/routing.html",
        route=name and models.explain(name, table),
        rules=describe.rules(),
        tiers=table.tiers,
        defaults=[(row, state) for row in _defaults(table) if (state := readiness.of_default(row, table))],
        providers={upstream.name: upstream.id for upstream in table.upstreams.values()},
        catalog=refresh.status(),
    )


@action(routes, "/tiers", index)
def switch_tiers() -> None:
    routing_rules.switch_tiers(pages.actor(), edits.changed(switches=tuple(TIER_SWITCHES)))
    flash(_("Saved."))


@action(routes, "/rules", index)
def add_rule() -> None:
    if routing_rules.add(pages.actor(), field("prefix"), field("provider")):
        flash(_("Added."))
    else:
        flash(_("That rule exists already."), "warn")


@action(routes, "/rules/remove", index)
def remove_rule() -> None:
    routing_rules.remove(pages.actor(), field("prefix"), field("provider"))
    flash(_("Removed."))


@action(routes, "/catalog", index)
def refresh_catalog() -> None:
    # Only a URL: unlike a command, a page may not read the server's files.
    catalog.refresh(pages.actor(), inputs.url(field("source")) if field("source").strip() else None)
    flash(_("The catalog is up to date."))


def _defaults(table: RoutingTable) -> list[ModelRow]:
    """The model that is marked as the default, and the one that serves in its place."""
    return [row for row in table.mappings.values() if row["is_default"] or row is table.default()]
