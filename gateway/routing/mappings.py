"""Model names as the operator sets them: mappings, their targets, aliases, prefix rules and tiers."""

import json
import time
from collections.abc import Mapping as Changes
from collections.abc import Sequence
from dataclasses import dataclass, field

from peewee import chunked

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.billing.pricing import prices
from gateway.protocol.fields import MAX_TOKENS
from gateway.protocol.types import FORMATS
from gateway.routing import flags, providers, targets
from gateway.routing.catalog import matching
from gateway.routing.table import TIER_SWITCHES
from gateway.routing.targets import KINDS
from gateway.store import options as stored_options
from models import CatalogRoute, Mapping, MappingTarget, PrefixRule

_MAPPING_COLUMNS = "name, kind, enabled, is_default, web_search, created_at"
_TARGETS_FOR = """INSERT INTO mapping_targets (mapping_id, provider_id, priority, weight, prices, flags)
                  SELECT id, ?, 1, 1, '{}', '{}' FROM mappings"""


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """Settings as they were typed. None leaves one as it is; an empty value clears it."""

    provider: str | None = None
    upstream_model: str | None = None
    format: str | None = None
    priority: int | None = None
    weight: int | None = None
    context_window: int | None = None  # 0 clears it
    output_limit: int | None = None
    prices: Changes[str, str | None] = field(default_factory=dict)
    flags: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Options:
    kind: str | None = None
    enabled: bool | None = None
    default: bool | None = None
    web_search: bool | None = None


def find(name: str) -> Mapping:
    mapping = Mapping.get_or_none(Mapping.name == name.strip().encode(errors="replace").decode())
    if mapping is None:
        folded, known = inputs.fold(name), store.rows("SELECT id, name FROM mappings ORDER BY id")
        mapping = next((Mapping.get_by_id(row_id) for row_id, other in known if other.casefold() == folded), None)
    if mapping is None:
        raise NotFoundError(f"There is no model named {name.strip()!r}. `gateway model list` shows them.")
    return mapping


def add(name: str, target: TargetOptions, options: Options) -> Mapping:
    return add_many([(name, target, options)])[0]


def add_many(models: Sequence[tuple[str, TargetOptions, Options]]) -> list[Mapping]:
    """All or none."""

    def job() -> list[Mapping]:
        added = []
        for name, target, options in models:
            mapping = _create(name)
            _apply_target(MappingTarget(mapping=mapping), target)
            added.append((mapping, options))
        matching.rematch()
        for mapping, options in added:
            mapping.kind = options.kind or _guess_kind(mapping)
            _apply(mapping, options)
        return [mapping for mapping, _ in added]

    return matching.configure(job)


def add_listed(provider: str, ids: Sequence[str]) -> list[str]:
    """Add models under their upstream ids, passing over taken names and kinds that are not served.

    Returns those added. An upstream can list thousands, so they are written in bulk, to hold the lock briefly.
    """

    def job() -> list[str]:
        provider_id, taken = providers.find(provider).id, {name for (name,) in store.rows("SELECT name FROM mappings")}
        new = [name for name in dict.fromkeys(map(inputs.name, ids)) if name not in taken and "*" not in name]
        for names in chunked(new, 200):
            slots = ", ".join(["(?, 'chat', TRUE, FALSE, FALSE, ?)"] * len(names))
            values = [value for name in names for value in (name, time.time())]
            store.execute(f"INSERT INTO mappings ({_MAPPING_COLUMNS}) VALUES {slots}", values)
            store.execute(f"{_TARGETS_FOR} WHERE name IN ({', '.join('?' * len(names))})", (provider_id, *names))
        matching.rematch()
        listed = dict(store.rows("SELECT model, kind FROM catalog_routes WHERE provider_id = ?", (provider_id,)))
        kinds = {name: targets.guess_kind(listed.get(name), name) for name in new}
        for name, kind in kinds.items():
            if kind not in KINDS:
                store.execute("DELETE FROM mappings WHERE name = ?", (name,))
            elif kind != "chat":
                store.execute("UPDATE mappings SET kind = ? WHERE name = ?", (kind, name))
        return [name for name in new if kinds[name] in KINDS]

    return matching.configure(job)


def update(name: str, target: TargetOptions, options: Options) -> Mapping:
    """Target settings go to every target of the mapping."""

    def job() -> Mapping:
        mapping = find(name)
        rows = _targets(mapping)
        if target != TargetOptions(prices=dict.fromkeys(target.prices), flags=target.flags[:0]):
            if not rows:
                raise InputError(f"{mapping.name} is an alias. Change {mapping.alias_of} instead.")
            if len(rows) > 1 and (target.provider or target.upstream_model):
                raise InputError(f"{mapping.name} has several targets. Change one with `gateway model target set`.")
        for row in rows:
            _apply_target(row, target)
        matching.rematch()
        _apply(mapping, options)
        return mapping

    return matching.configure(job)


def remove(name: str) -> None:
    def job() -> None:
        mapping = find(name)
        if aliases := [alias.name for alias in Mapping.select().where(Mapping.alias_of == mapping.name).limit(5)]:
            raise InputError(f"{mapping.name} has the aliases {', '.join(aliases)}. Remove those first.")
        mapping.delete_instance()

    matching.configure(job)


def alias(name: str, of: str) -> Mapping:
    """Make or repoint an alias. Its name may hold `*`."""

    def job() -> Mapping:
        if inputs.fold(name) == inputs.fold(of):
            raise InputError("An alias cannot point to itself.")
        goal = step = find(of)
        existing = Mapping.get_or_none(Mapping.name == inputs.name(name), Mapping.alias_of.is_null(False))
        mapping = existing or _create(name)
        while step.alias_of and step.id != mapping.id:
            step = find(step.alias_of)
        if step.id == mapping.id:
            raise InputError(f"{goal.name} already leads to {mapping.name}, so that would make a loop.")
        if not _is_one_model(step):
            raise InputError(f"{step.name} stands for many models, so an alias cannot point to it.")
        mapping.alias_of = goal.name
        mapping.save()
        return mapping

    return store.configure(job)


def add_target(name: str, target: TargetOptions) -> None:
    """With no priority given, the new target is the last fallback."""

    def job() -> None:
        mapping = find(name)
        if mapping.alias_of:
            raise InputError(f"{mapping.name} is an alias. Add the target to {mapping.alias_of}.")
        last = max(row.priority for row in _targets(mapping))
        _apply_target(MappingTarget(mapping=mapping, priority=last + 1), target)
        matching.rematch()
        _check(mapping)

    matching.configure(job)


def update_target(name: str, target_id: int, target: TargetOptions) -> None:
    def job() -> None:
        _apply_target(_target(name, target_id), target)
        matching.rematch()
        _check(find(name))

    matching.configure(job)


def remove_target(name: str, target_id: int) -> None:
    def job() -> None:
        _target(name, target_id).delete_instance()
        if not _targets(find(name)):
            raise InputError("That is the model's only target. Remove the model instead.")

    matching.configure(job)


def add_rule(prefix: str, provider: str) -> None:
    values = {
        "prefix": inputs.name(inputs.fold(prefix).rstrip("*"), "prefix"),
        "provider": providers.find(provider).folded,
    }
    if "*" in values["prefix"]:
        raise InputError("A prefix cannot hold * inside it. A model's name can: see `gateway model add`.")
    store.configure(PrefixRule.insert(**values).on_conflict_ignore().execute)


def remove_rule(prefix: str, provider: str | None = None) -> None:
    query = PrefixRule.delete().where(PrefixRule.prefix == inputs.fold(prefix).rstrip("*"))
    if not store.configure((query.where(PrefixRule.provider == inputs.fold(provider)) if provider else query).execute):
        raise NotFoundError("There is no such rule. `gateway rule list` shows them.")


def switch_tier(tier: str, on: bool) -> None:
    stored_options.put(TIER_SWITCHES[tier], on)


def _create(name: str) -> Mapping:
    name = inputs.name(name)
    if Mapping.select().where(Mapping.name == name).exists():
        raise InputError(
            f"A model named {name!r} already exists. Use `gateway model set`, or `gateway model target add`."
        )
    return Mapping.create(name=name)


def _targets(mapping: Mapping) -> list[MappingTarget]:
    return list(MappingTarget.select().where(MappingTarget.mapping == mapping).order_by(MappingTarget.id))


def _target(name: str, target_id: int) -> MappingTarget:
    target = next((row for row in _targets(find(name)) if row.id == target_id), None)
    if target is None:
        raise NotFoundError(f"{name.strip()} has no target {target_id}. `gateway model show` lists their ids.")
    return target


def _is_one_model(mapping: Mapping) -> bool:
    return "*" not in mapping.name or all(row.upstream_model for row in _targets(mapping))


def _guess_kind(mapping: Mapping) -> str:
    target = _targets(mapping)[0]
    model = target.upstream_model or mapping.name
    listed = CatalogRoute.get_or_none(CatalogRoute.provider == target.provider, CatalogRoute.model == model)
    kind = targets.guess_kind(listed.kind if listed else None, f"{mapping.name} {model}")
    if kind not in KINDS:
        raise InputError(
            f"The catalog lists {model} as a model for {kind}, which the gateway does not serve. "
            "If that is wrong, give its --kind."
        )
    return kind


def _apply(mapping: Mapping, options: Options) -> None:
    kind = mapping.kind if options.kind is None else inputs.choice(options.kind, KINDS, "kind")
    if mapping.alias_of and (options.web_search or kind != mapping.kind):
        raise InputError(f"{mapping.name} is an alias. Set the kind and web search on {mapping.alias_of}.")
    mapping.kind = kind
    if options.default:
        Mapping.update(is_default=False).where(Mapping.is_default).execute()
    for column, value in (
        ("enabled", options.enabled),
        ("is_default", options.default),
        ("web_search", options.web_search),
    ):
        if value is not None:
            setattr(mapping, column, value)
    mapping.save()
    _check(mapping)


def _check(mapping: Mapping) -> None:
    """Refuse a default or a web search that could not work."""
    if not (mapping.is_default or mapping.web_search):
        return
    final = mapping
    while final.alias_of:
        final = find(final.alias_of)
    if final.kind != "chat":
        raise InputError("Embedding and rerank models cannot be the default, or search the web.")
    if mapping.is_default and not _is_one_model(final):
        raise InputError(f"{final.name} stands for many models. To be the default, it needs an --upstream-model.")
    for row in _targets(mapping) if mapping.web_search else ():
        upstream, model = providers.as_upstream(row.provider), row.upstream_model or mapping.name
        wire_format = targets.choose_format(upstream, model, row.format, targets.find_listing(upstream, model))[0]
        if targets.build_profile(upstream, model, wire_format, {}, json.loads(row.flags)).search == "never":
            raise InputError(
                f"Web search cannot be switched on for {mapping.name}: {upstream.name} serves it as "
                f"{wire_format}, which has no vendor-run search. Use a Responses, Messages or Gemini target."
            )


def _apply_target(row: MappingTarget, options: TargetOptions) -> None:
    if options.provider is not None or row.id is None:
        row.provider = providers.find(options.provider or "")
    if options.upstream_model is not None:
        row.upstream_model = (
            inputs.name(options.upstream_model, "upstream model") if options.upstream_model.strip() else None
        )
    if options.format is not None:
        chosen = inputs.choice(options.format or "auto", ("auto", *FORMATS), "format")
        row.format = None if chosen == "auto" else chosen
    for name, least in (("priority", 0), ("weight", 1)):
        if (value := getattr(options, name)) is not None:
            if not least <= value <= 1_000_000:
                raise InputError(f"The {name} must be from {least} to 1,000,000.")
            setattr(row, name, value)
    limits = {"context_window": options.context_window, "output_limit": options.output_limit}
    if any(not 0 <= value <= MAX_TOKENS for value in limits.values() if value):
        raise InputError(f"A context window or output limit must be at most {MAX_TOKENS:,} tokens.")
    pairs = [f"{name}={value or ''}" for name, value in limits.items() if value is not None]
    row.flags = flags.edit(row.flags, [*pairs, *options.flags])
    row.prices = prices.edit(row.prices, options.prices)
    row.save()
