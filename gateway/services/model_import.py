"""Adding the models that a provider lists: each as a new model, or as a further target of one that exists."""

import json
import time
from collections.abc import Sequence
from typing import TypedDict

from peewee import chunked

from gateway import store
from gateway.base import inputs
from gateway.base.messages import Message
from gateway.billing.pricing.prices import Prices
from gateway.routing import kinds, providers, targets
from gateway.routing.catalog import facts, matching
from gateway.routing.table import RoutingTable
from gateway.routing.targets import Upstream
from gateway.services import actors
from gateway.services.actors import Actor
from models import Mapping, MappingTarget

ADDED, TARGET_ADDED, UNCHANGED, LEFT_OUT = "added", "target_added", "unchanged", "left_out"
_MODEL_COLUMNS = "name, kind, enabled, is_default, web_search, created_at"
_TARGET_COLUMNS = "mapping_id, provider_id, upstream_model, priority, weight, prices, flags"
_NEW = Message("added", code="import_added")


class Imported(TypedDict):
    """What an import did with one name."""

    model: str
    outcome: str
    detail: Message


class Offered(Imported):
    """What an import would do with one name."""

    prices: Prices | None  # that it would have


def preview(table: RoutingTable, upstream: Upstream, ids: Sequence[str]) -> list[Offered]:
    plan = _Plan(upstream)
    return [{**plan.take(name), "prices": plan.prices_of(name, table)} for name in ids]


def import_models(actor: Actor, provider: str, ids: Sequence[str]) -> list[Imported]:
    """Offer models under a provider's own ids. There can be thousands, so they are written in bulk."""

    def job() -> list[Imported]:
        row = providers.find(provider)
        matching.rematch()
        plan = _Plan(providers.as_upstream(row))
        results = [plan.take(name) for name in dict.fromkeys(map(inputs.name, ids))]
        plan.write()
        added = served(results)
        actors.record(actor, "provider import", row.name, {"count": len(added), "models": added})
        return results

    return matching.configure(job)


def served(results: Sequence[Imported]) -> list[str]:
    """The names that the provider serves because of an import."""
    return [result["model"] for result in results if result["outcome"] in (ADDED, TARGET_ADDED)]


class _Plan:
    """The rows that one import is to write."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._models = {row["name"]: row for row in store.dicts(Mapping.select().order_by(Mapping.id))}
        self._folded = {name.casefold(): row for name, row in reversed(self._models.items())}
        self._targets: dict[int, list[dict]] = {}
        for row in store.dicts(MappingTarget.select().order_by(MappingTarget.priority, MappingTarget.id)):
            self._targets.setdefault(row["mapping"], []).append(row)
        self._new_models: dict[str, str] = {}  # each name's kind
        self._new_targets: dict[int, tuple[object, ...]] = {}  # by model
        self._planned: dict[str, tuple[str, str]] = {}  # each name's kind and own prices

    def take(self, name: str) -> Imported:
        model = self._models.get(name) or self._folded.get(name.casefold())
        if "*" in name:
            outcome, detail = LEFT_OUT, Message("left out, as its name holds a star", code="import_has_star")
        else:
            outcome, detail = self._as_target(name, model) if model else self._as_model(name)
        return Imported(model=name, outcome=outcome, detail=detail)

    def prices_of(self, name: str, table: RoutingTable) -> Prices | None:
        """The prices of the target that `take` planned for a name."""
        if name not in self._planned:
            return None
        kind, prices = self._planned[name]
        return table.unmapped(self._upstream, name, kind, {"prices": prices}).prices

    def write(self) -> None:
        now = time.time()
        _insert("mappings", _MODEL_COLUMNS, [(*new, True, False, False, now) for new in self._new_models.items()])
        ids = dict(store.rows("SELECT name, id FROM mappings"))
        firsts = [(ids[name], self._upstream.id, None, 1, 1, "{}", "{}") for name in self._new_models]
        _insert("mapping_targets", _TARGET_COLUMNS, [*firsts, *self._new_targets.values()])

    def _as_model(self, name: str) -> tuple[str, Message]:
        listed = facts.known(self._upstream, name)
        kind = kinds.guess_kind(listed.kind if listed else None, name)
        if kind not in kinds.KINDS:
            return LEFT_OUT, Message("left out, as {kind} models are not served", code="import_other_kind", kind=kind)
        self._new_models[name], self._planned[name] = kind, (kind, "{}")
        return ADDED, _NEW

    def _as_target(self, name: str, model: dict) -> tuple[str, Message]:
        upstream, others = self._upstream, self._targets.get(model["id"], [])
        if model["alias_of"]:
            why = Message("left out, as it is an alias of {model}", code="import_is_alias", model=model["alias_of"])
            return LEFT_OUT, why
        here = [row["upstream_model"] or model["name"] for row in others if row["provider"] == upstream.id]
        if model["id"] in self._new_targets or name.casefold() in map(str.casefold, here):
            return UNCHANGED, Message("this provider serves it already", code="import_unchanged")
        if here:
            why = Message("left out, as that name leads to {model} here", code="import_name_taken", model=here[0])
            return LEFT_OUT, why
        if model["web_search"] and not targets.can_search(upstream, name, None, {}):
            return LEFT_OUT, Message("left out, as it needs web search, which this lacks", code="import_no_search")
        # Customers pay the same at the new target. What the first provider charges says nothing of this one.
        prices = {unit: price for unit, price in json.loads(others[0]["prices"]).items() if unit != "upstream_cost"}
        own_name, priority = None if name == model["name"] else name, others[-1]["priority"] + 1
        self._new_targets[model["id"]] = (model["id"], upstream.id, own_name, priority, 1, json.dumps(prices), "{}")
        self._planned[name] = model["kind"], json.dumps(prices)
        if prices:
            return TARGET_ADDED, Message(
                "added as its last target, at the prices of its first", code="import_target_with_prices"
            )
        return TARGET_ADDED, Message("added as its last target", code="import_target_added")


def _insert(table: str, columns: str, rows: Sequence[tuple[object, ...]]) -> None:
    for some in chunked(rows, 100):
        slots = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        store.execute(f"INSERT INTO {table} ({columns}) VALUES {slots}", [value for row in some for value in row])
