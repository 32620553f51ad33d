"""Checking the settings and credentials of a provider that is a cloud account."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.routing import presets
from gateway.services import pasted_keys
from gateway.upstreams.adapter import CloudSettings
from gateway.upstreams.cloud import TERMS, Cloud

# All but the last become part of a URL. Each has its pattern and an example.
_FORMS = {
    "region": (r"[a-z][a-z0-9-]*", "us-east-1, europe-west4, global"),
    "project": (r"[a-z0-9][a-z0-9.:-]*", "my-project-123"),
    "tenant": (r"[a-z0-9][a-z0-9.-]*", "contoso.onmicrosoft.com"),
    "api_version": (r"[a-z0-9][a-z0-9-]*", "2024-10-21"),
}
NAMES = (*_FORMS, "token_url")


def presets_with(setting: str) -> list[str]:
    return [name for name in presets.PRESETS if (cloud := presets.cloud_of(name)) and setting in cloud.settings]


def implied_preset(by_name: str | None, base_url: str, has_settings: bool) -> str | None:
    """The preset of a new provider for which the operator chose none.

    A URL with a path is an ordinary API's, as it was before there were clouds, unless the name and the host agree.
    """
    is_bare = not urlsplit(base_url).path
    at_host = [name for name in presets.PRESETS if (cloud := presets.cloud_of(name)) and cloud.hosts.search(base_url)]
    if presets.cloud_of(by_name):
        return by_name if is_bare or has_settings or by_name in at_host else None
    return by_name or (at_host[0] if at_host and (is_bare or has_settings) else None)


def changed(cloud: Cloud | None, stored: CloudSettings, change: Mapping[str, str | None]) -> dict[str, str]:
    """The settings after a change. Those that only another cloud has are refused."""
    own = cloud.settings if cloud else ()
    settings = {name: value for name, value in stored.items() if name not in change}
    for name, value in change.items():
        if value and name not in own:
            raise InputError(
                "This provider has no {setting}. It is a setting of: {clouds}.",
                code="cloud_setting_unknown",
                hint="Name the cloud with --preset.",
                setting=TERMS[name],
                clouds=", ".join(presets_with(name)),
            )
        if value:
            settings[name] = _checked(name, value) if name in _FORMS else value
    return settings


def read_keys(cloud: Cloud | None, pasted: Sequence[str]) -> list[str]:
    """The secrets in what was pasted, where a cloud's credential file counts as one."""
    found = [(cloud and cloud.credential_in(text), text) for text in pasted]
    others = pasted_keys.parse([text for secret, text in found if not secret])
    return list(dict.fromkeys([*(secret for secret, _ in found if secret), *others]))


def refuse_exposing(before: Cloud | None, after: Cloud | None, keys: Sequence[str]) -> None:
    """Refuse a change of preset after which a signing secret would be sent as an API key, or the reverse."""
    clouds = [cloud for cloud in (before, after) if cloud]
    if type(before) is not type(after) and not all(cloud.is_api_key(key) for cloud in clouds for key in keys):
        raise InputError(
            "The provider's keys belong to its present preset, so give new ones with this change.",
            code="keys_of_other_cloud",
        )


def _checked(name: str, typed: str) -> str:
    value, (pattern, example) = inputs.plain(typed), _FORMS[name]
    if len(value) > inputs.MAX_NAME or not re.fullmatch(pattern, value):
        raise InputError(
            "The {setting} is not valid. It is written like this: {example}.",
            code="cloud_setting_invalid",
            setting=TERMS[name],
            example=example,
        )
    return value
