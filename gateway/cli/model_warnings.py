"""Warnings that commands print about the models that they were given."""

from collections.abc import Sequence

from gateway import store
from gateway.cli.common import note, warn
from gateway.protocol.errors import GatewayError
from gateway.routing import config_warnings
from gateway.routing.catalog import models_dev
from gateway.routing.table import RoutingTable

_MAX_WARNINGS = 10


def warn_of_models(names: Sequence[str]) -> None:
    table = RoutingTable()
    warnings = [warning for name in names for warning in config_warnings.for_model(name, table)]
    for warning in warnings[:_MAX_WARNINGS]:
        warn(warning)
    if len(warnings) > _MAX_WARNINGS:
        warn(f"There are {len(warnings) - _MAX_WARNINGS} more such warnings. See `gateway route MODEL`.")
    if warnings and store.settings().catalog_url and not models_dev.fetched_at():
        note("The catalog may fill this in. A running gateway downloads it, and so does `gateway catalog refresh`.")


def warn_of_other_names(allowed: tuple[str, ...]) -> None:
    """A name in the list allows nothing unless it is a model's or an alias's own: an upstream's id, for example."""
    routing = RoutingTable()
    for name in (name for name in allowed if "*" not in name):
        try:
            route = routing.route(name, routing.kind_of(name))
        except GatewayError as error:
            warn(error.message)
        else:
            if name.casefold() not in map(str.casefold, (route.name, *route.aliases)):
                warn(f"{name} is served by {route.name}, and is allowed only if that is listed.")
