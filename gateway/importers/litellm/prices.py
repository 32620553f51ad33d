"""LiteLLM's prices, which are in dollars for one token."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from gateway.base.errors import InputError
from gateway.billing.pricing import units
from gateway.billing.pricing.price_config import PriceChange
from gateway.importers import databases
from gateway.importers.site import NotCarriedError, exact_prices

Fields = Mapping[str, Any]
_UNITS = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_long",
    "input_cost_per_audio_token": "input_audio",
    "output_cost_per_audio_token": "output_audio",
    "input_cost_per_image_token": "input_image",
    "output_cost_per_image_token": "output_image",
    "output_cost_per_reasoning_token": "reasoning",
    "input_cost_per_request": "request",
    "input_cost_per_query": "request",
}
_UNITS_BY_KIND = {
    "image": {"input_cost_per_image": "image", "output_cost_per_image": "image"},
    "speech": {"input_cost_per_character": "character"},
    "transcription": {"input_cost_per_second": "minute"},
}
_FIELD = re.compile(r"(.*?)(?:_above_(\d{1,5})k_tokens)?")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", re.ASCII)
# Prices of what a metered account cannot order here until the operator prices it.
_OPTIONAL = re.compile(r".*_(batches|priority|flex)|search_context_cost_per_query|(file_search|code_interpreter)_.*")


def is_price(name: str) -> bool:
    return "_cost" in name


def read_map(path: Path) -> Mapping[str, Fields]:
    """LiteLLM's bundled list of prices, by model."""
    try:
        found = json.loads(databases.read_file(path))
    except (ValueError, RecursionError):
        found = None
    entries = {name: one for name, one in found.items() if isinstance(one, dict)} if isinstance(found, dict) else {}
    if not any("input_cost_per_token" in entry for entry in entries.values()):
        raise InputError(
            "{path} is not LiteLLM's model_prices_and_context_window.json.", code="import_bad_price_map", path=str(path)
        )
    return entries


def of(given: Fields, listed: Fields, kind: str) -> PriceChange | None:
    """The file's prices over those of LiteLLM's map. None if there are neither."""
    own, mapped = (
        {name: value for name, value in one.items() if is_price(name) and value is not None} for one in (given, listed)
    )
    if "input_cost_per_token" in own:  # the map's tiers and cache prices belong with its own input price
        mapped = {name: value for name, value in mapped.items() if name == "output_cost_per_token"}
    known = _UNITS | _UNITS_BY_KIND.get(kind, {})
    tiers: dict[int, dict[str, Fraction]] = defaultdict(dict)
    for name, value in (mapped | own).items():
        field = _FIELD.fullmatch(name)
        if field and field[1] in known:
            tiers[int(field[2] or 0) * 1000][known[field[1]]] = _dollars(name, value) * units.per(known[field[1]])
        elif name in own and value and not _OPTIONAL.fullmatch(name):
            raise NotCarriedError(f"it has a price that cannot be set here, {name}")
    if not tiers:
        return None
    base = tiers.pop(0, {})
    if missing := [
        unit for unit in units.needed_for(kind) if unit not in base and not base.keys() & {"request", "input"}
    ]:
        raise NotCarriedError(f"it has some prices, but none for {missing[0]}")
    prices = exact_prices(base, {above: base | tier for above, tier in tiers.items()})
    # What the file leaves open came from LiteLLM's map, for which the catalog stands in.
    return replace(prices, catalog_prices=True, markup=0) if kind == "chat" and "output" not in base else prices


def _dollars(name: str, value: Any) -> Fraction:
    if not _NUMBER.fullmatch(text := str(value)) or len(text) > 60:
        raise NotCarriedError(f"its {name} is not a number of dollars")
    return Fraction(text)
