"""Keeping what was in force when a database comes from a release that matched whole providers by their models.

Such a release could take a price from another reseller, and sent a model as Chat if no entry fitted its provider.
"""

import json
from collections.abc import Callable

from gateway import store
from gateway.routing import providers, targets, wildcards
from gateway.routing.catalog import facts
from gateway.routing.targets import Upstream
from models import ChatFallback, KeptPrice, Provider

DUE = "catalog_upgrade_due"  # the option that a migration sets


def keep_in_force(before: Upstream, after: Upstream) -> None:
    """Store each price on sale that the new matching would change, and each use of Chat that it would guess away."""
    mapped = {model for model, _, _ in _targets(before.id)}
    is_on_sale = _on_sale(before.id)
    for model in mapped | before.listings.keys():
        if "*" in model:
            continue
        old = targets.find_listing(before, model)
        old_details = old.details() if old else {}
        new = facts.of(after, model, targets.find_listing(after, model))
        old_prices, new_prices = old_details.get("prices", {}), new.details.get("prices", {})
        had_price = bool(old_prices) or "input" in before.prices
        # The same entry's price may differ only because the catalog is newer.
        has_moved = (
            not old_prices or new.price_source is None or new.price_entry != (before.catalog_entry or _own(after))
        )
        differs = any(old_prices.get(unit) != new_prices.get(unit) for unit in ("input", "output"))
        if had_price and has_moved and differs and is_on_sale(model):
            kept = {"prices": old_prices, "modes": old_details.get("modes", {})}
            KeptPrice.create(provider=before.id, model=model, prices=json.dumps(kept))
        was_default = targets.choose_format(before, model, None, old)[1].code == targets.GUESSED.code
        is_unconfirmed = targets.is_unconfirmed(*targets.choose_format(after, model, None, None))
        if model in mapped and was_default and is_unconfirmed:
            ChatFallback.insert(provider=before.id, model=model.casefold()).on_conflict_ignore().execute()


def drop_unused() -> None:
    """Forget the kept prices of models that have one of their own now, or are no longer offered."""
    for (provider_id,) in store.rows("SELECT DISTINCT provider_id FROM kept_prices"):
        is_on_sale = _on_sale(provider_id)
        for row in list(KeptPrice.select().where(KeptPrice.provider == provider_id)):
            if not is_on_sale(row.model):
                row.delete_instance()


def snapshot() -> dict[int, Upstream]:
    """Each provider that has been matched, with the catalog's models as they are stored now."""
    return {row.id: providers.as_upstream(row) for row in list(Provider.select()) if row.catalog_why}


def _own(upstream: Upstream) -> str | None:
    return upstream.preset.catalog_id if upstream.preset else None


def _targets(provider_id: int) -> list[tuple[str, str, str | None]]:
    query = """SELECT COALESCE(upstream_model, name), prices, like_model
               FROM mapping_targets JOIN mappings m ON m.id = mapping_id WHERE provider_id = ?"""
    return [(model, prices, like) for model, prices, like in store.rows(query, (provider_id,))]


def _on_sale(provider_id: int) -> Callable[[str], bool]:
    """A test of whether customers can reach a model of this provider at a price that the operator has not set."""
    found = _targets(provider_id)
    unpriced = {
        model for model, prices, like in found if not (like or {"input", "output"} <= json.loads(prices).keys())
    }
    rules = store.rows(
        "SELECT prefix FROM prefix_rules JOIN providers p ON p.folded = provider WHERE p.id = ?", (provider_id,)
    )
    patterns = [model for model in unpriced if "*" in model] + [f"{prefix}*" for (prefix,) in rules]
    mapped = {model for model, _, _ in found}

    def is_on_sale(model: str) -> bool:
        if model in mapped:
            return model in unpriced
        return any(wildcards.matches(one, name) for one in patterns for name in (model, model.rpartition("/")[2]))

    return is_on_sale
