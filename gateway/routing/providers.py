"""Reading providers and their keys from the database."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NotRequired, TypedDict

from gateway import store
from gateway.base.errors import NotFoundError
from gateway.routing import presets, refused_hints, targets
from gateway.routing.catalog import makers
from gateway.routing.catalog.models_dev import CatalogModel
from gateway.routing.targets import Key, Upstream
from gateway.store import vault
from models import Provider, ProviderKey

VAULT_PURPOSE = "upstream keys"


class PrivateSettings(TypedDict):
    """The settings that are stored encrypted, since they may hold credentials."""

    headers: dict[str, str]
    proxy: str | None
    cloud: NotRequired[dict[str, str]]


def find(name: str) -> Provider:
    if (provider := Provider.named(name)) is None:
        raise NotFoundError(
            "There is no provider named {name!r}.",
            code="no_such_provider",
            hint="`gateway provider list` shows them.",
            name=name.strip(),
        )
    return provider


def private_of(provider: Provider) -> PrivateSettings:
    if not provider.private:
        return {"headers": {}, "proxy": None}
    return json.loads(vault.decrypt(provider.private, VAULT_PURPOSE))


def load_upstreams() -> dict[int, Upstream]:
    """Every provider by its id, with its enabled keys decrypted."""
    keys: dict[int, list[Key]] = defaultdict(list)
    for key in store.dicts(ProviderKey.select().where(ProviderKey.enabled).order_by(ProviderKey.id)):
        keys[key["provider"]].append(Key(key["id"], vault.decrypt(key["secret"], VAULT_PURPOSE).decode(), key["hint"]))
    index = makers.load()
    return {row.id: as_upstream(row, keys[row.id], index) for row in list(Provider.select().order_by(Provider.id))}


def as_upstream(row: Provider, keys: Sequence[Key] = (), index: makers.Index | None = None) -> Upstream:
    private = private_of(row)
    routes = store.rows(
        f"SELECT {', '.join(CatalogModel._fields)} FROM catalog_routes WHERE provider_id = ?", (row.id,)
    )
    kept = store.rows("SELECT model, prices FROM kept_prices WHERE provider_id = ?", (row.id,))
    return Upstream(
        id=row.id,
        name=row.name,
        issuer=row.issuer,
        enabled=row.enabled,
        preset=presets.PRESETS.get(row.preset or presets.at_host(row.base_url) or ""),
        is_named_vendor=row.preset is not None,
        base_url=row.base_url,
        format=row.format,
        urls=json.loads(row.urls),
        stream_usage=row.stream_usage,
        timeouts=(row.connect_timeout or targets.CONNECT_SECONDS, row.idle_timeout or targets.IDLE_SECONDS),
        headers=private["headers"],
        proxy=private["proxy"],
        cloud=private.get("cloud", {}),
        prices=json.loads(row.prices),
        flags=json.loads(row.flags),
        keys=tuple(keys),
        listings={route[0]: CatalogModel(*route) for route in routes},
        catalog_entry=row.catalog_entry,
        first_byte_timeout=row.first_byte_timeout,
        body=row.body,
        makers=makers.load() if index is None else index,
        kept_prices={model: json.loads(prices) for model, prices in kept},
        chat_fallbacks=dict(store.rows("SELECT model, guessed FROM chat_fallbacks WHERE provider_id = ?", (row.id,))),
        refused_hints=refused_hints.by_target(row.id),
    )
