"""Reading this machine's copy of the models.dev catalog: each model's format, endpoint, limits and prices."""

import json
import re
from decimal import Decimal, InvalidOperation
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.pricing import price_config
from gateway.billing.pricing.price_config import CatalogPrices, PriceConfig
from gateway.protocol.fields import EFFORTS, MAX_TOKENS
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.routing import kinds, presets
from gateway.routing.flags import Flags
from gateway.upstreams import urls

FILE_NAME = "catalog.json"
_KINDS = {"reranking": "rerank"}
_MALFORMED = (AttributeError, TypeError, ValueError, KeyError, ArithmeticError, RecursionError, InputError)
_RESPONSES_SDKS = ("@ai-sdk/openai", "@ai-sdk/azure", "@ai-sdk/xai")
_PRICES = ("input", "output", "cache_read", "cache_write", "reasoning", "input_audio", "output_audio")
# These entries have no URL, since their SDKs know it.
_SDK_URLS = {
    **{preset.catalog_id: preset.url for preset in presets.PRESETS.values() if preset.catalog_id},
    "aihubmix": "https://aihubmix.com/v1",
    "cerebras": "https://api.cerebras.ai/v1",
    "cohere": "https://api.cohere.ai/compatibility/v1",
    "deepinfra": "https://api.deepinfra.com/v1/openai",
    "perplexity": "https://api.perplexity.ai",
    "togetherai": "https://api.together.xyz/v1",
    "venice": "https://api.venice.ai/api/v1",
    "vercel": "https://ai-gateway.vercel.sh/v1",
}


class ModelDetails(CatalogPrices, total=False):
    """A catalog model's limits, abilities and prices. It is empty for a model that the catalog lacks."""

    flags: Flags
    controls: list[str]  # the ways in which its reasoning can be set; "none" if it is known that there is none
    priced_by: str  # another of the provider's own entries, if the one that lists the model has no price for it


class CatalogModel(NamedTuple):
    """What the catalog says of one model at one provider."""

    model: str
    kind: str
    format: str
    endpoint: str | None
    facts: str  # ModelDetails as JSON, parsed only for the models that are used
    entry: str | None = None
    host_matched: bool = True  # its endpoint is on the provider's host, and the base URL's path leads there
    entry_rank: int = 0  # 0 for the entry that fits the provider best

    def details(self) -> ModelDetails:
        return json.loads(self.facts)


class Entry(Struct, dict=True):
    """One provider in the catalog. Its models stay unparsed until it is matched, so reading the file is cheap."""

    models: dict[str, Raw]
    name: str | None = None
    npm: str | None = None
    api: str | None = None

    @cached_property
    def origin(self) -> object:
        return urls.origin(self.api or "")

    @cached_property
    def routes(self) -> list[CatalogModel]:
        return [found for model in self.models if (found := describe(self, model))]


Catalog = dict[str, Entry]


def path() -> Path:
    return store.settings().data_dir / FILE_NAME


def parse(data: bytes) -> Catalog:
    """Read a catalog file. An entry of an unexpected shape is passed over. A file with no usable entry is an error."""
    try:
        listed = msgspec.json.decode(data, type=dict[str, Raw])
    except (ValueError, RecursionError) as error:
        raise not_a_catalog(error) from None
    catalog = {}
    for entry_id, raw in listed.items():
        try:
            entry = msgspec.json.decode(raw, type=Entry)
        except (ValueError, RecursionError):
            continue
        if entry.models and entry_id.isprintable():
            catalog[entry_id] = Entry(entry.models, entry.name or "", entry.npm, entry.api or _SDK_URLS.get(entry_id))
    if not any(describe(entry, model) for entry in catalog.values() for model in entry.models):
        raise InputError("That is not a models.dev catalog: it lists no provider with models.", code="catalog_empty")
    return catalog


def not_a_catalog(cause: Exception) -> InputError:
    return InputError("That is not a models.dev catalog: {reason}", code="catalog_unreadable", reason=str(cause))


def cached() -> Catalog:
    """This machine's copy. It is empty if the file is missing or damaged."""
    try:
        return parse(path().read_bytes())
    except (OSError, InputError):
        return {}


def fetched_at() -> float:
    """When this machine's copy was saved, or 0 if it has none."""
    return path().stat().st_mtime if path().exists() else 0


def describe(entry: Entry, model_id: str) -> CatalogModel | None:
    """What an entry says of one model, or None if that is malformed."""
    try:
        model = json.loads(bytes(entry.models[model_id]), parse_float=Decimal)
        return CatalogModel(inputs.name(model_id), *_route(entry, model), json.dumps(_details(model)))
    except _MALFORMED:
        return None


def kind_and_format(entry: Entry, model_id: str) -> tuple[str, str] | None:
    """A model's kind and format, as `describe` would give them but much faster."""
    try:
        inputs.name(model_id)
        return _route(entry, msgspec.json.decode(entry.models[model_id]))[:2]
    except _MALFORMED:
        return None


def _route(entry: Entry, model: dict[str, Any]) -> tuple[str, str, str | None]:
    """A model's kind, format and endpoint."""
    override = model.get("provider") or {}
    endpoint = _endpoint(override.get("api") or entry.api or "")
    kind = inputs.name(model.get("type") or _untyped_kind(model))
    return (
        _KINDS.get(kind, kind),
        _format(override.get("npm") or entry.npm or "", override.get("shape"), endpoint),
        endpoint,
    )


def _untyped_kind(model: dict[str, Any]) -> str:
    """Chat, unless the model reads or writes no text."""
    sides = model.get("modalities") or {}
    if all("text" in (sides.get(side) or ("text",)) for side in ("input", "output")):
        return "chat"
    named = kinds.guess_kind(None, str(model.get("id")))
    return "media" if named == "chat" else named


@lru_cache(maxsize=1024)
def _endpoint(api: str) -> str | None:
    """The URL, or None if it is invalid or has placeholders that only the operator can fill."""
    try:
        return None if "${" in api else inputs.url(api)
    except InputError:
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


def _details(model: dict[str, Any]) -> ModelDetails:
    limit = model.get("limit") or {}
    context, output = _tokens(limit.get("context")), _tokens(limit.get("output"))
    controls = {option["type"]: option for option in model.get("reasoning_options") or ()}
    efforts = [level for level in controls.get("effort", {}).get("values") or () if level in EFFORTS]
    budget, interleaved = controls.get("budget_tokens", {}), model.get("interleaved")
    accepted = (model.get("modalities") or {}).get("input")
    flags: dict[str, Any] = {
        "context_window": context,
        # An output limit as large as the window is no limit that a request could use.
        "output_limit": output if output and output < (context or MAX_TOKENS) else None,
        "sampling": "never" if model.get("temperature") is False else None,
        "thinking": [] if model.get("reasoning") is False else None,
        "efforts": efforts or None,
        "min_budget": _tokens(budget.get("min")),
        "max_budget": _tokens(budget.get("max")),
        "reasoning_field": "reasoning_content" if interleaved == {"field": "reasoning_content"} else None,
        "inputs": _inputs(accepted) if accepted else None,
    }
    modes = (model.get("experimental") or {}).get("modes") or {}
    return {
        "flags": {name: value for name, value in flags.items() if value is not None},
        "controls": ["none"] if model.get("reasoning") and model.get("reasoning_options") == [] else list(controls),
        "prices": _price_config(model.get("cost") or {}),
        "modes": {name: _price_config(mode.get("cost") or {}) for name, mode in modes.items()},
    }


def _inputs(listed: list[str]) -> list[str]:
    kinds: list[str] = [kind for kind in ("image", "pdf", "audio", "video") if kind in listed]
    return [*kinds, "file"] if "pdf" in kinds else kinds


def _tokens(value: Any) -> int | None:
    number = _number(value)
    return int(number) if 1 <= number <= MAX_TOKENS else None


def _number(value: Any) -> Decimal:
    """A file that has been through other tools may hold `8000.0` or `"1.5"`. What is no number counts as 0."""
    try:
        number = Decimal(value) if type(value) in (int, Decimal, str) else Decimal(0)
    except InvalidOperation:
        return Decimal(0)
    return number if number.is_finite() else Decimal(0)


def _price_config(cost: dict[str, Any]) -> PriceConfig:
    """A model's prices. A zero is left out: it stands for a free trial or a subscription, not a price to sell at."""
    config = price_config.of_units({name: price for name in _PRICES if (price := _price(cost.get(name)))})
    if "input" not in config:
        return {}
    tiers: list[PriceConfig] = [
        {"above": size, **tier_prices}
        for tier in cost.get("tiers") or ()
        if (size := _tokens((tier.get("tier") or {}).get("size"))) and "output" in (tier_prices := _price_config(tier))
    ]
    if tiers:
        config["tiers"] = sorted(tiers, key=lambda tier: tier["above"])
    return config


def _price(value: Any) -> str | None:
    number = _number(value)
    nanos = round(number * money.NANO) if 0 < number <= price_config.MAX_PRICE_DOLLARS else 0
    return money.show(nanos) if nanos else None
