"""Time zones as people type them, and where days and months begin in one. A day may have 23 or 25 hours."""

import re
import zoneinfo
from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cache, lru_cache

from gateway.base import inputs
from gateway.base.errors import InputError

_OFFSET = re.compile(r"(?:utc|gmt)? ?([-+]) ?(0?\d|1[0-4])(?::?(00|15|30|45))?", re.ASCII | re.IGNORECASE)
_WEEK = 7 * 86_400  # no zone changes its clocks twice in one


@cache
def names() -> list[str]:
    return sorted(zoneinfo.available_timezones() - {"localtime", "Factory"})


def parse(text: str) -> str:
    """The proper name of a zone, from `asia/shanghai`, `New York` or an offset such as `UTC+8` or `+05:30`."""
    typed = inputs.plain(text)
    if found := _OFFSET.fullmatch(typed):
        return f"UTC{found[1]}{found[2]:0>2}:{found[3] or '00'}"
    typed = typed.replace(" ", "_")
    exact = [name for name in names() if name.lower() == typed]
    cities = [name for name in names() if name.lower().endswith(f"/{typed}")]
    if exact or len(cities) == 1:
        return (exact or cities)[0]
    raise InputError(
        "A time zone is a name such as Asia/Shanghai, or an offset such as UTC+08:00.", code="unknown_time_zone"
    )


@lru_cache(maxsize=16)
def load(name: str) -> tzinfo:
    """The zone with a name that `parse` gave. A blank is UTC."""
    if found := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    return zoneinfo.ZoneInfo(name) if name else UTC


def day_of(moment: float, zone: tzinfo) -> date:
    return datetime.fromtimestamp(int(moment), zone).date()


def start_of(day: date, zone: tzinfo) -> int:
    """A day's first second, even where the clocks skip midnight or show it twice."""
    return int(datetime.combine(day, time(), zone).timestamp())


def period_starts(moment: float, zone: tzinfo) -> tuple[int, int]:
    """When the day and the month of this moment began."""
    day = day_of(moment, zone)
    return start_of(day, zone), start_of(day.replace(day=1), zone)


def week_start(moment: float, zone: tzinfo) -> int:
    """When the Monday of this moment's week began."""
    day = day_of(moment, zone)
    return start_of(day - timedelta(days=day.weekday()), zone)


def period_ends(moment: float, zone: tzinfo) -> tuple[int, int]:
    """When the next day and the next month begin."""
    day = day_of(moment, zone)
    next_month = (day.replace(day=1) + timedelta(days=31)).replace(day=1)
    return start_of(day + timedelta(days=1), zone), start_of(next_month, zone)


def offset_at(moment: int, zone: tzinfo) -> int:
    """Seconds ahead of UTC."""
    return int((datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()).total_seconds())


def clock_changes(first: int, last: int, zone: tzinfo) -> list[int]:
    """The moments at which the offset changes, from `first` until at least `last`."""

    def change_after(start: int) -> int:
        week, before = range(start, start + _WEEK), offset_at(start, zone)
        return start + bisect_left(week, True, key=lambda moment: offset_at(moment, zone) != before)

    weeks = range(first, last + 1, _WEEK)
    return [change_after(start) for start in weeks if offset_at(start, zone) != offset_at(start + _WEEK, zone)]
