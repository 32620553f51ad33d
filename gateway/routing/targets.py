"""One place that can serve a model: its format, endpoint, profile and price, and which rule decided each."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from gateway.base.messages import Message
from gateway.billing.pricing.prices import Prices
from gateway.protocol import profiles, quirks
from gateway.protocol.profiles import Profile
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.routing.catalog.models_dev import Listing
from gateway.routing.presets import Preset
from gateway.upstreams import urls

KINDS = ("chat", "embedding", "rerank")
CONNECT_SECONDS = 10.0
IDLE_SECONDS = 600.0  # an unstreamed reply is silent for as long as the model thinks
_FAMILIES = ((r"claude-", ANTHROPIC), (r"gemini-", GEMINI), (r"gpt-[56]|o[34]|codex", RESPONSES))
GUESSED = Message("the default, as no rule named a format", code="format_guessed")
_BY_FAMILY = Message(
    "the model's family, as the catalog shows several formats at this provider", code="format_from_family"
)
_KIND_PATHS = {"embedding": "/embeddings", "rerank": "/rerank"}


@dataclass(frozen=True)
class Key:
    id: int
    secret: str = field(repr=False)
    hint: str


@dataclass(frozen=True, eq=False)
class Upstream:
    """A provider, as a request needs it."""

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
    prices: dict[str, Any]
    flags: dict[str, Any]
    keys: tuple[Key, ...]  # the enabled ones
    listings: dict[str, Listing]
    catalog_entry: str | None

    @property
    def active(self) -> bool:
        return self.enabled and bool(self.keys)

    @cached_property
    def short_names(self) -> dict[str, Listing]:
        """Listings by the last segment of their id, without letter case. The shortest id wins."""
        longest_first = sorted(self.listings.values(), key=lambda found: (len(found.model), found.model), reverse=True)
        return {found.model.rpartition("/")[2].casefold(): found for found in longest_first}

    @cached_property
    def listed_formats(self) -> dict[str, Listing]:
        """For each format that the catalog shows here, a chat model at that format's commonest endpoint."""
        chats = [found for _, found in sorted(self.listings.items()) if found.kind == "chat"]
        counts = Counter((found.format, found.endpoint) for found in chats)
        return {found.format: found for found in sorted(chats, key=lambda found: counts[found.format, found.endpoint])}


@dataclass(frozen=True, eq=False)
class Target:
    upstream: Upstream
    model: str
    format: str
    root: str  # empty if the provider has no endpoint for the format
    profile: Profile
    prices: Prices | None
    priority: int
    weight: int
    why: dict[str, str]
    facts: dict[str, Any]
    kind: str
    format_is_guess: bool = False  # no rule named the format

    @property
    def issuer(self) -> str:
        return f"{self.upstream.issuer}:{self.format}"

    def url(self, stream: bool = False) -> str:
        """Where a call to this target goes."""
        if self.kind == "chat":
            return urls.generation(self.root, self.format, self.model, stream=stream)
        return urls.join(self.root, _KIND_PATHS[self.kind])


def find_listing(upstream: Upstream, model: str, *, loosely: bool = False) -> Listing | None:
    """Loosely, a host's own spelling also matches: `deepseek-v4-pro` finds `deepseek-ai/DeepSeek-V4-Pro`."""
    found = upstream.listings.get(model) or upstream.listings.get(model.removeprefix("models/"))  # as Google lists it
    if found or not loosely:
        return found
    prefix, _, short = model.casefold().rpartition("/")
    found = upstream.short_names.get(short)
    return found if found and (not prefix or found.model.casefold() == model.casefold()) else None


def guess_kind(listed: str | None, names: str) -> str:
    """From the catalog, else from the name, so that an embedding model never becomes the default by accident."""
    if listed not in (None, "chat"):
        return str(listed)
    if "rerank" in names.lower():
        return "rerank"
    return "embedding" if re.search(r"embed|\b(bge|gte|e5|voyage)-", names.lower()) else "chat"


def choose_endpoint(
    upstream: Upstream, model: str, kind: str, own_format: str | None, listing: Listing | None
) -> tuple[str, str, dict[str, str]]:
    """The format, the root of its URLs, and the rule that decided each."""
    wire_format, format_why = CHAT, f"{kind} models use the Chat endpoint"
    if kind == "chat":
        wire_format, format_why = choose_format(upstream, model, own_format, listing)
    # A model too new for the catalog is served where the others of its format are, unless the base URL leads elsewhere.
    if listing is None and (sibling := upstream.listed_formats.get(wire_format)):
        is_on_the_way = urlsplit(upstream.base_url).path in ("", urlsplit(sibling.endpoint or "").path)
        listing = sibling if is_on_the_way or format_why is _BY_FAMILY else None
    root, root_why = choose_root(upstream, wire_format, listing)
    return wire_format, root, {"format": format_why, "url": root_why}


def choose_format(upstream: Upstream, model: str, own: str | None, listing: Listing | None) -> tuple[str, str]:
    if own:
        return own, "the model's own setting"
    if upstream.format != "auto":
        return upstream.format, "the provider's setting"
    if listing:
        entry = upstream.catalog_entry
        return listing.format, f"the catalog entry {entry}" if entry else "the vendor's catalog entry"
    by_path = urls.format_named_by(upstream.base_url)
    # A host alone does not outweigh a path: one who pastes DeepSeek's /anthropic URL wants that format.
    if upstream.preset and (upstream.is_named_vendor or by_path in (None, upstream.preset.format)):
        return upstream.preset.format, "the vendor's preset"
    if by_path:
        return by_path, "the base URL's path"
    if len(upstream.listed_formats) > 1:
        for pattern, wire_format in _FAMILIES:
            if re.match(pattern, model.lower().rpartition("/")[2]):
                return wire_format, _BY_FAMILY
    return CHAT, GUESSED


def choose_root(upstream: Upstream, wire_format: str, listing: Listing | None) -> tuple[str, str]:
    """A key goes only to a host that the operator entered."""
    if url := upstream.urls.get(wire_format):
        return urls.root(url, wire_format), f"the provider's URL for {wire_format}"
    listed = listing.endpoint if listing and listing.format == wire_format else None
    if listed and urls.same_host(listed, upstream.base_url):
        url = urls.with_path_of(upstream.base_url, listed)
        return urls.root(url, wire_format, exact=True), "the catalog's endpoint, on the same host"
    preset = upstream.preset
    if preset and wire_format in (preset.format, *preset.urls) and _is_url_of(preset, upstream.base_url):
        return preset.urls.get(wire_format, preset.url), "the vendor's preset"
    named = urls.format_named_by(upstream.base_url)
    if named in (None, wire_format):
        return urls.root(upstream.base_url, wire_format), "the base URL"
    return "", (
        f"the provider {upstream.name} has no {wire_format} endpoint: its base URL is for {named}. Set one with "
        f"`gateway provider set {shlex.quote(upstream.name)} --url {wire_format}=URL`, or set --format {named}"
    )


def _is_url_of(preset: Preset, url: str) -> bool:
    """One of the vendor's URLs in any spelling, the bare host included."""
    own = {preset.format: preset.url, **preset.urls}
    same_path = any(urls.root(url, named) == urls.root(known, named) for named, known in own.items())
    return same_path or (urls.same_host(url, preset.url) and not urlsplit(url).path)


def build_profile(
    upstream: Upstream, model: str, wire_format: str, catalog: dict[str, Any], own: dict[str, Any]
) -> Profile:
    built_in = quirks.built_in(wire_format, model, upstream.preset.vendor if upstream.preset else None)
    return profiles.build(wire_format, built_in, _catalog_flags(catalog, wire_format, built_in), upstream.flags, own)


def _catalog_flags(facts: dict[str, Any], wire_format: str, built_in: dict[str, Any]) -> dict[str, Any]:
    """The catalog lists a model's controls but not the fields that carry them, so a preset's fields stay."""
    flags = dict(facts.get("flags", {}))
    if built_in.get("sampling") == "unless_thinking":
        flags.pop("sampling", None)  # the finer rule
    if built_in.get("reasoning_field") is not None or wire_format != CHAT:
        flags.pop("reasoning_field", None)
    controls = facts.get("controls")
    if not controls or built_in.get("thinking"):
        return flags
    if wire_format == ANTHROPIC and "budget_tokens" in controls:
        flags["thinking"] = ["budget", "effort"] if "effort" in controls else ["budget"]
    elif wire_format == ANTHROPIC and "effort" in controls:
        flags["thinking"] = ["adaptive", "effort"]
    elif wire_format == GEMINI and ("effort" in controls or "budget_tokens" in controls):
        flags["thinking"] = ["level" if "effort" in controls else "budget"]
    elif "effort" in controls and built_in.get("thinking") == []:
        flags["thinking"] = ["effort"]
    return flags
