"""The routing configuration as plain data, for commands, the admin API and pages.

Nothing here holds a secret.
"""

import json
import time
from collections import defaultdict
from typing import Any, TypedDict

from msgspec.structs import asdict
from peewee import Expression

from gateway import store
from gateway.base.parsing import timestamp
from gateway.billing.pricing import prices
from gateway.billing.pricing.price_config import PriceConfig
from gateway.protocol.wire import Json
from gateway.routing import breakers, providers, readiness, refused_hints, targets
from gateway.routing.catalog import matching
from gateway.routing.flags import Flags
from gateway.routing.table import RoutingTable, latest
from gateway.routing.targets import Target
from models import ChatFallback, KeptPrice, KeyRest, Mapping, MappingTarget, PrefixRule, Provider, ProviderKey


class ResolvedTarget(TypedDict):
    """A target with all that follows from its settings, its provider and the catalog."""

    provider: str
    model: str
    format: str
    url: str | None
    active: bool
    state: str
    priority: int
    weight: int
    prices: dict[str, Any] | None
    context_window: int | None
    output_limit: int | None
    catalog_entry: str | None  # that describes the model
    price_entry: str | None  # that its catalog price comes from
    decided_by: targets.Reasons
    profile: dict[str, Any]
    refused_hints: list[str]
    breakers: list[breakers.BreakerRecord]  # the open ones


class RouteRecord(ResolvedTarget):
    tier: str
    name: str
    kind: str
    why: str
    overall_state: str
    fallbacks: list[ResolvedTarget]


class TargetRecord(TypedDict):
    """A target's own settings."""

    id: int
    provider: str
    upstream_model: str
    like: str | None
    body: Json | None
    format: str
    priority: int
    weight: int
    prices: PriceConfig
    flags: Flags


class ModelRecord(TypedDict):
    name: str
    kind: str
    enabled: bool
    default: bool
    alias_of: str | None
    web_search: bool
    targets: list[TargetRecord]


class CooldownRecord(TypedDict):
    model: str | None  # None if it is for all models
    reason: str
    detail: str
    until: str


class FailureRecord(TypedDict):
    reason: str
    detail: str


class KeyRecord(TypedDict):
    id: int
    hint: str
    enabled: bool
    state: str
    rests: list[CooldownRecord]
    failure: FailureRecord | None  # its last refusal or failed test, unless it has worked since


class ProviderRecord(TypedDict):
    name: str
    enabled: bool
    preset: str | None
    base_url: str
    region: str | None
    project: str | None
    tenant: str | None
    api_version: str | None
    token_url: str | None
    format: str
    urls: dict[str, str]
    stream_usage: str
    connect_timeout: float | None
    idle_timeout: float | None
    first_byte_timeout: float | None
    headers: list[str]  # their names only
    proxy: str | None  # without its password
    prices: PriceConfig
    flags: Flags
    catalog_entry: str | None
    catalog_why: str | None
    catalog_pin: str | None
    body: Json | None
    chat_fallbacks: list[str]  # the models that go as Chat in place of a guessed format
    refused_hints: list[refused_hints.RefusedHintRecord]
    kept_prices: list[str]  # the models whose price is from before an upgrade
    keys: list[KeyRecord]
    breakers: list[breakers.BreakerRecord]  # the open ones


class RuleRecord(TypedDict):
    prefix: str
    provider: str
    active: bool
    state: str
    shadowed_by: str | None  # a model's pattern, or the provider of an older rule


def route(name: str, table: RoutingTable) -> RouteRecord:
    """Where a name leads: its first usable target, and the others as fallbacks. Raises GatewayError if nowhere."""
    found = table.route(name.strip(), table.kind_of(name.strip()))
    usable_first = sorted(found.targets, key=lambda target: not (target.upstream.active and target.root))
    first, *fallbacks = map(_resolved, usable_first)
    return {
        "tier": found.tier,
        "name": found.name,
        "kind": found.kind,
        "why": found.why,
        "overall_state": readiness.of_model([target["state"] for target in (first, *fallbacks)]),
        **first,
        "fallbacks": fallbacks,
    }


def model(mapping: Mapping) -> ModelRecord:
    return _models(Mapping.id == mapping.id)[0]


def models() -> list[ModelRecord]:
    """Every model and alias, oldest first."""
    return _models(Mapping.id.is_null(False))


def provider(row: Provider) -> ProviderRecord:
    private = providers.private_of(row)
    cloud = private.get("cloud", {})
    return {
        "name": row.name,
        "enabled": row.enabled,
        "preset": row.preset,
        "base_url": row.base_url,
        "region": cloud.get("region"),
        "project": cloud.get("project"),
        "tenant": cloud.get("tenant"),
        "api_version": cloud.get("api_version"),
        "token_url": cloud.get("token_url"),
        "format": row.format,
        "urls": json.loads(row.urls),
        "stream_usage": row.stream_usage,
        "connect_timeout": row.connect_timeout,
        "idle_timeout": row.idle_timeout,
        "first_byte_timeout": row.first_byte_timeout,
        "headers": sorted(private["headers"]),
        "proxy": private["proxy"] and private["proxy"].rpartition("@")[2],
        "prices": json.loads(row.prices),
        "flags": json.loads(row.flags),
        "catalog_entry": row.catalog_entry,
        "catalog_why": matching.reason(row),
        "catalog_pin": row.catalog_pin,
        "body": json.loads(row.body or "null"),
        "chat_fallbacks": sorted(found.model for found in ChatFallback.select().where(ChatFallback.provider == row)),
        "kept_prices": sorted(found.model for found in KeptPrice.select().where(KeptPrice.provider == row)),
        "keys": _keys(row),
        "refused_hints": refused_hints.at(row.id),
        "breakers": breakers.open_at(row.id),
    }


def all_providers() -> list[ProviderRecord]:
    """Oldest first."""
    return [provider(row) for row in list(Provider.select().order_by(Provider.id))]


def rules() -> list[RuleRecord]:
    table = latest()
    active = {upstream.name.casefold() for upstream in table.upstreams.values() if upstream.active}
    return [
        RuleRecord(
            prefix=rule.prefix, provider=rule.provider, active=rule.provider in active, state=state, shadowed_by=other
        )
        for rule in list(PrefixRule.select().order_by(PrefixRule.id))
        for state, other in [readiness.of_rule(rule.prefix, rule.provider, table)]
    ]


def _models(which: Expression) -> list[ModelRecord]:
    query = MappingTarget.select(MappingTarget, Provider.name).join(Provider).switch().join(Mapping).where(which)
    rows = defaultdict(list)
    for row in store.dicts(query.order_by(MappingTarget.priority, MappingTarget.id)):
        rows[row["mapping"]].append(row)
    return [
        {
            "name": stored["name"],
            "kind": stored["kind"],
            "enabled": stored["enabled"],
            "default": stored["is_default"],
            "alias_of": stored["alias_of"],
            "web_search": stored["web_search"],
            "targets": [
                {
                    "id": row["id"],
                    "provider": row["name"],
                    "upstream_model": row["upstream_model"] or stored["name"],
                    "like": row["like_model"],
                    "body": json.loads(row["body"] or "null"),
                    "format": row["format"] or "auto",
                    "priority": row["priority"],
                    "weight": row["weight"],
                    "prices": json.loads(row["prices"]),
                    "flags": json.loads(row["flags"]),
                }
                for row in rows[stored["id"]]
            ],
        }
        for stored in store.dicts(Mapping.select().where(which).order_by(Mapping.id))
    ]


def _keys(row: Provider) -> list[KeyRecord]:
    cooldowns: dict[int, list[CooldownRecord]] = defaultdict(list)
    stored = store.dicts(KeyRest.select().join(ProviderKey).where(ProviderKey.provider == row))
    failures = {
        found["key"]: FailureRecord(reason=found["reason"], detail=found["detail"])
        for found in stored
        if not found["model"]
    }
    for found in (found for found in stored if found["until"] > time.time()):
        cooldowns[found["key"]].append(
            CooldownRecord(
                model=found["model"] or None,
                reason=found["reason"],
                detail=found["detail"],
                until=timestamp(found["until"]),
            )
        )
    return [
        {
            "id": key.id,
            "hint": key.hint,
            "enabled": key.enabled,
            "state": _key_state(key.enabled, bool(cooldowns[key.id]), key.id in failures),
            "rests": cooldowns[key.id],
            "failure": failures.get(key.id),
        }
        for key in ProviderKey.select().where(ProviderKey.provider == row).order_by(ProviderKey.id)
    ]


def _key_state(enabled: bool, is_resting: bool, has_failed: bool) -> str:
    return "disabled" if not enabled else "resting" if is_resting else "failed" if has_failed else "ready"


def _resolved(target: Target) -> ResolvedTarget:
    return {
        "provider": target.upstream.name,
        "model": target.model,
        "format": target.format,
        "url": target.url() if target.root else None,
        "active": target.upstream.active,
        "state": readiness.of_target(target),
        "priority": target.priority,
        "weight": target.weight,
        "prices": prices.show(target.prices) if target.prices else None,
        "context_window": target.profile.context_window,
        "output_limit": target.profile.output_limit,
        "catalog_entry": target.catalog_entry,
        "price_entry": target.price_entry,
        "decided_by": target.why,
        "profile": asdict(target.profile),
        "refused_hints": sorted(target.refused_hints),
        "breakers": breakers.open_for(target),
    }
