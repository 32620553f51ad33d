"""`gateway import`."""

import csv
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from gateway.base import spreadsheets
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.cli import common
from gateway.cli.common import Group
from gateway.importers import litellm, one_api, writing
from gateway.importers.one_api.options import NEW_API, ONE_API
from gateway.importers.report import Report
from gateway.importers.site import Site
from gateway.importers.writing.accounts import LINK_DAYS, Link
from gateway.services.actors import COMMAND_LINE

_FILE = click.Path(dir_okay=False, path_type=Path)
_dry_run = click.option("--dry-run", is_flag=True, help="Give the same report, and change nothing.")


@click.group("import", cls=Group)
def import_() -> None:
    """Carry over another gateway's site.

    That is its customers, keys, providers and prices. It is all or nothing, is safe to run again, and ends with a
    report of what it could not carry.
    """


def _from_database(program: str) -> Callable[..., None]:
    @click.argument("database", metavar="FILE_OR_DATABASE_URL")
    @click.option("--prices", type=_FILE, help="The old site's price list: its reply to /api/pricing or /api/option/.")
    @click.option("--links", type=_FILE, help="Write the password links to this new CSV file, and do not print them.")
    @_dry_run
    @common.as_json
    def command(database: str, prices: Path | None, links: Path | None, dry_run: bool, as_json: bool) -> None:
        if links and links.exists():
            raise InputError("{path} exists already. Name a new file.", code="import_links_exist", path=str(links))
        report = Report()
        site = one_api.read(program, common.secret(database), prices, report, common.note)
        _store(site, report, links, dry_run, as_json)

    return command


for _program in (NEW_API, ONE_API):
    _help = f"Import {_program} from its SQLite file, MySQL or PostgreSQL, which is only read. Give - to type the URL."
    import_.command(_program, help=_help)(_from_database(_program))


@import_.command("litellm")
@click.argument("config", type=_FILE)
@click.option("--database", metavar="URL", help="LiteLLM's PostgreSQL, for its virtual keys. It is only read.")
@click.option("--prices", type=_FILE, help="LiteLLM's model_prices_and_context_window.json.")
@click.option("--site", default="", metavar="NAME", help="Tells this proxy from others. Give the same name each time.")
@_dry_run
@common.as_json
def from_litellm(
    config: Path, database: str | None, prices: Path | None, site: str, dry_run: bool, as_json: bool
) -> None:
    """Import LiteLLM from its config file. Run it with the environment variables that LiteLLM had."""
    report = Report()
    found = litellm.read(config, database and common.secret(database), prices, report, site)
    _store(found, report, None, dry_run, as_json)


def _store(site: Site, report: Report, links_file: Path | None, dry_run: bool, as_json: bool) -> None:
    printed: list[Link] = []

    def keep_links(links: Sequence[Link]) -> None:
        if links_file and links:
            _save_links(links_file, links)
        else:
            printed.extend(links)

    writing.store_site(COMMAND_LINE, site, report, common.note, keep_links, dry_run=dry_run)
    if as_json:
        common.print_json(_as_json(report) | {"links": [link._asdict() for link in printed]})
    else:
        _print(report, printed)
    common.note("This was a dry run, and nothing was changed." if dry_run else "The import is complete.")


def _as_json(report: Report) -> dict[str, Any]:
    counts = {"carried": report.carried, "carried_before": report.known, "updated": report.updated}
    return counts | {"balances": money.show(report.balance), "report": list(report.sections())}


def _print(report: Report, links: Sequence[Link]) -> None:
    for label, counts in (("Carried", report.carried), ("Carried before", report.known), ("Updated", report.updated)):
        if counts or counts is report.carried:
            click.echo(f"{label}: {', '.join(f'{kind} {count:,}' for kind, count in counts.items()) or 'nothing new'}")
    click.echo(f"Added to balances: ${money.show(report.balance)}")
    for section in report.sections():
        click.echo(f"\n{section['title']} ({len(section['items']):,})")
        click.echo("\n".join(common.cell(f"  {item['subject']}: {item['detail']}") for item in section["items"]))
        click.echo(f"  What to do: {section['remedy']}")
    if links:
        click.echo(f"\nOne-time password links, shown only here. Each works for {LINK_DAYS} days.")
        click.echo("\n".join(common.cell(f"  {'  '.join(filter(None, link))}") for link in links))


def _save_links(path: Path, links: Sequence[Link]) -> None:
    try:
        with open(path, "x", encoding="utf-8-sig", newline="", opener=lambda at, how: os.open(at, how, 0o600)) as file:
            csv.writer(file).writerows([Link._fields, *(map(spreadsheets.escape_formula, link) for link in links)])
    except OSError as error:
        raise InputError(
            "Cannot write {path}: {reason}. Nothing was imported.",
            code="import_links_unwritable",
            path=str(path),
            reason=error.strerror,
        ) from None


COMMANDS = (import_,)
