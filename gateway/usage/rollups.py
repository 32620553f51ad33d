"""Running totals, written with each settlement, so that no report reads the log or the ledger."""

import time
from collections.abc import Sequence
from typing import Any, cast

from gateway import store
from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.base.parsing import DAY
from gateway.billing import money
from gateway.billing.ledger import COUNTS
from gateway.protocol import wire
from gateway.usage.report_rows import SeriesPoint, TotalsRow

HOUR = 3600
GROUPS = ("user", "key", "model", "day", "hour")
SUMS = ("requests", "errors", "refused", "timed", "first_token_ms", "cost", "upstream_cost", *COUNTS)
MAX_POINTS = 2000
# What each level tells apart, smallest level first. A level's place here is stored, so new ones go at the end.
_LEVELS = (
    {"model", "day"},
    {"model", "day", "hour"},
    {"user", "key", "model"},
    {"user", "day"},
    {"user", "key", "model", "day"},
    {"user", "key", "model", "day", "hour"},
)
_COLUMNS = {"user": "user_id", "key": "key_id", "model": "model", "day": f"start / {DAY} * {DAY}", "hour": "start"}
_KEY = "level, user_id, start, key_id, model"


def _row(level: int, kept: set[str]) -> str:
    start = "hour" if "hour" in kept else "day" if "day" in kept else "0"
    user, key = (f"{name}_id" if name in kept else "0" for name in ("user", "key"))
    model = "model" if "model" in kept else "''"
    return f"SELECT {level}, {user}, {start}, {key}, {model}, {', '.join(SUMS)} FROM new"


_ADD = f"""
    WITH new (user_id, key_id, model, day, hour, {", ".join(SUMS)}) AS (VALUES ({", ".join("?" * (5 + len(SUMS)))}))
    INSERT INTO rollups ({_KEY}, {", ".join(SUMS)})
    {" UNION ALL ".join(_row(*level) for level in enumerate(_LEVELS))} WHERE TRUE
    ON CONFLICT ({_KEY}) DO UPDATE SET {", ".join(f"{name} = rollups.{name} + excluded.{name}" for name in SUMS)}"""


def add(user_id: int, key_id: int, model: str, moment: float, sums: Sequence[int]) -> None:
    """Add one request to the totals of every level. Call inside a write."""
    second = int(moment)
    store.execute(_ADD, (user_id, key_id, model, second // DAY * DAY, second // HOUR * HOUR, *sums))


def totals(
    by: Sequence[str] = (),
    user_id: int | None = None,
    since: float | None = None,
    until: float | None = None,
    *,
    key_id: int | None = None,
    model: str | None = None,
    top: int | None = None,
    for_customer: bool = False,
) -> list[TotalsRow]:
    """One row for each group, in order, or the `top` ones by cost. Days are UTC; a period widens to whole hours."""
    by = tuple(dict.fromkeys(inputs.choice(name, GROUPS, term("grouping")) for name in by))
    start = None if since is None else int(since) // HOUR * HOUR
    chosen = {"user": user_id, "key": key_id, "model": wire.storable((model or "").strip()) or None}
    filters: dict[str, Any] = {f"{_COLUMNS[name]} = ?": value for name, value in chosen.items()}
    filters |= {"start >= ?": start, "start < ?": until and int(until)}
    needed = {*by, *(name for name, value in chosen.items() if value is not None)}
    needed |= {"hour" if edge % DAY else "day" for edge in (start, until) if edge is not None}
    level = next(level for level, kept in enumerate(_LEVELS) if needed <= kept)
    if "user" not in _LEVELS[level]:
        filters["user_id = ?"] = 0
    filters = {test: value for test, value in filters.items() if value is not None}
    groups = ", ".join(_COLUMNS[name] for name in by)
    order = f"SUM(cost) DESC, SUM(requests) DESC, {groups} LIMIT {int(top)}" if top else groups
    found = store.rows(
        f"""SELECT {", ".join(f"COALESCE(SUM({name}), 0)" for name in SUMS)}{f", {groups}" if by else ""} FROM rollups
            WHERE {" AND ".join((f"level = {level}", *filters))}
            {f"GROUP BY {groups} HAVING SUM(requests) > 0 ORDER BY {order}" if by else ""}""",
        tuple(filters.values()),
    )
    names = {}
    if "user" in by:
        names = dict(
            store.rows("SELECT id, name FROM users WHERE id BETWEEN ? AND ?", (user_id or 0, user_id or 2**31))
        )
    return [
        cast(
            TotalsRow,
            {name: _label(name, value, names) for name, value in zip(by, row[len(SUMS) :], strict=True)}
            | _figures(row[: len(SUMS)], for_customer),
        )
        for row in found
    ]


def series(step: str, points: int, user_id: int | None = None, *, for_customer: bool = False) -> list[SeriesPoint]:
    """The last so many days or hours up to now, with zeros for the quiet ones."""
    step = inputs.choice(step, ("day", "hour"), term("step"))
    if not 1 <= points <= MAX_POINTS:
        raise InputError("A series has 1 to {most} points.", code="series_range", most=MAX_POINTS)
    seconds = DAY if step == "day" else HOUR
    first = (int(time.time()) // seconds - points + 1) * seconds
    found = {row.get(step): row for row in totals((step,), user_id, first, for_customer=for_customer)}
    quiet = _figures([0] * len(SUMS), for_customer)
    return [
        cast(SeriesPoint, {"time": start, step: (label := _label(step, start, {})), **found.get(label, quiet)})
        for start in range(first, first + points * seconds, seconds)
    ]


def remove_user(user_id: int) -> None:
    """Delete a user's totals, since the id may be used again. Call inside the write that removes the user."""
    levels = ", ".join(map(str, range(len(_LEVELS))))
    store.execute(f"DELETE FROM rollups WHERE level IN ({levels}) AND user_id = ?", (user_id,))


def _label(group: str, value: Any, user_names: dict[int, str]) -> Any:
    if group in ("day", "hour"):
        return parsing.timestamp(value)[: 10 if group == "day" else None]
    return user_names.get(value) if group == "user" else value


def _figures(row: Sequence[Any], for_customer: bool) -> dict[str, Any]:
    sums = dict(zip(SUMS, map(int, row), strict=True))
    prompt = sums["input"] + sums["cache_read"] + sums["cache_write"] + sums["cache_write_long"]
    return {
        **{name: sums[name] for name in ("requests", "errors", "refused", *COUNTS)},
        "cost": money.show(sums["cost"]),
        **({} if for_customer else {"upstream_cost": money.show(sums["upstream_cost"])}),
        "first_token_ms": sums["first_token_ms"] // sums["timed"] if sums["timed"] else None,
        "cache_hit_rate": round(sums["cache_read"] / prompt, 4) if prompt else None,
    }
