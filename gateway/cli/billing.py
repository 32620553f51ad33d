"""`gateway credit`, `ledger`, `usage` and `log`."""

from typing import Any

import click

from gateway.accounts import keys, users
from gateway.base import parsing
from gateway.billing import ledger, money
from gateway.cli import common
from gateway.cli.common import Command, Group
from gateway.services import credit as credit_service
from gateway.services import log_retention
from gateway.services.actors import COMMAND_LINE
from gateway.store import site_zone
from gateway.usage import reports, rollups
from gateway.usage.report_rows import BillLine

# So that `-5` reaches the amount's own check, and is not taken for an option.
AMOUNTS = {"ignore_unknown_options": True}
_entry = common.combine(
    click.argument("user"),
    click.argument("dollars"),
    click.option("--note"),
    click.option("--reference", help="Your own id for this entry. Giving it again changes nothing."),
)
_limit = click.option("--limit", type=common.Count(least=1, most=10**9), default=1000, show_default=True)
_filters = common.combine(
    click.option("--user"),
    click.option("--key", metavar="KEY", help="Its id, or the key itself."),
    click.option("--model", help="The name that was billed. The log also takes an alias, or part of a name."),
    click.option("--since", metavar="YYYY-MM-DD", help="The first day, in the site's time zone."),
    click.option("--until", metavar="YYYY-MM-DD", help="The last day, in the site's time zone."),
)


@click.group(cls=Group)
def credit() -> None:
    """Change a balance."""


@credit.command(context_settings=AMOUNTS)
@_entry
def add(user: str, dollars: str, note: str | None, reference: str | None) -> None:
    """Add credit, and print the new balance."""
    _adjust(user, money.parse(dollars), note, reference)


@credit.command(context_settings=AMOUNTS)
@_entry
def remove(user: str, dollars: str, note: str | None, reference: str | None) -> None:
    """Take credit back with a new entry, and print the new balance."""
    _adjust(user, -money.parse(dollars), note, reference)


@click.group("ledger", cls=Group)
def ledger_() -> None:
    """The ledger: every change to a balance."""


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
@click.argument("user", required=False)
@click.option("--charges/--no-charges", default=True, help="Without them, only payments and your own entries.")
@click.option("--before", type=click.IntRange(0, 2**63 - 1), metavar="ID", help="Go on from this entry.")
@_limit
@common.as_json
def list_entries(user: str | None, as_json: bool, **given: Any) -> None:
    """List entries, newest first."""
    columns = ("id", "created_at", "user", "kind", "amount", "model", "note", "reference", "bill")
    rows = reports.entries(users.find(user).id if user else None, **given)
    with_bills = [{**row, "bill": [*map(_line, row["bill"])]} for row in rows]
    common.print_rows(rows if as_json else with_bills, as_json, columns)


@click.command(cls=Command)
@click.option(
    "--by",
    multiple=True,
    metavar="|".join((*rollups.GROUPS, *rollups.UPSTREAM_GROUPS)),
    help="May be repeated. By default, user,model.",
)
@_filters
@click.option("--provider")
@click.option("--upstream-key", type=common.ROW_ID, metavar="ID", help="As `gateway provider show` lists it.")
@common.as_json
def usage(by: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Total requests, tokens, charges, upstream cost and margin."""
    of_upstream = given["provider"] or given["upstream_key"] is not None
    groups = " ".join(by).replace(",", " ").split() or ["upstream_key" if of_upstream else "user", "model"]
    rows = rollups.totals(groups, **_filtered(**given))
    used = {"cost", *groups} | {name for row in rows for name, value in row.items() if value and value != "0"}
    common.print_rows(rows, as_json, [name for name in (rows[0] if rows else ()) if name in used])  # the table is wide


@click.group(cls=Group)
def log() -> None:
    """The request log. It holds no prompt or answer."""


@log.command("list")
@_filters
@click.option("--provider")
@click.option("--outcome", metavar="|".join(reports.OUTCOMES))
@click.option("--request-id", metavar="ID", help="The gateway's, the reply's or the client's own.")
@click.option("--before", metavar="REQUEST_ID", help="Go on from this request.")
@_limit
@common.as_json
def list_requests(as_json: bool, **given: Any) -> None:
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
    rows = reports.requests(**_filtered(**given))
    with_context = [{**row, "context": f"{row['context_used']} of {row['context_window'] or '?'}"} for row in rows]
    common.print_rows(rows if as_json else with_context, as_json, columns)


@log.command("show")
@click.argument("request_id")
@common.as_json
def show_request(request_id: str, as_json: bool) -> None:
    """Show a request's attempts, dropped fields and bill, by its X-Request-Id, its reply's id or the client's own."""
    common.print_record(reports.request(request_id), as_json)


@log.command()
@click.argument("request_id")
@click.option("--note", default="", help="The customer sees it.")
def refund(request_id: str, note: str) -> None:
    """Give a request's charge back to the balance, once, and print the amount."""
    click.echo(money.show(credit_service.refund_request(COMMAND_LINE, request_id, note)))


@log.command()
@click.option("--days", type=click.FloatRange(0), required=True, help="How many days of requests to keep.")
def prune(days: float) -> None:
    """Delete older requests, and print how many. Their charges, bills and usage totals stay."""
    click.echo(log_retention.prune(COMMAND_LINE, days))


def _line(line: BillLine) -> str:
    return f"{line['count']} {'second' if line['bucket'] == 'minute' else line['bucket']} = {line['amount']}"


def _filtered(user: str | None, key: str | None, since: str | None, until: str | None, **rest: Any) -> dict[str, Any]:
    start, end = parsing.period(since, until, site_zone.get())
    user_id, key_id = users.find(user).id if user else None, keys.find(common.secret(key)).id if key else None
    return rest | {"user_id": user_id, "key_id": key_id, "since": start, "until": end}


def _adjust(name: str, amount: int, note: str | None, reference: str | None) -> None:
    result = credit_service.adjust(COMMAND_LINE, name, amount, note, reference)
    if not result.posted:
        common.note("That reference was posted before, so nothing changed.")
    click.echo(money.show(result.user.balance))


COMMANDS = (credit, ledger_, usage, log)
