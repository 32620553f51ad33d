"""A worker's immutable copy of the routing configuration, and the three tiers that read it."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from gateway import store
from gateway.base import tasks
from gateway.billing.pricing import prices
from gateway.protocol.errors import GatewayError, unavailable
from gateway.protocol.types import ModelCard
from gateway.routing import providers, targets, wildcards
from gateway.routing.targets import Target, Upstream
from gateway.store import options
from models import Mapping, MappingTarget, PrefixRule

TIER_SWITCHES = {"prefix": "route_by_prefix", "default": "route_to_default"}
_CONTEXT_SUFFIX = re.compile(r"\s*\[\d+[km]\]$", re.IGNORECASE)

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
        patterns = (name for name in self.mappings if "*" in name)
        self._patterns = sorted(patterns, key=lambda name: name.count("*") - len(name))  # the most specific first
        self._targets: dict[int, list[Row]] = defaultdict(list)
        for row in store.dicts(MappingTarget.select().order_by(MappingTarget.priority, MappingTarget.id)):
            if row["provider"] in self.upstreams:
                self._targets[row["mapping"]].append(row)
        rules = [(rule.prefix, rule.provider) for rule in PrefixRule.select().order_by(PrefixRule.id)]
        self._rules = sorted(rules, key=lambda rule: -len(rule[0]))
        self.tiers = {tier: options.get(switch, True) for tier, switch in TIER_SWITCHES.items()}
        self._pricing = prices.load_policy()
        self._default = self._choose_default()
        self._cards: list[ModelCard] | None = None
        self.route = lru_cache(maxsize=1024)(self._route)  # clients choose the names, so it may fill

    def is_at(self, version: int) -> bool:
        return self._version == (store.settings(), version)

    def cards(self) -> list[ModelCard]:
        """The names that clients can be offered."""
        if self._cards is None:
            self._cards = tasks.offload(lambda: [card for name in self.mappings if (card := self.card(name))])
        return list(self._cards)

    def card(self, name: str) -> ModelCard | None:
        row = self.mappings.get(name)
        if row is None or "*" in name or not (final := self._follow(row))["enabled"]:
            return None
        for found in self._targets.get(final["id"], ()):
            if (upstream := self.upstreams[found["provider"]]).active:
                profile = self._target(upstream, found, final["name"], final["kind"]).profile
                created = datetime.fromtimestamp(int(row["created_at"]), UTC)
                return ModelCard(name, created, profile.context_window, profile.output_limit, final["kind"])
        return None

    def default(self) -> Row | None:
        return self._default

    def served_by(self, upstream: Upstream) -> list[tuple[str, Target]]:
        """The name and target of each mapping that uses this provider."""
        return [
            (name, self._target(upstream, found, name, row["kind"]))
            for name, row in self.mappings.items()
            for found in self._targets[row["id"]]
            if found["provider"] == upstream.id and (found["upstream_model"] or "*" not in name)
        ]

    def unmapped(self, upstream: Upstream, model: str, kind: str = "chat") -> Target:
        return self._target(upstream, {}, model, kind)

    def kind_of(self, name: str) -> str:
        if row := self._mapping(name):
            return self._follow(row)["kind"]
        rule = self._rule(name)
        listing = rule and targets.find_listing(rule[1], name, loosely=True)
        return listing.kind if listing and listing.kind in targets.KINDS else "chat"

    def _route(self, asked: str, kind: str = "chat") -> Route:
        """Raises GatewayError if nothing may serve the name. The health of keys plays no part here."""
        name = _CONTEXT_SUFFIX.sub("", asked) or asked
        if row := self._mapping(asked):
            how = "matches" if "*" in row["name"] else "is the name of"
            return self._mapped(row, name, kind, "exact", f"{asked} {how} the mapping {row['name']}")
        if rule := self._rule(name):
            prefix, upstream = rule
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
        return next((self.mappings[found] for found in self._patterns if wildcards.matches(found, bare)), None)

    def _rule(self, name: str) -> tuple[str, Upstream] | None:
        folded = name.casefold()
        for prefix, provider in self._rules if self.tiers["prefix"] else ():
            if folded.startswith(prefix) and (upstream := self._by_name.get(provider)) and upstream.active:
                return prefix, upstream
        return None

    def _choose_default(self) -> Row | None:
        marked = [row for row in self.mappings.values() if row["is_default"]]
        for row in (*marked, *self.mappings.values()):
            final = self._follow(row)
            # A pattern that sends each name on as it is has no one model to offer.
            rows = self._targets.get(final["id"], ())
            is_one_model = "*" not in final["name"] or all(found["upstream_model"] for found in rows)
            # The catalog may have arrived after the model's kind was guessed.
            is_chat = final["kind"] == "chat" and (row["is_default"] or self._listed_kinds(final) <= {"chat"})
            if final["enabled"] and is_chat and is_one_model:
                return row
        return None

    def _listed_kinds(self, row: Row, name: str = "") -> set[str]:
        listings = (
            targets.find_listing(self.upstreams[found["provider"]], found["upstream_model"] or name or row["name"])
            for found in self._targets.get(row["id"], ())
        )
        return {listing.kind for listing in listings if listing}

    def _follow(self, row: Row) -> Row:
        for _ in self.mappings:  # loops are refused when an alias is set; this only bounds the walk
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
        is_pattern = "*" in final["name"]
        name = asked if is_pattern else final["name"]
        rows = self._targets.get(final["id"], ())
        if not rows:  # the table was read in the middle of a change
            raise unavailable(f"The model {asked} is being changed. Try again.", retry_after=1)
        found = tuple(self._target(self.upstreams[t["provider"]], t, name, kind, is_pattern) for t in rows)
        # Chat is also what a model is taken for when nothing says otherwise. Then its upstream is the judge.
        if final["kind"] != "chat" or "chat" in self._listed_kinds(final, name):
            _check_kind(asked, final["kind"], kind, " If that is wrong, the operator can set its --kind.")
        why += f", an alias of {final['name']}" if final is not row else ""
        return Route(tier, name, kind, why, found, bool(final["web_search"]))

    def _target(self, upstream: Upstream, row: Row, name: str, kind: str, is_pattern: bool = False) -> Target:
        """A name that the client chose takes the catalog's spelling. One that the operator set is sent as it is."""
        model = row.get("upstream_model") or name
        listing = targets.find_listing(upstream, model, loosely=not row or (is_pattern and not row["upstream_model"]))
        model = listing.model if listing else model
        facts = json.loads(listing.facts) if listing else {}
        wire_format, root, why = targets.choose_endpoint(upstream, model, kind, row.get("format"), listing)
        own = json.loads(row.get("prices", "{}"))
        price = prices.for_model(own, facts, upstream.prices, self._pricing, needs_output=kind == "chat", model=model)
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
            why | {"price": price_why},
            facts,
            kind,
            format_is_guess=why["format"] is targets.GUESSED,
        )


def _check_kind(name: str, actual: str, wanted: str, hint: str = "") -> None:
    if actual != wanted:
        raise GatewayError(
            400, f"The model {name} is for {actual}, and this route is for {wanted} models.{hint}", param="model"
        )


_current: RoutingTable | None = None
_building = tasks.Turns()


def current(version: int) -> RoutingTable:
    """The table for a version that the caller has just read, or a newer one."""
    global _current
    table = _current  # a console page, on its thread, may replace that with an older one at any moment
    if table is None or not table.is_at(version):
        with _building:
            table = _current
            if table is None or not table.is_at(_stored_version()):
                table = _current = tasks.offload(RoutingTable)
    return table


def latest() -> RoutingTable:
    """The table for the configuration as it is stored now."""
    return current(_stored_version())


def _stored_version() -> int:
    return store.rows("SELECT config FROM versions")[0][0]
