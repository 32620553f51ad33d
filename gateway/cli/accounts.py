"""`gateway user` and `key`."""

from typing import Any

import click

from gateway import store
from gateway.accounts import keys, users
from gateway.billing import ledger, money, reports
from gateway.cli import common
from gateway.cli.common import Group
from gateway.inputs import InputError


@click.group(cls=Group)
def user() -> None:
    """Accounts."""


@user.command("add")
@click.argument("name")
@click.option("--credit", metavar="DOLLARS", help="The opening balance; 0 by default.")
@click.option("--unlimited", is_flag=True, help="Metered, but never refused for credit or price.")
def add_user(name: str, credit: str | None, unlimited: bool) -> None:
    """Add an account."""
    if credit is not None and unlimited:
        raise InputError("Give --credit or --unlimited, not both.")
    amount = money.parse("0" if credit is None else credit, "credit")

    def job() -> None:
        added = users.add(name, unlimited=unlimited)
        if amount:
            ledger.adjust(added.id, amount, "opening balance")

    store.write(job)
    common.note(f"Added {name.strip()}. `gateway key add` makes a key.")


@user.command("list")
@common.as_json
def list_users(as_json: bool) -> None:
    """List accounts."""
    common.print_rows(reports.accounts(), as_json)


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
def set_user(name: str, **given: Any) -> None:
    """Change an account."""
    users.update(name, **given)


@user.command("remove")
@click.argument("name")
def remove_user(name: str) -> None:
    """Remove an account that is not in the ledger."""
    users.remove(name)


@click.group(cls=Group)
def key() -> None:
    """Customers' keys. A KEY is its id, or the key itself."""


@key.command("add")
@click.argument("user_name", metavar="USER")
@click.option("--name", default="", help="A label.")
def add_key(user_name: str, name: str) -> None:
    """Print a new key. It cannot be shown again."""
    click.echo(keys.add(users.find(user_name), name))


@key.command("list")
@click.argument("user_name", metavar="[USER]", required=False)
@common.as_json
def list_keys(user_name: str | None, as_json: bool) -> None:
    """List keys."""
    common.print_rows(reports.api_keys(user_id=users.find(user_name).id if user_name else None), as_json)


@key.command("show")
@click.argument("reference", metavar="KEY")
@common.as_json
def show_key(reference: str, as_json: bool) -> None:
    """Show whose a key is."""
    common.print_record(reports.api_keys(key_id=keys.find(common.secret(reference)).id)[0], as_json)


@key.command("set")
@click.argument("reference", metavar="KEY")
@click.option("--name")
@common.switch
def set_key(reference: str, **given: Any) -> None:
    """Change a key."""
    keys.update(keys.find(common.secret(reference)), **given)


@key.command("remove")
@click.argument("reference", metavar="KEY")
def remove_key(reference: str) -> None:
    """Revoke a key for good."""
    keys.revoke(keys.find(common.secret(reference)))


COMMANDS = (user, key)
