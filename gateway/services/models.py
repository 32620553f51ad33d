"""Adding, changing and removing models, their targets and their aliases."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from msgspec import UNSET, UnsetType

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing.pricing import price_config
from gateway.billing.pricing.price_config import PriceChange
from gateway.protocol.fields import MAX_TOKENS
from gateway.protocol.wire import Json
from gateway.routing import flags, kinds, mappings, providers, targets, wildcards
from gateway.routing.catalog import facts, makers, matching
from gateway.routing.flags import FlagChange
from gateway.routing.kinds import KINDS
from gateway.routing.targets import Upstream
from gateway.services import actors, audit_details
from gateway.services.actors import Actor
from gateway.services.audit_details import Settings
from gateway.services.providers import checked_body, checked_format
from models import Mapping, MappingTarget, Provider

_SWITCHES = {"enabled": "enabled", "default": "is_default", "web_search": "web_search"}  # each setting's column
_RANKS = (("priority", term("priority"), 0), ("weight", term("weight"), 1))  # each with its least value


@dataclass(frozen=True, kw_only=True)
class TargetChange:
    """A target's settings. What is UNSET or not named stays as it is, and None clears."""

    provider: str | UnsetType = UNSET
    upstream_model: str | UnsetType | None = UNSET
    like: str | UnsetType | None = UNSET  # the catalog's model that a deployment stands for
    format: str | UnsetType | None = UNSET
    body: Json | UnsetType | None = field(default=UNSET, repr=False)  # a merge patch
    priority: int | UnsetType = UNSET
    weight: int | UnsetType = UNSET
    context_window: int | UnsetType | None = UNSET
    output_limit: int | UnsetType | None = UNSET
    prices: PriceChange = field(default_factory=PriceChange)
    flags: FlagChange = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModelChange:
    """A model's own settings. What is UNSET stays as it is."""

    kind: str | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET
    default: bool | UnsetType = UNSET
    web_search: bool | UnsetType = UNSET
    alias_of: str | UnsetType = UNSET  # points an existing alias at another model


def add(actor: Actor, name: str, target: TargetChange, settings: ModelChange) -> Mapping:
    """Add a model with its first target. Unless it is given, the kind follows from the catalog or the name."""
    return add_many(actor, [(name, target, settings)])[0]


def add_many(actor: Actor, models: Sequence[tuple[str, TargetChange, ModelChange]]) -> list[Mapping]:
    """Add several models in one transaction, matching the catalog once for all of them."""

    def job() -> list[Mapping]:
        added = []
        for name, target, settings in models:
            model = _create(name)
            added.append((model, settings, _change_target(MappingTarget(mapping=model), target)))
        matching.rematch()
        upstream_of = cache(providers.as_upstream)
        for model, settings, details in added:
            if settings.kind is UNSET:
                model.kind = _guess_kind(model, upstream_of)
            actors.record(actor, "model add", model.name, details | _change_model(model, settings))
        return [model for model, _, _ in added]

    return matching.configure(job)


def update(actor: Actor, name: str, target: TargetChange, change: ModelChange) -> Mapping:
    """Change a model. The `target` settings go to each of its targets."""

    def job() -> Mapping:
        model = mappings.find(name)
        if change.alias_of is not UNSET and change.alias_of != model.alias_of:
            model = set_alias(actor, model.name, change.alias_of)
        rows = mappings.targets_of(model)
        if not rows and target != TargetChange():
            raise InputError(
                "{name} is an alias. Change {model} instead.",
                code="alias_has_no_targets",
                name=model.name,
                model=model.alias_of,
            )
        if len(rows) > 1 and (target.provider is not UNSET or isinstance(target.upstream_model, str)):
            raise InputError(
                "{name} has several targets.",
                code="several_targets",
                hint="Change one with `gateway model target set`.",
                name=model.name,
            )
        details: Settings = {}
        for row in rows:
            details |= _change_target(row, target)
        matching.rematch()
        actors.record(actor, "model set", model.name, details | _change_model(model, change))
        return model

    return matching.configure(job)


def set_prices(actor: Actor, names: Sequence[str], prices: PriceChange) -> int:
    """Change the prices at every target of several models. Returns how many had targets, which an alias has not."""

    def job() -> int:
        priced = [model for model in map(mappings.find, names) if not model.alias_of]
        for model in priced:
            details: Settings = {}
            for row in mappings.targets_of(model):
                details |= _change_target(row, TargetChange(prices=prices))
            actors.record(actor, "model set", model.name, details)
        return len(priced)

    return matching.configure(job)


def remove(actor: Actor, *names: str) -> None:
    """Remove models and aliases, all or none. No alias may be left that points to one of them."""

    def job() -> None:
        removed = {model.name: model for model in map(mappings.find, names)}
        for model in removed.values():
            model.delete_instance()
            actors.record(actor, "model remove", model.name)
        left = [alias for alias in Mapping.select().where(Mapping.alias_of.is_null(False)) if alias.alias_of in removed]
        if left:
            raise InputError(
                "{name} has the aliases {aliases}. Remove those first.",
                code="model_has_aliases",
                name=left[0].alias_of,
                aliases=", ".join([alias.name for alias in left if alias.alias_of == left[0].alias_of][:5]),
            )

    matching.configure(job)


def add_alias(actor: Actor, name: str, of: str) -> Mapping:
    """Make a new alias. One that exists is refused, so that its callers are not moved by accident."""

    def job() -> Mapping:
        if existing := mappings.alias_named(name):
            raise InputError(
                "{name} is already an alias of {model}. To point it elsewhere, open it under Models.",
                code="alias_exists",
                name=existing.name,
                model=existing.alias_of,
            )
        return set_alias(actor, name, of)

    return store.configure(job)


def set_alias(actor: Actor, name: str, of: str) -> Mapping:
    """Make an alias, or point an existing one at another model. Its name may hold `*`."""

    def job() -> Mapping:
        if inputs.fold(name) == inputs.fold(of):
            raise InputError("An alias cannot point to itself.", code="alias_of_itself")
        model = step = mappings.find(of)
        alias = mappings.alias_named(name) or _create(name)
        while step.alias_of and step.id != alias.id:
            step = mappings.find(step.alias_of)
        if step.id == alias.id:
            raise InputError(
                "{model} already leads to {name}, so that would make a loop.",
                code="alias_loop",
                model=model.name,
                name=alias.name,
            )
        if not _is_one_model(step):
            raise InputError(
                "{name} stands for many models, so an alias cannot point to it.",
                code="alias_of_pattern",
                name=step.name,
            )
        details = actors.differences({"alias_of": alias.alias_of}, {"alias_of": model.name})
        alias.alias_of = model.name
        alias.save()
        actors.record(actor, "model alias", alias.name, details)
        return alias

    return store.configure(job)


def add_target(actor: Actor, name: str, target: TargetChange) -> Mapping:
    """Add a target to a model. With no priority given, it is the last fallback."""

    def job() -> Mapping:
        model = mappings.find(name)
        if model.alias_of:
            raise InputError(
                "{name} is an alias. Add the target to {model}.",
                code="target_on_alias",
                name=model.name,
                model=model.alias_of,
            )
        last = max(row.priority for row in mappings.targets_of(model))
        details = _change_target(MappingTarget(mapping=model, priority=last + 1), target)
        matching.rematch()
        _check_switches(model)
        actors.record(actor, "model target add", model.name, details)
        return model

    return matching.configure(job)


def update_target(actor: Actor, name: str, target_id: int, change: TargetChange) -> Mapping:
    def job() -> Mapping:
        model = mappings.find(name)
        details = _change_target(mappings.find_target(model, target_id), change)
        matching.rematch()
        _check_switches(model)
        actors.record(actor, "model target set", model.name, {"target_id": target_id, **details})
        return model

    return matching.configure(job)


def remove_target(actor: Actor, name: str, target_id: int) -> None:
    def job() -> None:
        model = mappings.find(name)
        mappings.find_target(model, target_id).delete_instance()
        if not mappings.targets_of(model):
            raise InputError("That is the model's only target. Remove the model instead.", code="only_target")
        actors.record(actor, "model target remove", model.name, {"target_id": target_id})

    matching.configure(job)


def _create(name: str) -> Mapping:
    name = inputs.name(name)
    if Mapping.select().where(Mapping.name == name).exists():
        raise InputError(
            "A model named {name!r} already exists.",
            code="model_exists",
            hint="Use `gateway model set`, or `gateway model target add`.",
            name=name,
        )
    return Mapping.create(name=name)


def _is_one_model(model: Mapping) -> bool:
    return all(wildcards.is_one_model(model.name, row.upstream_model) for row in mappings.targets_of(model))


def _guess_kind(model: Mapping, upstream_of: Callable[[Provider], Upstream]) -> str:
    """A model's kind, from the catalog or its name.

    Only the provider's own entry can refuse a model. Elsewhere, one of another kind may well answer as chat.
    """
    target = mappings.targets_of(model)[0]
    upstream, upstream_model = upstream_of(target.provider), target.like_model or target.upstream_model or model.name
    listed = facts.known(upstream, upstream_model)
    kind = kinds.guess_kind(listed.kind if listed else None, f"{model.name} {upstream_model}")
    if kind not in KINDS and targets.find_listing(upstream, upstream_model):
        raise InputError(
            "The catalog lists {model} as a model for {kind}, which the gateway does not serve. "
            "If that is wrong, choose its kind yourself.",
            code="catalog_kind_not_served",
            hint="Give --kind.",
            model=upstream_model,
            kind=kind,
        )
    return kind if kind in KINDS else "chat"


def _change_model(model: Mapping, change: ModelChange) -> Settings:
    """Check and save a change. Returns the details for its audit entry."""
    before = _model_settings(model)
    kind = model.kind if change.kind is UNSET else inputs.choice(change.kind, KINDS, term("kind"))
    if model.alias_of and (change.web_search is True or kind != model.kind):
        raise InputError(
            "{name} is an alias. Set the kind and web search on {model}.",
            code="setting_on_alias",
            name=model.name,
            model=model.alias_of,
        )
    model.kind = kind
    if change.default is True:
        Mapping.update(is_default=False).where(Mapping.is_default).execute()
    for name, column in _SWITCHES.items():
        if (value := getattr(change, name)) is not UNSET:
            setattr(model, column, value)
    model.save()
    _check_switches(model)
    return actors.differences(before, _model_settings(model))


def _model_settings(model: Mapping) -> Settings:
    return {"kind": model.kind} | {name: getattr(model, column) for name, column in _SWITCHES.items()}


def _check_switches(model: Mapping) -> None:
    """Refuse a default or a web search that could not work."""
    if not (model.is_default or model.web_search):
        return
    final = model
    while final.alias_of:
        final = mappings.find(final.alias_of)
    if final.kind != "chat":
        raise InputError(
            "A model that does not chat cannot be the default, or search the web.", code="chat_only_setting"
        )
    if model.is_default and not _is_one_model(final):
        raise InputError(
            "{name} stands for many models. To be the default, it needs an upstream model.",
            code="default_is_pattern",
            hint="Give --upstream-model.",
            name=final.name,
        )
    for row in mappings.targets_of(model) if model.web_search else ():
        upstream, name = providers.as_upstream(row.provider), row.like_model or row.upstream_model or model.name
        if not targets.can_search(upstream, name, row.format, json.loads(row.flags)):
            raise InputError(
                "Web search cannot be switched on for {name}: {provider} serves it as {format}, which has no "
                "vendor-run search. Use a Responses, Messages or Gemini target.",
                code="format_has_no_search",
                name=model.name,
                provider=upstream.name,
                format=targets.choose_format(upstream, name, row.format, targets.find_listing(upstream, name))[0],
            )


def _change_target(row: MappingTarget, change: TargetChange) -> Settings:
    """Check and save a change. Returns the details for its audit entry."""
    before, body_before = _target_settings(row), row.body
    if change.provider is not UNSET or row.id is None:
        row.provider = providers.find("" if change.provider is UNSET else change.provider)
    if change.upstream_model is not UNSET:
        name = inputs.name(change.upstream_model, term("upstream model")) if change.upstream_model else None
        # A target with none is shown with the model's own name. Sent back, that must not pin a pattern to its star.
        row.upstream_model = None if name == row.mapping.name else name
    if change.like is not UNSET and change.like != row.like_model:
        row.like_model = _checked_like(row.provider, change.like) if change.like else None
    if change.body is not UNSET:
        row.body = checked_body(change.body)
    if change.format is not UNSET:
        wire_format = checked_format(change.format)
        row.format = None if wire_format == "auto" else wire_format
    for column, what, least in _RANKS:
        if (value := getattr(change, column)) is not UNSET:
            if not least <= value <= 1_000_000:
                raise InputError(
                    "The {what} must be from {least} to 1,000,000.", code="rank_range", what=what, least=least
                )
            setattr(row, column, value)
    limits = {name: value for name in flags.LIMITS if (value := getattr(change, name)) is not UNSET}
    if any(not 0 <= value <= MAX_TOKENS for value in limits.values() if value):
        raise InputError(
            "A context window or output limit must be at most {most:,} tokens.",
            code="token_limit_range",
            most=MAX_TOKENS,
        )
    row.flags = flags.apply(row.flags, {**limits, **change.flags})
    row.prices = price_config.apply(row.prices, change.prices)
    row.save()
    # A patch may hold a credential.
    return actors.differences(before, _target_settings(row)) | ({"body": "changed"} if row.body != body_before else {})


def _checked_like(provider: Provider, typed: str) -> str:
    """Check the name of the catalog model that a deployment stands for.

    With no catalog yet, any name is taken: it brings the built-in profile now, and the rest later.
    """
    name, upstream = inputs.name(typed, term("catalog model")), providers.as_upstream(provider)
    made = makers.find(upstream.makers, name)
    if matching.has_catalog() and not (targets.find_like(upstream, name) or (made and made.entry)):
        raise InputError(
            "The catalog has no model {name!r}, in this provider's entry or at its maker.",
            code="no_such_catalog_model",
            name=name,
        )
    return name


def _target_settings(row: MappingTarget) -> Settings:
    return {
        "provider": row.provider.name if row.id else None,
        "upstream_model": row.upstream_model or row.mapping.name,
        "like": row.like_model,
        **{name: getattr(row, name) for name in ("format", "priority", "weight")},
        **audit_details.prices_and_flags(row),
    }
