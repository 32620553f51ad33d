"""`gateway route`, `rule` and `catalog`."""

from typing import Any

import click

from gateway.cli import common, model_warnings, price_tables
from gateway.cli.common import Command, Group
from gateway.routing import describe
from gateway.routing.catalog import refresh
from gateway.routing.table import RoutingTable, stored_tiers
from gateway.services import catalog as catalog_service
from gateway.services import routing_rules
from gateway.services.actors import COMMAND_LINE


@click.command(cls=Command)
@click.argument("model")
@common.as_json
def route(model: str, as_json: bool) -> None:
    """Explain where a request for MODEL would go, and which rule decided each thing."""
    found: dict[str, Any] = dict(describe.route(model, RoutingTable()))
    if not as_json:
        del found["profile"]
        found |= {f"{what} decided by": rule for what, rule in found.pop("decided_by").items()}
        priced = [target for target in (found, *found["fallbacks"]) if target["prices"]]
        found["prices"] = [row for target in priced for row in price_tables.rows(target["prices"], target["provider"])]
        shown = ("provider", "model", "format", "url", "active", "priority", "weight")
        found["fallbacks"] = [{name: target[name] for name in shown} for target in found.pop("fallbacks")]
    common.print_record(found, as_json)
    model_warnings.warn_of_models([model.strip()])
    if found["url"] is None:
        raise click.exceptions.Exit(1)


@click.group(cls=Group)
def rule() -> None:
    """How a name with no model of its own is routed."""


@rule.command("list")
@common.as_json
def list_rules(as_json: bool) -> None:
    """List the prefix rules. Among those that fit, the longest with an active provider wins."""
    common.print_rows(describe.rules(), as_json)


@rule.command()
@click.argument("prefix")
@click.option("--provider", required=True)
def add(prefix: str, provider: str) -> None:
    """Send names that begin with PREFIX to a provider."""
    if not routing_rules.add(COMMAND_LINE, prefix, provider):
        common.warn("That rule exists already.")


@rule.command()
@click.argument("prefix")
@click.option("--provider", help="Only this provider's rule.")
def remove(prefix: str, provider: str | None) -> None:
    """Remove the rules for PREFIX."""
    routing_rules.remove(COMMAND_LINE, prefix, provider)


@rule.command()
@click.option("--prefix/--no-prefix", default=None, help="Route by prefix rules.")
@click.option("--default/--no-default", default=None, help="Send other names to the default model.")
@common.as_json
def tiers(as_json: bool, **switches: bool | None) -> None:
    """Show or switch tiers 2 and 3. With both off, only the models that were added are served."""
    if given := {tier: on for tier, on in switches.items() if on is not None}:
        routing_rules.switch_tiers(COMMAND_LINE, given)
    common.print_record(stored_tiers(), as_json)


@click.group(cls=Group)
def catalog() -> None:
    """The models.dev catalog of formats, limits and prices."""


@catalog.command("refresh")
@click.option("--from", "source", metavar="FILE_OR_URL")
@common.as_json
def refresh_(source: str | None, as_json: bool) -> None:
    """Fetch the catalog and match every provider again."""
    common.print_record(catalog_service.refresh(COMMAND_LINE, source), as_json)


@catalog.command()
@common.as_json
def status(as_json: bool) -> None:
    """Show the catalog's age and each provider's entry."""
    common.print_record(refresh.status(), as_json)


@catalog.command()
@click.argument("provider")
@click.argument("entry")
def pin(provider: str, entry: str) -> None:
    """Use the catalog's ENTRY for PROVIDER, whatever would match."""
    catalog_service.pin(COMMAND_LINE, provider, entry.strip() or None)


@catalog.command()
@click.argument("provider")
def unpin(provider: str) -> None:
    """Match PROVIDER by its host and models again."""
    catalog_service.pin(COMMAND_LINE, provider, None)


COMMANDS = (route, rule, catalog)
