"""Storing a site's providers, models and aliases. Call these inside `matching.configure`.

The services that add one at a time match the catalog after each, which a site of a thousand channels cannot afford.
"""

import json
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import models as tables
from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.billing.pricing import price_config
from gateway.importers.report import Report, Topic
from gateway.importers.site import NO_PRICE, Provider, Site, Target
from gateway.importers.writing import bulk, names
from gateway.importers.writing.records import Record, Records, state_of
from gateway.routing import flags
from gateway.services import actors, models, providers
from gateway.services.actors import Actor
from gateway.services.providers import ProviderChange
from models import MappingTarget, ProviderKey

PROVIDERS, TARGETS, ALIASES = "providers", "targets", "aliases"
# What a target has until a later import, with the old site's price list, can do better.
_OPEN_PRICES = [price_config.apply("{}", change) for change in (NO_PRICE, price_config.PriceChange(markup=0))]


def add_providers(actor: Actor, site: Site, records: Records, report: Report) -> dict[str, int]:
    """Store a site's new providers. Returns the id here of every provider that has been carried, by its old id."""
    known, rows = records.of(PROVIDERS), {row.id: row for row in tables.Provider.select()}
    ids = {old_id: record.new_id for old_id, record in known.items() if record.new_id in rows}
    new = [provider for provider in site.providers if provider.id not in known]
    for provider, name in zip(new, names.free("providers", [one.name for one in new], "provider"), strict=True):
        try:
            ids[provider.id] = store.write(partial(_add_provider, actor, provider, name))
        except InputError as error:
            had = ", ".join(dict.fromkeys(target.model for target in site.targets if target.provider == provider.id))
            report.note(Topic.PROVIDER, provider.name, f"{error.message.without_hint} It had {had}")
        else:
            records.add(PROVIDERS, [(provider.id, Record(ids[provider.id], state_of(provider), 0, _is_on(provider)))])
    for provider in site.providers:
        if (record := known.pop(provider.id, None)) and (row := rows.get(record.new_id)):
            if record.live and not _is_on(provider):
                actors.record(
                    actor, "provider set", row.name, providers.apply_change(row, ProviderChange(enabled=False))
                )
                records.update(PROVIDERS, provider.id, record := Record(row.id, state_of(provider), live=False))
                report.note(Topic.ENDED, f"provider {row.name}", "disabled")
            records.compare(PROVIDERS, record, state_of(provider), f"provider {row.name}")
    for record in known.values():
        if record.new_id in rows:
            report.note(Topic.CHANGED, f"provider {rows[record.new_id].name}", "it is no longer there")
    return ids


def add_models(actor: Actor, site: Site, provider_ids: Mapping[str, int], records: Records, report: Report) -> None:
    known, by_model = records.of(TARGETS), defaultdict(list)
    for target in site.targets:
        by_model[target.model].append(target)
    imported = {record.new_id for record in known.values()}
    for name, targets in by_model.items():
        orders = sorted({target.order for target in targets})
        ranked = [(target, orders.index(target.order) + 1) for target in targets if target.provider in provider_ids]
        new = [(target, rank) for target, rank in ranked if target.id not in known]
        for target, rank in ranked:
            if record := known.pop(target.id, None):
                _catch_up(target, rank, record, records)
        try:
            if new:
                ids = store.write(partial(_add_targets, name, new, provider_ids, imported))
                made = zip(new, ids, strict=True)
                records.add(TARGETS, [(one.id, Record(row_id, _state(one, rank))) for (one, rank), row_id in made])
        except InputError as error:
            report.note(Topic.MODEL, name, error.message.without_hint)
    for record in known.values():
        if row := MappingTarget.get_or_none(MappingTarget.id == record.new_id):
            report.note(Topic.CHANGED, f"model {row.mapping.name}", f"it is no longer at {row.provider.name}")
    _add_aliases(actor, site, records, report)


def _add_provider(actor: Actor, provider: Provider, name: str) -> int:
    row = tables.Provider(name=name, folded=inputs.fold(name), issuer=secrets.token_hex(4))
    settings = replace(provider.settings, base_url=provider.settings.base_url or None)
    details = providers.apply_change(row, replace(settings, keys=provider.keys or provider.disabled_keys))
    if provider.disabled_keys:
        own = ProviderKey.provider == row
        live = [key.id for key in ProviderKey.select().where(own)] if provider.keys else []
        providers.store_keys(row, provider.disabled_keys)
        ProviderKey.update(enabled=False).where(own, ProviderKey.id.not_in(live)).execute()
    actors.record(actor, "provider add", name, details)
    return row.id


def _is_on(provider: Provider) -> bool:
    return provider.settings.enabled is not False


def _add_targets(
    name: str, ranked: Sequence[tuple[Target, int]], provider_ids: Mapping[str, int], imported: set[int]
) -> list[int]:
    """Add targets to a model. One that the gateway has already keeps its own targets first."""
    kind, name = ranked[0][0].kind, inputs.name(name)
    model, _ = tables.Mapping.get_or_create(name=name, defaults={"kind": kind})
    if model.alias_of or model.kind != kind:
        raise InputError("The gateway has that name, as an alias or another kind of model.", code="import_model_taken")
    present = store.rows("SELECT id, priority FROM mapping_targets WHERE mapping_id = ?", (model.id,))
    last = max((priority for row_id, priority in present if row_id not in imported), default=0)
    return bulk.insert(
        MappingTarget,
        (
            {
                "mapping": model.id,
                "provider": provider_ids[target.provider],
                "upstream_model": None if target.upstream_model == name else inputs.name(target.upstream_model),
                "like_model": target.like,
                "format": target.format,
                "body": providers.checked_body(target.body),
                "priority": last + rank,
                "weight": target.weight,
                "prices": price_config.apply("{}", target.prices),
                "flags": flags.apply("{}", target.limits),
            }
            for target, rank in ranked
        ),
    )


def _catch_up(target: Target, rank: int, record: Record, records: Records) -> None:
    """Give a price to a target that is still waiting for one."""
    state = _state(target, rank)
    if state != record.state and (row := MappingTarget.get_or_none(MappingTarget.id == record.new_id)):
        is_same_but_for_price = state.split()[0] == record.state.split()[0]
        if is_same_but_for_price and json.loads(row.prices) in map(json.loads, _OPEN_PRICES):
            row.prices = price_config.apply("{}", target.prices)
            row.save()
            records.update(TARGETS, target.id, record := Record(row.id, state))
    records.compare(TARGETS, record, state, f"model {target.model}")


def _state(target: Target, rank: int) -> str:
    return f"{state_of(replace(target, prices=NO_PRICE), rank)} {state_of(target.prices)}"


def _add_aliases(actor: Actor, site: Site, records: Records, report: Report) -> None:
    known = records.of(ALIASES)
    for alias, name in site.aliases.items():
        if record := known.get(alias):
            records.compare(ALIASES, record, state_of(name), f"alias {alias}")
        elif tables.Mapping.select().where(tables.Mapping.name == alias).exists():
            report.note(Topic.MODEL, alias, "the gateway has that name already")
        else:
            try:
                records.add(ALIASES, [(alias, Record(models.set_alias(actor, alias, name).id, state_of(name)))])
            except InputError as error:
                report.note(Topic.MODEL, alias, error.message.without_hint)
