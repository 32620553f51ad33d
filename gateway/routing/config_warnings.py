"""Warnings about models and providers as they are set up, for commands, the admin API and pages."""

from collections import Counter

from gateway.base.messages import Message
from gateway.billing.pricing import units
from gateway.protocol.errors import GatewayError
from gateway.routing import price_warnings, targets
from gateway.routing.table import Route, RoutingTable
from gateway.routing.targets import Target, Upstream
from gateway.upstreams import urls
from models import Mapping


def for_model(name: str, table: RoutingTable) -> list[Message]:
    """Warn of what would stop a model from serving, or lose money."""
    try:
        found = table.route(name, table.kind_of(name))
    except GatewayError:
        return []
    notes = [note for target in found.targets for note in _for_target(name, found, target)]
    if not any(target.upstream.active for target in found.targets):
        notes.append(
            Message(
                "{name} has no provider that is enabled and has an enabled key.",
                code="model_has_no_active_provider",
                name=name,
            )
        )
    return notes + likely_mistakes(name, found, table)


def likely_mistakes(name: str, found: Route, table: RoutingTable) -> list[Message]:
    """Warn of settings of a model that were accepted, but are seldom meant."""
    notes = price_warnings.for_route(name, found) + for_namesake(name, table)
    places = Counter((target.upstream.name, target.model, target.format) for target in found.targets)
    return notes + [
        Message(
            "{name} has the target {model} at {provider} more than once. A copy is no fallback, as it fails too.",
            code="target_repeated",
            name=name,
            model=model,
            provider=provider,
        )
        for (provider, model, _), count in places.items()
        if count > 1
    ]


def for_namesake(name: str, table: RoutingTable) -> list[Message]:
    if not (namesake := table.older_namesake(name)):
        return []
    return [
        Message(
            "{name} differs from {other} only in letter case. Any other spelling goes to {other}.",
            code="model_has_namesake",
            name=name,
            other=namesake,
        )
    ]


def for_alias(before: Mapping | None, after: Mapping) -> list[Message]:
    """Warn when the alias that was set existed already."""
    if before is None:
        return []
    return [
        Message(
            "{name} was already an alias of {old}. It now leads to {new}.",
            code="alias_moved",
            name=after.name,
            old=before.alias_of,
            new=after.alias_of,
        )
    ]


def for_format(upstream: Upstream) -> list[Message]:
    """Warn when a preset or the catalog overrules the format that the base URL's path names."""
    if upstream.cloud_adapter:
        return upstream.cloud_adapter.warnings(upstream)
    named = urls.format_named_by(upstream.base_url)
    chosen = set(upstream.listed_formats) or {targets.choose_format(upstream, "", None, None)[0]}
    if upstream.format != "auto" or named in (None, *chosen):
        return []
    return [
        Message(
            "The base URL of {provider} is for {named}, but its vendor is known for {chosen}, which comes first.",
            code="url_format_overruled",
            hint=f"To use that URL, set --format {named}.",
            provider=upstream.name,
            named=named,
            chosen=", ".join(sorted(chosen)),
        )
    ]


def for_provider(upstream: Upstream) -> list[Message]:
    """Warn when neither the provider nor the catalog has a price for models without their own."""
    has_fallback = {"input", "output"} <= upstream.prices.keys()
    if has_fallback or upstream.has_catalog_prices:
        return []
    return [
        Message(
            "{provider} has no fallback price and none from the catalog, so only unlimited accounts can use a "
            "model of it that has no price of its own.",
            code="provider_has_no_prices",
            provider=upstream.name,
        )
    ]


def for_kept_prices(upstream: Upstream) -> list[Message]:
    """Name the models whose price an upgrade kept, since the catalog no longer brings it up to date."""
    if not upstream.kept_prices:
        return []
    return [
        Message(
            "At {provider}, these keep the price that they had before the upgrade, which is neither the provider's "
            "own in the catalog nor their maker's: {models}.",
            code="prices_kept",
            provider=upstream.name,
            models=", ".join(sorted(upstream.kept_prices)),
        )
    ]


def _for_target(name: str, found: Route, target: Target) -> list[Message]:
    upstream, notes = target.upstream, []
    if not target.root:
        notes.append(
            Message("{name} cannot be served: {reason}.", code="target_has_no_url", name=name, reason=target.why["url"])
        )
    if "*" in target.model:
        return notes + for_provider(upstream)
    if target.prices is None:
        notes.append(
            Message(
                "{name} has no price at {provider}, so only unlimited accounts can use it there.",
                code="target_has_no_price",
                hint=f"Set {' and '.join(map(_price_option, units.needed_for(found.kind)))}.",
                name=name,
                provider=upstream.name,
            )
        )
    listed = targets.find_listing(upstream, target.model, loosely=True)
    if listed and listed.model != target.model:
        notes.append(
            Message(
                "The catalog calls it {model} at {provider}.",
                code="catalog_spells_differently",
                hint="Give that as --upstream-model.",
                model=listed.model,
                provider=upstream.name,
            )
        )
    return notes


def _price_option(unit: str) -> str:
    return f"--{unit}-price" if unit in units.BASIC else f"--price {unit}=DOLLARS"
