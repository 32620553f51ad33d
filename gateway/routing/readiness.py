"""Whether a target, a model, a rule or the default model would serve a customer now. Its switch alone does not tell."""

from collections.abc import Sequence

from gateway.routing import breakers, key_pool, wildcards
from gateway.routing.table import ModelRow, RoutingTable
from gateway.routing.targets import Target

_CALLABLE = ("ready", "priced_by_name", "unpriced")


def of_target(target: Target) -> str:
    """One of unserved, no_key, resting, unreachable, unpriced, priced_by_name and ready."""
    if not (target.upstream.active and target.root):
        return "unserved"
    keys = key_pool.candidates([target], key_pool.stored_cooldowns(), "")
    working = [key for key in keys if not key.has_failed]
    if not working:
        return "no_key"
    if all(key.cooldown for key in working):
        return "resting"
    if breakers.open_for(target):
        return "unreachable"
    if target.prices:
        return "ready"
    return "priced_by_name" if "*" in target.model and target.upstream.has_catalog_prices else "unpriced"


def of_model(targets: Sequence[str]) -> str:
    """From its targets' states: the first of them, unless others make it unpriced_fallback or degraded."""
    callable_ones = [state for state in targets if state in _CALLABLE]
    if not callable_ones:
        return targets[0]
    if "unpriced" in callable_ones:
        return "unpriced" if callable_ones[0] == "unpriced" else "unpriced_fallback"
    return callable_ones[0] if len(callable_ones) == len(targets) else "degraded"


def of_rule(prefix: str, provider: str, table: RoutingTable) -> tuple[str, str | None]:
    """One of switched_off, unserved, shadowed, no_key and ready, and the model or provider that shadows it."""
    upstream = next((found for found in table.upstreams.values() if found.name.casefold() == provider), None)
    if not table.tiers["prefix"]:
        return "switched_off", None
    if not (upstream and upstream.active):
        return "unserved", None
    if pattern := _covering(prefix, table):
        return "shadowed", pattern
    if (winner := dict(table.prefixes()).get(prefix, upstream)) is not upstream:
        return "shadowed", winner.name
    failed = key_pool.stored_cooldowns()
    return "no_key" if all((key.id, "") in failed for key in upstream.keys) else "ready", None


def of_default(model: ModelRow, table: RoutingTable) -> str | None:
    """One of default, default_off, default_shadowed and default_unusable, or None for a model that is no default."""
    serving = table.default()
    is_serving = serving is not None and serving["id"] == model["id"]
    if not table.tiers["default"]:
        return "default_off" if model["is_default"] else None
    if _covering("", table):
        return "default_shadowed" if model["is_default"] else None
    return "default" if is_serving else "default_unusable" if model["is_default"] else None


def _covering(prefix: str, table: RoutingTable) -> str | None:
    """A model whose pattern takes every name that begins so. A disabled one does too, and refuses them."""
    return next((name for name in table.mappings if name.endswith("*") and wildcards.matches(name, prefix)), None)
