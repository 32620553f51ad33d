"""A provider's or a target's prices and flags, as an audit entry names them."""

import json

from gateway.billing.pricing import price_config
from gateway.routing import flags
from models import MappingTarget, Provider

Settings = dict[str, object]


def prices_and_flags(row: Provider | MappingTarget) -> Settings:
    """A row's prices and flags, under the names of the command's options."""
    prices = price_config.as_typed(json.loads(row.prices))
    other_flags = json.loads(row.flags)
    limits = {name: other_flags.pop(name, None) for name in flags.LIMITS}
    named = {f"{name}_price" if name in price_config.NAMES else name: text for name, text in prices.items()}
    return {**limits, **named, "flags": sorted(flags.as_pairs(other_flags)) or None}
