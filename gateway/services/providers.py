"""Adding, changing and removing providers and their keys."""

import ipaddress
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from msgspec import UNSET, UnsetType
from peewee import fn

import models as tables
from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.base.messages import term
from gateway.billing.pricing import price_config
from gateway.billing.pricing.price_config import PriceChange
from gateway.protocol import body_patch
from gateway.protocol.types import UPSTREAM_FORMATS
from gateway.protocol.wire import Json
from gateway.routing import flags, health, presets, providers
from gateway.routing.catalog import matching
from gateway.routing.flags import FlagChange
from gateway.services import actors, audit_details, cloud_settings
from gateway.services.actors import Actor
from gateway.services.audit_details import Settings
from gateway.store import vault
from gateway.upstreams import proxies
from gateway.upstreams.cloud import TERMS, Cloud
from models import Breaker, ChatFallback, KeptPrice, MappingTarget, PrefixRule, Provider, ProviderKey, RefusedHint

STREAM_USAGE = ("auto", "on", "off")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[ -~]*")
_RESERVED_HEADERS = ("host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection")
_NO_KEY = "no key"  # the hint of the empty key that stands for a server that takes none
_TIMEOUTS = ("connect_timeout", "idle_timeout", "first_byte_timeout")
_AUDITED = ("enabled", "preset", "format", "stream_usage", *_TIMEOUTS, "catalog_pin")


@dataclass(frozen=True, kw_only=True)
class ProviderChange:
    """A provider's settings. What is UNSET or not named stays as it is, and None clears."""

    rename: str | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET
    keys: Sequence[str] | UnsetType = field(default=UNSET, repr=False)  # they replace those that it has
    preset: str | UnsetType | None = UNSET
    base_url: str | UnsetType | None = UNSET  # None is the preset's
    region: str | UnsetType | None = UNSET  # these five are a cloud's
    project: str | UnsetType | None = UNSET
    tenant: str | UnsetType | None = UNSET
    api_version: str | UnsetType | None = UNSET
    token_url: str | UnsetType | None = UNSET
    format: str | UnsetType | None = UNSET
    urls: Mapping[str, str | None] = field(default_factory=dict)  # by format
    stream_usage: str | UnsetType = UNSET
    connect_timeout: float | UnsetType | None = UNSET
    idle_timeout: float | UnsetType | None = UNSET
    first_byte_timeout: float | UnsetType | None = UNSET
    headers: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    proxy: str | UnsetType | None = field(default=UNSET, repr=False)
    prices: PriceChange = field(default_factory=PriceChange)
    flags: FlagChange = field(default_factory=dict)
    catalog_pin: str | UnsetType | None = UNSET
    body: Json | UnsetType | None = field(default=UNSET, repr=False)  # a merge patch
    forget_formats: bool = False  # guess again for the models that fell back to Chat
    forget_prices: bool = False  # those that an upgrade kept


def add(actor: Actor, name: str, settings: ProviderChange) -> Provider:
    """Add a provider with its keys. A known vendor's name brings that vendor's URL and prefix rules."""
    name = inputs.name(name)
    known = presets.named(name)
    base_url = None if settings.base_url is UNSET else settings.base_url
    if settings.preset is UNSET:
        typed_url = _checked_url(base_url) if base_url else ""
        preset = cloud_settings.implied_preset(known, typed_url, any(_cloud_change(settings).values()))
    else:
        preset = _known_preset(settings.preset)
    if not (base_url or preset):
        raise InputError(
            "{name!r} is not a known vendor, so it needs a base URL. Known: {known}.",
            code="base_url_needed",
            name=name,
            known=", ".join(presets.PRESETS),
        )
    keys = () if settings.keys is UNSET else settings.keys

    def job() -> Provider:
        _refuse_taken(name)
        provider = Provider(name=name, folded=inputs.fold(name), issuer=secrets.token_hex(4))
        details = apply_change(provider, replace(settings, preset=preset, base_url=base_url, keys=keys))
        for prefix in presets.PRESETS[known].prefixes if known else ():
            PrefixRule.insert(prefix=prefix, provider=provider.folded).on_conflict_ignore().execute()
        actors.record(actor, "provider add", provider.name, details)
        return provider

    return matching.configure(job)


def update(actor: Actor, name: str, change: ProviderChange) -> Provider:
    def job() -> Provider:
        provider = providers.find(name)
        actors.record(actor, "provider set", provider.name, apply_change(provider, change))
        return provider

    return matching.configure(job)


def remove(actor: Actor, name: str) -> None:
    """Remove a provider that no model uses."""

    def job() -> None:
        provider = providers.find(name)
        served = tables.Mapping.select().join(MappingTarget).where(MappingTarget.provider == provider)
        if names := [model.name for model in served.distinct().limit(5)]:
            raise InputError(
                "{name} still serves {models}. Remove those, or disable the provider.",
                code="provider_in_use",
                name=provider.name,
                models=", ".join(names),
            )
        provider.delete_instance()
        actors.record(actor, "provider remove", provider.name)

    store.configure(job)


def add_keys(actor: Actor, name: str, keys: Sequence[str]) -> int:
    """Add keys to a provider's pool. Returns how many were new."""

    def job() -> int:
        provider = providers.find(name)
        count = store_keys(provider, keys)
        actors.record(actor, "provider key add", provider.name, {"count": count})
        return count

    return store.configure(job)


def enable_key(actor: Actor, name: str, key_id: int, enabled: bool) -> None:
    """Enable or disable one key. Either ends its cooldowns."""

    def job() -> None:
        provider = providers.find(name)
        ProviderKey.update(enabled=enabled).where(ProviderKey.id == _find_key(provider, key_id).id).execute()
        health.end_cooldowns(ProviderKey.id == key_id)
        actors.record(actor, "provider key set", provider.name, {"key_id": key_id, "enabled": enabled})

    store.configure(job)


def remove_key(actor: Actor, name: str, key_id: int) -> None:
    def job() -> None:
        provider = providers.find(name)
        _find_key(provider, key_id).delete_instance()
        actors.record(actor, "provider key remove", provider.name, {"key_id": key_id})

    store.configure(job)


def forget_hints(actor: Actor, name: str, model: str | None = None, hint: str | None = None) -> int:
    """Forget the hints that a provider has refused, or those of one model or name, so that they are sent again.

    Returns how many there were.
    """
    given = {"model": (model or "").strip(), "hint": (hint or "").strip()}
    chosen = {column: value for column, value in given.items() if value}

    def job() -> int:
        provider = providers.find(name)
        matches = [fn.LOWER(getattr(RefusedHint, column)) == fn.LOWER(value) for column, value in chosen.items()]
        count: int = RefusedHint.delete().where(RefusedHint.provider == provider, *matches).execute()
        if chosen and not count:
            raise NotFoundError(
                "No such hint is remembered for {name}.",
                code="no_such_refused_hint",
                hint="`gateway provider hint list` shows them.",
                name=provider.name,
            )
        actors.record(actor, "provider hint clear", provider.name, {**chosen, "count": count})
        return count

    return store.configure(job)


def apply_change(provider: Provider, change: ProviderChange) -> Settings:
    """Check and save a change, inside a service's `matching.configure`. Returns the details for its audit entry."""
    before, private_before, is_new = _audited(provider), _private(provider), provider.id is None
    if change.rename is not UNSET:
        _rename(provider, change.rename)
    cloud_before = presets.cloud_of(provider.preset)
    _set_endpoints(provider, change)
    _set_behaviour(provider, change)
    _set_secrets(provider, change)
    provider.save()
    if change.keys is UNSET:
        cloud_settings.refuse_exposing(cloud_before, presets.cloud_of(provider.preset), _secrets(provider))
    else:
        ProviderKey.delete().where(ProviderKey.provider == provider).execute()
        # Only a new provider goes without, so that an empty list cannot wipe a pool.
        is_keyless = is_new and not change.keys and _is_local(provider) and not presets.cloud_of(provider.preset)
        _store_keys(provider, [""] if is_keyless else _checked_keys(provider, change.keys))
    _set_cloud(provider, cloud_before, _cloud_change(change))
    provider.save()
    forgotten = _forget(provider, change, has_moved=provider.base_url != private_before["base_url"])
    # The change may have removed the cause of its failures.
    Breaker.delete().where(Breaker.provider == provider).execute()
    health.end_cooldowns(ProviderKey.provider == provider)
    private = [*actors.differences(private_before, _private(provider)), *["keys"] * (change.keys is not UNSET)]
    return actors.differences(before, _audited(provider)) | dict.fromkeys(private, "changed") | forgotten


def checked_format(name: str | None) -> str:
    """A wire format's name, or "auto"."""
    return inputs.choice(name or "auto", ("auto", *UPSTREAM_FORMATS), term("format"))


def is_valid_header(name: str, value: str) -> bool:
    return (
        bool(_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)) and name.lower() not in _RESERVED_HEADERS
    )


def store_keys(provider: Provider, pasted: Sequence[str]) -> int:
    """Check and add keys, inside a service's `configure`. Returns how many were new."""
    count = _store_keys(provider, _checked_keys(provider, pasted))
    _set_cloud(provider, presets.cloud_of(provider.preset), {})
    provider.save()
    return count


def checked_body(patch: Json | None) -> str | None:
    """A merge patch as it is stored."""
    if reserved := body_patch.reserved_in(patch or {}):
        raise InputError(
            "A body patch cannot change {fields}, by which the gateway prices a request and reads its reply.",
            code="body_patch_reserved",
            fields=", ".join(reserved),
        )
    return json.dumps(patch) if patch else None


def _forget(provider: Provider, change: ProviderChange, has_moved: bool) -> Settings:
    """Drop what was learnt of a host or kept for it. Returns the details for the audit entry."""
    if change.forget_formats or has_moved:
        ChatFallback.delete().where(ChatFallback.provider == provider).execute()
    if has_moved:
        RefusedHint.delete().where(RefusedHint.provider == provider).execute()
    if change.forget_prices:
        KeptPrice.delete().where(KeptPrice.provider == provider).execute()
    return {name: True for name in ("forget_formats", "forget_prices") if getattr(change, name)}


def _audited(provider: Provider) -> Settings:
    columns = {name: getattr(provider, name) for name in _AUDITED}
    return {"rename": provider.name, **columns, **audit_details.prices_and_flags(provider)}


def _private(provider: Provider) -> Settings:
    """The settings that may hold a credential. An audit entry says only that they changed."""
    return {
        "base_url": provider.base_url,
        "urls": provider.urls,
        "body": provider.body,
        **providers.private_of(provider),
    }


def _rename(provider: Provider, name: str) -> None:
    folded = inputs.fold(name)
    if folded != provider.folded:
        _refuse_taken(name)
        PrefixRule.delete().where(PrefixRule.provider == folded).execute()
        PrefixRule.update(provider=folded).where(PrefixRule.provider == provider.folded).execute()
        provider.catalog_why = None  # its name chooses among the entries on one host
    provider.name, provider.folded = inputs.name(name), folded


def _set_endpoints(provider: Provider, change: ProviderChange) -> None:
    # Without a `catalog_why`, the provider is matched to the catalog afresh.
    if change.preset is not UNSET:
        provider.preset, provider.catalog_why = _known_preset(change.preset), None
    if change.base_url is not UNSET:
        url = change.base_url or (presets.PRESETS[provider.preset].url if provider.preset else "")
        is_left_to_cloud = not url and presets.cloud_of(provider.preset)
        provider.base_url, provider.catalog_why = "" if is_left_to_cloud else _checked_url(url), None
    if change.format is not UNSET:
        provider.format = checked_format(change.format)
    if change.catalog_pin is not UNSET and change.catalog_pin != provider.catalog_pin:
        provider.catalog_pin = matching.known_entry(change.catalog_pin) if change.catalog_pin else None
        provider.catalog_why = None
        KeptPrice.delete().where(KeptPrice.provider == provider.id).execute()
    urls = json.loads(provider.urls)
    for name, own_url in change.urls.items():
        urls[inputs.choice(name, UPSTREAM_FORMATS, term("format in FORMAT=URL"))] = own_url and _checked_url(own_url)
    provider.urls = json.dumps({wire_format: url for wire_format, url in urls.items() if url})


def _set_behaviour(provider: Provider, change: ProviderChange) -> None:
    if change.enabled is not UNSET:
        provider.enabled = change.enabled
    if change.stream_usage is not UNSET:
        provider.stream_usage = inputs.choice(change.stream_usage, STREAM_USAGE, term("stream usage setting"))
    for name in _TIMEOUTS:
        if (seconds := getattr(change, name)) is not UNSET:
            if not 0 <= (seconds or 0) <= 86_400:
                raise InputError("A timeout must be from 0 (the default) to 86400 seconds.", code="timeout_range")
            setattr(provider, name, float(seconds) if seconds else None)
    if change.body is not UNSET:
        provider.body = checked_body(change.body)
    provider.prices = price_config.apply(provider.prices, change.prices)
    provider.flags = flags.apply(provider.flags, change.flags)


def _set_secrets(provider: Provider, change: ProviderChange) -> None:
    """Headers and the proxy's URL may hold credentials, so they are stored encrypted and never echoed."""
    if not change.headers and change.proxy is UNSET:
        return
    private = providers.private_of(provider)
    for name, value in change.headers.items():
        if not is_valid_header(name, value or ""):
            raise InputError(
                "A header must be `Name: value` in ASCII, and none of {reserved}.",
                code="invalid_header",
                reserved=", ".join(_RESERVED_HEADERS),
            )
        private["headers"][name.lower()] = value or ""
    private["headers"] = {name: value for name, value in private["headers"].items() if value}
    if change.proxy is not UNSET:
        private["proxy"] = proxies.checked(change.proxy) if change.proxy else None
    provider.private = vault.encrypt(json.dumps(private).encode(), providers.VAULT_PURPOSE)


def _cloud_change(change: ProviderChange) -> dict[str, str | None]:
    return {name: value for name in cloud_settings.NAMES if (value := getattr(change, name)) is not UNSET}


def _set_cloud(provider: Provider, before: Cloud | None, change: dict[str, str | None]) -> None:
    """Check a cloud's settings against its stored keys. A base URL that followed from the old settings moves along."""
    cloud, private = presets.cloud_of(provider.preset), providers.private_of(provider)
    stored = private.pop("cloud", {})
    settings = cloud_settings.changed(cloud, stored if type(cloud) is type(before) else {}, change)
    if url := settings.get("token_url"):
        settings["token_url"] = _checked_url(url, TERMS["token_url"])
    if cloud:
        own_url = "" if before and provider.base_url == before.default_url(stored) else provider.base_url
        private["cloud"] = dict(cloud.complete(settings, own_url, _secrets(provider)))
        provider.base_url = own_url or cloud.default_url(private["cloud"])
        if not provider.base_url:
            raise InputError("This cloud needs the base URL of your resource.", code="cloud_url_needed")
    if cloud or stored:
        provider.private = vault.encrypt(json.dumps(private).encode(), providers.VAULT_PURPOSE)


def _checked_url(text: str, what: str = term("base URL")) -> str:
    url = inputs.url(text, what)
    if re.search(r"^\w+://[^/]*@|[?&](api[-_]?)?key=", url, re.IGNORECASE):
        raise InputError(
            "The URL holds a key or password. Leave it out, and give it as the provider's key.", code="secret_in_url"
        )
    return url


def _known_preset(name: str | None) -> str | None:
    preset = presets.named(name or "")
    if name and not preset:
        raise InputError("The preset must be one of {known}.", code="unknown_preset", known=", ".join(presets.PRESETS))
    return preset


def _checked_keys(provider: Provider, pasted: Sequence[str]) -> list[str]:
    given = cloud_settings.read_keys(presets.cloud_of(provider.preset), pasted)
    if not given:
        raise InputError("A provider needs a key. If its server takes none, give any word.", code="provider_key_needed")
    return given


def _store_keys(provider: Provider, given: Sequence[str]) -> int:
    ProviderKey.delete().where(ProviderKey.provider == provider, ProviderKey.hint == _NO_KEY).execute()
    known, cloud = _secrets(provider), presets.cloud_of(provider.preset)
    new = [secret for secret in given if secret not in known]
    for secret in new:
        hint = f"...{secret[-4:]}" if len(secret) >= 20 else "..." if secret else _NO_KEY
        if cloud and not cloud.is_api_key(secret):
            hint = cloud.public_part(secret)
        ProviderKey.create(provider=provider, secret=vault.encrypt(secret.encode(), providers.VAULT_PURPOSE), hint=hint)
    return len(new)


def _secrets(provider: Provider) -> list[str]:
    stored = ProviderKey.select().where(ProviderKey.provider == provider).order_by(ProviderKey.id)
    return [vault.decrypt(key.secret, providers.VAULT_PURPOSE).decode() for key in stored]


def _is_local(provider: Provider) -> bool:
    """Whether a provider is a server of the operator's own, by its preset or its address."""
    if presets.is_local(provider.preset):
        return True
    host = urlsplit(provider.base_url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal", ".lan"))


def _find_key(provider: Provider, key_id: int) -> ProviderKey:
    key = ProviderKey.get_or_none(ProviderKey.id == key_id, ProviderKey.provider == provider)
    if key is None:
        raise NotFoundError(
            "{name} has no key {id}.",
            code="no_such_provider_key",
            hint="`gateway provider show` lists their ids.",
            name=provider.name,
            id=key_id,
        )
    return key


def _refuse_taken(name: str) -> None:
    if Provider.named(name):
        raise InputError(
            "A provider named {name!r} already exists.",
            code="provider_exists",
            hint="Change it with `gateway provider set`.",
            name=name.strip(),
        )
