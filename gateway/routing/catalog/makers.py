"""What the catalog says of a model's name wherever it is hosted: its maker's prices and limits, its kind and format.

This serves providers whose own entry lacks a model. It is stored, so no request reads the catalog.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from gateway import store
from gateway.protocol.types import CHAT
from gateway.routing.catalog import models_dev
from gateway.routing.catalog.models_dev import Catalog, CatalogModel

Index = Mapping[str, CatalogModel]  # by `key`. A model with no `entry` has no known maker, and so no facts
COLUMNS = ("name", "model", "kind", "format", "facts", "entry")
# The entries whose own models have these names, for models that the catalog gives no canonical id.
_FAMILIES = {
    "openai": r"gpt-|o\d|codex|chatgpt-|text-embedding-|whisper-|tts-|dall-e",
    "anthropic": r"claude-",
    "google": r"gemini-|gemma-",
    "deepseek": r"deepseek-",
    "moonshotai": r"kimi-",
    "zhipuai": r"glm-",
    "zai": r"glm-",
    "alibaba": r"qwen|qwq|qvq",
    "xai": r"grok-",
    "mistral": r"(open-)?\w+[sx]tral-",
    "minimax": r"minimax-",
    "xiaomi": r"mimo-",
}


class _Identity(Struct):
    canonical_model_id: str | None = None  # MAKER/MODEL


def key(model: str) -> str:
    """The form in which hosts' spellings of one model agree, such as `anthropic/claude-4.5` and `Claude-4-5`."""
    return model.rpartition("/")[2].casefold().replace(".", "-")


def find(index: Index, model: str, *, strictly: bool = False) -> CatalogModel | None:
    """Find a model by its name at any host.

    With `strictly`, only the maker's name may come before the model's: at some hosts a prefix buys a costlier tier.
    """
    found, prefix = index.get(key(model)), model.rpartition("/")[0].casefold()
    return None if found and strictly and prefix not in ("", "models", found.entry) else found


def load() -> Index:
    return {
        name: CatalogModel(model, kind, wire_format, None, facts, entry, host_matched=False)
        for name, model, kind, wire_format, facts, entry in store.rows(
            f"SELECT {', '.join(COLUMNS)} FROM catalog_names"
        )
    }


def rows(entries: Catalog) -> set[tuple[str | None, ...]]:
    """The index of a catalog, as rows of `COLUMNS`."""
    index: dict[str, CatalogModel] = {}
    for entry_id, model in _made(entries):
        if key(model) not in index and (found := models_dev.describe(entries[entry_id], model)):
            index[key(model)] = found._replace(entry=entry_id)
    opinions: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for entry in entries.values():
        for model in entry.models:
            if key(model) not in index and (opinion := models_dev.kind_and_format(entry, model)):
                opinions[key(model)][opinion] += 1
    for name, counts in opinions.items():
        kind, wire_format = max(counts, key=lambda opinion: (counts[opinion], opinion[1] == CHAT))
        if (kind, wire_format) != ("chat", CHAT):  # which is what any unknown name is taken for
            index[name] = CatalogModel(name, kind, wire_format, None, "{}")
    return {(name, one.model, one.kind, one.format, one.facts, one.entry) for name, one in index.items()}


def _made(entries: Catalog) -> Iterator[tuple[str, str]]:
    """Each entry's id with each model that it makes itself, as opposed to those that it resells."""
    canonical = {
        (entry_id, model): _canonical_id(raw)
        for entry_id, entry in entries.items()
        for model, raw in entry.models.items()
    }
    originals = set(canonical.values())
    for (entry_id, model), original in canonical.items():
        if original:
            is_maker = original.partition("/")[0] == entry_id
        else:
            family = _FAMILIES.get(entry_id)
            is_maker = f"{entry_id}/{model}" in originals or bool(family and re.match(family, model.lower()))
        if is_maker:
            yield entry_id, model


def _canonical_id(model: msgspec.Raw) -> str | None:
    try:
        return msgspec.json.decode(model, type=_Identity).canonical_model_id
    except (ValueError, RecursionError):
        return None
