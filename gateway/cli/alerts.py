"""`gateway alert`."""

import click

from gateway import alerts
from gateway.base import parsing
from gateway.cli import common
from gateway.cli.common import Group
from gateway.services import alerts as alert_service
from gateway.services.actors import COMMAND_LINE


@click.group(cls=Group)
def alert() -> None:
    """Alerts to a webhook: a key set aside, a model that is down, a low balance, a ledger that does not verify."""


@alert.command("set")
@click.argument("url", required=False)
@click.option("--low-balance", metavar="DOLLARS", help="Tell of a balance below this; 1 by default, 0 for never.")
@click.option("--format", metavar="|".join(alerts.FORMATS), help="By default the URL's host decides.")
def set_alert(url: str | None, low_balance: str | None, format: str | None) -> None:
    """Set the webhook, or change some of its settings."""
    given = {"url": url and common.secret(url), "low_balance": low_balance, "format": format}
    alert_service.configure(COMMAND_LINE, alert_service.WebhookChange(**parsing.given(given, alert_service.PARSERS)))
    common.note("Saved. `gateway alert test` sends a message now.")


@alert.command("show")
@common.as_json
def show_alert(as_json: bool) -> None:
    """Show the settings, the last delivery, and the alerts that stand."""
    if (shown := alerts.show()) or as_json:
        common.print_record(parsing.with_timestamps(shown), as_json)
    else:
        common.note("No webhook is set.")


@alert.command("test")
def send_test() -> None:
    """Send a message now."""
    alert_service.send_test(COMMAND_LINE)
    common.note("The webhook took it.")


@alert.command("remove")
def remove_alert() -> None:
    """Forget the webhook, and any alert that is waiting."""
    alert_service.remove(COMMAND_LINE)


COMMANDS = (alert,)
