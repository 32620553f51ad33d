"""The entries of LiteLLM's model_list. Those with the same URL, key and headers share a provider."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from gateway.base import inputs
from gateway.billing.pricing.price_config import PriceChange
from gateway.importers.litellm import prices, vendors
from gateway.importers.litellm.config import Config, Section
from gateway.importers.litellm.prices import Fields
from gateway.importers.report import Report, Topic
from gateway.importers.site import NO_PRICE, NotCarriedError, Provider, Site, Target
from gateway.protocol import body_patch
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.protocol.wire import Json
from gateway.routing import kinds
from gateway.services import providers

SHARES = ("weight", "rpm", "tpm")  # the first that a model's entries have divides its requests
_LAST = 10**9  # the order of an entry that has none
_MODES = {
    **dict.fromkeys(("chat", "completion", "responses"), "chat"),
    "image_generation": "image",
    "audio_speech": "speech",
    "audio_transcription": "transcription",
}
_ROUTES = ("responses/", "converse/", "invoke/")  # before a model's name, they choose the vendor's API
_LIMITS = {"max_input_tokens": "context_window", "max_output_tokens": "output_limit"}
_CHAT_FIELDS = (
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
    "reasoning_effort",
)
# For each format, the request defaults that it has, with their own names.
_DEFAULTS: dict[str, Mapping[str, str]] = {
    CHAT: {name: name for name in _CHAT_FIELDS},
    ANTHROPIC: {name: name for name in ("temperature", "top_p", "top_k")},
    GEMINI: {"temperature": "temperature", "top_p": "topP", "top_k": "topK"},
}


@dataclass(frozen=True)
class Deployment:
    target: Target
    shares: Mapping[str, float]
    access_groups: tuple[str, ...]


def read(site: Site, file: Config, price_map: Mapping[str, Fields], report: Report) -> list[Deployment]:
    credentials = {str(entry.get("credential_name")).strip(): entry for entry in file.entries("credential_list")}
    found = []
    for number, entry in enumerate(file.entries("model_list"), 1):
        try:
            found.append(_read_entry(site, file, entry, credentials, price_map, report))
        except NotCarriedError as error:
            report.note(Topic.MODEL, f"{str(entry.get('model_name'))[:200]} (entry {number})", error)
    return found


def _read_entry(
    site: Site,
    file: Config,
    entry: Section,
    credentials: Mapping[str, Section],
    price_map: Mapping[str, Fields],
    report: Report,
) -> Deployment:
    params, info = (file.resolved(file.section(name, entry)) for name in ("litellm_params", "model_info"))
    if credential := params.pop("litellm_credential_name", None):
        if str(credential) not in credentials:
            raise NotCarriedError(f"its credential {credential} is not in credential_list")
        params |= file.resolved(file.section("credential_values", credentials[str(credential)]))
    name, model = file.resolved(entry.get("model_name")), params.pop("model", None)
    if name in (None, "") or not isinstance(model, str) or isinstance(name, list | dict):
        raise NotCarriedError("it needs a model_name, and a model in its litellm_params")
    name = str(name)
    if model.count("*") > name.count("*"):
        raise NotCarriedError("its model has a * that its model_name does not fill")

    def take(parameter: str) -> Any:
        return params.pop(parameter, None)

    def lost(what: str) -> None:
        report.note(Topic.PROVIDER_SETTING, name, what)

    vendor, upstream = vendors.split(model, str(take("custom_llm_provider") or ""))
    route = next((start for start in _ROUTES if upstream.startswith(start)), "")
    upstream, mode = upstream.removeprefix(route), inputs.plain(str(info.get("mode") or ""))
    kind = _MODES.get(mode, mode) or kinds.guess_kind(None, f"{name} {upstream}")
    if kind not in kinds.KINDS:
        raise NotCarriedError(f"it is for {kind}, which the gateway does not serve")
    settings, key = vendors.connection(vendor, take, file)
    headers = {"OpenAI-Organization": organization} if (organization := take("organization")) else {}
    for header, value in (*_map(take("extra_headers")).items(), *_map(take("headers")).items()):
        if providers.is_valid_header(header, str(value)):
            headers[header] = str(value)
        else:
            lost(f"the header {header} was left out")
    settings = replace(settings, headers=headers)
    provider = hashlib.sha256(
        msgspec.json.encode([settings.base_url or "", key, headers, vendor, settings.region or ""])
    ).hexdigest()[:24]
    if all(known.id != provider for known in site.providers):
        site.providers.append(Provider(id=provider, name=str(credential or vendor), settings=settings, keys=(key,)))

    like = str(info.get("base_model") or take("base_model") or "")
    priced_as = (like,) if like else (f"{vendor}/{upstream}", upstream)
    listed = next((price_map[one] for one in priced_as if one in price_map), {})
    own_prices = {field: take(field) for field in list(params) if prices.is_price(field)}
    wire_format = RESPONSES if "responses" in (mode, route.rstrip("/")) else None
    body = _body(params, wire_format or settings.format or (CHAT if settings.preset == "azure" else ""), kind)
    shares = {share: value for share in SHARES if (value := _number(params.pop(share, entry.get(share)))) is not None}
    for share in sorted(shares.keys() - {"weight"}):
        lost(f"its {share} is no limit here; a provider's key rests when the vendor says so")
    order = _number(take("order"))
    if left := [field for field, value in params.items() if value is not None and field != "drop_params"]:
        lost(f"{', '.join(left)} left out")
    target = Target(
        model=name,
        provider=provider,
        upstream_model=upstream,
        kind=kind,
        like=like.rpartition("/")[2] or None,
        format=wire_format or (CHAT if body and settings.preset == "azure" else None),
        body=body or None,
        order=(_LAST if order is None else int(order),),
        prices=_prices(info | own_prices, listed, kind, f"{name} ({model})", report),
        limits={
            flag: int(value)
            for field, flag in _LIMITS.items()
            if 1 <= (value := _number(info.get(field)) or 0) <= 10**8
        },
    )
    groups = info.get("access_groups")
    return Deployment(target, shares, tuple(map(str, groups)) if isinstance(groups, list) else ())


def _prices(given: Fields, listed: Fields, kind: str, title: str, report: Report) -> PriceChange:
    try:
        found = prices.of(given, listed, kind) or PriceChange(markup=0)
    except NotCarriedError as error:
        report.note(Topic.UNPRICED, title, error)
        return NO_PRICE
    if found.catalog_prices is not False:
        report.note(Topic.CATALOG_PRICE, title, "LiteLLM took it from its own list; it has no markup here")
    return found


def _body(params: Json, wire_format: str, kind: str) -> Json:
    """Take the request defaults out of the parameters. A client's own value wins over each."""
    names = _DEFAULTS.get(wire_format, {}) if kind == "chat" else {}
    given = {own: _default(name, params.pop(name)) for name, own in names.items() if params.get(name) is not None}
    if wire_format == CHAT and not body_patch.reserved_in(_map(params.get("extra_body"))):
        given |= _map(params.pop("extra_body", None))
    defaults = {name + body_patch.DEFAULT_MARK: value for name, value in given.items()}
    return {"generationConfig": defaults} if defaults and wire_format == GEMINI else defaults


def _default(name: str, value: Any) -> Any:
    """A request default's value. A number that was in quotes, or came from a variable, becomes a number again."""
    if name == "stop" or not isinstance(value, str) or (number := _number(value)) is None:
        return value
    return int(number) if number.is_integer() else number


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _number(value: Any) -> float | None:
    try:
        return number if abs(number := float(value)) < 10**15 else None
    except (TypeError, ValueError):
        return None
