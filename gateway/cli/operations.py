"""`gateway deploy`, `doctor`, `backup` and `restore`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
