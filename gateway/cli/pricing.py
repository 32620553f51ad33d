"""`gateway price` and `group`."""

from typing import Any

import click

from gateway.accounts import users
from gateway.base import parsing
from gateway.base.errors import NotFoundError
from gateway.billing import groups, money
from gateway.billing.pricing import price_config, prices
from gateway.cli import common
from gateway.cli.billing import AMOUNTS
from gateway.cli.common import Group
from gateway.routing import mappings, price_list
from gateway.services import groups as group_service
from gateway.services import site_settings
from gateway.services.actors import COMMAND_LINE


@click.group(cls=Group)
def price() -> None:
    """What customers pay."""


@price.command("list")
@click.option("--user", help="The models that this user may use, at this user's prices.")
@common.as_json
def list_prices(user: str | None, as_json: bool) -> None:
    """List each model's prices, in dollars per million tokens."""
    rows = price_list.price_list(users.find(user).id if user else None)
    columns = ("model", *price_config.NAMES, "long_context", "service_tiers")
    common.print_rows(
        rows if as_json else [_price_line(row["model"], row["prices"] or {}) for row in rows], as_json, columns
    )


def _price_line(model: str, offer: dict[str, Any]) -> dict[str, Any]:
    long_context = [f"above {tier['above']:,}" for tier in offer.get("tiers", ())]
    return offer | {"model": model, "long_context": long_context, "service_tiers": list(offer.get("service_tiers", ()))}


@price.command("show")
@click.argument("model")
@click.option("--user", help="At this user's prices.")
@common.as_json
def show_price(model: str, user: str | None, as_json: bool) -> None:
    """Show all of a model's prices: for long prompts, for service tiers, and at its other targets."""
    name = mappings.find(model).name
    offered = price_list.price_list(users.find(user).id if user else None)
    row = next((row for row in offered if row["model"] == name), None)
    if not row or not row["prices"]:
        hint = "`gateway route` shows what serves it, and at what price."
        raise NotFoundError("{name} is not on that price list.", code="not_on_price_list", name=name, hint=hint)
    if as_json:
        common.print_json(row)
        return
    lines = [
        {**tier, "for": target + service + (f", above {tier['above']:,}" if "above" in tier else "")}
        for target, sheet in (("", row["prices"]), *(("another target, ", other) for other in row["other_prices"]))
        for service, priced in (("standard", sheet), *sheet.get("service_tiers", {}).items())
        for tier in (priced, *priced.get("tiers", ()))
    ]
    common.print_rows(lines, False, ("for", *price_config.NAMES))


@price.command(context_settings=AMOUNTS)
@click.argument("percent", required=False)
@common.as_json
def markup(percent: str | None, as_json: bool) -> None:
    """Print the markup over the catalog's prices, or set it. Prices that you set yourself are not marked up."""
    if percent is not None:
        site_settings.set_markup(COMMAND_LINE, money.parse_markup(percent))
    if as_json:
        common.print_json({"markup": prices.markup()})
    else:
        click.echo(f"{prices.markup()}%")


@click.group(cls=Group)
def group() -> None:
    """Price groups. `gateway user set NAME --group GROUP` puts a user in one."""


@group.command("add")
@click.argument("name")
@click.option("--multiplier", default="1", metavar="NUMBER", help="Of every price: 0.8 is a fifth off.")
def add_group(name: str, **given: Any) -> None:
    """Add a group."""
    group_service.add(COMMAND_LINE, name, **parsing.given(given, group_service.PARSERS))


@group.command("list")
@common.as_json
def list_groups(as_json: bool) -> None:
    """List groups."""
    common.print_rows(groups.listed(), as_json)


@group.command("show")
@click.argument("name")
@common.as_json
def show_group(name: str, as_json: bool) -> None:
    """Show a group."""
    common.print_record(groups.listed(name)[0], as_json)


@group.command("set")
@click.argument("name")
@click.option("--rename")
@click.option("--multiplier", metavar="NUMBER")
def set_group(name: str, **given: Any) -> None:
    """Change a group."""
    group_service.update(COMMAND_LINE, name, group_service.GroupChange(**parsing.given(given, group_service.PARSERS)))


@group.command("remove")
@click.argument("name")
def remove_group(name: str) -> None:
    """Remove a group that has no users."""
    group_service.remove(COMMAND_LINE, name)


COMMANDS = (price, group)
