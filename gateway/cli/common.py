"""What the commands share: opening the store, errors, options and output."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from gateway import settings, store
from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.protocol.errors import GatewayError

F = TypeVar("F", bound=Callable[..., Any])


class Command(click.Command):
    """Opens the store, and turns the errors that an operator can act on into a line."""

    opens_store = True

    def invoke(self, ctx: click.Context) -> Any:
        try:
            if self.opens_store:
                store.open_store(settings.load())
            return super().invoke(ctx)
        except (InputError, GatewayError) as error:
            raise click.ClickException(str(error)) from None
        except store.DB_ERRORS as error:
            raise click.ClickException(f"The database refused this: {error}") from None


class StorelessCommand(Command):
    opens_store = False


class Group(click.Group):
    command_class = Command
    group_class = type


class Count(click.ParamType):
    """A whole number as people write it: `128000`, `128,000`, `128k` or `1.5m`."""

    name = "number"

    def __init__(self, least: int = 0, most: int = 10**12) -> None:
        self.least, self.most = least, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return parsing.count(str(value), term("value"), self.most, least=self.least)
        except InputError as error:
            self.fail(str(error), param, ctx)


COUNT = Count()
ROW_ID = click.IntRange(0, 2**31 - 1)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
switch = click.option("--enable/--disable", "enabled", default=None, help="Switch it on or off.")
body_option = click.option("--body", metavar="JSON", help="A merge patch for the upstream's body.")
flag_option = click.option("--flag", "flags", multiple=True, metavar="NAME=VALUE", help="Override a profile flag.")


def combine(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def secret(given: str) -> str:
    if given.strip() != "-":
        return given
    if sys.stdin.isatty():
        return click.prompt("Secret", hide_input=True, err=True)
    data = sys.stdin.buffer.read()
    return data.decode(json.detect_encoding(data), "replace")  # a Windows shell saves files as UTF-16


def secrets(given: Sequence[str]) -> list[str]:
    return [secret(value) for value in given]


def note(text: str) -> None:
    click.echo(text, err=True)


def warn(text: str) -> None:
    note(f"Warning: {text}")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_rows(rows: Sequence[Mapping[str, Any]], as_json: bool, columns: Sequence[str] = ()) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        from tabulate import tabulate  # it searches the installed packages for its own version, which is slow

        names = list(columns or rows[0])
        click.echo(tabulate([[cell(row.get(name)) for name in names] for row in rows], names, disable_numparse=True))
    else:
        note("None.")


def print_record(record: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(record)
        return
    tables = {
        name: value
        for name, value in record.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    cells = {name: cell(value) for name, value in record.items() if name not in tables}
    width = max(map(len, cells), default=0)
    click.echo("\n".join(f"{name:{width}}  {text.strip()}".rstrip() for name, text in cells.items()))
    for name, rows in tables.items():
        click.echo(f"\n{name}:")
        print_rows(rows, False, list(dict.fromkeys(column for row in rows for column in row)))


def cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{name}={cell(inner)}" for name, inner in value.items())
    if isinstance(value, list | tuple):
        return "; ".join(map(cell, value))
    return printable("" if value is None else str(value))


def printable(text: str) -> str:
    """Customers and vendors wrote some of what is printed, which must not be able to drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
