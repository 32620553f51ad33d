"""Reading the settings of providers and models, as commands and forms give them, into typed changes.

There, None is a setting that was not given, and a blank or 0 clears one.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gateway.base.errors import InputError
from gateway.billing.pricing import price_config
from gateway.protocol import wire
from gateway.protocol.wire import Json
from gateway.routing import flags
from gateway.services import cloud_settings
from gateway.services.models import ModelChange, TargetChange
from gateway.services.providers import ProviderChange


def provider_change(**given: Any) -> ProviderChange:
    return ProviderChange(**_parsed(given))


def target_change(**given: Any) -> TargetChange:
    return TargetChange(**_parsed(given))


def model_change(**given: Any) -> ModelChange:
    return ModelChange(**_parsed(given))


def blank_as_none(text: str) -> str | None:
    return text.strip() or None


def body_patch(text: str) -> Json | None:
    """A JSON object, or None for a blank."""
    try:
        patch = wire.loads(text.lstrip("\ufeff").strip().encode(errors="replace") or b"{}")
    except ValueError:
        patch = None
    if not isinstance(patch, dict):
        raise InputError(
            "A body patch must be a JSON object, such as {example}.", code="body_patch_invalid", example='{"top_k": 40}'
        )
    return patch or None


def _urls(pairs: Iterable[str]) -> dict[str, str | None]:
    """FORMAT=URL pairs."""
    pieces = [pair.partition("=") for pair in pairs]
    if not all(equals for _, equals, _ in pieces):
        raise InputError(
            "A format's URL is written FORMAT=URL. For every format, set the base URL.", code="format_url_expected"
        )
    return {wire_format: blank_as_none(url) for wire_format, _, url in pieces}


def _headers(texts: Iterable[str]) -> dict[str, str | None]:
    """Lines of `Name: value`. One without a separator gets no name, which the service refuses."""
    lines = filter(str.strip, "\n".join(texts).splitlines())
    pairs = (re.split("[:=]", line, maxsplit=1) for line in lines)
    return {pair[0].strip() if len(pair) == 2 else "": blank_as_none(pair[-1]) for pair in pairs}


_PARSERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("preset", "base_url", "format", "proxy", "catalog_pin", "upstream_model", "like"), blank_as_none),
    **dict.fromkeys(
        ("connect_timeout", "idle_timeout", "first_byte_timeout", *flags.LIMITS), lambda number: number or None
    ),
    "body": body_patch,
    **dict.fromkeys(cloud_settings.NAMES, blank_as_none),
    "urls": _urls,
    "headers": _headers,
    "prices": price_config.parse,
    "flags": flags.parse,
}


def _parsed(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _PARSERS[name](value) if name in _PARSERS else value for name, value in given.items() if value is not None
    }
