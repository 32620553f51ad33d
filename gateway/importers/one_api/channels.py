"""A site's channels, as providers and the targets of models."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gateway.importers.databases import Database
from gateway.importers.one_api import connections, overrides, prices, tables, vendors
from gateway.importers.one_api.connections import Connection, Models
from gateway.importers.one_api.options import Options
from gateway.importers.one_api.tables import ON, Channel
from gateway.importers.one_api.vendors import Vendor
from gateway.importers.report import Report, Topic
from gateway.importers.site import NotCarriedError, Provider, Site, Target
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES
from gateway.routing import kinds

_ONLY_RESPONSES = re.compile(r"codex-|(gpt-|o\d).*(codex|-pro\b|deep-research)|computer-use")
_WEIGHT_BASE, _MAX_WEIGHT = 10, 1_000_000  # new-api adds the first to each weight


def read(site: Site, database: Database, options: Options, report: Report) -> None:
    for channel in database.rows(Channel):
        try:
            if channel.deleted_at is None:
                _read_channel(site, channel, options, report)
        except NotCarriedError as error:
            report.note(
                Topic.PROVIDER, _title(channel), f"{error}. It had {', '.join(tables.comma_list(channel.models))}"
            )


def _read_channel(site: Site, channel: Channel, options: Options, report: Report) -> None:
    if (vendor := vendors.find(channel.type, options.is_new_api)) is None:
        raise NotCarriedError(vendors.why_not(channel.type, options.is_new_api))

    def lost(what: str) -> None:
        report.note(Topic.PROVIDER_SETTING, _title(channel), f"{what} was left out")

    mapped, patch = dict(_mapped(channel, options, report)), overrides.body(channel, lost)
    upstream = dict.fromkeys(mapped, str(patch.pop("model"))) if "model" in patch else mapped
    found = connections.of(channel, vendor, upstream, options.is_new_api)
    shared = {
        "enabled": channel.status == ON,
        "headers": overrides.headers(channel, lost),
        "proxy": str(connections.json_object(channel, "setting").get("proxy") or "").strip() or None,
        "body": patch or None,
    }
    overrides.note_others(channel, lost)
    if channel.status != ON:
        report.note(Topic.DEAD, _title(channel), "disabled")
    for connection in found:
        provider = Provider(
            id=f"{channel.id} {connection.label}".strip(),
            name=f"{channel.name.strip() or f'channel {channel.id}'} {connection.label}".strip(),
            settings=replace(connection.settings, **shared),  # type: ignore[arg-type]
            keys=tuple(key for key, enabled in connection.keys.items() if enabled),
            disabled_keys=tuple(key for key, enabled in connection.keys.items() if not enabled),
            groups=tables.comma_list(channel.group),
        )
        site.providers.append(provider)
        site.targets += _targets(channel, vendor, connection, provider.id, mapped, options, report)


def _mapped(channel: Channel, options: Options, report: Report) -> Iterator[tuple[str, str]]:
    """Each asked name with the one that it maps to. new-api follows a chain, and one-api takes one step."""
    mapping = {name: to for name, to in connections.json_object(channel, "model_mapping").items() if to and to != name}
    if not all(isinstance(to, str) for to in mapping.values()):
        raise NotCarriedError("its model_mapping has a value that is not a name")
    for asked in tables.comma_list(channel.models):
        chain = [asked]
        while chain[-1] in mapping and chain[-1] not in chain[:-1] and (options.is_new_api or len(chain) == 1):
            chain.append(mapping[chain[-1]])
        if chain[-1] in chain[:-1]:
            report.note(Topic.DEAD, f"{asked} at {_title(channel)}", "its mapping is a loop")
        elif "*" in asked and not (options.is_new_api and prices.PATTERNS.match(asked)):
            report.note(Topic.MODEL, asked, "its * was an ordinary character, and here would stand for any text")
        else:
            yield asked, chain[-1]


def _targets(
    channel: Channel,
    vendor: Vendor,
    connection: Connection,
    provider: str,
    mapped: Models,
    options: Options,
    report: Report,
) -> Iterator[Target]:
    for asked, name in connection.models.items():
        kind = kinds.guess_kind(None, f"{asked} {mapped[asked]}")
        if kind not in kinds.KINDS:
            report.note(Topic.MODEL, asked, f"by its name it is for {kind}, which the gateway does not serve")
            continue
        if vendor.way == vendors.BEDROCK and name != mapped[asked]:
            report.note(Topic.PROVIDER_SETTING, _title(channel), f"{asked} is sent as {name}; check that id")
        needs_responses = vendor.has_responses and options.is_new_api and _ONLY_RESPONSES.match(name)
        yield Target(
            model=asked,
            provider=provider,
            upstream_model=name,
            kind=kind,
            like=mapped[asked] if vendor.way == vendors.AZURE and name != mapped[asked] else None,
            format=RESPONSES if needs_responses else None,
            order=(-channel.priority,),
            weight=min(max(channel.weight, 0) + _WEIGHT_BASE, _MAX_WEIGHT) if options.is_new_api else 1,
            prices=prices.of(options, asked, mapped[asked], channel.type, _speaks(vendor, name), kind, report),
        )


def _speaks(vendor: Vendor, model: str) -> str | None:
    """The format of a vendor that runs searches. Claude's also counts cached tokens apart from the prompt."""
    if vendor.way in (vendors.BEDROCK, vendors.VERTEX):
        return ANTHROPIC if "claude" in model else GEMINI if "gemini" in model else None
    return RESPONSES if vendor.has_responses else None if vendor.format == CHAT else vendor.format


def _title(channel: Channel) -> str:
    return f"channel {channel.id} ({channel.name.strip()})"
