"""The functions that changed providers, models and prices, with the text arguments that they were released with."""

import json
from collections.abc import Iterable, Sequence
from collections.abc import Mapping as Changes
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gateway.billing.pricing import price_config
from gateway.routing import flags
from gateway.routing.targets import Target
from gateway.services import first_start, model_import, models, option_parsing, providers, routing_rules
from gateway.services.actors import SCRIPT
from models import Mapping, Provider


@dataclass(frozen=True, kw_only=True)
class ProviderOptions:
    """Settings as they were typed. None leaves one as it is; an empty value clears it."""

    rename: str | None = None
    enabled: bool | None = None
    preset: str | None = None
    base_url: str | None = None
    format: str | None = None
    urls: Sequence[str] = ()  # FORMAT=URL
    stream_usage: str | None = None
    connect_timeout: float | None = None
    idle_timeout: float | None = None
    headers: Sequence[str] = field(default=(), repr=False)  # "Name: value"
    proxy: str | None = field(default=None, repr=False)
    prices: Changes[str, str | None] = field(default_factory=dict)
    flags: Sequence[str] = ()  # NAME=VALUE
    catalog_pin: str | None = None


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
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
class ModelOptions:
    kind: str | None = None
    enabled: bool | None = None
    default: bool | None = None
    web_search: bool | None = None


remove_provider = partial(providers.remove, SCRIPT)
add_keys = partial(providers.add_keys, SCRIPT)
enable_key = partial(providers.enable_key, SCRIPT)
remove_key = partial(providers.remove_key, SCRIPT)
alias = partial(models.set_alias, SCRIPT)
remove_target = partial(models.remove_target, SCRIPT)
add_rule = partial(routing_rules.add, SCRIPT)
remove_rule = partial(routing_rules.remove, SCRIPT)


def add_provider(name: str, keys: Sequence[str], options: ProviderOptions) -> Provider:
    return providers.add(SCRIPT, name, _provider(options, keys))


def update_provider(name: str, options: ProviderOptions, keys: Sequence[str] = ()) -> Provider:
    return providers.update(SCRIPT, name, _provider(options, keys))


def add_model(name: str, target: TargetOptions, options: ModelOptions) -> Mapping:
    return models.add(SCRIPT, name, _target(target), _model(options))


def add_many(models: Sequence[tuple[str, TargetOptions, ModelOptions]]) -> list[Mapping]:
    return _add_many([(name, _target(target), _model(options)) for name, target, options in models])


def add_listed(provider: str, ids: Sequence[str]) -> list[str]:
    return model_import.served(model_import.import_models(SCRIPT, provider, ids))


def update_model(name: str, target: TargetOptions, options: ModelOptions) -> Mapping:
    return models.update(SCRIPT, name, _target(target), _model(options))


def add_target(name: str, target: TargetOptions) -> None:
    models.add_target(SCRIPT, name, _target(target))


def update_target(name: str, target_id: int, target: TargetOptions) -> None:
    models.update_target(SCRIPT, name, target_id, _target(target))


def switch_tier(tier: str, on: bool) -> None:
    routing_rules.switch_tiers(SCRIPT, {tier: on})


def add_default_model(
    provider: str, secrets: Sequence[str], settings: ProviderOptions, model: str | None, target: TargetOptions
) -> str:
    return first_start.set_up(SCRIPT, provider, _provider(settings, secrets), model, _target(target))


def edit_flags(stored: str, pairs: Iterable[str]) -> str:
    return flags.apply(stored, flags.parse(pairs))


def edit_prices(stored: str, changes: Changes[str, str | None]) -> str:
    return price_config.apply(stored, price_config.parse(changes))


def _stored_rule(name: str, text: str) -> Any:
    return json.loads(edit_prices("{}", {name: text})).get(name)


def _provider(options: ProviderOptions, keys: Sequence[str]) -> providers.ProviderChange:
    return option_parsing.provider_change(**vars(options), keys=keys or None)


def _target(options: TargetOptions) -> models.TargetChange:
    return option_parsing.target_change(**vars(options))


def _model(options: ModelOptions) -> models.ModelChange:
    return option_parsing.model_change(**vars(options))


_add_many = partial(models.add_many, SCRIPT)  # `add_many` has a parameter that hides the module
PRICE_RULES = {name: partial(_stored_rule, name) for name in price_config.RULES}


def remove_model(name: str) -> None:
    models.remove(SCRIPT, name)


def url_of(target: Target, *, stream: bool = False) -> str:
    return target.url(stream=stream)
