"""Providers and their keys: what the operator sets, and how a worker loads it."""

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Mapping as Changes
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.billing.pricing import prices
from gateway.protocol.types import FORMATS
from gateway.routing import flags, presets, targets
from gateway.routing.catalog import matching
from gateway.routing.catalog.models_dev import Listing
from gateway.routing.targets import Key, Upstream
from gateway.store import vault
from models import KeyRest, Mapping, MappingTarget, PrefixRule, Provider, ProviderKey

STREAM_USAGE = ("auto", "on", "off")
_PURPOSE = "upstream keys"
_HEADER = re.compile(r"([A-Za-z0-9!#$%&'*+.^_`|~-]+)\s*[:=]\s*([ -~]*)")
# What else a file of keys holds: comments, and the names of variables.
_AROUND_KEYS = re.compile(r"(?m)(^|[ \t])#+[ \t].*|^[ \t]*(export )?[A-Z][A-Z0-9_]*(KEY|TOKEN)S?[0-9_]*=(?=[^=\s])")
_OUR_HEADERS = ("host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Settings as they were typed. None leaves one as it is; an empty value clears it."""

    rename: str | None = None
    enabled: bool | None = None
    preset: str | None = None
    base_url: str | None = None
    format: str | None = None
    urls: Sequence[str] = ()  # FORMAT=URL
    stream_usage: str | None = None
    connect_timeout: float | None = None
    idle_timeout: float | None = None
    headers: Sequence[str] = field(default=(), repr=False)  # "Name: value"
    proxy: str | None = field(default=None, repr=False)
    prices: Changes[str, str | None] = field(default_factory=dict)
    flags: Sequence[str] = ()  # NAME=VALUE
    catalog_pin: str | None = None


def find(name: str) -> Provider:
    provider = Provider.get_or_none(Provider.folded == inputs.fold(name))
    if provider is None:
        raise NotFoundError(f"There is no provider named {name.strip()!r}. `gateway provider list` shows them.")
    return provider


def add(name: str, keys: Sequence[str], options: Options) -> Provider:
    name = inputs.name(name)
    known = presets.named(name)
    preset = _preset(options.preset) if options.preset is not None else known
    if not (options.base_url or preset):
        raise InputError(
            f"{name!r} is not a known vendor, so it needs a base URL. Known: {', '.join(presets.PRESETS)}."
        )

    def job() -> Provider:
        _refuse_taken(name)
        provider = Provider(name=name, folded=inputs.fold(name), issuer=secrets.token_hex(4), preset=preset)
        _apply(provider, replace(options, base_url=options.base_url or ""))
        provider.save()
        _add_keys(provider, keys)
        for prefix in presets.PRESETS[known].prefixes if known else ():
            PrefixRule.insert(prefix=prefix, provider=provider.folded).on_conflict_ignore().execute()
        return provider

    return matching.configure(job)


def update(name: str, options: Options, keys: Sequence[str] = ()) -> Provider:
    """Any `keys` replace those that the provider has."""

    def job() -> Provider:
        provider = find(name)
        _apply(provider, options)
        provider.save()
        if keys:
            ProviderKey.delete().where(ProviderKey.provider == provider).execute()
            _add_keys(provider, keys)
        _wake(ProviderKey.provider == provider)  # the change may be the cure
        return provider

    return matching.configure(job)


def remove(name: str) -> None:
    def job() -> None:
        provider = find(name)
        users = Mapping.select().join(MappingTarget).where(MappingTarget.provider == provider)
        if names := [mapping.name for mapping in users.distinct().limit(5)]:
            raise InputError(f"{provider.name} still serves {', '.join(names)}. Remove those, or disable the provider.")
        provider.delete_instance()

    store.configure(job)


def add_keys(name: str, keys: Sequence[str]) -> int:
    """Returns how many were new."""
    return store.configure(lambda: _add_keys(find(name), keys))


def enable_key(name: str, key_id: int, enabled: bool) -> None:
    def job() -> None:
        ProviderKey.update(enabled=enabled).where(ProviderKey.id == _key(name, key_id).id).execute()
        _wake(ProviderKey.id == key_id)

    store.configure(job)


def remove_key(name: str, key_id: int) -> None:
    store.configure(lambda: _key(name, key_id).delete_instance())


def private_of(provider: Provider) -> dict[str, Any]:
    return json.loads(vault.decrypt(provider.private, _PURPOSE)) if provider.private else {"headers": {}, "proxy": None}


def load_upstreams() -> dict[int, Upstream]:
    keys: dict[int, list[Key]] = defaultdict(list)
    for key in store.dicts(ProviderKey.select().where(ProviderKey.enabled).order_by(ProviderKey.id)):
        keys[key["provider"]].append(Key(key["id"], vault.decrypt(key["secret"], _PURPOSE).decode(), key["hint"]))
    return {row.id: as_upstream(row, keys[row.id]) for row in list(Provider.select().order_by(Provider.id))}


def as_upstream(row: Provider, keys: Sequence[Key] = ()) -> Upstream:
    private = private_of(row)
    routes = store.rows(f"SELECT {', '.join(Listing._fields)} FROM catalog_routes WHERE provider_id = ?", (row.id,))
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
        prices=json.loads(row.prices),
        flags=json.loads(row.flags),
        keys=tuple(keys),
        listings={route[0]: Listing(*route) for route in routes},
        catalog_entry=row.catalog_entry,
    )


def _apply(provider: Provider, options: Options) -> None:
    if options.rename is not None:
        folded = inputs.fold(options.rename)
        if folded != provider.folded:
            _refuse_taken(options.rename)
            PrefixRule.delete().where(PrefixRule.provider == folded).execute()
            PrefixRule.update(provider=folded).where(PrefixRule.provider == provider.folded).execute()
        provider.name, provider.folded = inputs.name(options.rename), folded
    if options.enabled is not None:
        provider.enabled = options.enabled
    if options.preset is not None:
        provider.preset, provider.catalog_why = _preset(options.preset), None
    if options.base_url is not None:
        url = options.base_url.strip() or (presets.PRESETS[provider.preset].url if provider.preset else "")
        provider.base_url, provider.catalog_why = _endpoint(url), None  # to be matched afresh
    if options.format is not None:
        provider.format = inputs.choice(options.format or "auto", ("auto", *FORMATS), "format")
    if options.stream_usage is not None:
        provider.stream_usage = inputs.choice(options.stream_usage, STREAM_USAGE, "stream usage setting")
    for name in ("connect_timeout", "idle_timeout"):
        if (seconds := getattr(options, name)) is not None:
            if not 0 <= seconds <= 86_400:
                raise InputError("A timeout must be from 0 (the default) to 86400 seconds.")
            setattr(provider, name, seconds or None)
    if options.catalog_pin not in (None, provider.catalog_pin):
        provider.catalog_pin = matching.known_entry(pin) if (pin := (options.catalog_pin or "").strip()) else None
    urls = json.loads(provider.urls)
    for pair in options.urls:
        wire_format, equals, url = pair.partition("=")
        if not equals:
            raise InputError("A format's URL is written FORMAT=URL. For every format, set the base URL.")
        urls[inputs.choice(wire_format, FORMATS, "format in FORMAT=URL")] = _endpoint(url) if url.strip() else None
    provider.urls = json.dumps({wire_format: url for wire_format, url in urls.items() if url})
    provider.prices = prices.edit(provider.prices, options.prices)
    provider.flags = flags.edit(provider.flags, options.flags)
    if options.headers or options.proxy is not None:
        provider.private = vault.encrypt(json.dumps(_edit_private(private_of(provider), options)).encode(), _PURPOSE)


def _edit_private(private: dict[str, Any], options: Options) -> dict[str, Any]:
    """Headers and the proxy's URL may hold credentials, so they are stored encrypted and never echoed."""
    for line in filter(str.strip, "\n".join(options.headers).splitlines()):
        found = _HEADER.fullmatch(line.strip())
        if not found or found[1].lower() in _OUR_HEADERS:
            raise InputError(f"A header must be `Name: value` in ASCII, and none of {', '.join(_OUR_HEADERS)}.")
        private["headers"][found[1].lower()] = found[2]
    private["headers"] = {name: value for name, value in private["headers"].items() if value}
    if options.proxy is not None:
        private["proxy"] = inputs.url(options.proxy, "proxy") if options.proxy.strip() else None
    return private


def _endpoint(text: str) -> str:
    url = inputs.url(text, "base URL")
    if re.search(r"^\w+://[^/]*@|[?&](api[-_]?)?key=", url, re.IGNORECASE):
        raise InputError("The URL holds a key or password. Leave it out, and give it as the provider's key.")
    return url


def _preset(name: str) -> str | None:
    preset = presets.named(name)
    if name.strip() and not preset:
        raise InputError(f"The preset must be one of {', '.join(presets.PRESETS)}.")
    return preset


def _add_keys(provider: Provider, pasted: Sequence[str]) -> int:
    given = inputs.secrets([_AROUND_KEYS.sub("", text) for text in pasted])
    if not given:
        raise InputError("A provider needs a key. If its server takes none, give any word.")
    stored = ProviderKey.select().where(ProviderKey.provider == provider)
    known = {vault.decrypt(key.secret, _PURPOSE).decode() for key in stored}
    new = [secret for secret in given if secret not in known]
    for secret in new:
        hint = f"...{secret[-4:]}" if len(secret) >= 20 else "..."
        ProviderKey.create(provider=provider, secret=vault.encrypt(secret.encode(), _PURPOSE), hint=hint)
    # A new key can get the id of a removed one, whose rest the workers still remember.
    store.execute("UPDATE versions SET health = health + 1")
    return len(new)


def _key(name: str, key_id: int) -> ProviderKey:
    key = ProviderKey.get_or_none(ProviderKey.id == key_id, ProviderKey.provider == find(name))
    if key is None:
        raise NotFoundError(f"{name.strip()} has no key {key_id}. `gateway provider show` lists their ids.")
    return key


def _wake(which_keys: Any) -> None:
    KeyRest.delete().where(KeyRest.key.in_(ProviderKey.select(ProviderKey.id).where(which_keys))).execute()
    store.execute("UPDATE versions SET health = health + 1")


def _refuse_taken(name: str) -> None:
    if Provider.select().where(Provider.folded == inputs.fold(name)).exists():
        raise InputError(f"A provider named {name.strip()!r} already exists. Change it with `gateway provider set`.")
