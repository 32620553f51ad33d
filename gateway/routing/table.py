"""Finds the targets for a model name: by a model of that name, else by a prefix rule, else the default model.

Each worker keeps an immutable copy of the configuration, and builds a new one when the stored version changes.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypedDict, TypeVar, cast

from gateway import store
from gateway.base import tasks
from gateway.base.messages import Message
from gateway.billing.pricing import prices, resolution
from gateway.protocol.errors import GatewayError, unavailable
from gateway.protocol.types import ModelCard
from gateway.routing import building, kinds, providers, targets, wildcards
from gateway.routing.building import TargetRow
from gateway.routing.catalog import facts, makers
from gateway.routing.targets import Target, Upstream
from gateway.store import options
from models import Mapping, MappingTarget, PrefixRule

T = TypeVar("T")
TIER_SWITCHES = {"prefix": "route_by_prefix", "default": "route_to_default"}
_MAX_SLASHES = 3  # as in accounts/fireworks/models/NAME
_CONTEXT_SUFFIX = re.compile(r"\s*\[\d+[km]\]$", re.IGNORECASE)


class ModelRow(TypedDict):
    """A stored model or alias."""

    id: int
    name: str
    kind: str
    enabled: bool
    is_default: bool
    alias_of: str | None
    web_search: bool
    created_at: float


@dataclass(frozen=True)
class Route:
    """Where a name leads, and why."""

    tier: str  # exact, prefix or default
    name: str  # the model that would serve: the model's name, or the name asked for if a prefix matched
    kind: str
    why: Message
    targets: tuple[Target, ...]
    web_search: bool = False
    aliases: tuple[str, ...] = ()  # those that led to the model


class RoutingTable:
    """The providers, models and rules as they were stored when it was built."""

    def __init__(self) -> None:
        # The version is read first. A change during the build then leaves it behind, and the next request rebuilds.
        self._version = (store.settings(), _stored_version())
        self.upstreams = providers.load_upstreams()
        self.makers = next((upstream.makers for upstream in self.upstreams.values()), {})
        self._by_name = {upstream.name.casefold(): upstream for upstream in self.upstreams.values()}
        self.mappings = {row["name"]: cast(ModelRow, row) for row in store.dicts(Mapping.select().order_by(Mapping.id))}
        self._folded = {name.casefold(): row for name, row in reversed(self.mappings.items())}
        patterns = (name for name in self.mappings if "*" in name)
        self._patterns = sorted(patterns, key=lambda name: name.count("*") - len(name))  # the most specific first
        self._targets: dict[int, list[TargetRow]] = defaultdict(list)
        for row in store.dicts(MappingTarget.select().order_by(MappingTarget.priority, MappingTarget.id)):
            if row["provider"] in self.upstreams:
                self._targets[row["mapping"]].append(cast(TargetRow, row))
        rules = [(rule.prefix, rule.provider) for rule in PrefixRule.select().order_by(PrefixRule.id)]
        self._rules = sorted(rules, key=lambda rule: -len(rule[0]))
        self.tiers = stored_tiers()
        self._markup = prices.load_policy()
        self._default = self._choose_default()
        self._only: frozenset[int] | None = None  # the providers of a group's view
        self._start_caches()

    def _start_caches(self) -> None:
        self._cards: list[ModelCard] | None = None
        self._derived: dict[Hashable, Any] = {}
        self.route = lru_cache(maxsize=1024)(self._route)  # clients choose the names, so it may fill

    def derived(self, make: Callable[..., T], *more: Hashable) -> T:
        """The result of `make(self, *more)`, which is kept for as long as this table."""
        if (make, more) not in self._derived:
            self._derived[make, more] = make(self, *more)
        return cast(T, self._derived[make, more])

    def within(self, provider_ids: frozenset[int] | None) -> "RoutingTable":
        """The table as a group with these providers sees it. No route in it has a target at any other."""
        return self if provider_ids is None else self.derived(RoutingTable._view, provider_ids)

    def _view(self, provider_ids: frozenset[int]) -> "RoutingTable":
        view = copy(self)
        view._only = provider_ids
        view._start_caches()
        # The other rules stay, last, so that a name which they route is refused and never taken for the default model.
        own = {name for name, upstream in self._by_name.items() if upstream.id in provider_ids}
        view._rules = sorted(self._rules, key=lambda rule: rule[1] not in own)
        return view

    def _serves(self, provider_id: int) -> bool:
        return self._only is None or provider_id in self._only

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
            if (upstream := self.upstreams[found["provider"]]).active and self._serves(upstream.id):
                profile = self._target(upstream, found, final["name"], final["kind"]).profile
                created = datetime.fromtimestamp(int(row["created_at"]), UTC)
                return ModelCard(name, created, profile.context_window, profile.output_limit, final["kind"])
        return None

    def default(self) -> ModelRow | None:
        return self._default

    def served_by(self, upstream: Upstream) -> list[tuple[str, Target]]:
        """The name and target of each model that uses this provider."""
        return [
            (name, self._target(upstream, found, name, row["kind"]))
            for name, row in self.mappings.items()
            for found in self._targets[row["id"]]
            if found["provider"] == upstream.id and wildcards.is_one_model(name, found["upstream_model"])
        ]

    def unmapped(self, upstream: Upstream, model: str, kind: str = "chat", row: TargetRow | None = None) -> Target:
        """A target that is not stored: as a prefix rule would make it, or as this row would."""
        return self._target(upstream, row or {}, model, kind)

    def older_namesake(self, name: str) -> str | None:
        """The model that was added earlier under this name in another letter case."""
        oldest = self._folded.get(name.casefold())
        return oldest["name"] if oldest and name in self.mappings and oldest["name"] != name else None

    def prefixes(self) -> list[tuple[str, Upstream]]:
        """Each prefix that routes names now, with its provider."""
        found = (self._rule(prefix) for prefix in dict.fromkeys(prefix for prefix, _ in self._rules))
        return list(dict.fromkeys(filter(None, found)))

    def kind_of(self, name: str) -> str:
        """The kind of call that a name is for. It is chat if the gateway serves no such kind."""
        name, row, rule = self._find(name)
        upstream = rule[1] if rule else None
        if row:
            final = self._follow(row)
            stored = self._targets.get(final["id"], ())
            if (
                final["kind"] != "chat"
                or not stored
                or wildcards.is_one_model(final["name"], stored[0]["upstream_model"])
            ):
                return final["kind"]
            upstream = self.upstreams[stored[0]["provider"]]
        kind = kinds.guess_kind(self._catalog_kind(name, upstream), name)
        return kind if kind in kinds.KINDS else "chat"

    def _route(self, asked: str, kind: str = "chat") -> Route:
        """The route for a name, whatever keys are in cooldown. Raises GatewayError if nothing may serve it."""
        name, row, rule = self._find(asked)
        if row:
            return self._route_to(row, name, kind, "exact", _why_exact(asked, row))
        if rule:
            prefix, upstream = rule
            if not self._serves(upstream.id):
                raise _outside_group(name)
            why = Message(
                "no mapping has this name; the prefix {prefix} leads to {provider}, which is active",
                code="route_by_prefix",
                prefix=prefix,
                provider=upstream.name,
            )
            _check_kind(name, self._catalog_kind(name, upstream) or kind, kind, name)
            return Route("prefix", name, kind, why, (self._target(upstream, {}, name, kind),))
        is_chat = kind == "chat" == kinds.guess_kind(self._catalog_kind(name, None), name)
        if self.tiers["default"] and is_chat and (row := self.default()):
            return self._route_to(row, name, kind, "default", _why_default(row))
        raise GatewayError(404, _not_found(asked, bool(self.mappings)), code="model_not_found", param="model")

    def _find(self, asked: str) -> tuple[str, ModelRow | None, tuple[str, Upstream] | None]:
        """The name to serve, with its model or else its prefix rule. Failing all else, `maker/model` is `model`."""
        name = _CONTEXT_SUFFIX.sub("", asked.strip("/")) or asked
        if row := self._named(asked) or self._named(name) or self._matching(name):
            return name, row, None
        rule, short = self._rule(name), name.partition("/")[2]
        # The rule `qwen` fits `qwen/qwen3` by accident, unless its provider really has that id.
        is_meant = rule and ("/" in rule[0] or targets.find_listing(rule[1], name, loosely=True))
        if short and not is_meant and name.count("/") <= _MAX_SLASHES:
            found = _, row, other_rule = self._find(short)
            if row or (other_rule and (not rule or targets.find_listing(other_rule[1], found[0], loosely=True))):
                return found
        return name, None, rule

    def _named(self, name: str) -> ModelRow | None:
        return self.mappings.get(name) or self._folded.get(name.casefold())

    def _matching(self, name: str) -> ModelRow | None:
        return next((self.mappings[found] for found in self._patterns if wildcards.matches(found, name)), None)

    def _catalog_kind(self, name: str, upstream: Upstream | None) -> str | None:
        listed = facts.known(upstream, name, loosely=True) if upstream else makers.find(self.makers, name)
        return listed.kind if listed else None

    def _rule(self, name: str) -> tuple[str, Upstream] | None:
        folded = name.casefold()
        for prefix, provider in self._rules if self.tiers["prefix"] else ():
            if folded.startswith(prefix) and (upstream := self._by_name.get(provider)) and upstream.active:
                return prefix, upstream
        return None

    def _choose_default(self) -> ModelRow | None:
        marked = [row for row in self.mappings.values() if row["is_default"]]
        for row in (*marked, *self.mappings.values()):
            final = self._follow(row)
            # A pattern that sends each name on as it is has no one model to offer.
            rows = self._targets.get(final["id"], ())
            is_one_model = all(wildcards.is_one_model(final["name"], found["upstream_model"]) for found in rows)
            # The catalog may have arrived after the model's kind was guessed.
            is_chat = final["kind"] == "chat" and (row["is_default"] or self._listed_kinds(final) <= {"chat"})
            if final["enabled"] and is_chat and is_one_model:
                return row
        return None

    def _listed_kinds(self, row: ModelRow, name: str = "") -> set[str]:
        in_catalog = (
            facts.known(
                self.upstreams[found["provider"]], found["like_model"] or found["upstream_model"] or name or row["name"]
            )
            for found in self._targets.get(row["id"], ())
        )
        return {listed.kind for listed in in_catalog if listed}

    def _follow(self, row: ModelRow) -> ModelRow:
        """The model that an alias leads to, or the first disabled one on the way."""
        return self._path(row)[-1]

    def _path(self, row: ModelRow) -> list[ModelRow]:
        path = [row]
        for _ in self.mappings:  # loops are refused when an alias is set; this only bounds the walk
            if not row["enabled"] or row["alias_of"] is None or row["alias_of"] not in self.mappings:
                break
            path.append(row := self.mappings[row["alias_of"]])
        return path

    def _route_to(self, row: ModelRow, asked: str, kind: str, tier: str, why: Message) -> Route:
        *aliases, final = self._path(row)
        if not final["enabled"]:
            raise GatewayError(
                403,
                Message("The model {name} is disabled on this gateway.", code="routed_model_disabled", name=asked),
                code="model_disabled",
                param="model",
            )
        name = asked if "*" in final["name"] else final["name"]
        rows = self._targets.get(final["id"], ())
        if not rows:  # the table was read in the middle of a change
            raise unavailable(
                Message("The model {name} is being changed. Try again.", code="model_being_changed", name=asked),
                retry_after=1,
            )
        rows = [stored for stored in rows if self._serves(stored["provider"])]
        if not rows:
            raise _outside_group(asked)
        if final["kind"] != kind:
            rows = [_priced_for(kind, stored) for stored in rows]
        found = tuple(self._target(self.upstreams[t["provider"]], t, name, kind, final["name"]) for t in rows)
        # Chat is also what a model is taken for when nothing says otherwise. Then its upstream is the judge.
        if final["kind"] != "chat" or "chat" in self._listed_kinds(final, name):
            hint = "If that is wrong, the operator can set its --kind."
            _check_kind(asked, final["kind"], kind, rows[0]["like_model"] or found[0].model, hint)
        if aliases:
            why = Message("{reason}, an alias of {model}", code="route_through_alias", reason=why, model=final["name"])
        return Route(tier, name, kind, why, found, bool(final["web_search"]), tuple(one["name"] for one in aliases))

    def _target(self, upstream: Upstream, row: TargetRow, name: str, kind: str, pattern: str = "") -> Target:
        return building.build(upstream, row, name, kind, self._markup, pattern)


def _priced_for(kind: str, row: TargetRow) -> TargetRow:
    """The target of a model of another kind, with only those of its own prices that were meant for this one."""
    return {**row, "prices": json.dumps(resolution.meant_for(kind, json.loads(row["prices"])))}


def _check_kind(name: str, actual: str, wanted: str, upstream_model: str, hint: str = "") -> None:
    if not kinds.serves(actual, wanted, upstream_model):
        message = Message(
            "The model {name} is for {actual}, and this route is for {wanted} models.",
            code="wrong_model_kind",
            hint=hint,
            name=name,
            actual=actual,
            wanted=wanted,
        )
        raise GatewayError(400, message, param="model")


def _outside_group(name: str) -> GatewayError:
    message = Message(
        "This key's group does not have the model {name}. GET /v1/models lists those it has.",
        code="model_outside_group",
        name=name,
    )
    return GatewayError(403, message, code="model_not_allowed", param="model")


def _why_exact(asked: str, row: ModelRow) -> Message:
    if "*" in row["name"]:
        return Message("{name} matches the mapping {model}", code="route_by_pattern", name=asked, model=row["name"])
    return Message("{name} is the name of the mapping {model}", code="route_by_name", name=asked, model=row["name"])


def _why_default(row: ModelRow) -> Message:
    name = row["name"]
    if row["is_default"]:
        return Message(
            "no mapping or prefix rule fits; {model} is marked as the default", code="route_to_default", model=name
        )
    return Message(
        "no mapping or prefix rule fits; {model} is the oldest enabled mapping", code="route_to_oldest", model=name
    )


def _not_found(name: str, has_models: bool) -> Message:
    if has_models:
        return Message(
            "This gateway has no model named {name}. GET /v1/models lists those it has.", code="no_route", name=name
        )
    hint = "Its operator must add one with `gateway setup`."
    return Message("This gateway has no model named {name}.", code="no_models_yet", hint=hint, name=name)


class TableCache:
    """Keeps a worker's routing table, and builds a new one when the configuration has changed."""

    def __init__(self) -> None:
        self._table: RoutingTable | None = None
        self._building = tasks.Turns()

    def get(self, version: int) -> RoutingTable:
        table = self._table  # a console page, on its thread, may replace that with an older one at any moment
        if table is None or not table.is_at(version):
            with self._building:
                table = self._table
                if table is None or not table.is_at(_stored_version()):
                    table = self._table = tasks.offload(RoutingTable)
        return table


_cache = TableCache()


def current(version: int) -> RoutingTable:
    """The table for a version that the caller has just read, or a newer one."""
    return _cache.get(version)


def stored_tiers() -> dict[str, bool]:
    """Whether routing by prefix and routing to the default model are on."""
    return {tier: options.get(switch, True) for tier, switch in TIER_SWITCHES.items()}


def latest() -> RoutingTable:
    """The table for the configuration as it is stored now."""
    return current(_stored_version())


def _stored_version() -> int:
    return store.rows("SELECT config FROM versions")[0][0]
