"""`gateway admin`."""

import secrets

import click

from gateway.accounts import login, users
from gateway.cli import common
from gateway.cli.common import Group
from gateway.services import admin_access, logins, site_settings
from gateway.services.actors import COMMAND_LINE


@click.group(cls=Group)
def admin() -> None:
    """The operator's own access."""


@admin.command()
def token() -> None:
    """Print a new token for the admin API. The one before stops working."""
    click.echo(admin_access.new_token(COMMAND_LINE))


@admin.command()
def link() -> None:
    """Print a one-time link that creates an administrator of the console. The one before stops working."""
    click.echo(admin_access.new_link(COMMAND_LINE))
    common.note(f"It works once, for {login.LINK_DAYS} days.")


@admin.command()
@click.argument("name")
@click.option("--password", help="- reads standard input. By default one is made and printed.")
def password(name: str, password: str | None) -> None:
    """Reset the password of any account, and end its logins."""
    chosen = secrets.token_urlsafe(15) if password is None else common.secret(password)
    user = logins.set_password(COMMAND_LINE, users.find(name), chosen)
    if password is None:
        click.echo(chosen)
    if not user.enabled:
        common.warn(f"{user.name} is disabled, and cannot sign in before `gateway user set NAME --enable`.")


@admin.command("sign-up")
@click.argument("mode", metavar="closed|open|invitation")
def sign_up(mode: str) -> None:
    """Choose who may make an account in the console."""
    site_settings.update(COMMAND_LINE, site_settings.SiteChange(sign_up=mode))


COMMANDS = (admin,)
