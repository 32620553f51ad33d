"""`gateway model`."""

from dataclasses import fields
from typing import Any

import click

from gateway.cli import common, price_options
from gateway.cli.common import COUNT, ROW_ID, Group
from gateway.routing import describe, mappings

_target_settings = common.combine(
    click.option("--upstream-model", metavar="ID", help="The provider's name for it, if that differs."),
    click.option(
        "--format", metavar="FORMAT", help="auto, openai_chat, openai_responses, anthropic_messages or google_gemini."
    ),
    click.option("--priority", type=int, help="Lower is tried first."),
    click.option("--weight", type=int, help="Its share among targets of one priority."),
    click.option("--context-window", type=COUNT, help="In tokens; 0 clears it."),
    click.option("--output-limit", type=COUNT, help="In tokens; 0 clears it."),
    common.flag_option,
    price_options.options,
)
_model_settings = common.combine(
    click.option("--kind", metavar="chat|embedding|rerank", help="By default, from the catalog or the name."),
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
    _report("Added", mappings.add(name, *_options(given)).name)


@model.command("set")
@click.argument("name")
@click.option("--provider")
@_target_settings
@_model_settings
def set_(name: str, **given: Any) -> None:
    """Change a model, and each of its targets."""
    _report("Changed", mappings.update(name, *_options(given)).name)


@model.command("list")
@common.as_json
def list_(as_json: bool) -> None:
    """List models and aliases."""
    rows = describe.models()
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
@click.argument("name")
def remove(name: str) -> None:
    """Remove a model or an alias."""
    mappings.remove(name)


@model.command()
@click.argument("name")
@click.argument("of")
def alias(name: str, of: str) -> None:
    """Make NAME, which may hold *, another name for the model OF."""
    mappings.alias(name, of)


@model.group()
def target() -> None:
    """The places that can serve one model."""


@target.command("add")
@click.argument("name")
@click.option("--provider", required=True)
@_target_settings
def add_target(name: str, **given: Any) -> None:
    """Add a target: by default, as the last fallback."""
    mappings.add_target(name, _options(given)[0])
    _report("Added a target to", mappings.find(name).name)


@target.command("set")
@click.argument("name")
@click.argument("target_id", type=ROW_ID)
@click.option("--provider")
@_target_settings
def set_target(name: str, target_id: int, **given: Any) -> None:
    """Change one target."""
    mappings.update_target(name, target_id, _options(given)[0])
    _report("Changed a target of", mappings.find(name).name)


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
    mappings.remove_target(name, target_id)


def _options(given: dict[str, Any]) -> tuple[mappings.TargetOptions, mappings.Options]:
    given = price_options.with_prices(given)
    own = {field.name: given.pop(field.name, None) for field in fields(mappings.Options)}
    return mappings.TargetOptions(**given), mappings.Options(**own)


def _report(done: str, name: str) -> None:
    common.note(f"{done} {name}.")
    common.warn_of_models([name])


COMMANDS = (model,)
