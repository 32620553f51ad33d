"""Reading a one-api or new-api site from its database."""

from pathlib import Path

from gateway.base.errors import InputError
from gateway.importers import databases
from gateway.importers.databases import Database
from gateway.importers.one_api import accounts, channels, groups, leftovers, plans, price_list, tables
from gateway.importers.one_api.options import NEW_API, ONE_API, Options
from gateway.importers.report import Progress, Report
from gateway.importers.site import Site

_TABLES = ("users", "tokens", "channels", "abilities", "options")


def read(program: str, where: str, price_file: Path | None, report: Report, progress: Progress) -> Site:
    saved, listed = price_list.read(price_file) if price_file else ({}, {})
    with databases.connect(where) as database:
        _check_program(database, program)
        options = Options(program, {row.key: row.value for row in database.rows(tables.Option)}, saved, listed)
        site = Site(program=program, name=options.text("SystemName"), notice=options.text("Notice"))
        channels.read(site, database, options, report)
        progress(f"Read {len(site.providers):,} channels.")
        subscriptions = plans.read(site, database, options, report)
        accounts.read_users(site, database, options, report)
        progress(f"Read {len(site.accounts):,} accounts.")
        accounts.read_keys(site, database, options, report)
        progress(f"Read {len(site.keys):,} keys.")
        accounts.read_codes(site, database, options, report)
    plans.apply_to_holders(site, subscriptions)
    groups.read(site, options, report)
    leftovers.note(options, report)
    return site


def _check_program(database: Database, program: str) -> None:
    """Refuse a database that is not this program's. one-api and new-api differ in channel types and in prices."""
    present = database.tables()
    if missing := [table for table in _TABLES if table not in present]:
        raise databases.damaged(f"it lacks these tables of {program}'s: {', '.join(missing)}")
    if (actual := NEW_API if "weight" in present["abilities"] else ONE_API) != program:
        raise InputError(
            "That is a {actual} database. Use `gateway import {actual}`.", code="import_other_program", actual=actual
        )
