"""Storing a site. It is one transaction, so that a failure or a kill leaves nothing behind."""

from collections.abc import Callable, Sequence

from gateway.base.errors import InputError
from gateway.importers.report import Progress, Report, Topic
from gateway.importers.site import Site
from gateway.importers.writing import accounts, groups, keys, plans, routing
from gateway.importers.writing.accounts import Link
from gateway.importers.writing.records import Records
from gateway.routing.catalog import matching
from gateway.services import actors, routing_rules, site_settings
from gateway.services.actors import Actor
from gateway.services.site_settings import SiteChange
from gateway.store import options
from models import Provider


class _UndoError(Exception):
    """Leaves the transaction without committing it."""


def store_site(
    actor: Actor,
    site: Site,
    report: Report,
    progress: Progress,
    keep_links: Callable[[Sequence[Link]], None],
    *,
    dry_run: bool = False,
) -> None:
    """Store a site in one transaction.

    A dry run does all the same work and undoes it. `keep_links` is called last, so its failure undoes it too.
    """

    def job() -> None:
        records, is_first = Records(site, report), not Provider.select().exists()
        earlier = records.of(routing.PROVIDERS).keys()
        providers = routing.add_providers(actor, site, records, report)
        routing.add_models(actor, site, providers, records, report)
        progress(f"Stored {len(providers):,} providers and their models.")
        group_ids = groups.add(
            actor, site, providers, providers.keys() - earlier, records, report, may_set_default=is_first
        )
        users, links = accounts.add(site, group_ids, records, report, progress)
        keys.add(site, users, group_ids, records, report, progress)
        keys.add_codes(site, records, report)
        plans.add(actor, site, users, group_ids, records, report)
        if records.is_new:
            _set_up(actor, site, report, is_first)
        if dry_run or not records.has_changed:
            raise _UndoError
        actors.record(
            actor, "import", site.program, {"note": ", ".join(f"{n} {what}" for what, n in report.carried.items())}
        )
        keep_links(links)

    try:
        matching.configure(job)
    except _UndoError:
        return


def _set_up(actor: Actor, site: Site, report: Report, is_first: bool) -> None:
    """The site's own settings, unless this gateway has been given others."""
    if is_first:  # a name that had no route there must not find one here
        routing_rules.switch_tiers(actor, {"prefix": False, "default": False})
    else:
        report.note(
            Topic.SETTING, "refusing unknown models", "prefix rules and the default model are left as they were"
        )
    for option, text, change in (
        (site_settings.NAME_OPTION, site.name, SiteChange(site_name=site.name)),
        (site_settings.NOTICE_OPTION, site.notice, SiteChange(notice=site.notice)),
    ):
        try:
            if text and not options.get(option):
                site_settings.update(actor, change)
        except InputError as error:
            report.note(Topic.SETTING, option.replace("_", " "), error)
