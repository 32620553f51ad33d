"""The routing configuration as plain data, for commands, the admin API and pages. It holds no secret."""

import json
import time
from collections import defaultdict
from typing import Any

from msgspec.structs import asdict

from gateway import store
from gateway.base.parsing import timestamp
from gateway.billing.pricing import prices
from gateway.protocol.errors import GatewayError
from gateway.routing import providers, targets
from gateway.routing.table import RoutingTable
from gateway.routing.targets import Target, Upstream
from gateway.upstreams import urls
from models import KeyRest, Mapping, MappingTarget, PrefixRule, Provider, ProviderKey


def url_of(target: Target, *, stream: bool = False) -> str:
    return target.url(stream=stream)


def route(name: str, table: RoutingTable) -> dict[str, Any]:
    """The first target's details, and the rest as fallbacks. Raises GatewayError if nothing may serve."""
    found = table.route(name.strip(), table.kind_of(name.strip()))
    usable_first = sorted(found.targets, key=lambda target: not (target.upstream.active and target.root))
    first, *rest = map(_target, usable_first)
    return {"tier": found.tier, "name": found.name, "why": found.why, **first, "fallbacks": rest}


def warnings(name: str, table: RoutingTable) -> list[str]:
    """What would stop a model from serving."""
    try:
        found = table.route(name, table.kind_of(name))
    except GatewayError:
        return []
    notes = []
    for target in found.targets:
        upstream = target.upstream
        if not target.root:
            notes.append(f"{name} cannot be served: {target.why['url']}.")
        if "*" in target.model:
            notes += provider_warnings(upstream)
            continue
        if target.prices is None:
            needed = "--input-price and --output-price" if found.kind == "chat" else "--input-price"
            notes.append(
                f"{name} has no price at {upstream.name}, so only unlimited accounts can use it there. Set {needed}."
            )
        elif found.web_search and target.prices.search is None:
            notes.append(f"{name} has no --search-price, so only unlimited accounts get web search.")
        listing = targets.find_listing(upstream, target.model, loosely=True)
        if listing and listing.model != target.model:
            notes.append(f"The catalog calls it {listing.model} at {upstream.name}. Give that as --upstream-model.")
    if not any(target.upstream.active for target in found.targets):
        notes.append(f"{name} has no provider that is enabled and has an enabled key.")
    return notes


def format_warnings(upstream: Upstream) -> list[str]:
    """A preset and the catalog outrank the URL's path, which may not be what its operator meant."""
    named = urls.format_named_by(upstream.base_url)
    chosen = set(upstream.listed_formats) or {targets.choose_format(upstream, "", None, None)[0]}
    if upstream.format != "auto" or named in (None, *chosen):
        return []
    return [
        f"The base URL of {upstream.name} is for {named}, but its vendor is known for {', '.join(sorted(chosen))}, "
        f"which comes first. To use that URL, set --format {named}."
    ]


def provider_warnings(upstream: Upstream) -> list[str]:
    has_fallback = {"input", "output"} <= upstream.prices.keys()
    if has_fallback or any(json.loads(listing.facts)["prices"] for listing in upstream.listings.values()):
        return []
    return [
        f"{upstream.name} has no fallback price and none from the catalog, so only unlimited accounts can use a "
        "model of it that has no price of its own."
    ]


def model(mapping: Mapping) -> dict[str, Any]:
    return _models(Mapping.id == mapping.id)[0]


def models() -> list[dict[str, Any]]:
    """Every mapping, oldest first."""
    return _models(Mapping.id.is_null(False))


def provider(row: Provider) -> dict[str, Any]:
    private = providers.private_of(row)
    return {
        "name": row.name,
        "enabled": row.enabled,
        "preset": row.preset,
        "base_url": row.base_url,
        "format": row.format,
        "urls": json.loads(row.urls),
        "stream_usage": row.stream_usage,
        "connect_timeout": row.connect_timeout,
        "idle_timeout": row.idle_timeout,
        "headers": sorted(private["headers"]),
        "proxy": private["proxy"] and private["proxy"].rpartition("@")[2],
        "prices": json.loads(row.prices),
        "flags": json.loads(row.flags),
        "catalog_entry": row.catalog_entry,
        "catalog_why": row.catalog_why,
        "catalog_pin": row.catalog_pin,
        "keys": _keys(row),
    }


def rules() -> list[dict[str, Any]]:
    with_keys = Provider.select(Provider.folded).join(ProviderKey).where(Provider.enabled, ProviderKey.enabled)
    active = {row.folded for row in with_keys.distinct()}
    found = PrefixRule.select().order_by(PrefixRule.id)
    return [{"prefix": rule.prefix, "provider": rule.provider, "active": rule.provider in active} for rule in found]


def _models(which: Any) -> list[dict[str, Any]]:
    query = MappingTarget.select(MappingTarget, Provider.name).join(Provider).switch().join(Mapping).where(which)
    rows = defaultdict(list)
    for row in store.dicts(query.order_by(MappingTarget.priority, MappingTarget.id)):
        rows[row["mapping"]].append(row)
    return [
        {
            "name": mapping["name"],
            "kind": mapping["kind"],
            "enabled": mapping["enabled"],
            "default": mapping["is_default"],
            "alias_of": mapping["alias_of"],
            "web_search": mapping["web_search"],
            "targets": [
                {
                    "id": row["id"],
                    "provider": row["name"],
                    "upstream_model": row["upstream_model"] or mapping["name"],
                    "format": row["format"] or "auto",
                    "priority": row["priority"],
                    "weight": row["weight"],
                    "prices": json.loads(row["prices"]),
                    "flags": json.loads(row["flags"]),
                }
                for row in rows[mapping["id"]]
            ],
        }
        for mapping in store.dicts(Mapping.select().where(which).order_by(Mapping.id))
    ]


def _keys(row: Provider) -> list[dict[str, Any]]:
    rests = defaultdict(list)
    current = KeyRest.select().join(ProviderKey).where(ProviderKey.provider == row, KeyRest.until > time.time())
    for rest in store.dicts(current):
        shown = {"model": rest["model"] or None, "reason": rest["reason"], "detail": rest["detail"]}
        rests[rest["key"]].append(shown | {"until": timestamp(rest["until"])})
    return [
        {
            "id": key.id,
            "hint": key.hint,
            "enabled": key.enabled,
            "state": "disabled" if not key.enabled else "resting" if rests[key.id] else "ready",
            "rests": rests[key.id],
        }
        for key in ProviderKey.select().where(ProviderKey.provider == row).order_by(ProviderKey.id)
    ]


def _target(target: Target) -> dict[str, Any]:
    return {
        "provider": target.upstream.name,
        "model": target.model,
        "format": target.format,
        "url": target.url() if target.root else None,
        "active": target.upstream.active,
        "priority": target.priority,
        "weight": target.weight,
        "prices": prices.show(target.prices) if target.prices else None,
        "context_window": target.profile.context_window,
        "output_limit": target.profile.output_limit,
        "catalog_entry": target.upstream.catalog_entry,
        "decided_by": target.why,
        "profile": asdict(target.profile),
    }
