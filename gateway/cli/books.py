"""`gateway credit`, `ledger`, `usage` and `log`."""

import click

from gateway import inputs
from gateway.accounts import users
from gateway.billing import holds, ledger, money, reports
from gateway.cli import common
from gateway.cli.common import Command, Group

# So that `-5` reaches the amount's own check, and is not taken for an option.
_AMOUNTS = {"ignore_unknown_options": True}
_entry = common.combine(
    click.argument("user"),
    click.argument("dollars"),
    click.option("--note"),
    click.option("--reference", help="Your own id for this entry. Giving it again changes nothing."),
)
_limit = click.option("--limit", type=click.IntRange(1, 10**9), default=1000, show_default=True)


@click.group(cls=Group)
def credit() -> None:
    """Change a balance."""


@credit.command(context_settings=_AMOUNTS)
@_entry
def add(user: str, dollars: str, note: str | None, reference: str | None) -> None:
    """Add credit, and print the new balance."""
    _adjust(user, money.parse(dollars), note, reference)


@credit.command(context_settings=_AMOUNTS)
@_entry
def remove(user: str, dollars: str, note: str | None, reference: str | None) -> None:
    """Take credit back with a new entry, and print the new balance."""
    _adjust(user, -money.parse(dollars), note, reference)


@click.group("ledger", cls=Group)
def ledger_() -> None:
    """The books."""


@ledger_.command()
@common.as_json
def verify(as_json: bool) -> None:
    """Exit 0 only if every balance equals the sum of its entries."""
    wrong = ledger.verify()
    if as_json:
        common.print_json({"ok": not wrong, "mismatches": wrong})
    elif wrong:
        common.print_rows(wrong, False)
    else:
        click.echo("Every balance equals its entries.")
    if wrong:
        raise click.ClickException("These balances differ from their entries.")


@ledger_.command("list")
@click.argument("user")
@_limit
@common.as_json
def list_entries(user: str, limit: int, as_json: bool) -> None:
    """List an account's entries, newest first."""
    columns = ("created_at", "kind", "amount", "model", *ledger.COUNTS, "estimated", "note", "reference")
    common.print_rows(reports.entries(users.find(user).id, limit), as_json, columns)


@click.command(cls=Command)
@click.option("--by", multiple=True, metavar="user|key|model|day", help="May be repeated. By default, user and model.")
@click.option("--user")
@click.option("--since", metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--until", metavar="YYYY-MM-DD", help="The last day, in UTC.")
@common.as_json
def usage(by: tuple[str, ...], user: str | None, since: str | None, until: str | None, as_json: bool) -> None:
    """Total tokens and cost, from the ledger."""
    groups = (inputs.choice(name, reports.GROUPS, "grouping") for name in (",".join(by) or "user,model").split(","))
    totals = reports.usage(
        tuple(dict.fromkeys(groups)),
        users.find(user).id if user else None,
        reports.day_start(since) if since else 0,
        reports.day_start(until) + reports.DAY if until else reports.END_OF_TIME,
    )
    common.print_rows(totals, as_json)


@click.group(cls=Group)
def log() -> None:
    """The request log. It holds no prompt or answer."""


@log.command("list")
@click.option("--user")
@_limit
@common.as_json
def list_requests(user: str | None, limit: int, as_json: bool) -> None:
    """List requests, newest first."""
    columns = (
        "id",
        "created_at",
        "user",
        "model",
        "served_model",
        "outcome",
        "status",
        "context",
        "cost",
        "duration_ms",
    )
    rows = reports.requests(users.find(user).id if user else None, limit)
    for row in () if as_json else rows:
        row["context"] = f"{row['context_used']} of {row['context_window'] or '?'}"
    common.print_rows(rows, as_json, columns)


@log.command("show")
@click.argument("request_id")
@common.as_json
def show_request(request_id: str, as_json: bool) -> None:
    """Show one request by its X-Request-Id: its attempts, dropped fields and bill."""
    common.print_record(reports.request(request_id), as_json)


def _adjust(name: str, amount: int, note: str | None, reference: str | None) -> None:
    user_id = users.find(name).id
    note, reference = (text and inputs.name(text, what) for text, what in ((note, "note"), (reference, "reference")))
    if not ledger.adjust(user_id, amount, note, reference):
        common.note("That reference was posted before, so nothing changed.")
    click.echo(money.show(holds.funds(user_id)[0]))


COMMANDS = (credit, ledger_, usage, log)
