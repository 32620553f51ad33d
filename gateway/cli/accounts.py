"""`gateway user` and `key`."""

from typing import Any

import click

from gateway.accounts import keys, users
from gateway.base import parsing
from gateway.billing import limits
from gateway.cli import common
from gateway.cli.common import Group
from gateway.services import api_keys
from gateway.services import users as user_service
from gateway.services.actors import COMMAND_LINE
from gateway.usage import reports

_limit_options = common.combine(
    click.option("--requests-per-minute", "--rpm", metavar="NUMBER", help="`none` clears this or any other limit."),
    click.option("--tokens-per-minute", "--tpm", metavar="NUMBER", help="Input, cached and output tokens."),
    click.option("--open-requests", metavar="NUMBER", help="How many may run at once."),
    click.option("--daily-spend", metavar="DOLLARS", help="In a day of the site's time zone."),
    click.option("--monthly-spend", metavar="DOLLARS", help="In a month of the site's time zone."),
    click.option("--total-spend", metavar="DOLLARS", help="Ever."),
    click.option("--models", metavar="NAME,...", multiple=True, help="The only ones allowed; * stands for any text."),
    click.option("--expires", metavar="WHEN", help="The last day as YYYY-MM-DD, a time, or a period such as 30d."),
)
_group_option = click.option("--group", help="The group; `none` clears it.")
_key_options = common.combine(
    click.option("--group", help="One that the user's group allows; with `none` the key follows its user."),
    click.option("--addresses", metavar="CIDR,...", multiple=True, help="The only ones that it works from, or `none`."),
)


def _parsed(given: dict[str, Any], parsers: parsing.Parsers = user_service.PARSERS) -> dict[str, Any]:
    """The options that were given, as typed values, with the limits gathered under `limits`."""
    given = {name: None if value == () else value for name, value in given.items()}
    change = limits.parse_change({name: given.pop(name) for name in limits.NAMES})
    if change.models:
        from gateway.cli import model_warnings  # routing takes as long to import as all the rest

        model_warnings.warn_of_other_names(change.models)
    return parsing.given(given, parsers) | {"limits": change}


@click.group(cls=Group)
def user() -> None:
    """Accounts."""


@user.command("add")
@click.argument("name")
@click.option("--credit", metavar="DOLLARS", help="The opening balance; 0 by default.")
@click.option("--unlimited", is_flag=True, help="Metered, but never refused for credit or price.")
@_group_option
@_limit_options
def add_user(name: str, **given: Any) -> None:
    """Add an account."""
    user_service.add(COMMAND_LINE, name, **_parsed(given))
    common.note(f"Added {name.strip()}. `gateway key add` makes a key.")


@user.command("list")
@click.option("--search", default="", help="Part of a name.")
@common.as_json
def list_users(search: str, as_json: bool) -> None:
    """List accounts."""
    columns = ("name", "balance", "held", "unlimited", "enabled", "group", "limits", "last_used_at")
    common.print_rows(reports.accounts(search=search), as_json, columns)


@user.command("show")
@click.argument("name")
@common.as_json
def show_user(name: str, as_json: bool) -> None:
    """Show an account. The balance does not net off what is held."""
    common.print_record(reports.accounts(users.find(name).id)[0], as_json)


@user.command("set")
@click.argument("name")
@click.option("--rename")
@click.option("--unlimited/--metered", default=None)
@common.switch
@_group_option
@_limit_options
def set_user(name: str, **given: Any) -> None:
    """Change an account."""
    user_service.update(COMMAND_LINE, name, user_service.UserChange(**_parsed(given)))


@user.command("remove")
@click.argument("name")
def remove_user(name: str) -> None:
    """Remove an account that is not in the ledger."""
    user_service.remove(COMMAND_LINE, name)


@click.group(cls=Group)
def key() -> None:
    """Customers' keys. A KEY is its id, or the key itself."""


@key.command("add")
@click.argument("user_name", metavar="USER")
@click.option("--name", default="", help="A label.")
@click.option("--key", help="Adopt this key in place of making one; - reads it from standard input.")
@_key_options
@_limit_options
def add_key(user_name: str, **given: Any) -> None:
    """Print a new key. It cannot be shown again."""
    parsed = _parsed(given, {**api_keys.PARSERS, "key": common.secret})
    click.echo(api_keys.add(COMMAND_LINE, users.find(user_name), **parsed))


@key.command("list")
@click.argument("user_name", metavar="[USER]", required=False)
@common.as_json
def list_keys(user_name: str | None, as_json: bool) -> None:
    """List keys."""
    columns = ("id", "user", "name", "hint", "state", "group", "limits", "last_used_at")
    common.print_rows(reports.api_keys(user_id=users.find(user_name).id if user_name else None), as_json, columns)


@key.command("show")
@click.argument("reference", metavar="KEY")
@common.as_json
def show_key(reference: str, as_json: bool) -> None:
    """Show whose a key is, its limits and what it has spent."""
    common.print_record(reports.api_keys(key_id=keys.find(common.secret(reference)).id)[0], as_json)


@key.command("set")
@click.argument("reference", metavar="KEY")
@click.option("--name")
@common.switch
@_key_options
@_limit_options
def set_key(reference: str, **given: Any) -> None:
    """Change a key."""
    change = api_keys.KeyChange(**_parsed(given, api_keys.PARSERS))
    api_keys.update(COMMAND_LINE, keys.find(common.secret(reference)), change)


@key.command("remove")
@click.argument("reference", metavar="KEY")
def remove_key(reference: str) -> None:
    """Revoke a key for good."""
    api_keys.revoke(COMMAND_LINE, keys.find(common.secret(reference)))


COMMANDS = (user, key)
