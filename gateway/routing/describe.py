"""The routing configuration as plain data, for commands, the admin API and pages. It holds no secret."""

import json
import time
from typing import Any

from msgspec.structs import asdict

from gateway.billing import prices
from gateway.billing.reports import timestamp
from gateway.protocol.errors import GatewayError
from gateway.routing import endpoints, providers
from gateway.routing.table import Route, RoutingTable
from gateway.routing.targets import Target
from models import KeyRest, Mapping, MappingTarget, PrefixRule, Provider, ProviderKey

_KIND_PATHS = {"embedding": "/embeddings", "rerank": "/rerank"}


def url_of(target: Target, kind: str, *, stream: bool = False) -> str:
    if kind == "chat":
        return endpoints.generation(target.root, target.format, target.model, stream=stream)
    return endpoints.join(target.root, _KIND_PATHS[kind])


def route(name: str, table: RoutingTable) -> dict[str, Any]:
    """The first target's details, and the rest as fallbacks. Raises GatewayError if nothing may serve."""
    found = table.route(name.strip(), table.kind_of(name.strip()))
    first, *rest = (_target(found, target) for target in sorted(found.targets, key=lambda t: not t.upstream.active))
    return {"tier": found.tier, "name": found.name, "why": found.why, **first, "fallbacks": rest}


def warnings(name: str, table: RoutingTable) -> list[str]:
    """What would stop a model from serving."""
    try:
        found = table.route(name, table.kind_of(name))
    except GatewayError:
        return []
    notes = []
    for target in found.targets:
        if not target.root:
            notes.append(f"{name} cannot be served: {target.why['url']}.")
        if target.prices is None:
            notes.append(
                f"{name} has no price at {target.upstream.name}, so only unlimited accounts can use it there. "
                "Set --input-price and --output-price."
            )
        elif found.web_search and target.prices.search is None:
            notes.append(f"{name} has no --search-price, so only unlimited accounts get web search.")
    return notes


def model(mapping: Mapping) -> dict[str, Any]:
    rows = MappingTarget.select(MappingTarget, Provider).join(Provider).where(MappingTarget.mapping == mapping)
    return {
        "name": mapping.name,
        "kind": mapping.kind,
        "enabled": mapping.enabled,
        "default": mapping.is_default,
        "alias_of": mapping.alias_of,
        "web_search": mapping.web_search,
        "targets": [
            {
                "id": row.id,
                "provider": row.provider.name,
                "upstream_model": row.upstream_model or mapping.name,
                "format": row.format or "auto",
                "priority": row.priority,
                "weight": row.weight,
                "prices": json.loads(row.prices),
                "flags": json.loads(row.flags),
            }
            for row in rows.order_by(MappingTarget.priority, MappingTarget.id)
        ],
    }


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
        "catalog_pin": row.catalog_pin,
        "keys": [_key(key) for key in ProviderKey.select().where(ProviderKey.provider == row).order_by(ProviderKey.id)],
    }


def rules() -> list[dict[str, Any]]:
    active = {upstream.name.casefold() for upstream in providers.load_upstreams().values() if upstream.active}
    found = PrefixRule.select().order_by(PrefixRule.id)
    return [{"prefix": rule.prefix, "provider": rule.provider, "active": rule.provider in active} for rule in found]


def _key(key: ProviderKey) -> dict[str, Any]:
    rests = [
        {"model": rest.model or None, "reason": rest.reason, "detail": rest.detail, "until": timestamp(rest.until)}
        for rest in KeyRest.select().where(KeyRest.key == key, KeyRest.until > time.time())
    ]
    state = "disabled" if not key.enabled else "resting" if rests else "ready"
    return {"id": key.id, "hint": key.hint, "enabled": key.enabled, "state": state, "rests": rests}


def _target(found: Route, target: Target) -> dict[str, Any]:
    return {
        "provider": target.upstream.name,
        "model": target.model,
        "format": target.format,
        "url": url_of(target, found.kind) if target.root else None,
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
