"""The limits of a user or a key: what they are, and how they are set. `holds` and `rates` enforce them."""

import re
import time
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from gateway import store
from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.base.parsing import DAY
from gateway.billing import money
from gateway.protocol.errors import GatewayError
from models import ApiKey, User

COUNTS = ("requests_per_minute", "tokens_per_minute", "open_requests")
SPENDS = ("daily_spend", "monthly_spend", "total_spend")
NAMES = (*COUNTS, *SPENDS, "models", "expires")
MAX_MODELS = 200
_TABLES = {"account": "users", "key": "api_keys"}


class Limits(Struct, frozen=True, omit_defaults=True):
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    open_requests: int | None = None
    daily_spend: int | None = None
    monthly_spend: int | None = None
    total_spend: int | None = None
    models: tuple[str, ...] | None = None


class Scope(Struct, frozen=True):
    """An account or a key that has limits."""

    kind: str
    id: int
    limits: Limits


class Budget(Struct, frozen=True):
    """Money that a request may draw on."""

    left: int
    held: int
    scope: Scope | None = None  # with none, it is the balance
    name: str = ""
    resets_at: float | None = None


def scopes(user_id: int, user_limits: str | None, key_id: int, key_limits: str | None) -> tuple[Scope, ...]:
    both = (("account", user_id, user_limits), ("key", key_id, key_limits))
    return tuple(Scope(kind, row_id, _load(stored)) for kind, row_id, stored in both if stored)


def allows(limited: tuple[Scope, ...], model: str) -> bool:
    return all(_allows(scope.limits, model) for scope in limited)


def check_model(limited: tuple[Scope, ...], asked: str, serving: str) -> None:
    """An alias or the default route is judged by the model that it leads to."""
    for scope in limited:
        if not _allows(scope.limits, serving):
            which = serving if serving == asked else f"{serving}, which would serve {asked}"
            message = f"This {scope.kind} may not use the model {which}. GET /v1/models lists those it may."
            raise GatewayError(403, message, code="model_not_allowed", param="model")


def budgets(scope: Scope, held: int, now: float) -> Iterator[Budget]:
    caps = [getattr(scope.limits, name) for name in SPENDS]
    if caps == [None] * len(SPENDS):
        return
    query = f"SELECT spent_day, spent_month, spent_total, charged_at FROM {_TABLES[scope.kind]} WHERE id = ?"
    spent = _spent(*store.rows(query, (scope.id,))[0], now=now)
    day, month = period_starts(now)
    resets = (day + DAY, period_starts(month + 31 * DAY)[1], None)
    for name, cap, used, resets_at in zip(SPENDS, caps, spent, resets, strict=True):
        if cap is not None:
            yield Budget(cap - used, held, scope, name, resets_at)


def period_starts(now: float) -> tuple[int, int]:
    """When this UTC day and month began."""
    day = int(now) // DAY * DAY
    return day, day - (time.gmtime(now).tm_mday - 1) * DAY


def change(row: User | ApiKey, changes: Mapping[str, str | None]) -> None:
    """Apply typed limits. None keeps one; a blank or "none" removes it."""
    table = type(row)
    named = {inputs.choice(name, NAMES, "name of a limit"): text for name, text in changes.items()}
    expires = named.pop("expires", None)
    values = {name: _parse(name, text) for name, text in named.items() if text is not None}
    columns: dict[str, Any] = {} if expires is None else {"expires_at": parsing.expiry(expires)}

    def job() -> None:
        changed = msgspec.structs.replace(_load(table.get_by_id(row.id).limits), **values)
        stored = None if changed == Limits() else msgspec.json.encode(changed).decode()
        table.update(limits=stored, **columns).where(table.id == row.id).execute()

    if values or columns:
        store.write(job)


def parse_models(text: str) -> tuple[str, ...] | None:
    if parsing.is_blank(text):
        return None
    names = dict.fromkeys(inputs.name(part, "model's name") for part in re.split("[,，、\n]", text) if part.strip())
    if not 0 < len(names) <= MAX_MODELS:
        raise InputError(f"List 1 to {MAX_MODELS} models, with commas between them. A * stands for any text.")
    return tuple(names)


def show(row: Mapping[str, Any]) -> dict[str, Any]:
    """The limits that a user's or key's row has, and what it has spent."""
    shown = msgspec.to_builtins(_load(row["limits"]))
    shown |= {name: money.show(shown[name]) for name in SPENDS if name in shown}
    if row["expires_at"] is not None:
        shown["expires"] = parsing.timestamp(row["expires_at"])
    spent = _spent(row["spent_day"], row["spent_month"], row["spent_total"], row["charged_at"], now=time.time())
    return {
        "limits": shown,
        "spent": dict(zip(("today", "this_month", "total"), map(money.show, spent), strict=True)),
        "last_used_at": parsing.timestamp(row["charged_at"]) if row["charged_at"] else None,
    }


@lru_cache(maxsize=1024)
def _load(stored: str | None) -> Limits:
    return msgspec.json.decode(stored or "{}", type=Limits)


def _spent(day: int, month: int, total: int, charged_at: float, *, now: float) -> tuple[int, int, int]:
    day_start, month_start = period_starts(now)
    return day if charged_at >= day_start else 0, month if charged_at >= month_start else 0, total


def _parse(name: str, text: str) -> int | tuple[str, ...] | None:
    what = f"limit on {name.replace('_', ' ')}"
    if parsing.is_blank(text):
        return None
    if name in COUNTS:
        return parsing.count(text, what)
    return money.parse(text, what) if name in SPENDS else parse_models(text)


def _allows(limits: Limits, model: str) -> bool:
    # Only the star is special: brackets and question marks are ordinary characters in a model's name.
    return limits.models is None or any(
        fnmatchcase(model.casefold(), name.casefold().replace("[", "[[]").replace("?", "[?]")) for name in limits.models
    )
