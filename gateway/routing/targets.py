"""A target is one provider and upstream model that can serve a model. This decides its format, URL and profile."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypedDict
from urllib.parse import urlsplit

from gateway.base.messages import Message
from gateway.billing.pricing.price_config import CatalogPrices, PriceConfig
from gateway.billing.pricing.prices import Prices
from gateway.protocol import hints, profiles, quirks
from gateway.protocol.destination import Destination
from gateway.protocol.profiles import Profile
from gateway.protocol.types import ANTHROPIC, CHAT, CONVERSE, GEMINI, RESPONSES
from gateway.protocol.wire import Json
from gateway.routing import kinds, presets
from gateway.routing.catalog import makers
from gateway.routing.catalog.makers import Index
from gateway.routing.catalog.models_dev import CatalogModel, ModelDetails
from gateway.routing.flags import Flags
from gateway.routing.presets import Preset
from gateway.upstreams import ADAPTERS, urls
from gateway.upstreams.adapter import Adapter, CloudSettings, UpstreamCall
from gateway.upstreams.cloud import Cloud

CONNECT_SECONDS = 10.0
IDLE_SECONDS = 600.0  # an unstreamed reply is silent for as long as the model thinks
_FAMILIES = ((r"claude-", ANTHROPIC), (r"gemini-", GEMINI), (r"gpt-[56]|o[34]|codex", RESPONSES))
GUESSED = Message("the default, as no rule named a format", code="format_guessed")
_BY_FAMILY = Message(
    "the model's family, as the catalog shows several formats at this provider", code="format_from_family"
)
_BY_PATH = Message("the base URL's path", code="format_from_path")
_BY_CLOUD = Message("the cloud's own for this model", code="from_cloud")
_SUGGESTED = Message("a guess from the catalog, with Chat to fall back on", code="format_suggested")
_CHAT_SUGGESTED = Message("what the catalog shows for the model elsewhere", code="format_chat_suggested")
_CONTROL_FORMS = {"effort": "effort", "budget_tokens": "budget"}
# For each format, the thinking fields that carry the catalog's reasoning controls. The first row that fits is used.
_THINKING_FIELDS = {
    ANTHROPIC: (
        ({"budget_tokens", "effort"}, ["budget", "effort"]),
        ({"budget_tokens"}, ["budget"]),
        ({"effort"}, ["adaptive", "effort"]),
    ),
    GEMINI: (({"effort"}, ["level"]), ({"budget_tokens"}, ["budget"])),
}


class Reasons(TypedDict, total=False):
    """Which rule decided each of a target's properties, for people to read."""

    format: Message
    url: Message
    price: Message
    limits: Message


@dataclass(frozen=True)
class Key:
    id: int
    secret: str = field(repr=False)
    hint: str


@dataclass(frozen=True, eq=False)
class Upstream:
    """A provider as it is held in memory: its settings, decrypted keys and catalog models."""

    id: int
    name: str
    issuer: str
    enabled: bool
    preset: Preset | None
    is_named_vendor: bool  # the operator chose the preset, which otherwise follows from the host
    base_url: str
    format: str
    urls: dict[str, str]
    stream_usage: str
    timeouts: tuple[float, float]
    headers: dict[str, str] = field(repr=False)
    proxy: str | None = field(repr=False)
    prices: PriceConfig  # the fallback for its models
    flags: Flags
    keys: tuple[Key, ...]  # the enabled ones
    listings: dict[str, CatalogModel]  # the models of its own catalog entries, by id
    catalog_entry: str | None  # the closest match, which is only reported
    first_byte_timeout: float | None = None
    cloud: CloudSettings = field(default_factory=dict)
    body: str | None = field(default=None, repr=False)  # a JSON merge patch
    makers: Index = field(default_factory=dict, repr=False)
    kept_prices: Mapping[str, CatalogPrices] = field(default_factory=dict)  # by model, from before an upgrade
    # The folded names of the models that go as Chat, each with the guess that failed, or None if kept by an upgrade.
    chat_fallbacks: Mapping[str, str | None] = field(default_factory=dict)
    refused_hints: Mapping[tuple[str, str], frozenset[str]] = field(default_factory=dict)  # by model and format

    @property
    def adapter(self) -> Adapter:
        return ADAPTERS[self.preset.adapter if self.preset else "direct"]

    @cached_property
    def cloud_adapter(self) -> Cloud | None:
        return self.adapter if isinstance(self.adapter, Cloud) else None

    def makers_name(self, model: str) -> str:
        """A model's id without what a cloud adds to it."""
        return self.cloud_adapter.makers_name(model) if self.cloud_adapter else model

    @property
    def vendor(self) -> str | None:
        return self.preset.vendor if self.preset else None

    @property
    def active(self) -> bool:
        return self.enabled and bool(self.keys)

    @cached_property
    def has_catalog_prices(self) -> bool:
        return any(listed.details().get("prices") for listed in (self.listings or self.makers).values())

    @cached_property
    def short_names(self) -> dict[str, CatalogModel]:
        """The catalog's models by the last segment of their id, without letter case. The shortest id wins."""
        longest_first = sorted(self.listings.values(), key=lambda found: (len(found.model), found.model), reverse=True)
        return {found.model.rpartition("/")[2].casefold(): found for found in longest_first}

    @cached_property
    def listed_formats(self) -> dict[str, CatalogModel]:
        """For each format that the catalog shows here, a chat model at that format's commonest endpoint."""
        chats = [found for _, found in sorted(self.listings.items()) if found.kind == "chat" and not found.entry_rank]
        counts = Counter((found.format, found.endpoint) for found in chats)
        return {found.format: found for found in sorted(chats, key=lambda found: counts[found.format, found.endpoint])}


@dataclass(frozen=True, eq=False)
class Target:
    """One provider and upstream model, with all that a call to it needs."""

    upstream: Upstream
    model: str
    format: str
    root: str  # empty if the provider has no endpoint for the format
    profile: Profile
    prices: Prices | None
    priority: int
    weight: int
    why: Reasons
    facts: ModelDetails  # from the catalog
    kind: str
    format_is_default: bool = False  # no rule named the format, so it is Chat
    format_is_unconfirmed: bool = False  # see `is_unconfirmed`
    named_by_client: bool = False  # a prefix rule or a pattern sends the name on as the client typed it
    catalog_entry: str | None = None  # that describes the model
    price_entry: str | None = None  # that its catalog price comes from
    body_patches: tuple[Json, ...] = field(default=(), repr=False)
    fallback: "Target | None" = None  # the same model in another format, for when the host has no route for this one
    other_formats: Mapping[str, "Target"] = field(default_factory=dict)  # that the host is known to speak for it
    side_route: str = ""  # the request's own, as in `on_side_route`

    def on_side_route(self, name: str) -> "Target":
        """This target for a route that the model may well lack, whose failures say nothing of its usual one."""
        return replace(self, side_route=name, fallback=self.fallback and self.fallback.on_side_route(name))

    @property
    def issuer(self) -> str:
        return f"{self.upstream.issuer}:{self.format}"

    @property
    def required_hints(self) -> frozenset[str]:
        """The hints on which the operator insists."""
        return frozenset([hints.USAGE_OPTION] if self.upstream.stream_usage == "on" else ())

    @cached_property
    def refused_hints(self) -> frozenset[str]:
        return self.upstream.refused_hints.get((self.model, self.format), frozenset()) - self.required_hints

    def destination(self) -> Destination:
        """This target as translation sees it, with no restriction on what it may be asked."""
        return Destination(
            format=self.format,
            model=self.model,
            issuer=self.issuer,
            profile=self.profile,
            refused_hints=self.refused_hints,
        )

    def url(self, stream: bool = False) -> str:
        """Where a call to this target goes."""
        operation = kinds.operation(self.kind, self.format)
        call = UpstreamCall(operation=operation, format=self.format, root=self.root, model=self.model, stream=stream)
        return self.upstream.adapter.url(call)


def find_listing(upstream: Upstream, model: str, *, loosely: bool = False) -> CatalogModel | None:
    """What the catalog says of a model at this provider.

    With `loosely`, the host's own spelling also matches: `deepseek-v4-pro` finds `deepseek-ai/DeepSeek-V4-Pro`.
    """
    found = upstream.listings.get(model) or upstream.listings.get(model.removeprefix("models/"))  # as Google lists it
    if not found and (cloud := upstream.cloud_adapter) and (alias := cloud.listed_as(model, upstream.listings)):
        return upstream.listings[alias]._replace(model=model)
    if found or not loosely:
        return found
    prefix, _, short = model.casefold().rpartition("/")
    found = upstream.short_names.get(short)
    return found if found and (not prefix or found.model.casefold() == model.casefold()) else None


def find_like(upstream: Upstream, like: str) -> CatalogModel | None:
    """The provider's own listing of the model that a deployment stands for, named with or without its maker."""
    return find_listing(upstream, like, loosely=True) or find_listing(upstream, like.rpartition("/")[2], loosely=True)


def choose_endpoint(
    upstream: Upstream,
    model: str,
    kind: str,
    own_format: str | None,
    listing: CatalogModel | None,
    like: str | None = None,
) -> tuple[str, str, Reasons]:
    """The format, the root of its URLs, and the rule that decided each. A deployment stands for the model `like`."""
    wire_format, format_why = choose_format(upstream, model, own_format, listing, like)
    # Besides OpenAI's routes, only Gemini's format has a place for other kinds. A Chat URL that is set wins.
    as_gemini = wire_format == GEMINI and kind in kinds.AT_GEMINI and not is_unconfirmed(wire_format, format_why)
    if kind != "chat" and (not as_gemini or (kind == "embedding" and CHAT in upstream.urls and not own_format)):
        wire_format = CHAT
        format_why = Message("{kind} models use the Chat endpoint", code="format_from_kind", kind=kind)
    # A model too new for the catalog is served where the others of its format are, unless the base URL leads elsewhere.
    if listing is None and (sibling := upstream.listed_formats.get(wire_format)):
        is_on_the_way = urlsplit(upstream.base_url).path in ("", urlsplit(sibling.endpoint or "").path)
        listing = sibling if is_on_the_way or format_why.code == _BY_FAMILY.code else None
    root, root_why = choose_root(upstream, wire_format, listing, model)
    return wire_format, root, {"format": format_why, "url": root_why}


def choose_format(
    upstream: Upstream, model: str, own: str | None, listing: CatalogModel | None, like: str | None = None
) -> tuple[str, Message]:
    """A chat model's wire format at this provider, and the rule that decided it."""
    if own:
        return own, Message("the model's own setting", code="format_from_model")
    if upstream.format != "auto":
        return upstream.format, Message("the provider's setting", code="format_from_provider")
    if cloud := upstream.cloud_adapter:
        return cloud.format_of(upstream, model, like or model, listing.format if listing else None), _BY_CLOUD
    model = like or model
    preset, by_path = upstream.preset, urls.format_named_by(upstream.base_url)
    if listing and listing.host_matched:
        return _listed_format(upstream, listing)
    if preset and not by_path and (typed := _format_at(preset, upstream.base_url)):
        return typed, _BY_PATH
    # A host alone does not outweigh a path: one who pastes DeepSeek's /anthropic URL wants that format.
    if preset and (upstream.is_named_vendor or by_path in (None, preset.format)):
        return _listed_format(upstream, listing) if listing else (preset.format, presets.REASON)
    if by_path:
        return by_path, _BY_PATH
    if suggested := listing or (None if upstream.listings else makers.find(upstream.makers, model)):
        return (CHAT, _CHAT_SUGGESTED) if suggested.format == CHAT else (suggested.format, _SUGGESTED)
    if len(upstream.listed_formats) > 1:
        for pattern, wire_format in _FAMILIES:
            if re.match(pattern, model.lower().rpartition("/")[2]):
                return wire_format, _BY_FAMILY
    return CHAT, GUESSED


def is_unconfirmed(wire_format: str, why: Message) -> bool:
    """Whether a format other than Chat was chosen with no knowledge that this host speaks it for this model."""
    return wire_format != CHAT and why.code in (_SUGGESTED.code, _BY_FAMILY.code)


def formats_of_vendor(upstream: Upstream, model: str) -> list[str]:
    """The formats in which a provider's preset says that it serves a model."""
    preset = upstream.preset
    if preset is None:
        return []
    at_own_urls = [preset.format, *preset.urls] if preset.urls and _is_url_of(preset, upstream.base_url) else []
    also_chat = preset.also_chat is not None and re.match(preset.also_chat, model.lower())
    return [*at_own_urls, CHAT] if also_chat else at_own_urls


def _listed_format(upstream: Upstream, listing: CatalogModel) -> tuple[str, Message]:
    if entry := listing.entry or upstream.catalog_entry:
        return listing.format, Message("the catalog entry {entry}", code="format_from_catalog", entry=entry)
    return listing.format, Message("the vendor's catalog entry", code="format_from_vendor_catalog")


def _format_at(preset: Preset, url: str) -> str | None:
    """The other format that a vendor serves at this URL's path, if the URL has a path."""
    same = (name for name, own in preset.urls.items() if root_path(url, name) == root_path(own, name))
    return next(same, None) if urlsplit(url).path else None


def root_path(url: str, wire_format: str) -> str:
    return urlsplit(urls.root(url, wire_format)).path


def choose_root(
    upstream: Upstream, wire_format: str, listing: CatalogModel | None, model: str = ""
) -> tuple[str, Message]:
    """The URL that a format's paths are added to, or "" if there is none, and the rule that decided it.

    It is always on a host that the operator entered, since the provider's key is sent there.
    """
    if cloud := upstream.cloud_adapter:
        return cloud.root(upstream, wire_format, model, upstream.urls.get(wire_format)), _BY_CLOUD
    if wire_format == CONVERSE:
        return "", Message("only a provider with the preset bedrock speaks Converse", code="converse_needs_bedrock")
    if url := upstream.urls.get(wire_format):
        return urls.root(url, wire_format), Message(
            "the provider's URL for {format}", code="url_from_provider", format=wire_format
        )
    listed = listing.endpoint if listing and listing.host_matched and listing.format == wire_format else None
    if listed and urls.same_host(listed, upstream.base_url):
        url = urls.with_path_of(upstream.base_url, listed)
        return urls.root(url, wire_format, exact=True), Message(
            "the catalog's endpoint, on the same host", code="url_from_catalog"
        )
    preset = upstream.preset
    if preset and wire_format in (preset.format, *preset.urls) and _is_url_of(preset, upstream.base_url):
        return preset.urls.get(wire_format, preset.url), presets.REASON
    named = urls.format_named_by(upstream.base_url)
    if named in (None, wire_format):
        return urls.root(upstream.base_url, wire_format), Message("the base URL", code="url_from_base")
    return "", Message(
        "the provider {provider} has no {format} endpoint: its base URL is for {named}.",
        code="url_missing",
        hint=f"Set one with `gateway provider set {shlex.quote(upstream.name)} --url {wire_format}=URL`, "
        f"or set --format {named}",
        provider=upstream.name,
        format=wire_format,
        named=named,
    )


def _is_url_of(preset: Preset, url: str) -> bool:
    """Whether a URL is one of the vendor's, in any spelling, the bare host included."""
    own = {preset.format: preset.url, **preset.urls}
    same_path = any(urls.root(url, named) == urls.root(known, named) for named, known in own.items())
    return same_path or (urls.same_host(url, preset.url) and not urlsplit(url).path)


def build_profile(upstream: Upstream, model: str, wire_format: str, catalog: ModelDetails, own: Flags) -> Profile:
    """What a model accepts. Each layer overrides the last: built in, the catalog, the provider, the target."""
    built_in = quirks.built_in(wire_format, upstream.makers_name(model), upstream.vendor)
    return profiles.build(wire_format, built_in, _catalog_flags(catalog, wire_format, built_in), upstream.flags, own)


def can_search(upstream: Upstream, model: str, own_format: str | None, own: Flags) -> bool:
    """Whether a model's format at this provider has a search that the vendor runs."""
    wire_format = choose_format(upstream, model, own_format, find_listing(upstream, model))[0]
    return build_profile(upstream, model, wire_format, {}, own).search != "never"


def _catalog_flags(details: ModelDetails, wire_format: str, built_in: dict[str, Any]) -> Flags:
    """The flags that follow from the catalog, less those that the built-in profile knows better."""
    flags = dict(details.get("flags", {}))
    if built_in.get("sampling") == "unless_thinking":
        flags.pop("sampling", None)  # the finer rule
    if built_in.get("reasoning_field") is not None or wire_format != CHAT:
        flags.pop("reasoning_field", None)
    controls = details.get("controls")
    if controls and "toggle" not in controls and wire_format in (CHAT, RESPONSES):
        # A host's switch is refused by its models that have none, as is an effort by a model with no control at all.
        forms = [form for control, form in _CONTROL_FORMS.items() if control in controls]
        if built_in.get("thinking") == ["enable_thinking"] or not (forms or "thinking" in built_in):
            return flags | {"thinking": forms, "thinks": "always", "forced_tools": "always"}
    if not controls or built_in.get("thinking"):
        return flags
    fitting = (fields for needed, fields in _THINKING_FIELDS.get(wire_format, ()) if needed.issubset(controls))
    if fields := next(fitting, None):
        flags["thinking"] = fields
    elif "effort" in controls and built_in.get("thinking") == []:
        flags["thinking"] = ["effort"]
    return flags
