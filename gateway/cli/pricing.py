"""`gateway price` and `group`."""

from typing import Any

import click

from gateway.accounts import users
from gateway.base import parsing
from gateway.base.errors import NotFoundError
from gateway.billing import groups, money
from gateway.billing.pricing import prices
from gateway.cli import common, price_tables
from gateway.cli.billing import AMOUNTS
from gateway.cli.common import Group
from gateway.routing import mappings, price_list
from gateway.services import groups as group_service
from gateway.services import site_settings
from gateway.services.actors import COMMAND_LINE

_in_group = click.option("--group", help="In this group, which the user's must allow.")
_group_options = common.combine(
    click.option("--multiplier", metavar="NUMBER", help="Of every price: 0.8 is a fifth off. At first it is 1."),
    click.option(
        "--providers", metavar="NAME,...", multiple=True, help="The only ones that serve it; `none` clears a list."
    ),
    click.option("--models", metavar="NAME,...", multiple=True, help="The only ones served; * stands for any text."),
    click.option(
        "--allows",
        metavar="GROUP[=NUMBER],...",
        multiple=True,
        help="The groups for its users' keys, each with any special multiplier.",
    ),
    click.option(
        "--first-of",
        metavar="GROUP,...",
        multiple=True,
        help="Serve each model through the first of these that has it.",
    ),
    click.option("--default/--no-default", "is_default", default=None, help="Hold the users who have no group."),
)


@click.group(cls=Group)
def price() -> None:
    """What customers pay."""


@price.command("list")
@click.option("--user", help="The models that this user may use, at this user's prices.")
@_in_group
@common.as_json
def list_prices(user: str | None, group: str | None, as_json: bool) -> None:
    """List every price that can apply. Tokens and characters are priced by the million."""
    rows = price_list.price_list(users.find(user).id if user else None, group=group)
    lines = [{"model": row["model"], **line} for row in rows for line in _lines(row)]
    common.print_rows(rows if as_json else lines, as_json, ("model", *price_tables.COLUMNS, "for"))


def _lines(row: price_list.PriceListRow) -> list[dict[str, Any]]:
    if not row["prices"]:
        return [{"for": "no price"}]
    others = (line for sheet in row["other_prices"] for line in price_tables.rows(sheet, "another target"))
    return [*price_tables.rows(row["prices"]), *others]


@price.command("show")
@click.argument("model")
@click.option("--user", help="At this user's prices.")
@_in_group
@common.as_json
def show_price(model: str, user: str | None, group: str | None, as_json: bool) -> None:
    """Show all of a model's prices: for long prompts, for service tiers, by the hour, and at its other targets."""
    name = mappings.find(model).name
    offered = price_list.price_list(users.find(user).id if user else None, group=group)
    row = next((row for row in offered if row["model"] == name), None)
    if not row or not row["prices"]:
        hint = "`gateway route` shows what serves it, and at what price."
        raise NotFoundError("{name} is not on that price list.", code="not_on_price_list", name=name, hint=hint)
    if as_json:
        common.print_json(row)
        return
    common.print_rows(_lines(row), False, ("for", *price_tables.COLUMNS))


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
    """Providers and models at a multiplier. `--group` on `user set` or `key add` puts a user or a key in one."""


@group.command("add")
@click.argument("name")
@_group_options
def add_group(name: str, **given: Any) -> None:
    """Add a group."""
    group_service.add(COMMAND_LINE, name, change=_change(given))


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
@_group_options
def set_group(name: str, **given: Any) -> None:
    """Change a group."""
    group_service.update(COMMAND_LINE, name, _change(given))


@group.command("remove")
@click.argument("name")
def remove_group(name: str) -> None:
    """Remove a group that has no users and no keys."""
    group_service.remove(COMMAND_LINE, name)


def _change(given: dict[str, Any]) -> group_service.GroupChange:
    typed = {name: value for name, value in given.items() if value != ()}
    return group_service.GroupChange(**parsing.given(typed, group_service.PARSERS))


COMMANDS = (price, group)
