"""The limits of a user or a key: what they are, and how they are set. `holds` and `rate_limits` enforce them."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, TypedDict

import msgspec
from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.base import inputs, parsing, time_zones
from gateway.base.errors import InputError
from gateway.base.messages import Message, term
from gateway.billing import money
from gateway.billing.plans.windows import Window
from gateway.protocol.errors import GatewayError
from gateway.store import site_zone
from models import ApiKey, User

COUNTS = ("requests_per_minute", "tokens_per_minute", "open_requests")
SPENDS = ("daily_spend", "monthly_spend", "total_spend")
NAMES = (*COUNTS, *SPENDS, "models", "expires")
MAX_MODELS = 200
_TABLES = {"account": "users", "key": "api_keys"}
_NOUNS = {"account": term("account"), "key": term("key"), "group": term("key's group")}


class Limits(Struct, frozen=True, omit_defaults=True):
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    open_requests: int | None = None
    daily_spend: int | None = None
    monthly_spend: int | None = None
    total_spend: int | None = None
    models: tuple[str, ...] | None = None


class LimitsChange(Struct, frozen=True, kw_only=True):
    """UNSET keeps a limit, and None removes it."""

    requests_per_minute: int | UnsetType | None = UNSET
    tokens_per_minute: int | UnsetType | None = UNSET
    open_requests: int | UnsetType | None = UNSET
    daily_spend: int | UnsetType | None = UNSET
    monthly_spend: int | UnsetType | None = UNSET
    total_spend: int | UnsetType | None = UNSET
    models: tuple[str, ...] | UnsetType | None = UNSET
    expires: float | UnsetType | None = UNSET


NO_CHANGE = LimitsChange()


class LimitsRow(TypedDict):
    """The part of a report that accounts and keys share."""

    limits: dict[str, int | str | list[str]]
    spent: dict[str, str]
    last_used_at: str | None


class Scope(Struct, frozen=True):
    """An account or a key that has limits, or a group that has a list of models."""

    kind: str
    id: int
    limits: Limits

    @property
    def noun(self) -> Message:
        return _NOUNS[self.kind]


class Budget(Struct, frozen=True):
    """Money that a request may draw on."""

    left: int
    held: int
    scope: Scope | None = None  # with none, it is the balance and any plans
    name: str = ""
    resets_at: float | None = None
    allowances: tuple[tuple[Window, ...], ...] = ()  # the windows of each plan that counts in `left`
    uses_balance: bool = True


def scopes(user_id: int, user_limits: str | None, key_id: int, key_limits: str | None) -> tuple[Scope, ...]:
    both = (("account", user_id, user_limits), ("key", key_id, key_limits))
    return tuple(Scope(kind, row_id, _load(stored)) for kind, row_id, stored in both if stored)


def allows(limited: tuple[Scope, ...], model: str, aliases: tuple[str, ...] = ()) -> bool:
    """Whether every list of models has this one, or one of the aliases that led to it."""
    return all(has_model(scope.limits.models, model, aliases) for scope in limited)


def check_model(limited: tuple[Scope, ...], asked: str, serving: str, aliases: tuple[str, ...] = ()) -> None:
    """Refuse a request that `allows` does not. The name that was asked for only goes into the message."""
    for scope in limited:
        if not has_model(scope.limits.models, serving, aliases):
            both = Message(
                "{serving}, which would serve {asked}", code="model_serving_name", serving=serving, asked=asked
            )
            message = Message(
                "This {scope} may not use the model {model}. GET /v1/models lists those it may.",
                code="model_not_allowed",
                scope=scope.noun,
                model=serving if serving == asked else both,
            )
            raise GatewayError(403, message, code="model_not_allowed", param="model")


def budgets(scope: Scope, held: int, now: float) -> Iterator[Budget]:
    caps = [getattr(scope.limits, name) for name in SPENDS]
    if caps == [None] * len(SPENDS):
        return
    query = f"SELECT spent_day, spent_month, spent_total, charged_at FROM {_TABLES[scope.kind]} WHERE id = ?"
    spent = _spent(*store.rows(query, (scope.id,))[0], now=now)
    resets = (*time_zones.period_ends(now, site_zone.get()), None)
    for name, cap, used, resets_at in zip(SPENDS, caps, spent, resets, strict=True):
        if cap is not None:
            yield Budget(cap - used, held, scope, name, resets_at)


def period_starts(now: float) -> tuple[int, int]:
    """When this day and month began, in the site's time zone."""
    return time_zones.period_starts(now, site_zone.get())


def apply(row: User | ApiKey, change: LimitsChange) -> None:
    """Put a change into a row, which the caller then saves."""
    values = {name: value for name, value in msgspec.structs.asdict(change).items() if value is not UNSET}
    if "expires" in values:
        row.expires_at = values.pop("expires")
    changed = msgspec.structs.replace(_load(row.limits), **values)
    row.limits = None if changed == Limits() else msgspec.json.encode(changed).decode()


def parse_change(typed: Mapping[str, str | None]) -> LimitsChange:
    """Limits as they are typed, by name. None keeps one; a blank or "none" removes it."""
    return LimitsChange(**parsing.given({parse_name(name): text for name, text in typed.items()}, PARSERS))


def parse_name(text: str) -> str:
    return inputs.choice(text, NAMES, term("name of a limit"))


def parse_models(text: str | Sequence[str]) -> tuple[str, ...] | None:
    """A list of models, from one text or several. Each may hold names with commas between them."""
    texts = [text] if isinstance(text, str) else text
    if len(texts) == 1 and parsing.is_blank(texts[0]):
        return None
    parts = [part for one in texts for part in re.split("[,，、\n]", one) if part.strip()]
    names = dict.fromkeys(inputs.name(part, term("model's name")) for part in parts)
    if not 0 < len(names) <= MAX_MODELS:
        raise InputError(
            "List 1 to {most} models, with commas between them. A * stands for any text.",
            code="bad_model_list",
            most=MAX_MODELS,
        )
    return tuple(names)


def _or_none(parse: Callable[[str, str], int], what: str) -> Callable[[str], int | None]:
    return lambda text: None if parsing.is_blank(text) else parse(text, what)


PARSERS: parsing.Parsers = {
    "requests_per_minute": _or_none(parsing.count, term("limit on requests per minute")),
    "tokens_per_minute": _or_none(parsing.count, term("limit on tokens per minute")),
    "open_requests": _or_none(parsing.count, term("limit on open requests")),
    "daily_spend": _or_none(money.parse, term("limit on daily spend")),
    "monthly_spend": _or_none(money.parse, term("limit on monthly spend")),
    "total_spend": _or_none(money.parse, term("limit on total spend")),
    "models": parse_models,
    "expires": lambda text: parsing.expiry(text, site_zone.get()),
}


def show_limits(stored: str | None, expires_at: float | None) -> dict[str, Any]:
    """The limits that are set, with money and times as text."""
    shown = msgspec.to_builtins(_load(stored))
    shown |= {name: money.show(shown[name]) for name in SPENDS if name in shown}
    return shown if expires_at is None else shown | {"expires": parsing.timestamp(expires_at)}


def show(row: Mapping[str, Any]) -> LimitsRow:
    """The limits that a user's or key's row has, and what it has spent."""
    spent = _spent(row["spent_day"], row["spent_month"], row["spent_total"], row["charged_at"], now=time.time())
    return {
        "limits": show_limits(row["limits"], row["expires_at"]),
        "spent": dict(zip(("today", "this_month", "total"), map(money.show, spent), strict=True)),
        "last_used_at": parsing.timestamp(row["charged_at"]) if row["charged_at"] else None,
    }


@lru_cache(maxsize=1024)
def _load(stored: str | None) -> Limits:
    return msgspec.json.decode(stored or "{}", type=Limits)


def _spent(day: int, month: int, total: int, charged_at: float, *, now: float) -> tuple[int, int, int]:
    day_start, month_start = period_starts(now)
    return day if charged_at >= day_start else 0, month if charged_at >= month_start else 0, total


def is_listed(models: Sequence[str] | None, model: str) -> bool:
    """Whether a list of names and patterns has a model. None stands for all models."""
    # Only the star is special: brackets and question marks are ordinary characters in a model's name.
    return models is None or any(
        fnmatchcase(model.casefold(), name.casefold().replace("[", "[[]").replace("?", "[?]")) for name in models
    )


def has_model(models: Sequence[str] | None, model: str, aliases: Sequence[str]) -> bool:
    """As `is_listed`, where a model may also be listed by an alias."""
    # An alias must be listed in full, or `cheap-*` would allow any model that has an alias of that shape.
    listed = {name.casefold() for name in models or ()}
    return is_listed(models, model) or any(alias.casefold() in listed for alias in aliases)
