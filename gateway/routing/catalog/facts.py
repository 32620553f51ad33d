"""A model's prices, limits and abilities at one provider, and the catalog entry that each comes from.

They depend on the provider's settings and the model's name alone: its own entry comes first, then the model's maker's.
"""

from dataclasses import dataclass

from gateway.base.messages import Message
from gateway.routing import flags, targets
from gateway.routing.catalog import makers
from gateway.routing.catalog.models_dev import CatalogModel, ModelDetails
from gateway.routing.targets import Upstream

KEPT = Message("the price that was in force before the upgrade", code="price_kept")
_UNNAMED = Message("the catalog's", code="price_from_catalog")


@dataclass(frozen=True)
class Facts:
    details: ModelDetails
    entry: str | None  # that describes the model
    price_entry: str | None
    price_source: Message | None
    limits_source: Message | None


def known(upstream: Upstream, model: str, *, loosely: bool = False) -> CatalogModel | None:
    """What the catalog says of a name: at this provider, or else in general."""
    return targets.find_listing(upstream, model, loosely=loosely) or makers.find(upstream.makers, model)


def of(upstream: Upstream, model: str, listing: CatalogModel | None, *, named_by_client: bool = False) -> Facts:
    """The facts about a model at a provider. `listing` is the model in the provider's own entry, if it is there."""
    made = makers.find(upstream.makers, upstream.makers_name(model), strictly=named_by_client)
    own: ModelDetails = listing.details() if listing else {}
    makers_own: ModelDetails = made.details() if made else {}
    makers_own.get("flags", {}).pop("reasoning_field", None)  # a trait of the maker's host, not of the model
    limits = {name: value for name, value in makers_own.get("flags", {}).items() if name in flags.LIMITS}
    details: ModelDetails = {**own, "flags": limits | own["flags"]} if own else {**makers_own}
    own_entry, maker = listing and (listing.entry or upstream.catalog_entry), made and made.entry

    price_entry = price_source = None
    if own.get("prices"):
        price_entry = own.get("priced_by", own_entry)
        price_source = _from_own(price_entry)
    elif makers_own.get("prices"):
        details["prices"], details["modes"] = makers_own["prices"], makers_own["modes"]
        price_entry, price_source = maker, _from_maker(maker)
    has_own_limits = not own.get("flags", {}).keys().isdisjoint(flags.LIMITS)
    limits_source = _from_own(own_entry) if has_own_limits else _from_maker(maker) if limits else None
    return Facts(details, own_entry or maker, price_entry, price_source, limits_source)


def _from_own(entry: str | None) -> Message:
    if entry is None:
        return _UNNAMED
    return Message("the provider's own catalog entry, {entry}", code="from_own_entry", entry=entry)


def _from_maker(entry: str | None) -> Message:
    return Message("the catalog entry of the model's maker, {entry}", code="from_makers_entry", entry=entry)
