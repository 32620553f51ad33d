"""`gateway model`."""

from dataclasses import fields
from typing import Any

import click

from gateway.cli import common, model_warnings, price_options
from gateway.cli.common import COUNT, ROW_ID, Group
from gateway.routing import config_warnings, describe, kinds, mappings
from gateway.routing.table import RoutingTable
from gateway.services import models, option_parsing
from gateway.services.actors import COMMAND_LINE
from gateway.services.models import ModelChange, TargetChange

_target_settings = common.combine(
    click.option("--upstream-model", metavar="ID", help="The provider's name for it, if that differs."),
    click.option("--like", metavar="MODEL", help="The catalog's model that a deployment stands for."),
    price_options.format_option,
    click.option("--priority", type=int, help="Lower is tried first."),
    click.option("--weight", type=int, help="Its share among targets of one priority."),
    click.option("--context-window", type=COUNT, help="In tokens; 0 clears it."),
    click.option("--output-limit", type=COUNT, help="In tokens; 0 clears it."),
    common.body_option,
    common.flag_option,
    price_options.options,
)
_model_settings = common.combine(
    click.option("--kind", metavar="|".join(kinds.KINDS), help="By default, from the catalog or the name."),
    click.option("--default/--no-default", default=None, help="Serve the names that nothing else does."),
    click.option("--web-search/--no-web-search", default=None, help="Offer the vendor's search on every request."),
    common.switch,
)


@click.group(cls=Group)
def model() -> None:
    """The model names that clients ask for."""


@model.command()
@click.argument("name")
@click.option("--provider", required=True)
@_target_settings
@_model_settings
def add(name: str, **given: Any) -> None:
    """Add a model. NAME may hold *."""
    _report("Added", models.add(COMMAND_LINE, name, *_changes(given)).name)


@model.command("set")
@click.argument("name")
@click.option("--provider")
@_target_settings
@_model_settings
def set_(name: str, **given: Any) -> None:
    """Change a model, and each of its targets."""
    _report("Changed", models.update(COMMAND_LINE, name, *_changes(given)).name)


@model.command("list")
@common.as_json
def list_(as_json: bool) -> None:
    """List models and aliases."""
    rows: list[dict[str, Any]] = [dict(row) for row in describe.models()]
    for row in () if as_json else rows:
        row["targets"] = [f"{found['upstream_model']} at {found['provider']}" for found in row["targets"]]
    common.print_rows(rows, as_json, ("name", "kind", "enabled", "default", "alias_of", "targets"))


@model.command()
@click.argument("name")
@common.as_json
def show(name: str, as_json: bool) -> None:
    """Show what is set on a model. `gateway route` shows what follows from it."""
    common.print_record(describe.model(mappings.find(name)), as_json)


@model.command()
@click.argument("name", nargs=-1, required=True)
def remove(name: tuple[str, ...]) -> None:
    """Remove models or aliases: all that are named, or none."""
    models.remove(COMMAND_LINE, *name)


@model.command()
@click.argument("name")
@click.argument("of")
def alias(name: str, of: str) -> None:
    """Make NAME, which may hold *, another name for the model OF."""
    before, after = mappings.alias_named(name), models.set_alias(COMMAND_LINE, name, of)
    of_namesake = config_warnings.for_namesake(after.name, RoutingTable())
    for warning in config_warnings.for_alias(before, after) + of_namesake:
        common.warn(warning)


@model.group()
def target() -> None:
    """The places that can serve one model."""


@target.command("add")
@click.argument("name")
@click.option("--provider", required=True)
@_target_settings
def add_target(name: str, **given: Any) -> None:
    """Add a target: by default, as the last fallback."""
    _report("Added a target to", models.add_target(COMMAND_LINE, name, _changes(given)[0]).name)


@target.command("set")
@click.argument("name")
@click.argument("target_id", type=ROW_ID)
@click.option("--provider")
@_target_settings
def set_target(name: str, target_id: int, **given: Any) -> None:
    """Change one target."""
    _report("Changed a target of", models.update_target(COMMAND_LINE, name, target_id, _changes(given)[0]).name)


@target.command("list")
@click.argument("name")
@common.as_json
def list_targets(name: str, as_json: bool) -> None:
    """List a model's targets, in the order in which they are tried."""
    common.print_rows(describe.model(mappings.find(name))["targets"], as_json)


@target.command("remove")
@click.argument("name")
@click.argument("target_id", type=ROW_ID)
def remove_target(name: str, target_id: int) -> None:
    """Remove one target."""
    models.remove_target(COMMAND_LINE, name, target_id)


def _changes(given: dict[str, Any]) -> tuple[TargetChange, ModelChange]:
    given = price_options.with_prices(given)
    own = {field.name: given.pop(field.name, None) for field in fields(ModelChange)}
    return option_parsing.target_change(**given), option_parsing.model_change(**own)


def _report(done: str, name: str) -> None:
    common.note(f"{done} {name}.")
    model_warnings.warn_of_models([name])


COMMANDS = (model,)
