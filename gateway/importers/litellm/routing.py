"""How LiteLLM's router chooses among deployments: their order and shares, aliases, and fallbacks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gateway.importers.litellm.config import Config
from gateway.importers.litellm.deployments import SHARES, Deployment
from gateway.importers.report import Report, Topic
from gateway.importers.site import NotCarriedError, Site, Target
from gateway.routing import wildcards

FALLBACKS = {"fallbacks", "default_fallbacks", "context_window_fallbacks", "content_policy_fallbacks"}
_MAX_WEIGHT = 1_000_000
Models = Mapping[str, list[Target]]


def read(site: Site, file: Config, deployments: list[Deployment], report: Report) -> None:
    by_name: dict[str, list[Deployment]] = defaultdict(list)
    for deployment in deployments:
        by_name[deployment.target.model].append(deployment)
    own = {name: list(_weighted(found)) for name, found in by_name.items()}
    aliases = _aliases(file, report)
    # An alias comes before a model of its name, and is not followed further.
    models = {name: targets for name, targets in own.items() if name not in aliases}
    for alias, name in aliases.items():
        if name in models and "*" not in name:
            site.aliases[alias] = name
        elif targets := _serving(own, name):
            models[alias] = [replace(target, model=alias) for target in targets]
        else:
            report.note(Topic.MODEL, alias, f"it is an alias of {name}, which was not carried")
    fallbacks = _fallbacks(file, "fallbacks")
    fallbacks.setdefault("*", _names(_setting(file, "default_fallbacks")))
    for name, targets in models.items():
        chain = _chain(name, fallbacks)
        found = {target.id: replace(target, order=(0, *target.order)) for target in targets}
        for step, other in enumerate(chain, 1):
            serving = [one for one in _serving(own, aliases.get(other, other)) if one.kind == targets[0].kind]
            if not serving and name in fallbacks:
                report.note(Topic.PROVIDER_SETTING, name, f"its fallback {other} was not carried")
            for target in (replace(one, model=name, order=(step, *one.order)) for one in serving):
                found.setdefault(target.id, target)
        site.targets += found.values()
    for name in sorted(fallbacks.keys() - {"*", *models}):
        report.note(Topic.PROVIDER_SETTING, name, "its fallbacks were left out, as it is not a model here")
    for setting in ("context_window_fallbacks", "content_policy_fallbacks"):
        for name, others in _fallbacks(file, setting).items():
            report.note(Topic.PROVIDER_SETTING, name, f"its {setting} ({', '.join(others)}) were left out")


def names_for_keys(site: Site, deployments: list[Deployment]) -> dict[str, list[str]]:
    """The models for which each alias and access group stands in a key's list."""
    names = defaultdict(list, {alias: [name] for alias, name in site.aliases.items()})
    for deployment in deployments:
        for group in deployment.access_groups:
            names[group].append(deployment.target.model)
    return dict(names)


def _weighted(deployments: list[Deployment]) -> Iterator[Target]:
    share = next((name for name in SHARES if any(name in one.shares for one in deployments)), None)
    totals: dict[str, float] = defaultdict(float)  # an entry may be repeated to give it more
    for one in deployments:
        totals[one.target.id] += max(one.shares.get(share, 0), 0) if share else 1
    most = max(totals.values())
    is_whole = most <= _MAX_WEIGHT and all(total.is_integer() for total in totals.values())
    for target in {one.target.id: one.target for one in deployments}.values():
        weight = totals[target.id] * (1 if is_whole else 1000 / most)
        yield replace(target, weight=max(round(weight), 1), order=(*target.order, not weight))


def _serving(models: Models, name: str) -> list[Target]:
    """A name's targets: its own, or those of the longest pattern that it fits."""
    if "*" in name:
        return []
    if name in models:
        return models[name]
    pattern = max((one for one in models if wildcards.matches(one, name)), key=len, default="")
    return [
        replace(target, upstream_model=wildcards.fill(target.upstream_model, pattern, name))
        for target in models.get(pattern, ())
    ]


def _aliases(file: Config, report: Report) -> dict[str, str]:
    found = {}
    setting = "model_group_alias"
    for alias, value in file.section(setting, {setting: _setting(file, setting)}).items():
        found[alias] = str(value.get("model") if isinstance(value, dict) else value)
        if isinstance(value, dict) and value.get("hidden"):
            report.note(Topic.PROVIDER_SETTING, alias, "it was a hidden alias, and is listed here")
    return {alias: name for alias, name in found.items() if alias != name}


def _fallbacks(file: Config, setting: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in file.entries(setting, {setting: _setting(file, setting)}):
        for name, others in entry.items():
            found.setdefault(name, _names(others))
    return found


def _chain(name: str, fallbacks: Mapping[str, list[str]]) -> list[str]:
    """A model's fallbacks, and then theirs."""
    chain = [name]
    for step in chain:
        chain += [other for other in dict.fromkeys(fallbacks.get(step, fallbacks["*"])) if other not in chain]
    return chain[1:]


def _setting(file: Config, name: str) -> Any:
    try:
        return file.resolved(file.section("router_settings").get(name) or file.section("litellm_settings").get(name))
    except NotCarriedError as error:
        raise file.invalid(f"in {name}, {error}") from None


def _names(value: Any) -> list[str]:
    listed = value if isinstance(value, list) else [value] if value else []
    return [str(one.get("model") if isinstance(one, dict) else one) for one in listed]
