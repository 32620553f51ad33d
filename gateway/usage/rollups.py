"""Running totals, written with each settlement, so that no report reads the log or the ledger.

One table has them by customer, and another by the provider and upstream key that a request ended at.
Days are those of the site's time zone. Hours are those of UTC, and one that holds the site's midnight has two rows.
"""

import time
from collections.abc import Sequence
from datetime import date, timedelta, tzinfo
from fractions import Fraction
from typing import Any, cast

from gateway import store
from gateway.base import inputs, parsing, time_zones
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.base.parsing import DAY
from gateway.billing import money
from gateway.billing.ledger import COUNTS
from gateway.protocol import wire
from gateway.store import site_zone
from gateway.usage.report_rows import SeriesPoint, TotalsRow

HOUR = 3600
EPOCH = date(1970, 1, 1)
GROUPS = ("user", "key", "model", "day", "hour")
UPSTREAM_GROUPS = ("provider", "upstream_key", "upstream_model")  # not for customers
SUMS = ("requests", "errors", "refused", "timed", "first_token_ms", "cost", "upstream_cost", *COUNTS)
MAX_POINTS = 2000
STORED = (*SUMS, "own_cost", "own_upstream_cost", "plan_use", "plan_upstream_cost")  # see `_with_shares`
_COST, _UPSTREAM_COST = SUMS.index("cost"), SUMS.index("upstream_cost")
# What each level tells apart, smallest level first. A level's place here is stored, so new ones go at the end.
_LEVELS = (
    {"model", "day"},
    {"model", "day", "hour"},
    {"user", "key", "model"},
    {"user", "day"},
    {"user", "key", "model", "day"},
    {"user", "key", "model", "day", "hour"},
)
SITE_DAYS, SITE_HOURS, _ALL_TIME, USER_DAYS, KEY_DAYS, KEY_HOURS = range(len(_LEVELS))
_COLUMNS = {"user": "user_id", "key": "key_id", "model": "model", "hour": f"start / {HOUR} * {HOUR}"}
_COLUMNS |= {name: name for name in UPSTREAM_GROUPS}
_KEY = "level, user_id, start, key_id, model"


def _row(level: int, kept: set[str]) -> str:
    start = "hour" if "hour" in kept else "day" if "day" in kept else "0"
    user, key = (f"{name}_id" if name in kept else "0" for name in ("user", "key"))
    model = "model" if "model" in kept else "''"
    return f"SELECT {level}, {user}, {start}, {key}, {model}, {', '.join(STORED)} FROM new"


def adding(table: str, key: str, names: Sequence[str]) -> str:
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in names)
    return f"ON CONFLICT ({key}) DO UPDATE SET {sums}"


_ADD = f"""
    WITH new (user_id, key_id, model, day, hour, {", ".join(STORED)})
    AS (VALUES ({", ".join("?" * (5 + len(STORED)))}))
    INSERT INTO rollups ({_KEY}, {", ".join(STORED)})
    {" UNION ALL ".join(_row(*level) for level in enumerate(_LEVELS))} WHERE TRUE {adding("rollups", _KEY, STORED)}"""
_UPSTREAM_KEY = "start, provider, upstream_key, model, upstream_model"
UPSTREAM_SUMS = (*STORED, "known_margin")
_ADD_UPSTREAM = f"""
    INSERT INTO upstream_totals ({_UPSTREAM_KEY}, {", ".join(UPSTREAM_SUMS)})
    VALUES ({", ".join("?" * (5 + len(UPSTREAM_SUMS)))}) {adding("upstream_totals", _UPSTREAM_KEY, UPSTREAM_SUMS)}"""


def add(
    user_id: int,
    key_id: int,
    model: str,
    moment: float,
    sums: Sequence[int],
    *,
    own_use: bool = False,
    plan_use: int = 0,
) -> None:
    """Add one request to the totals of every level. Call inside a write."""
    store.execute(
        _ADD, (user_id, key_id, model, *_row_starts(moment, site_zone.get()), *_with_shares(sums, own_use, plan_use))
    )


def add_upstream(
    served: tuple[str, int, str, str],
    moment: float,
    sums: Sequence[int],
    *,
    own_use: bool,
    cost_is_known: bool,
    plan_use: int = 0,
) -> None:
    """Add one request to the totals of its provider, upstream key, model and upstream model. Call inside a write."""
    margin = sums[_COST] - sums[_UPSTREAM_COST] if cost_is_known and not own_use else 0
    _, hour = _row_starts(moment, site_zone.get())
    store.execute(_ADD_UPSTREAM, (hour, *served, *_with_shares(sums, own_use, plan_use), margin))


def losses(since: float) -> list[tuple[str, str, int]]:
    """Each model and provider that has cost more than customers paid, and by how much. Unknown costs do not count."""
    found = store.rows(
        """SELECT model, provider, SUM(known_margin) FROM upstream_totals WHERE start >= ?
           GROUP BY model, provider HAVING SUM(known_margin) < 0 ORDER BY 3""",
        (int(since) // HOUR * HOUR,),
    )
    return [(model, provider, -int(margin)) for model, provider, margin in found]


def totals(
    by: Sequence[str] = (),
    user_id: int | None = None,
    since: float | None = None,
    until: float | None = None,
    *,
    key_id: int | None = None,
    model: str | None = None,
    provider: str | None = None,
    upstream_key: int | None = None,
    top: int | None = None,
    for_customer: bool = False,
) -> list[TotalsRow]:
    """One row for each group, in order, or the `top` ones by cost. A period widens to whole hours."""
    offered = GROUPS if for_customer else (*GROUPS, *UPSTREAM_GROUPS)
    by = tuple(dict.fromkeys(inputs.choice(name.replace("-", "_"), offered, term("grouping")) for name in by))
    zone = site_zone.get()
    start = None if since is None else _row_starts(since, zone)[1]
    chosen = {"user": user_id, "key": key_id, "model": _text(model)}
    chosen |= {} if for_customer else {"provider": _provider(provider), "upstream_key": upstream_key}
    filters: dict[str, Any] = {f"{_COLUMNS[name]} = ?": value for name, value in chosen.items()}
    filters |= {"start >= ?": start, "start < ?": until and int(until)}
    needed = {*by, *(name for name, value in chosen.items() if value is not None)}
    needed |= {"day" if edge == _row_starts(edge, zone)[0] else "hour" for edge in (start, until) if edge is not None}
    filters = {test: value for test, value in filters.items() if value is not None}
    groups = ", ".join(day_number(zone, span()) if name == "day" else _COLUMNS[name] for name in by)
    order = f"SUM(cost) DESC, SUM(requests) DESC, {groups} LIMIT {int(top)}" if top else groups
    found = store.rows(
        f"""SELECT {", ".join(f"COALESCE(SUM({name}), 0)" for name in STORED)}{f", {groups}" if by else ""}
            FROM {" AND ".join((_source(needed), *filters))}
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
            {name: _label(name, value, names) for name, value in zip(by, row[len(STORED) :], strict=True)}
            | _figures(row[: len(STORED)], for_customer),
        )
        for row in found
    ]


def series(step: str, points: int, user_id: int | None = None, *, for_customer: bool = False) -> list[SeriesPoint]:
    """The last so many days or hours up to now, with zeros for the quiet ones."""
    step = inputs.choice(step, ("day", "hour"), term("step"))
    if not 1 <= points <= MAX_POINTS:
        raise InputError("A series has 1 to {most} points.", code="series_range", most=MAX_POINTS)
    now, zone, back = int(time.time()), site_zone.get(), range(points - 1, -1, -1)
    if step == "day":
        days = [time_zones.day_of(now, zone) - timedelta(days=count) for count in back]
        labels = {time_zones.start_of(day, zone): day.isoformat() for day in days}
    else:
        labels = {start: parsing.timestamp(start) for start in ((now // HOUR - count) * HOUR for count in back)}
    found = {row.get(step): row for row in totals((step,), user_id, min(labels), for_customer=for_customer)}
    quiet = _figures([0] * len(STORED), for_customer)
    return [
        cast(SeriesPoint, {"time": start, step: label, **found.get(label, quiet)}) for start, label in labels.items()
    ]


def span() -> tuple[int, int] | None:
    """Two moments between which every total begins, or None if there is no total."""
    hours = f"FROM rollups WHERE level = {SITE_HOURS} AND user_id = 0"
    [(first, last)] = store.rows(f"SELECT (SELECT MIN(start) {hours}), (SELECT MAX(start) {hours})")
    return None if first is None else (first - 2 * DAY, last + HOUR)


def day_number(zone: tzinfo, within: tuple[int, int] | None) -> str:
    """SQL for the day on which a row begins in this zone, counted from `EPOCH`."""
    first, last = within or (0, 0)
    changes = reversed(time_zones.clock_changes(first, last, zone))
    cases = " ".join(f"WHEN start >= {moment} THEN {time_zones.offset_at(moment, zone)}" for moment in changes)
    offset = time_zones.offset_at(first, zone)
    return f"(start + {f'CASE {cases} ELSE {offset} END' if cases else offset}) / {DAY}"


def remove_user(user_id: int) -> None:
    """Delete a user's totals, since the id may be used again. Call inside the write that removes the user."""
    levels = ", ".join(map(str, range(len(_LEVELS))))
    store.execute(f"DELETE FROM rollups WHERE level IN ({levels}) AND user_id = ?", (user_id,))


def _row_starts(moment: float, zone: tzinfo) -> tuple[int, int]:
    """Where a moment's row by day begins, and its row by hour."""
    day = time_zones.start_of(time_zones.day_of(moment, zone), zone)
    return day, max(day, int(moment) // HOUR * HOUR)


def _with_shares(sums: Sequence[int], own_use: bool, plan_use: int) -> tuple[int, ...]:
    """The sums, then unlimited accounts' share of the cost and the upstream cost, then plans' share of each."""
    cost, upstream_cost = sums[_COST], sums[_UPSTREAM_COST]
    own = (cost, upstream_cost) if own_use else (0, 0)
    # Rounded towards zero, so that negative sums take back exactly what the positive ones added.
    return (*sums, *own, plan_use, plan_use and int(Fraction(upstream_cost * plan_use, cost)))


def _source(needed: set[str]) -> str:
    """The table, and the test for its smallest level that tells these things apart."""
    if needed.isdisjoint(UPSTREAM_GROUPS):
        level = next(level for level, kept in enumerate(_LEVELS) if needed <= kept)
        return f"rollups WHERE level = {level}" + ("" if "user" in _LEVELS[level] else " AND user_id = 0")
    if not needed.isdisjoint(("user", "key")):
        raise InputError(
            "Usage by provider or upstream key cannot also be by user or key.",
            code="usage_by_provider_and_user",
            hint="The request log has both.",
        )
    return "upstream_totals WHERE TRUE"


def _text(typed: str | None) -> str | None:
    return wire.storable((typed or "").strip()) or None


def _provider(typed: str | None) -> str | None:
    """A provider's name as it is spelt. One that was removed still has its totals."""
    name = _text(typed)
    found = store.rows("SELECT name FROM providers WHERE folded = ?", (inputs.fold(name),)) if name else []
    return found[0][0] if found else name


def _label(group: str, value: Any, user_names: dict[int, str]) -> Any:
    if group == "day":
        return (EPOCH + timedelta(days=value)).isoformat()
    if group == "hour":
        return parsing.timestamp(value)
    return user_names.get(value) if group == "user" else value


def _figures(row: Sequence[Any], for_customer: bool) -> dict[str, Any]:
    sums = dict(zip(STORED, map(int, row), strict=True))
    prompt = sums["input"] + sums["cache_read"] + sums["cache_write"] + sums["cache_write_long"]
    revenue = sums["cost"] - sums["own_cost"] - sums["plan_use"]
    for_operator = {
        "revenue": revenue,
        "upstream_cost": sums["upstream_cost"],
        "own_upstream_cost": sums["own_upstream_cost"],
        "plan_upstream_cost": sums["plan_upstream_cost"],
        "margin": revenue - sums["upstream_cost"] + sums["own_upstream_cost"] + sums["plan_upstream_cost"],
    }
    return {
        **{name: sums[name] for name in ("requests", "errors", "refused", *COUNTS)},
        "cost": money.show(sums["cost"]),
        "plan_use": money.show(sums["plan_use"]),
        **({} if for_customer else {name: money.show(amount) for name, amount in for_operator.items()}),
        "first_token_ms": sums["first_token_ms"] // sums["timed"] if sums["timed"] else None,
        "cache_hit_rate": round(sums["cache_read"] / prompt, 4) if prompt else None,
    }
