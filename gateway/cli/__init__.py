"""The `gateway` command. Each subcommand parses, calls one function and prints.

A subcommand's module is imported when it is used, so that a command loads only what it needs.
"""

import sys
from collections import UserDict
from importlib import import_module

import click

from gateway.base import drivers

# Each subcommand's module, which has it in `COMMANDS`, and its line in `gateway --help`.
SUBCOMMANDS = {
    "admin": ("admin", "The operator's own access."),
    "alert": ("alerts", "Alerts to a webhook."),
    "backup": ("operations", "Take a verified copy while the gateway runs."),
    "capture": ("inspection", "Keep all that a key's requests send and receive."),
    "catalog": ("routing", "The catalog of formats, limits and prices."),
    "code": ("payments", "Codes for credit and for invitations."),
    "connect": ("serving", "Print settings for a coding agent, a library or an app."),
    "credit": ("billing", "Change a balance."),
    "database": ("operations", "The database as a whole."),
    "deploy": ("operations", "Files and checks for running under systemd."),
    "doctor": ("operations", "Check the installation from end to end."),
    "group": ("pricing", "Providers and models at a multiplier."),
    "import": ("imports", "Carry over another gateway's site."),
    "key": ("accounts", "Customers' keys."),
    "ledger": ("billing", "Every change to a balance."),
    "log": ("billing", "The request log."),
    "model": ("models", "The model names that clients ask for."),
    "order": ("payments", "Purchases of credit."),
    "payment": ("payments", "Payment processors."),
    "plan": ("plans", "Allowances for a term, at a price."),
    "price": ("pricing", "What customers pay."),
    "provider": ("providers", "Vendors and their keys."),
    "restore": ("operations", "Put a backup in place, on either database."),
    "route": ("routing", "Explain where a request for a model would go."),
    "rule": ("routing", "How a name with no model of its own is routed."),
    "secret": ("operations", "The secret that encrypts upstream and payment keys."),
    "serve": ("serving", "Run the gateway."),
    "setup": ("serving", "Add a provider and a default model."),
    "site": ("admin", "The settings of the whole site."),
    "stored-responses": ("stored_responses", "Keeping customers' responses and conversations."),
    "translate": ("inspection", "Print what would go upstream for a request."),
    "usage": ("billing", "Totals of requests, tokens, charges and margin."),
    "user": ("accounts", "Accounts."),
}


class _Subcommands(UserDict):
    """Commands by name. One that is listed stands as None until it is asked for."""

    def __getitem__(self, name: str) -> click.Command:
        if self.data[name] is None:
            if sys.argv[1:2] == [name]:  # otherwise a script is calling, and may go on to open any database
                drivers.import_peewee(with_postgres=name == "database")  # `database move` takes a URL of its own
            module = import_module(f"gateway.cli.{SUBCOMMANDS[name][0]}")
            self.data |= {command.name: command for command in module.COMMANDS}
        return self.data[name]


class _Main(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in SUBCOMMANDS.items()])


@click.group(
    cls=_Main,
    commands=_Subcommands(dict.fromkeys(SUBCOMMANDS)),
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
)
@click.version_option(package_name="llm-gateway")
def main() -> None:
    """An LLM API gateway: four wire formats, any vendor, prepaid credit.

    Commands need no running server, and take effect in one at once. A secret given as - is read from standard input.
    """
