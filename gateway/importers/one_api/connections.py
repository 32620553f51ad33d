"""How a channel reaches its vendor. One that leads to several URLs or regions gives several providers."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gateway.importers.one_api import vendors
from gateway.importers.one_api.tables import ON, Channel
from gateway.importers.one_api.vendors import Vendor
from gateway.importers.site import NotCarriedError
from gateway.protocol.types import ANTHROPIC, CHAT, RESPONSES
from gateway.protocol.wire import Json
from gateway.services.providers import ProviderChange

_DOTS_KEPT_SINCE = 1_746_835_200  # 2025-05-10. Before it, new-api took the dots out of an Azure deployment's name
_AZURE_VERSION = "2025-04-01-preview"
_ENDPOINTS = {"/chat/completions": CHAT, "/messages": ANTHROPIC, "/responses": RESPONSES}
_DATED_CLAUDE = re.compile(r"(claude-.*)-(\d{8})")
_SECOND_VERSION = "claude-3-5-sonnet-20241022"
_AWS_AREAS = {"us": "us.", "eu": "eu.", "ap": "apac."}

Keys = Mapping[str, bool]  # each with whether it is enabled
Models = Mapping[str, str]  # the upstream's name for each asked one


@dataclass(frozen=True)
class Connection:
    settings: ProviderChange
    keys: Keys = field(repr=False)
    models: Models
    label: str = ""  # tells it from the channel's others


def of(channel: Channel, vendor: Vendor, models: Models, is_new_api: bool) -> list[Connection]:
    if vendor.way == vendors.BEDROCK:
        return _bedrock(channel, models)
    if vendor.way == vendors.VERTEX:
        return _vertex(channel, models)
    url, keys = channel.base_url.strip().rstrip("/") or vendor.host, _keys(channel)
    if not url:
        raise NotCarriedError("it has no base URL")
    if any(re.search(r"[\s,]", key) for key in keys):
        raise NotCarriedError("its key has a space, a comma or a line break in it")
    if vendor.way == vendors.CUSTOM:
        return _custom(url, keys, models)
    if vendor.way == vendors.AZURE:
        version = json_object(channel, "config").get("api_version") or channel.other.strip() or _AZURE_VERSION
        if not is_new_api or channel.created_time < _DOTS_KEPT_SINCE:
            models = {asked: name.replace(".", "") for asked, name in models.items()}
        return [Connection(ProviderChange(preset="azure", base_url=url, api_version=str(version)), keys, models)]
    whole = vendors.NAMED_URLS.get(url) or url.removesuffix(vendor.path) + vendor.path
    return [Connection(ProviderChange(preset=vendor.preset, base_url=whole, format=vendor.format), keys, models)]


def json_object(channel: Channel, column: str) -> Json:
    try:
        found = json.loads(getattr(channel, column).strip() or "null")
    except (ValueError, RecursionError):
        found = False
    if not isinstance(found, dict | None):
        raise NotCarriedError(f"its {column} is not a JSON object")
    return found or {}


def _keys(channel: Channel) -> Keys:
    info, text = json_object(channel, "channel_info"), channel.key.strip()
    if not info.get("is_multi_key"):
        return {text: True} if text else {}
    try:
        given: list[Any] = json.loads(text) if text.startswith("[") else channel.key.strip("\n").split("\n")
        statuses = dict(info.get("multi_key_status_list") or {})
    except (ValueError, TypeError, RecursionError):
        raise NotCarriedError("its list of keys cannot be read") from None
    found: dict[str, bool] = {}
    for index, one in enumerate(given):
        if key := one.strip() if isinstance(one, str) else json.dumps(one):
            found[key] = found.get(key, False) or statuses.get(str(index), ON) == ON
    return found


def _custom(url: str, keys: Keys, models: Models) -> list[Connection]:
    """The connections of a custom channel, whose URL is a whole endpoint and may have the model's name in it."""
    path = url.partition("?")[0]
    wire_format = next((found for end, found in _ENDPOINTS.items() if path.endswith(end)), None)
    if wire_format is None and not path.endswith(("/embeddings", "/rerank")):
        raise NotCarriedError(f"its URL ends in none of {', '.join(_ENDPOINTS)}")
    return [
        Connection(
            ProviderChange(preset=None, base_url=url.replace("{model}", name), format=wire_format or CHAT),
            keys,
            own,
            name,
        )
        for name, own in _split(models, {asked: name * ("{model}" in url) for asked, name in models.items()}).items()
    ]


def _bedrock(channel: Channel, models: Models) -> list[Connection]:
    config, keys = json_object(channel, "config"), _keys(channel)
    if config.get("ak"):
        keys = {f"{config['ak']}|{config.get('sk', '')}|{config.get('region', '')}": True}
    by_region: dict[str, dict[str, bool]] = defaultdict(dict)
    for key, enabled in keys.items():
        *secret, region = map(str.strip, key.split("|"))
        if len(secret) not in (1, 2):
            raise NotCarriedError("its key is neither ACCESS|SECRET|REGION nor KEY|REGION")
        by_region[region][":".join(secret)] = enabled
    if not by_region:
        raise NotCarriedError("it has no key")
    return [
        Connection(
            ProviderChange(preset="bedrock", region=region),
            own,
            {asked: _at_bedrock(name, region) for asked, name in models.items()},
            region if len(by_region) > 1 else "",
        )
        for region, own in by_region.items()
    ]


def _at_bedrock(name: str, region: str) -> str:
    """Bedrock's id for a model that the old site names as Anthropic does.

    Since 3.7, Claude is served only through an area's profile.
    """
    if not name.startswith("claude-"):
        return name
    area = "" if re.match(r"claude-(2|instant|3-(?!7))", name) else _AWS_AREAS.get(region[:2], "global.")
    version = "-v2:0" if name == _SECOND_VERSION else "-v1:0" if _DATED_CLAUDE.fullmatch(name) else ""
    return f"{area}anthropic.{name}{version}"


def _vertex(channel: Channel, models: Models) -> list[Connection]:
    config = json_object(channel, "config")
    keys = {str(config["vertex_ai_adc"]): True} if config.get("vertex_ai_adc") else _keys(channel)
    has_map = channel.other.lstrip().startswith("{")
    regions = json_object(channel, "other") if has_map else {"default": config.get("region") or channel.other.strip()}
    labels = {asked: str(regions.get(asked) or regions.get("default") or "global") for asked in models}
    by_region = _split({asked: _at_vertex(name) for asked, name in models.items()}, labels)
    settings = ProviderChange(preset="vertex", project=str(config.get("vertex_ai_project_id") or "") or None)
    # Each service account of a pool calls its own project, and a provider has one.
    by_project: dict[str, dict[str, bool]] = defaultdict(dict)
    for key, enabled in keys.items():
        project = re.search(r'"project_id"\s*:\s*"([^"]*)"', key)
        by_project[project[1] if project else ""][key] = enabled
    return [
        Connection(
            replace(settings, region=region),
            own_keys,
            own_models,
            f"{project * (len(by_project) > 1)} {region * (len(by_region) > 1)}".strip(),
        )
        for project, own_keys in (by_project or {"": {}}).items()
        for region, own_models in by_region.items()
    ]


def _at_vertex(name: str) -> str:
    dated = _DATED_CLAUDE.fullmatch(name)
    return f"{dated[1]}{'-v2' * (name == _SECOND_VERSION)}@{dated[2]}" if dated else name


def _split(models: Models, labels: Mapping[str, str]) -> dict[str, dict[str, str]]:
    parts: dict[str, dict[str, str]] = defaultdict(dict)
    for asked, name in models.items():
        parts[labels[asked]][asked] = name
    return parts
