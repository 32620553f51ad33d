"""Cutting the stored totals into new days when the site's time zone changes.

Days are added up again from the totals by hour. Where midnight falls inside an hour, the request log tells which of
that hour's requests came after it. Those that have been pruned stay in the day before; no sum changes.
"""

import json
import time
from collections import defaultdict
from datetime import timedelta, tzinfo
from operator import add
from typing import Any

from gateway import store
from gateway.base import time_zones
from gateway.billing.ledger import COUNTS
from gateway.usage import request_log, rollups
from gateway.usage.rollups import HOUR, STORED

_CUSTOMER_KEY, _UPSTREAM_KEY = "level, user_id, key_id, model", "provider, upstream_key, model, upstream_model"
_LOGGED = f"""
    SELECT user_id, key_id, billed_model, provider, served_model, attempts, unlimited, outcome, first_token_ms,
        (SELECT COALESCE(SUM(allowance), 0) FROM credit_transactions WHERE reference = 'request:' || request_log.id),
        cost, upstream_cost, {", ".join(COUNTS)}
    FROM request_log JOIN users ON users.id = user_id WHERE request_log.id >= ? AND request_log.id < ?"""


def apply(zone: tzinfo) -> None:
    """Cut the totals into the days of a new time zone. Call inside the write that has stored it."""
    if not (span := rollups.span()):
        return
    first, last = (time_zones.day_of(edge, zone) for edge in span)
    days = [first + timedelta(days=step) for step in range((last - first).days + 1)]
    starts = {(day - rollups.EPOCH).days: time_zones.start_of(day, zone) for day in days}
    _join_hours("rollups", _CUSTOMER_KEY, STORED, f"level IN ({rollups.SITE_HOURS}, {rollups.KEY_HOURS})")
    _join_hours("upstream_totals", _UPSTREAM_KEY, rollups.UPSTREAM_SUMS, "TRUE")
    for midnight in starts.values():
        if midnight % HOUR:
            _split_hour(midnight)
    _add_up_days(starts, rollups.day_number(zone, span))
    _recount_spend(zone)


def _sums(names: tuple[str, ...]) -> str:
    return ", ".join(f"SUM({name})" for name in names)


def _join_hours(table: str, key: str, names: tuple[str, ...], hourly: str) -> None:
    """Make whole again each hour that the last zone's midnight cut in two."""
    parts, hour = f"{table} WHERE {hourly} AND start > start / {HOUR} * {HOUR}", f"start / {HOUR} * {HOUR}"
    store.execute(
        f"""INSERT INTO {table} ({key}, start, {", ".join(names)})
            SELECT {key}, {hour}, {_sums(names)} FROM {parts} GROUP BY {key}, {hour}
            {rollups.adding(table, f"{key}, start", names)}"""
    )
    store.execute(f"DELETE FROM {parts}")


def _split_hour(midnight: int) -> None:
    """Move the requests that came after a midnight out of their hour's first part."""
    hour = midnight // HOUR * HOUR
    moved: dict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0] * (1 + len(rollups.SUMS)))
    for row in store.rows(_LOGGED, (request_log.id_at(midnight), request_log.id_at(hour + HOUR))):
        user_id, key_id, model, provider, served, attempts, unlimited, outcome, first_token, by_plan, *billed = row
        upstream = provider and (provider, request_log.last_key(json.loads(attempts)), model, served or "")
        group = (user_id, key_id, model, upstream, bool(unlimited))
        moved[group] = list(map(add, moved[group], (int(by_plan), *request_log.tallies(outcome, first_token), *billed)))
    for (user_id, key_id, model, upstream, own_use), sums in moved.items():
        for moment, (plan_use, *signed) in ((hour, [-value for value in sums]), (midnight, sums)):
            rollups.add(user_id, key_id, model, moment, signed, own_use=own_use, plan_use=plan_use)
            if upstream:
                rollups.add_upstream(upstream, moment, signed, own_use=own_use, cost_is_known=False, plan_use=plan_use)


def _add_up_days(starts: dict[int, int], day_number: str) -> None:
    days = ", ".join(f"({number}, {start})" for number, start in starts.items())
    for level, source, kept in (
        (rollups.SITE_DAYS, rollups.SITE_HOURS, "user_id, key_id, model"),
        (rollups.KEY_DAYS, rollups.KEY_HOURS, "user_id, key_id, model"),
        (rollups.USER_DAYS, rollups.KEY_DAYS, "user_id"),
    ):
        store.execute(f"DELETE FROM rollups WHERE level = {level}")
        store.execute(
            f"""WITH days (number, began) AS (VALUES {days})
                INSERT INTO rollups (level, start, user_id, key_id, model, {", ".join(STORED)})
                SELECT {level}, began, {"user_id, 0, ''" if kept == "user_id" else kept}, {_sums(STORED)}
                FROM rollups CROSS JOIN days WHERE level = {source} AND number = {day_number} GROUP BY began, {kept}"""
        )


def _recount_spend(zone: tzinfo) -> None:
    """Give daily and monthly limits what was spent in the new day and month, so that none resets early or late."""
    day, month = time_zones.period_starts(time.time(), zone)
    for table, rows in (
        ("users", f"level = {rollups.USER_DAYS} AND user_id = users.id"),
        ("api_keys", f"level = {rollups.KEY_DAYS} AND user_id = api_keys.user_id AND key_id = api_keys.id"),
    ):
        spent = f"(SELECT COALESCE(SUM(cost), 0) FROM rollups WHERE {rows} AND start >= ?)"
        store.execute(
            f"UPDATE {table} SET spent_day = {spent}, spent_month = {spent} WHERE charged_at > 0", (day, month)
        )
