"""Reading the JSON settings of providers, models and targets into the typed values that their services take."""

import json
from typing import Any

from gateway.api import arguments
from gateway.api.arguments import Reader, figure, switch, text
from gateway.billing.pricing import price_config, time_prices
from gateway.billing.pricing.price_config import RULES, PriceChange
from gateway.protocol import fields
from gateway.protocol.errors import invalid
from gateway.protocol.wire import Json
from gateway.routing import flags
from gateway.routing.flags import FlagChange
from gateway.services import cloud_settings
from gateway.services.option_parsing import blank_as_none, body_patch

_count = arguments.whole(fields.MAX_TOKENS)


def optional_text(given: Json, name: str) -> str | None:
    return blank_as_none(text(given, name))


def _optional_count(given: Json, name: str) -> int | None:
    return _count(given, name) or None


def _seconds(given: Json, name: str) -> float | None:
    try:
        return float(figure(given, name) or 0) or None
    except ValueError:
        raise invalid(name, "must be a number of seconds") from None


def _texts_by_name(given: Json, name: str) -> dict[str, str | None]:
    """URLs or headers. A header's value may also be a number or a boolean."""
    return {
        key.strip(): None if value is None else blank_as_none(value if isinstance(value, str) else json.dumps(value))
        for key, value in fields.need(given, name, dict).items()
    }


def _body(given: Json, name: str) -> Json | None:
    """A merge patch is an object, or a string as it would be typed."""
    value = given[name]
    return body_patch(value if isinstance(value, str) else "" if value is None else json.dumps(value))


def _flags(given: Json, name: str) -> FlagChange:
    """A flag is a JSON value of its own type, or a string as it would be typed."""

    def value_of(flag: str, value: Any) -> Any:
        if isinstance(value, list):
            return [item.strip().lower() if isinstance(item, str) else item for item in value]
        return flags.parse_value(flag, value) if isinstance(value, str) else value

    named = {flags.known_name(key): value for key, value in fields.need(given, name, dict).items()}
    return {flag: value_of(flag, value) for flag, value in named.items()}


def _prices(given: Json, name: str) -> PriceChange:
    named = {price_config.setting_name(key): value for key, value in fields.need(given, name, dict).items()}
    return price_config.as_change({key: _price_setting(named, key) for key in named})


def _price_setting(prices: Json, name: str) -> object:
    """A rule is taken in the shape in which it is shown, or as it would be typed."""
    value = prices[name]
    if value in ([], {}) and name in RULES:
        return None
    if name == "long_context" and isinstance(value, list):
        tiers = [{"above": None} | tier for tier, _ in fields.objects(prices, name)]
        return {
            price_config.tier_size(figure(tier, "above")): price_config.unit_prices(_figures(tier)) for tier in tiers
        }
    if name == "time_prices" and isinstance(value, list):
        periods = [{"hours": None, "multiplier": None} | period for period, _ in fields.objects(prices, name)]
        return time_prices.parse(";".join(f"{text(one, 'hours')}={figure(one, 'multiplier')}" for one in periods))
    if name == "service_tiers" and isinstance(value, dict):
        return price_config.multipliers(_figures(value))
    if name in ("upstream_cost", "other_prices") and isinstance(value, dict):
        return price_config.unit_prices(_figures(value))
    return price_config.parse_setting(name, figure(prices, name))


def _figures(named: Json) -> list[tuple[str, str]]:
    return [(key, figure(named, key)) for key in named if key != "above"]


PROVIDER: dict[str, Reader] = {
    **dict.fromkeys(("preset", "base_url", "format"), optional_text),
    **dict.fromkeys(cloud_settings.NAMES, optional_text),
    "stream_usage": text,
    **dict.fromkeys(("proxy", "catalog_pin"), optional_text),
    **dict.fromkeys(("urls", "headers"), _texts_by_name),
    "flags": _flags,
    **dict.fromkeys(("connect_timeout", "idle_timeout", "first_byte_timeout"), _seconds),
    "enabled": switch,
    "keys": fields.strings,
    "body": _body,
    "prices": _prices,
}
MODEL: dict[str, Reader] = {"kind": text, "enabled": switch, "default": switch, "web_search": switch}
TARGET: dict[str, Reader] = {
    "provider": text,
    **dict.fromkeys(("upstream_model", "like", "format"), optional_text),
    "body": _body,
    **dict.fromkeys(("priority", "weight"), _count),
    **dict.fromkeys(flags.LIMITS, _optional_count),
    "prices": _prices,
    "flags": _flags,
}
