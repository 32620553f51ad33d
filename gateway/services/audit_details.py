"""The details of an audit entry for a provider or a model: the settings that differ after the change.

A form sends every field and a command only a few, so what was sent would describe one change in several ways.
"""

import json
from collections.abc import Mapping

from gateway.billing.pricing import price_config
from gateway.routing import flags
from models import MappingTarget, Provider

Settings = dict[str, object]


def difference(before: Mapping[str, object], after: Mapping[str, object]) -> Settings:
    changed = (name for name in {**after, **before} if before.get(name) != after.get(name))
    return {name: "none" if after.get(name) is None else after[name] for name in changed}


def prices_and_flags(row: Provider | MappingTarget) -> Settings:
    """Under the names of the command's options."""
    prices = price_config.as_typed(json.loads(row.prices))
    other_flags = json.loads(row.flags)
    limits = {name: other_flags.pop(name, None) for name in flags.LIMITS}
    named = {f"{name}_price" if name in price_config.NAMES else name: text for name, text in prices.items()}
    return {**limits, **named, "flags": sorted(flags.as_pairs(other_flags)) or None}
