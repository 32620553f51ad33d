"""A worker's immutable copy of the routing configuration, and the three tiers that read it."""

import json
import logging
import re
import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from gateway import store, tasks
from gateway.billing import prices
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import CHAT, ModelCard
from gateway.routing import providers, targets
from gateway.routing.targets import Target, Upstream
from gateway.store import options
from models import Mapping, MappingTarget, PrefixRule

TIER_SWITCHES = {"prefix": "route_by_prefix", "default": "route_to_default"}
_CONTEXT_SUFFIX = re.compile(r"\s*\[\d+[km]\]$", re.IGNORECASE)
_MAX_ALIAS_DEPTH = 16

log = logging.getLogger(__name__)
Row = dict[str, Any]


@dataclass(frozen=True)
class Route:
    tier: str  # exact, prefix or default
    name: str  # the model that would serve: the mapping's name, or the name asked for if a prefix matched
    kind: str
    why: str
    targets: tuple[Target, ...]
    web_search: bool = False


class RoutingTable:
    def __init__(self) -> None:
        # The version is read first. A change during the build then leaves it behind, and the next request rebuilds.
        self._version = (store.settings(), _stored_version())
        self.upstreams = providers.load_upstreams()
        self._by_name = {upstream.name.casefold(): upstream for upstream in self.upstreams.values()}
        self.mappings: dict[str, Row] = {row["name"]: row for row in store.dicts(Mapping.select().order_by(Mapping.id))}
        self._folded = {name.casefold(): row for name, row in reversed(self.mappings.items())}
        self._patterns = sorted((name for name in self.mappings if "*" in name), key=len, reverse=True)
        self._targets: dict[int, list[Row]] = defaultdict(list)
        for row in store.dicts(MappingTarget.select().order_by(MappingTarget.priority, MappingTarget.id)):
            if row["provider"] in self.upstreams:
                self._targets[row["mapping"]].append(row)
        rules = [(rule.prefix, rule.provider) for rule in PrefixRule.select().order_by(PrefixRule.id)]
        self._rules = sorted(rules, key=lambda rule: -len(rule[0]))
        self.tiers = {tier: options.get(switch, True) for tier, switch in TIER_SWITCHES.items()}
        self._pricing = prices.load_policy()
        self.route = lru_cache(maxsize=4096)(self._route)

    def is_at(self, version: int) -> bool:
        return self._version == (store.settings(), version)

    def cards(self) -> list[ModelCard]:
        """The names that clients can be offered."""
        cards = []
        for name, row in self.mappings.items():
            if "*" not in name and row["enabled"] and self._follow(row)["enabled"]:
                found = [
                    target for target in self.route(name, self._follow(row)["kind"]).targets if target.upstream.active
                ]
                if found:
                    profile, created = found[0].profile, datetime.fromtimestamp(int(row["created_at"]), UTC)
                    cards.append(
                        ModelCard(
                            name, created, profile.context_window, profile.output_limit, self._follow(row)["kind"]
                        )
                    )
        return cards

    def default(self) -> Row | None:
        usable = [
            row
            for row in self.mappings.values()
            if row["enabled"]
            and (final := self._follow(row))["enabled"]
            and final["kind"] == "chat"
            and "*" not in final["name"]
        ]
        return next((row for row in usable if row["is_default"]), usable[0] if usable else None)

    def served_by(self, upstream: Upstream) -> list[tuple[str, str, Target]]:
        """The name, kind and target of each mapping that uses this provider."""
        return [
            (name, row["kind"], self._target(upstream, found, name, row["kind"]))
            for name, row in self.mappings.items()
            for found in self._targets[row["id"]]
            if found["provider"] == upstream.id and (found["upstream_model"] or "*" not in name)
        ]

    def unmapped(self, upstream: Upstream, model: str) -> Target:
        return self._target(upstream, {}, model, "chat")

    def kind_of(self, name: str) -> str:
        row = self._mapping(name)
        return self._follow(row)["kind"] if row else "chat"

    def _route(self, asked: str, kind: str = "chat") -> Route:
        """Raises GatewayError if nothing may serve the name. The health of keys plays no part here."""
        name = _CONTEXT_SUFFIX.sub("", asked) or asked
        if row := self._mapping(asked):
            how = "matches" if "*" in row["name"] else "is the name of"
            return self._mapped(row, name, kind, "exact", f"{asked} {how} the mapping {row['name']}")
        if self.tiers["prefix"]:
            for prefix, provider in self._rules:
                upstream = self._by_name.get(provider)
                if name.casefold().startswith(prefix) and upstream and upstream.active:
                    why = f"no mapping has this name; the prefix {prefix} leads to {upstream.name}, which is active"
                    listing = targets.find_listing(upstream, name, loosely=True)
                    _check_kind(name, listing.kind if listing else kind, kind)
                    return Route("prefix", name, kind, why, (self._target(upstream, {}, name, kind),))
        if self.tiers["default"] and kind == "chat" and (row := self.default()):
            chosen = "is marked as the default" if row["is_default"] else "is the oldest enabled mapping"
            return self._mapped(row, name, kind, "default", f"no mapping or prefix rule fits; {row['name']} {chosen}")
        hint = (
            "GET /v1/models lists those it has." if self.mappings else "Its operator must add one with `gateway setup`."
        )
        raise GatewayError(
            404, f"This gateway has no model named {asked}. {hint}", code="model_not_found", param="model"
        )

    def _mapping(self, asked: str) -> Row | None:
        bare = _CONTEXT_SUFFIX.sub("", asked)
        for name in (asked, bare):
            if row := self.mappings.get(name) or self._folded.get(name.casefold()):
                return row
        # Only the star is special: brackets and question marks are ordinary characters in a model's name.
        matching = (
            p for p in self._patterns if fnmatchcase(bare.casefold(), re.sub(r"([\[?])", r"[\1]", p.casefold()))
        )
        return self.mappings.get(next(matching, ""))

    def _follow(self, row: Row) -> Row:
        for _ in range(_MAX_ALIAS_DEPTH):
            if not row["enabled"] or row["alias_of"] not in self.mappings:
                break
            row = self.mappings[row["alias_of"]]
        return row

    def _mapped(self, row: Row, asked: str, kind: str, tier: str, why: str) -> Route:
        final = self._follow(row)
        if not final["enabled"]:
            raise GatewayError(
                403, f"The model {asked} is disabled on this gateway.", code="model_disabled", param="model"
            )
        _check_kind(asked, final["kind"], kind)
        name = asked if "*" in final["name"] else final["name"]
        found = tuple(self._target(self.upstreams[t["provider"]], t, name, kind) for t in self._targets[final["id"]])
        why += f", an alias of {final['name']}" if final is not row else ""
        return Route(tier, name, kind, why, found, bool(final["web_search"]))

    def _target(self, upstream: Upstream, row: Row, name: str, kind: str) -> Target:
        model = row.get("upstream_model") or name
        listing = targets.find_listing(upstream, model, loosely=not row)
        model = listing.model if listing else model
        facts = json.loads(listing.facts) if listing else {}
        wire_format, format_why = CHAT, f"{kind} models use the Chat endpoint"
        if kind == "chat":
            wire_format, format_why = targets.choose_format(upstream, model, row.get("format"), listing)
        if format_why == targets.GUESSED:
            _warn_once(
                f"No rule names a format for {model!r} at {upstream.name!r}, so it is sent as {CHAT}. Set --format."
            )
        root, root_why = targets.choose_root(upstream, wire_format, listing)
        own = json.loads(row.get("prices", "{}"))
        price = prices.for_model(own, facts, upstream.prices, self._pricing, needs_output=kind == "chat")
        sources = (
            (own, "the model's own"),
            (facts.get("prices"), "the catalog's"),
            (upstream.prices, "the provider's fallback"),
        )
        price_why = ", then ".join(label for sheet, label in sources if sheet) if price else "none is set"
        return Target(
            upstream,
            model,
            wire_format,
            root,
            targets.build_profile(upstream, model, wire_format, facts, json.loads(row.get("flags", "{}"))),
            price,
            row.get("priority", 1),
            row.get("weight", 1),
            {"format": format_why, "url": root_why, "price": price_why},
            facts,
        )


def _check_kind(name: str, actual: str, wanted: str) -> None:
    if actual != wanted:
        raise GatewayError(
            400, f"The model {name} is for {actual}, and this route is for {wanted} models.", param="model"
        )


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    log.warning(message)


_current: RoutingTable | None = None
_building = threading.Lock()


def current(version: int) -> RoutingTable:
    """The table for a version that the caller has just read, or a newer one."""
    global _current
    if _current is None or not _current.is_at(version):
        with _building:
            if _current is None or not _current.is_at(_stored_version()):
                _current = tasks.offload(RoutingTable)
    return _current


def _stored_version() -> int:
    return store.rows("SELECT config FROM versions")[0][0]
