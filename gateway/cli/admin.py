"""`gateway admin`."""

import click

from gateway.accounts import keys
from gateway.cli.common import Group


@click.group(cls=Group)
def admin() -> None:
    """The operator's own access."""


@admin.command()
def token() -> None:
    """Print a new token for the admin API. The one before stops working."""
    click.echo(keys.new_admin_token())


COMMANDS = (admin,)
