"""Model names as the operator sets them: mappings, their targets, aliases, prefix rules and tiers."""

from collections.abc import Mapping as Changes
from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway import inputs, store
from gateway.billing import prices
from gateway.inputs import InputError, NotFoundError
from gateway.protocol.types import FORMATS
from gateway.routing import flags, matching, providers
from gateway.routing.table import TIER_SWITCHES, RoutingTable
from gateway.store import options as stored_options
from models import CatalogRoute, Mapping, MappingTarget, PrefixRule

KINDS = ("chat", "embedding", "rerank")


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
    mapping = mapping or next((m for m in Mapping.select() if inputs.fold(m.name) == inputs.fold(name)), None)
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
            mapping.kind = _guess_kind(mapping)
            _apply(mapping, options)
        return [mapping for mapping, _ in added]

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
        mapping = Mapping.get_or_none(Mapping.name == inputs.name(name), Mapping.alias_of.is_null(False)) or _create(
            name
        )
        for _ in range(8):
            if step.id == mapping.id:
                raise InputError(f"{goal.name} already leads to {mapping.name}, so that would make a loop.")
            if step.alias_of is None:
                mapping.alias_of = goal.name
                mapping.save()
                return mapping
            step = find(step.alias_of)
        raise InputError("A chain of aliases can be at most 8 long.")

    return store.configure(job)


def add_target(name: str, target: TargetOptions) -> None:
    """With no priority given, the new target is the last fallback."""

    def job() -> None:
        mapping = find(name)
        if mapping.alias_of:
            raise InputError(f"{mapping.name} is an alias. Add the target to {mapping.alias_of}.")
        last = max(row.priority for row in _targets(mapping))
        _apply_target(MappingTarget(mapping=mapping, priority=last + 1), target)

    matching.configure(job)


def update_target(name: str, target_id: int, target: TargetOptions) -> None:
    def job() -> None:
        _apply_target(_target(name, target_id), target)
        matching.rematch()
        _apply(find(name), Options())

    matching.configure(job)


def remove_target(name: str, target_id: int) -> None:
    def job() -> None:
        _target(name, target_id).delete_instance()
        if not _targets(find(name)):
            raise InputError("That is the model's only target. Remove the model instead.")

    matching.configure(job)


def add_rule(prefix: str, provider: str) -> None:
    values = {
        "prefix": inputs.fold(inputs.name(prefix, "prefix")).rstrip("*"),
        "provider": providers.find(provider).folded,
    }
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


def _guess_kind(mapping: Mapping) -> str:
    """From the catalog, else from the name, so that an embedding model never becomes the default by accident."""
    target = _targets(mapping)[0]
    model = target.upstream_model or mapping.name
    listed = CatalogRoute.get_or_none(CatalogRoute.provider == target.provider, CatalogRoute.model == model)
    if listed and listed.kind != "chat":
        if listed.kind not in KINDS:
            raise InputError(
                f"The catalog lists {model} as a model for {listed.kind}, which the gateway does not serve."
            )
        return listed.kind
    names = f"{mapping.name} {model}".lower()
    return "rerank" if "rerank" in names else "embedding" if "embed" in names or "bge-" in names else "chat"


def _apply(mapping: Mapping, options: Options) -> None:
    if options.kind is not None:
        mapping.kind = inputs.choice(options.kind, KINDS, "kind")
    if options.default:
        Mapping.update(is_default=False).execute()
    for column, value in (
        ("enabled", options.enabled),
        ("is_default", options.default),
        ("web_search", options.web_search),
    ):
        if value is not None:
            setattr(mapping, column, value)
    mapping.save()
    if not (mapping.is_default or mapping.web_search) or not mapping.enabled:
        return
    table = RoutingTable()
    if table.kind_of(mapping.name) != "chat":
        raise InputError("Embedding and rerank models cannot be the default, or search the web.")
    if options.web_search and mapping.alias_of:
        raise InputError(f"{mapping.name} is an alias. Switch web search on for {mapping.alias_of}.")
    for target in table.route(mapping.name).targets if mapping.web_search else ():
        if target.profile.search == "never":
            raise InputError(
                f"Web search cannot be switched on for {mapping.name}: {target.upstream.name} serves it as "
                f"{target.format}, which has no vendor-run search. Use a Responses, Messages or Gemini target."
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
    pairs = [f"{name}={value or ''}" for name, value in limits.items() if value is not None]
    row.flags = flags.edit(row.flags, [*pairs, *options.flags])
    row.prices = prices.edit(row.prices, options.prices)
    row.save()
