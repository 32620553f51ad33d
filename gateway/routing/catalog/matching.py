"""Matching providers to catalog entries, and storing the routes that follow.

A provider's routes come from its own entries, which its settings alone decide. `match` also weighs its models, so it
only reports the closest entry.

The routes live in the database and the catalog in a file, which another machine on that database may lack. There a
change leaves the routes as they are and marks the match as due, for a machine that has the file to catch up on.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from itertools import takewhile
from typing import Any, TypeVar
from urllib.parse import urlsplit

from peewee import chunked

from gateway import store
from gateway.base import messages, tasks
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.protocol.types import CHAT
from gateway.routing import presets, targets
from gateway.routing.catalog import makers, models_dev, upgrade
from gateway.routing.catalog.models_dev import Catalog, CatalogModel, Entry
from gateway.store import options
from gateway.upstreams import urls
from models import Provider

T = TypeVar("T")
MIN_COVERAGE = 0.8
MIN_SHARED = 2
_DUE = "catalog_match_due"
_APPLIED = "catalog_applied"  # when the newest catalog that has been matched was fetched
_REASONS = "catalog_reasons"  # the code and parameters behind the English of each provider's `catalog_why`
_VENDORS = {preset.catalog_id for preset in presets.PRESETS.values()}

_entries: ContextVar[Catalog] = ContextVar("the catalog of the change in progress")


def configure(job: Callable[[], T]) -> T:
    """Change the configuration, and match again in the same transaction. The catalog is read before it, once."""
    entries = _entries.get(None)
    if entries is None:
        entries = tasks.offload(models_dev.cached)

    def change() -> T:
        token = _entries.set(entries)
        try:
            if entries and options.get(upgrade.DUE):
                rematch()
            result = job()
            rematch()
            return result
        finally:
            _entries.reset(token)

    return store.configure(change)


def rematch() -> None:
    """Match providers now, inside `configure`, for a job whose next step needs the routes."""
    if entries := _entries.get():
        _match_all(entries)
    else:
        options.put(_DUE, True)
    upgrade.drop_unused()


def apply(entries: Catalog, fetched_at: float, finish: Callable[[], None] = lambda: None) -> None:
    """Bring every provider's routes up to a new catalog. `finish` runs last in the same transaction."""
    names = makers.rows(entries)
    for provider in list(Provider.select()):
        for entry_id in _own_entries(provider, entries):
            entries[entry_id].routes  # noqa: B018  parsed now, so that the write lock is not held for it

    def job() -> None:
        _match_all(entries, names)
        options.put(_APPLIED, fetched_at)
        finish()

    store.configure(job)


def catch_up() -> bool:
    """Make a match that a crash, a restored backup or a machine without the catalog left undone.

    False if this machine's copy is missing or turns out to be damaged.
    """
    fetched_at = models_dev.fetched_at()
    is_newer = fetched_at > options.get(_APPLIED, 0)
    if not (is_newer or options.get(_DUE)):
        return bool(fetched_at)
    entries = models_dev.cached()
    if entries and is_newer:
        apply(entries, fetched_at)
    elif entries:
        store.configure(lambda: _match_all(entries))
    return bool(entries)


def has_catalog() -> bool:
    """Whether this machine has a copy. Call it inside `configure`."""
    return bool(_entries.get())


def known_entry(typed: str) -> str:
    """The id of the catalog entry that the operator named, in any letter case. Call it inside `configure`."""
    entries, wanted = _entries.get(), typed.strip().casefold()
    if not entries:
        raise InputError(
            "This machine has no copy of the catalog yet.",
            code="catalog_missing",
            hint="Run `gateway catalog refresh` first.",
        )
    entry_id = next((name for name in entries if name.casefold() == wanted), None)
    if entry_id is None:
        alike = sorted(name for name in entries if wanted in name.casefold() or name.casefold() in wanted)[:8]
        missing = Message("The catalog has no entry {name!r}.", code="no_such_catalog_entry", name=typed.strip())
        if alike:
            raise InputError(
                "{problem} It has {alike}.", code="similar_catalog_entries", problem=missing, alike=", ".join(alike)
            )
        raise InputError(missing)
    return entry_id


def reason(provider: Provider) -> str | None:
    """Why a provider has its catalog entry: a Message, or plain text if an earlier release made the match."""
    return messages.from_stored(options.get(_REASONS, {}).get(provider.catalog_why, provider.catalog_why))


def match(provider: Provider, models: set[str], entries: Catalog) -> tuple[str | None, Message]:
    """The entry for a provider with these upstream models, and why."""
    if pin := provider.catalog_pin:
        if pin in entries:
            return pin, Message("pinned", code="match_pinned")
        return pin, Message("pinned, but gone from the catalog; its last routes are kept", code="match_pin_gone")
    here, same, other = urls.origin(provider.base_url), {}, {}
    for entry_id, entry in entries.items():
        shared = entry.models.keys() & models
        coverage = len(shared) / len(models) if models else 0
        if entry.origin == here and (shared or not models):
            score = 2 + coverage + 0.2 * _similarity(provider.name, f"{entry_id} {entry.name}")
            # A subscription plan often shares its vendor's URL and models, but has no prices.
            same[entry_id] = (round(score, 9), *_path_fit(entry.api or "", provider.base_url), "plan" not in entry_id)
        elif coverage >= MIN_COVERAGE and len(shared) >= MIN_SHARED:
            score = coverage + 0.3 * _similarity(provider.name, f"{entry_id} {entry.name}")
            # Among equals, prefer the entry whose format the URL's path names, and then the models' maker.
            other[entry_id] = (round(score, 9), _suits_path(entry, min(shared), provider), entry_id in _VENDORS)
    if same:
        best = max(same, key=same.__getitem__)
        closest = max(same, key=lambda entry_id: same[entry_id][1])
        why = Message("same host, score {score:.2f}", code="match_same_host", score=same[best][0])
        if same[closest][1] > same[best][1]:
            why = Message(
                "{reason}; the base URL is closer to {entry}, which can be pinned",
                code="match_in_doubt",
                reason=why,
                entry=closest,
            )
        return best, why
    # A known vendor behind a reseller or mirror is still that vendor.
    own = _vendors_entry(provider, entries)
    if own and (not models or not models.isdisjoint(entries[own].models)):
        return own, presets.REASON
    if other:
        best = max(other, key=other.__getitem__)
        return best, Message("another host, score {score:.2f}", code="match_other_host", score=other[best][0])
    if own:
        return None, Message("no entry fits; names routed by prefix use {entry}", code="match_prefix_only", entry=own)
    return None, Message("no entry fits", code="match_none")


def _vendors_entry(provider: Provider, entries: Catalog) -> str:
    name = provider.preset or presets.at_host(provider.base_url) or ""
    ids = (presets.PRESETS[name].catalog_id, name) if name in presets.PRESETS else ()
    return next((entry_id for entry_id in ids if entry_id in entries), "")


def _matches(entries: Catalog) -> Iterator[tuple[Provider, str | None, Message]]:
    configured: dict[int, set[str]] = defaultdict(set)
    for provider_id, model in store.rows(
        "SELECT provider_id, COALESCE(upstream_model, name) FROM mapping_targets JOIN mappings m ON m.id = mapping_id"
    ):
        if "*" not in model:
            configured[provider_id].add(model.removeprefix("models/"))
    for provider in list(Provider.select()):
        yield provider, *match(provider, configured[provider.id], entries)


def _own_entries(provider: Provider, entries: Catalog) -> list[str]:
    """The entries that describe a provider itself, best first: its pin, else those on its host and its vendor's."""
    if provider.catalog_pin:
        return [provider.catalog_pin] if provider.catalog_pin in entries else []
    if presets.is_local(provider.preset):
        return []  # other programs use the same ports

    def fit(entry_id: str) -> tuple[float, ...]:
        shared, left_over = _path_fit(entries[entry_id].api or "", provider.base_url)
        alike = _similarity(provider.name, f"{entry_id} {entries[entry_id].name}")
        return shared, alike, left_over, "plan" not in entry_id

    here = urls.origin(provider.base_url)
    on_host = sorted((name for name, entry in entries.items() if entry.origin == here), key=fit, reverse=True)
    return list(dict.fromkeys(filter(None, (*on_host, _vendors_entry(provider, entries)))))


def _match_all(entries: Catalog, names: set[tuple[Any, ...]] | None = None) -> None:
    """Store each provider's entry and routes. With the `names` of a new catalog, everything is written again.

    A provider without a `catalog_why` is new, or its name, URL, preset or pin is, so its routes are always written.
    """
    before = upgrade.snapshot() if options.get(upgrade.DUE) else {}
    if before and names is None:
        names = makers.rows(entries)
    if names is not None:
        _store("catalog_names", makers.COLUMNS, names)
    for provider in list(Provider.select().where(Provider.id.in_(list(before)))) if before else ():
        _pin_if_displaced(provider, entries)
    reasons = {}
    for provider, entry_id, why in _matches(entries):
        reasons[str(why)] = messages.to_stored(why)
        if (names is not None or provider.catalog_why is None) and (entry_id is None or entry_id in entries):
            rows = {(provider.id, *route) for route in _routes(provider, entries)}
            _store("catalog_routes", ("provider_id", *CatalogModel._fields), rows, provider.id)
        if (entry_id, why) != (provider.catalog_entry, provider.catalog_why):
            provider.catalog_entry, provider.catalog_why = entry_id, str(why)
            provider.save()
    if reasons != options.get(_REASONS, {}):
        options.put(_REASONS, reasons)
    if options.get(_DUE):
        options.put(_DUE, False)
    if options.get(upgrade.DUE):
        after = upgrade.snapshot()
        for provider_id, upstream in before.items():
            upgrade.keep_in_force(upstream, after[provider_id])
        options.put(upgrade.DUE, False)


def _pin_if_displaced(provider: Provider, entries: Catalog) -> None:
    """At an upgrade, keep the entry that a provider's models chose among several that its base URL leads to."""
    old = provider.catalog_entry
    if old in _own_entries(provider, entries)[1:] and _leads_to(provider.base_url, entries[old]):
        provider.catalog_pin = old
        provider.save()


def _similarity(name: str, other: str) -> float:
    ours, theirs = (set(re.findall("[a-z0-9]+", text.lower())) for text in (name, other))
    return len(ours & theirs) / max(len(ours), len(theirs)) if ours and theirs else 0


def _path_fit(api: str, base_url: str) -> tuple[int, int]:
    """How well two URLs' paths agree, as a sort key: leading segments in common, then fewest left over."""
    theirs, ours = (urlsplit(url).path.lower().strip("/").split("/") for url in (api, base_url))
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(theirs, ours, strict=False))))
    return shared, shared - len(theirs)


def _suits_path(entry: Entry, model: str, provider: Provider) -> bool:
    named = urls.format_named_by(provider.base_url)
    route = models_dev.describe(entry, model) if named else None
    return route is not None and route.format == named


def _leads_to(base_url: str, entry: Entry) -> bool:
    """Whether a base URL is one of an entry's endpoints, or the start of one. If not, it was typed to go elsewhere."""
    typed = urlsplit(base_url).path.lower() + "/"
    endpoints = {(route.endpoint, route.format) for route in entry.routes} | {(entry.api, CHAT)}
    return any(
        (urlsplit(url).path.lower() + "/").startswith(typed)
        or targets.root_path(base_url, wire_format) in (targets.root_path(url, wire_format), urlsplit(url).path)
        for url, wire_format in endpoints
        if url and urls.same_host(url, base_url)
    )


def _routes(provider: Provider, entries: Catalog) -> list[CatalogModel]:
    """Each model of a provider's own entries, from the first that lists it."""
    routes: dict[str, CatalogModel] = {}
    for rank, entry_id in enumerate(_own_entries(provider, entries)):
        is_reached = _leads_to(provider.base_url, entries[entry_id])
        for route in entries[entry_id].routes:
            if (first := routes.get(route.model)) is None:
                matched = is_reached and urls.same_host(route.endpoint or "", provider.base_url)
                routes[route.model] = route._replace(entry=entry_id, host_matched=matched, entry_rank=rank)
            elif not first.details()["prices"] and (priced := route.details())["prices"]:
                # A subscription plan lists its vendor's models without their prices.
                borrowed = {"prices": priced["prices"], "modes": priced["modes"], "priced_by": entry_id}
                routes[route.model] = first._replace(facts=json.dumps({**first.details(), **borrowed}))
    return list(routes.values())


def _store(table: str, columns: Sequence[str], wanted: set[tuple[Any, ...]], provider_id: int | None = None) -> None:
    """Make these the rows of a table, or of one provider in it. Few change in a day, so only those are written."""
    names = ", ".join(columns)
    where, values = ("", ()) if provider_id is None else ("WHERE provider_id = ?", (provider_id,))
    found = store.rows(f"SELECT id, {names} FROM {table} {where}", values)
    for ids in chunked([row[0] for row in found if tuple(row[1:]) not in wanted], 500):
        store.execute(f"DELETE FROM {table} WHERE id IN ({', '.join('?' * len(ids))})", ids)
    for rows in chunked(sorted(wanted - {tuple(row[1:]) for row in found}, key=lambda row: row[:2]), 100):
        slots = ", ".join([f"({', '.join('?' * len(columns))})"] * len(rows))
        store.execute(f"INSERT INTO {table} ({names}) VALUES {slots}", [value for row in rows for value in row])
