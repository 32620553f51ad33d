"""`gateway payment`, `order` and `code`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
