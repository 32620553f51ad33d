"""Matching providers to catalog entries, and storing the routes that follow."""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import TypeVar
from urllib.parse import urlsplit

from peewee import chunked

from gateway import store
from gateway.inputs import InputError
from gateway.routing import catalog, endpoints, presets
from gateway.routing.catalog import Catalog, Entry
from models import CatalogRoute, Mapping, MappingTarget, Provider

T = TypeVar("T")
MIN_COVERAGE = 0.8
MIN_SHARED = 2


def configure(job: Callable[[], T]) -> T:
    """Change the configuration, and match again in the same transaction."""

    def change() -> T:
        result = job()
        rematch()
        return result

    return store.configure(change)


def rematch(known: Catalog | None = None) -> None:
    """Call inside `store.configure`. Without a catalog, the stored routes stay.

    A new catalog rewrites every provider's routes; otherwise only a provider whose match changed is rewritten.
    """
    entries = known or catalog.cached()
    for provider in Provider.select() if entries else ():
        entry_id, why = match(provider, _configured(provider), entries)
        why = f"{why} for {provider.base_url}"
        if known or (entry_id, why) != (provider.catalog_entry, provider.catalog_why):
            provider.catalog_entry, provider.catalog_why = entry_id, why
            provider.save()
            _store_routes(provider, entries.get(entry_id or ""))


def known_entry(typed: str) -> str:
    entries = catalog.cached()
    if not entries:
        raise InputError("There is no catalog yet. Run `gateway catalog refresh` first.")
    entry_id = next((name for name in entries if name.casefold() == typed.strip().casefold()), None)
    if entry_id is None:
        raise InputError(f"The catalog has no entry {typed.strip()!r}.")
    return entry_id


def match(provider: Provider, models: set[str], entries: Catalog) -> tuple[str | None, str]:
    if provider.catalog_pin:
        return (
            (provider.catalog_pin, "pinned") if provider.catalog_pin in entries else (None, "the pinned entry is gone")
        )
    same, other = [], []
    for entry_id, entry in entries.items():
        shared = sum(model in entry.models for model in models)
        if models and not shared:
            continue
        coverage, likeness = (
            shared / len(models) if models else 0,
            _similarity(provider.name, f"{entry_id} {entry.name}"),
        )
        if entry.api and endpoints.same_host(entry.api, provider.base_url):
            same.append((round(2 + coverage + 0.2 * likeness, 9), _path_fit(entry.api, provider.base_url), entry_id))
        elif coverage >= MIN_COVERAGE and shared >= MIN_SHARED:
            other.append((round(coverage + 0.3 * likeness, 9), (0, 0), entry_id))
    if same:
        score, _, entry_id = max(same, key=lambda found: found[:2])
        return entry_id, f"same host, score {score:.2f}"
    # A known vendor behind a relay or mirror is still that vendor.
    own = presets.PRESETS[provider.preset].catalog_id if provider.preset in presets.PRESETS else ""
    if own in entries and (not models or not models.isdisjoint(entries[own].models)):
        return own, "the vendor's preset"
    if other:
        score, _, entry_id = max(other, key=lambda found: found[0])
        return entry_id, f"another host, score {score:.2f}"
    return None, "no entry fits"


def _configured(provider: Provider) -> set[str]:
    query = MappingTarget.select(MappingTarget.upstream_model, Mapping.name).join(Mapping)
    ids = {row["upstream_model"] or row["name"] for row in store.dicts(query.where(MappingTarget.provider == provider))}
    return {model for model in ids if "*" not in model}


def _similarity(name: str, other: str) -> float:
    ours, theirs = (set(re.findall("[a-z0-9]+", text.lower())) for text in (name, other))
    return len(ours & theirs) / max(len(ours), len(theirs)) if ours and theirs else 0


def _path_fit(api: str, base_url: str) -> tuple[int, int]:
    """The more leading segments in common the better, then the fewer left over."""
    theirs, ours = (urlsplit(url).path.lower().strip("/").split("/") for url in (api, base_url))
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(theirs, ours, strict=False))))
    return shared, shared - len(theirs)


def _store_routes(provider: Provider, entry: Entry | None) -> None:
    CatalogRoute.delete().where(CatalogRoute.provider == provider).execute()
    routes = []
    for model in entry.models if entry else ():
        if entry and (route := catalog.describe(entry, model)):
            matched = bool(route["endpoint"]) and endpoints.same_host(route["endpoint"], provider.base_url)
            routes.append({**route, "provider": provider.id, "model": model, "host_matched": matched})
    for batch in chunked(routes, 100):
        CatalogRoute.insert_many(batch).execute()
