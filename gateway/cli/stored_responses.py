"""`gateway stored-responses`."""

import click

from gateway.base import parsing
from gateway.cli import common
from gateway.cli.common import Group
from gateway.services import stored_responses as service
from gateway.services.actors import COMMAND_LINE


@click.group("stored-responses", cls=Group)
def stored_responses() -> None:
    """Keeping customers' responses and conversations, for previous_response_id and the like."""


@stored_responses.command("set")
@click.option("--enable/--disable", "enabled", default=None, help="What is stored already stays until it expires.")
@click.option("--days", metavar="N", help="How long a response or an unused conversation is kept; 7 by default.")
@click.option("--quota-mb", metavar="N", help="The space for each account; 200 by default.")
def set_storage(**given: str | bool | None) -> None:
    """Turn storing on or off, or change its limits."""
    service.update(COMMAND_LINE, service.StorageChange(**parsing.given(given, service.PARSERS)))


@stored_responses.command("show")
@common.as_json
def show_storage(as_json: bool) -> None:
    """Show the settings, and how much is stored."""
    common.print_record(service.current(), as_json)


COMMANDS = (stored_responses,)
