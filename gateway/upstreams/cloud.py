"""What the clouds' adapters share. A cloud is an account with settings, which serves several formats at its paths."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from gateway.base.errors import InputError
from gateway.base.messages import Message, term
from gateway.protocol.errors import invalid
from gateway.protocol.types import ANTHROPIC
from gateway.upstreams import direct
from gateway.upstreams.adapter import CloudSettings, Host, UpstreamCall
from gateway.upstreams.conventions import CONVENTIONS

# What messages call each setting.
TERMS = {
    "region": term("region"),
    "project": term("project"),
    "tenant": term("tenant"),
    "api_version": term("API version"),
    "token_url": term("token URL"),
}


class Cloud(direct.Direct):
    settings: tuple[str, ...]  # the names of those that it has
    hosts: re.Pattern[str]  # finds one of its own in a URL
    lists_models = True

    @abstractmethod
    def complete(self, settings: CloudSettings, base_url: str, keys: Sequence[str]) -> CloudSettings:
        """The settings, with what the URL or the keys imply. Raises InputError if calls could not be made with them."""

    def warnings(self, host: Host) -> list[Message]:
        """What in an account's settings works, but is likely to surprise."""
        return []

    def default_url(self, settings: CloudSettings) -> str:
        """The base URL that follows from the settings, or "" if the operator must give one."""
        return ""

    def credential_in(self, text: str) -> str | None:
        """The secret to store, if this text is one of the cloud's own credential files."""
        return None

    def is_api_key(self, secret: str) -> bool:
        """Whether a secret is sent as it is. Any other only signs requests or is exchanged for tokens."""
        return ":" not in secret

    def public_part(self, secret: str) -> str:
        """What names a secret that is no API key, and may be shown."""
        return f"...{secret.partition(':')[0][-4:]}"

    @abstractmethod
    def format_of(self, host: Host, model: str, like: str, listed: str | None) -> str:
        """A chat model's wire format here. It stands for `like`, to which the catalog gives the format `listed`."""

    @abstractmethod
    def root(self, host: Host, wire_format: str, model: str, own_url: str | None) -> str:
        """The URL that a format's paths hang from. `own_url` is the operator's for that format."""

    def makers_name(self, model: str) -> str:
        """A model's id as its maker writes it, without what the cloud adds."""
        return model

    def listed_as(self, model: str, listed: Collection[str]) -> str | None:
        """The catalog's id for a model that it lists only under another spelling."""
        return None


def headers_for(host: Host, call: UpstreamCall, credential: Mapping[str, str], key: str) -> dict[str, str]:
    """A call's headers, with the cloud's own `credential` in place of the format's. `key` fills an operator's {key}."""
    headers = direct.headers_for(host, key, call.format, call.client_headers)
    if (key_header := CONVENTIONS[call.format].key_header) not in host.headers:
        headers.pop(key_header, None)
    return {**credential, **headers}


def first_api_version(host: Host, call: UpstreamCall) -> dict[str, str]:
    """The header that asks for the version of Messages that every Claude takes, whichever the client named."""
    own = CONVENTIONS[ANTHROPIC].headers if call.format == ANTHROPIC else {}
    return {name: host.headers.get(name, value) for name, value in own.items()}


def only_input(inputs: Sequence[Any], model: str) -> Any:
    """The input for an embedding model that has no route for a batch."""
    if len(inputs) != 1:
        raise invalid("input", f"{model} takes one input in each request")
    return inputs[0]


def origin(url: str) -> str:
    return urlsplit(url)._replace(path="", query="", fragment="").geturl()


def first_listed(names: Iterable[str], listed: Collection[str]) -> str | None:
    return next((name for name in names if name in listed), None)


def region(typed: str | None, in_url: str | None) -> str:
    """The region that the operator typed, or else the one that the base URL names. "" if there is neither."""
    if typed and in_url and typed != in_url:
        raise InputError(
            "The base URL is in {in_url}, but the region is {region}. Change both, or clear one.",
            code="cloud_regions_differ",
            in_url=in_url,
            region=typed,
        )
    return typed or in_url or ""


def missing(setting: str) -> InputError:
    hint = f"Give it with --{setting}."
    return InputError("This cloud needs its {setting}.", code="cloud_setting_needed", hint=hint, setting=TERMS[setting])
