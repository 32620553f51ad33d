"""Counts, numbers and times as people type them, for commands, pages and the admin API. `money` reads dollars."""

import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from gateway.base import inputs
from gateway.base.errors import InputError

DAY = 86_400
Parsers = Mapping[str, Callable[[str], Any]]  # by the name of a setting
_COUNT = re.compile(r"(\d{1,19}(?:\.\d{1,6})?) ?([km]?)", re.ASCII)
_PERIOD = re.compile(r"(\d{1,5}) ?(h(?:ours?)?|d(?:ays?)?)", re.ASCII)
_DATE = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", re.ASCII)


def is_blank(text: str) -> bool:
    return inputs.plain(text) in ("", "none")


def optional(text: str) -> str | None:
    """None for a blank or "none"."""
    return None if is_blank(text) else text


def given(values: Mapping[str, Any], parsers: Parsers | None = None) -> dict[str, Any]:
    """The settings that are not None, each read by its parser if it has one."""
    return {
        name: parsers[name](value) if parsers and name in parsers else value
        for name, value in values.items()
        if value is not None
    }


def count(text: str, what: str, most: int = 10**12, *, least: int = 1) -> int:
    """`128000`, `128,000`, `128k` or `1.5m`."""
    found = _COUNT.fullmatch(re.sub(r"(?<=\d)[,_ ](?=\d{3}(?!\d))", "", inputs.plain(text)))
    value = Decimal(found[1]) * {"": 1, "k": 10**3, "m": 10**6}[found[2]] if found else None
    if value is None or not least <= value <= most or value % 1:
        raise InputError(
            "The {what} must be a whole number from {least} to {most:,}, such as 60 or 200k.",
            code="bad_count",
            what=what,
            least=least,
            most=most,
        )
    return int(value)


def number(text: str, what: str) -> float:
    """A number that may have a fraction, such as days or seconds. The caller checks its range."""
    try:
        return float(inputs.plain(text))
    except ValueError:
        raise InputError("The {what} must be a number.", code="bad_number", what=what) from None


def moment(text: str, zone: tzinfo = UTC, *, end_of_day: bool = False) -> float:
    """An ISO date, or a date and time. It is in `zone` unless it says otherwise."""
    text = _DATE.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", inputs.plain(text).upper())
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        parsed = None
    if parsed is None or not 1970 <= parsed.year < 3000:
        raise InputError("A date must be written as YYYY-MM-DD, or with a time as YYYY-MM-DDTHH:MM.", code="bad_date")
    if end_of_day and len(text) <= 10:
        parsed += timedelta(days=1)
    return parsed.replace(tzinfo=parsed.tzinfo or zone).timestamp()


def expiry(text: str, zone: tzinfo = UTC) -> float | None:
    """The last day, a moment, or a period from now such as `30d` or `12h`."""
    if is_blank(text) or inputs.plain(text) == "never":
        return None
    if found := _PERIOD.fullmatch(inputs.plain(text)):
        return time.time() + int(found[1]) * (DAY if found[2][0] == "d" else 3600)
    return moment(text, zone, end_of_day=True)


def period(since: str | None, until: str | None, zone: tzinfo = UTC) -> tuple[float | None, float | None]:
    """From the start of one day to the end of another. Either may be left out."""
    start = moment(since, zone) if since and since.strip() else None
    end = moment(until, zone, end_of_day=True) if until and until.strip() else None
    if start is not None and end is not None and end <= start:
        raise InputError("The period ends before it begins.", code="period_reversed")
    return start, end


def timestamp(seconds: float, zone: tzinfo = UTC) -> str:
    return datetime.fromtimestamp(seconds, zone).isoformat(timespec="seconds").replace("+00:00", "Z")


def with_timestamps(value: Any, name: str = "") -> Any:
    """A record for output, with each field named `at` or `..._at` written as a time in UTC."""
    if isinstance(value, list):
        return [with_timestamps(inner) for inner in value]
    if isinstance(value, dict):
        return {field: with_timestamps(inner, field) for field, inner in value.items()}
    return timestamp(value) if value and name.rpartition("_")[2] == "at" else value
