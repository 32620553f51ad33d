"""`gateway alert`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
