"""The cached copy of models.dev, and what it says of a model."""

import json
import re
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct

from gateway import store
from gateway.billing import money, prices
from gateway.inputs import InputError
from gateway.protocol.fields import EFFORTS, MAX_TOKENS
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.routing import presets

FILE_NAME = "catalog.json"
_KINDS = {"reranking": "rerank"}
_RESPONSES_SDKS = ("@ai-sdk/openai", "@ai-sdk/azure", "@ai-sdk/xai")
_PRICES = ("input", "output", "cache_read", "cache_write")
_PRESET_URLS = {preset.catalog_id: preset.url for preset in presets.PRESETS.values()}


class Entry(Struct, frozen=True):
    """Models stay unparsed until their entry is matched, which keeps reading the whole file cheap."""

    models: dict[str, Raw]
    name: str = ""
    npm: str = ""
    api: str | None = None


Catalog = dict[str, Entry]


def path() -> Path:
    return store.settings().data_dir / FILE_NAME


def parse(data: bytes) -> Catalog:
    """An entry of an unexpected shape is passed over. A file with no usable entry is an error."""
    try:
        listed = msgspec.json.decode(data, type=dict[str, Raw])
    except (ValueError, RecursionError) as error:
        raise InputError(f"That is not a models.dev catalog: {error}") from None
    catalog = {}
    for entry_id, raw in listed.items():
        try:
            entry = msgspec.json.decode(raw, type=Entry)
        except ValueError:
            continue
        if entry.models:
            # The big vendors' entries have no URL, since their SDKs know it.
            catalog[entry_id] = Entry(entry.models, entry.name, entry.npm, entry.api or _PRESET_URLS.get(entry_id))
    if not catalog:
        raise InputError("That is not a models.dev catalog: it lists no provider with models.")
    return catalog


def cached() -> Catalog:
    try:
        return parse(path().read_bytes())
    except (FileNotFoundError, InputError):
        return {}


def describe(entry: Entry, model_id: str) -> dict[str, Any] | None:
    """A model's kind, format, endpoint and facts, or None if its listing makes no sense."""
    try:
        model = json.loads(bytes(entry.models[model_id]), parse_float=Decimal)
        override = model.get("provider") or {}
        endpoint = override.get("api") or entry.api
        endpoint = endpoint.rstrip("/") if endpoint and "${" not in endpoint else None
        return {
            "kind": _KINDS.get(model.get("type"), str(model.get("type") or "chat")),
            "format": _format(override.get("npm") or entry.npm, override.get("shape"), endpoint),
            "endpoint": endpoint,
            "facts": json.dumps(_facts(model)),
        }
    except (AttributeError, TypeError, ValueError, KeyError, RecursionError):
        return None


def _format(npm: str, shape: str | None, endpoint: str | None) -> str:
    url_path = urlsplit(endpoint or "").path
    if "anthropic" in npm or re.search("/anthropic|/messages", url_path):
        return ANTHROPIC
    if not url_path.endswith("/openai") and (re.search("google|vertex", npm) or re.search("/google|/v1beta", url_path)):
        return GEMINI
    if shape:
        return RESPONSES if shape == "responses" else CHAT
    return RESPONSES if npm in _RESPONSES_SDKS or url_path.endswith("/responses") else CHAT


def _facts(model: dict[str, Any]) -> dict[str, Any]:
    limit = model.get("limit") or {}
    context, output = _tokens(limit.get("context")), _tokens(limit.get("output"))
    controls = {option["type"]: option for option in model.get("reasoning_options") or ()}
    efforts = [level for level in controls.get("effort", {}).get("values") or () if level in EFFORTS]
    budget, interleaved = controls.get("budget_tokens", {}), model.get("interleaved")
    inputs = (model.get("modalities") or {}).get("input")
    flags = {
        "context_window": context,
        # An output limit as large as the window is no limit that a request could use.
        "output_limit": output if output and output < (context or MAX_TOKENS) else None,
        "sampling": "never" if model.get("temperature") is False else None,
        "thinking": [] if model.get("reasoning") is False else None,
        "efforts": efforts or None,
        "min_budget": _tokens(budget.get("min")),
        "max_budget": _tokens(budget.get("max")),
        "reasoning_field": "reasoning_content" if interleaved == {"field": "reasoning_content"} else None,
        "inputs": _inputs(inputs) if inputs else None,
    }
    modes = (model.get("experimental") or {}).get("modes") or {}
    return {
        "flags": {name: value for name, value in flags.items() if value is not None},
        "controls": list(controls),
        "prices": _sheet(model.get("cost") or {}),
        "modes": {name: _sheet(mode.get("cost") or {}) for name, mode in modes.items()},
    }


def _inputs(listed: list[str]) -> list[str]:
    kinds: list[str] = [kind for kind in ("image", "pdf", "audio", "video") if kind in listed]
    return [*kinds, "file"] if "pdf" in kinds else kinds


def _tokens(value: Any) -> int | None:
    return value if type(value) is int and 0 < value <= MAX_TOKENS else None


def _sheet(cost: dict[str, Any]) -> dict[str, Any]:
    """A price of zero means a free trial or a subscription, and is not one to sell at."""
    sheet: dict[str, Any] = {name: price for name in _PRICES if (price := _price(cost.get(name)))}
    if "input" not in sheet:
        return {}
    tiers = [
        {"above": size, **tier_sheet}
        for tier in cost.get("tiers") or ()
        if (size := _tokens((tier.get("tier") or {}).get("size"))) and "output" in (tier_sheet := _sheet(tier))
    ]
    return sheet | ({"tiers": sorted(tiers, key=lambda tier: tier["above"])} if tiers else {})


def _price(value: Any) -> str | None:
    try:
        nanos = round(Decimal(value) * money.NANO) if type(value) in (int, Decimal) else 0
    except (InvalidOperation, ArithmeticError):
        return None
    return money.show(nanos) if 0 < nanos <= prices.MAX_PRICE_DOLLARS * money.NANO else None
