"""`gateway admin`."""

import secrets
from typing import Any

import click

from gateway.accounts import login, users
from gateway.base import parsing
from gateway.base.messages import term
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


@admin.command("password-link")
@click.argument("name")
@click.option("--days", default=str(login.LINK_DAYS), show_default=True, help="How long it lasts.")
def password_link(name: str, days: str) -> None:
    """Print a one-time link with which an account's owner sets a password. The account's last link stops working."""
    user = users.find(name)
    click.echo(logins.new_password_link(COMMAND_LINE, user, parsing.number(days, term("number of days"))))
    if not user.enabled:
        common.warn(f"{user.name} is disabled, so the link will not work. Enable the account, then make another.")


@admin.command("sign-up")
@click.argument("mode", metavar="closed|open|invitation")
def sign_up(mode: str) -> None:
    """Choose who may make an account in the console."""
    site_settings.update(COMMAND_LINE, site_settings.SiteChange(sign_up=mode))


@click.group(cls=Group)
def site() -> None:
    """The settings of the whole site."""


@site.command("show")
@common.as_json
def show_site(as_json: bool) -> None:
    """Print the site's settings."""
    common.print_record(site_settings.current(), as_json)


@site.command("set")
@click.option("--name", "site_name", help="On every page.")
@click.option("--notice", help="On the front page and every customer's overview.")
@click.option("--sign-up", metavar="closed|open|invitation")
@click.option("--public-prices/--no-public-prices", default=None, help="A price list that needs no login.")
@click.option("--time-zone", metavar="ZONE", help="For days and months: Asia/Shanghai, UTC+05:30, or none.")
@click.option("--currency", metavar="CODE", help="Shown beside dollars: CNY, or none.")
@click.option("--currency-rate", "--rate", metavar="NUMBER", help="How much of that currency one dollar is.")
def set_site(**given: Any) -> None:
    """Change the site's settings."""
    if not (changes := parsing.given(given)):
        raise click.UsageError("Give at least one setting to change.")
    site_settings.update(COMMAND_LINE, site_settings.SiteChange(**changes))


COMMANDS = (admin, site)
