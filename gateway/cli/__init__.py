"""The `gateway` command. Each subcommand parses, calls one function and prints."""

import click

from gateway.cli import (
    accounts,
    admin,
    alerts,
    billing,
    inspection,
    models,
    operations,
    payments,
    plans,
    pricing,
    providers,
    routing,
    serving,
    stored_responses,
)
from gateway.cli.common import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower})
@click.version_option(package_name="llm-gateway")
def main() -> None:
    """An LLM API gateway: four wire formats, any vendor, prepaid credit.

    Commands need no running server, and take effect in one at once. A secret given as - is read from standard input.
    """


for _area in (
    serving,
    providers,
    models,
    routing,
    inspection,
    accounts,
    billing,
    pricing,
    payments,
    plans,
    admin,
    alerts,
    stored_responses,
    operations,
):
    for _command in _area.COMMANDS:
        main.add_command(_command)
