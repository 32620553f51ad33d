"""Building a target from its stored settings, its provider and the catalog. No other model has any part in it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import TypedDict

from gateway.base.messages import Message
from gateway.billing.pricing import resolution
from gateway.protocol.types import CHAT
from gateway.routing import flags, targets, wildcards
from gateway.routing.catalog import facts
from gateway.routing.targets import Reasons, Target, Upstream

_OWN = Message("the model's own", code="price_from_model")
_FALLBACK_PRICE = Message("the provider's fallback", code="price_from_provider")
_NOT_SET = Message("none is set", code="price_not_set")
_PROVIDERS_SETTING = Message("the provider's setting", code="format_from_provider")
_CHAT_AS_BEFORE = Message("the format that was in force before the upgrade", code="format_kept")


class TargetRow(TypedDict, total=False):
    """A stored target. A name that a prefix rule routes has an empty one."""

    mapping: int
    provider: int
    upstream_model: str | None
    like_model: str | None
    format: str | None
    priority: int
    weight: int
    prices: str  # JSON
    flags: str  # JSON
    body: str | None  # JSON


def build(upstream: Upstream, row: TargetRow, name: str, kind: str, markup: Fraction, pattern: str = "") -> Target:
    """The target for a name. One that the client chose takes the catalog's spelling; the operator's is kept.

    `pattern` is the stored model's name, which may have stars that the name fits.
    """
    model, like = row.get("upstream_model") or name, row.get("like_model")
    named_by_client = not row or not wildcards.is_one_model(pattern, row.get("upstream_model"))
    if named_by_client and row.get("upstream_model"):
        model = wildcards.fill(model, pattern, name)
    listing = targets.find_listing(upstream, model, loosely=named_by_client)
    model = listing.model if listing else model
    if like:
        listing = targets.find_like(upstream, like)
    known = facts.of(upstream, like or model, listing, named_by_client=named_by_client and not like)
    if not like and (kept := upstream.kept_prices.get(model)) is not None:
        known = replace(known, details={**known.details, **kept}, price_entry=None, price_source=facts.KEPT)
    own_prices, own_flags = json.loads(row.get("prices", "{}")), json.loads(row.get("flags", "{}"))
    price = resolution.for_model(
        own_prices,
        known.details,
        upstream.prices,
        markup,
        needs_output=kind == "chat",
        model=like or model,
        vendor=upstream.vendor or upstream.catalog_entry or "",
        kind=kind,
    )
    why: Reasons = {
        "price": _sources(own_prices and _OWN, known.price_source, upstream.prices and _FALLBACK_PRICE)
        if price
        else _NOT_SET,
        "limits": _sources(
            own_flags.keys() & flags.LIMITS and _OWN,
            upstream.flags.keys() & flags.LIMITS and _PROVIDERS_SETTING,
            known.limits_source,
        ),
    }
    patches = tuple(json.loads(patch) for patch in (upstream.body, row.get("body")) if patch)

    def in_format(chosen: str | None) -> Target:
        wire_format, root, reasons = targets.choose_endpoint(upstream, model, kind, chosen, listing, like)
        return Target(
            upstream,
            model,
            wire_format,
            root,
            targets.build_profile(upstream, like or model, wire_format, known.details, own_flags),
            price,
            row.get("priority", 1),
            row.get("weight", 1),
            {**reasons, **why},
            known.details,
            kind,
            format_is_default=reasons["format"].code == targets.GUESSED.code,
            format_is_unconfirmed=targets.is_unconfirmed(wire_format, reasons["format"]),
            named_by_client=named_by_client,
            catalog_entry=known.entry,
            price_entry=known.price_entry if price else None,
            body_patches=patches,
        )

    target = in_format(row.get("format"))
    if target.format_is_unconfirmed and (as_chat := in_format(CHAT)).root:
        as_chat = replace(as_chat, why={**as_chat.why, "format": _why_chat(upstream, model, target.format)})
        target = as_chat if model.casefold() in upstream.chat_fallbacks else replace(target, fallback=as_chat)
    if kind != "chat" or row.get("format") or upstream.format != "auto" or patches:  # a patch is written for one format
        return target
    others = (in_format(other) for other in _other_formats(target, like or model))
    return replace(target, other_formats={one.format: replace(one, fallback=target) for one in others if one.root})


def _other_formats(target: Target, model: str) -> Iterator[str]:
    """The formats besides its own in which the provider is known to serve a target's model."""
    upstream = target.upstream
    known = [*upstream.urls, *targets.formats_of_vendor(upstream, model)]
    return (wire_format for wire_format in dict.fromkeys(known) if wire_format != target.format)


def _why_chat(upstream: Upstream, model: str, guessed: str) -> Message:
    if upstream.chat_fallbacks.get(model.casefold(), guessed) is None:
        return _CHAT_AS_BEFORE
    return Message("learnt: the host has no route for {format}, and Chat worked", code="format_learnt", format=guessed)


def _sources(*labels: object) -> Message:
    """The labels that are messages, joined in their order."""
    given = [label for label in labels if isinstance(label, Message)]
    return reduce(_then, given) if given else _NOT_SET


def _then(first: Message, second: Message) -> Message:
    return Message("{first}, then {second}", code="price_sources", first=first, second=second)
