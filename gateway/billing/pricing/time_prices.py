"""Multipliers of a price for certain hours of the week, in UTC."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import money

EXAMPLE = "Mon-Fri 01:00-04:00=2; Mon-Sun 16:30-24:00=0.5"
MAX_PERIODS = 50
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SHORT_DAYS = tuple(day[:3].title() for day in _DAYS)
_DAY = 24 * 60
_PERIOD = re.compile(r"([a-z,\s-]*?)\s*(\d\d?):(\d\d)\s*-\s*(\d\d?):(\d\d)\s*=(.+)", re.ASCII)


class Period(NamedTuple):
    days: tuple[int, ...]  # on which it begins; Monday is 0
    start: int  # minutes after midnight
    end: int  # not included. One that is not after the start lies in the next day
    multiplier: int  # in millionths


def multiplier_at(periods: tuple[Period, ...], moment: float) -> int | None:
    """The multiplier of the first period that holds this moment, if any does."""
    minute = int(moment // 60) + 3 * _DAY  # the epoch fell on a Thursday
    for period in periods:
        day, elapsed = divmod(minute - period.start, _DAY)
        if day % 7 in period.days and elapsed < ((period.end - period.start) % _DAY or _DAY):
            return period.multiplier
    return None


def edges(periods: tuple[Period, ...]) -> set[int]:
    """The moments of a week at which the multiplier may change. Trying each finds every multiplier that applies."""
    minutes = {0, *(minute for period in periods for minute in (period.start, period.end))}
    return {60 * (day * _DAY + minute) for day in range(7) for minute in minutes}


def parse(text: str) -> tuple[Period, ...]:
    lines = [line.strip() for line in re.split(r"[;\n]", re.sub("[–—~]", "-", inputs.plain(text))) if line.strip()]
    if not 0 < len(lines) <= MAX_PERIODS:
        raise _unreadable()
    return tuple(map(_period, lines))


def show(periods: tuple[Period, ...]) -> str:
    """The text that `parse` takes."""
    return "; ".join(f"{hours(period)}={money.show_factor(period.multiplier)}" for period in periods)


def shifted(period: Period, minutes: int) -> Period:
    """The same period by a clock that is so far ahead of UTC."""
    later, start = divmod(period.start + minutes, _DAY)
    days = tuple(sorted((day + later) % 7 for day in period.days))
    return Period(days, start, (period.end + minutes) % _DAY or _DAY, period.multiplier)


def hours(period: Period, day_names: Sequence[str] = _SHORT_DAYS) -> str:
    first, last = period.days[0], period.days[-1]
    names = [day_names[day] for day in period.days]
    days = f"{names[0]}-{names[-1]}" if last - first + 1 == len(names) > 1 else ",".join(names)
    return f"{days} {period.start // 60:02}:{period.start % 60:02}-{period.end // 60:02}:{period.end % 60:02}"


def _period(line: str) -> Period:
    found = _PERIOD.fullmatch(line) if len(line) < 200 else None
    if not found or int(found[3]) > 59 or int(found[5]) > 59:
        raise _unreadable()
    start, end = (60 * int(found[at]) + int(found[at + 1]) for at in (2, 4))
    if start >= _DAY or end > _DAY or start == end:
        raise _unreadable()
    days: set[int] = set()
    for span in (found[1].strip() or "mon-sun").split(","):
        first, dash, last = span.partition("-")
        days |= {(_day(first) + step) % 7 for step in range((_day(last if dash else first) - _day(first)) % 7 + 1)}
    return Period(tuple(sorted(days)), start, end, money.parse_factor(found[6], term("multiplier")))


def _day(text: str) -> int:
    name = text.strip()
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise _unreadable()


def _unreadable() -> InputError:
    return InputError(
        "Write time prices as up to {most} periods in UTC, such as `{example}`.",
        code="bad_time_prices",
        most=MAX_PERIODS,
        example=EXAMPLE,
    )
