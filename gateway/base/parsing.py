"""Counts and times as people type them."""

import re
import time
from datetime import UTC, datetime

from gateway.base import inputs
from gateway.base.errors import InputError

DAY = 86_400
_COUNT = re.compile(r"(\d{1,12}(?:\.\d{1,6})?) ?([km]?)", re.ASCII)
_PERIOD = re.compile(r"(\d{1,5}) ?(h(?:ours?)?|d(?:ays?)?)", re.ASCII)
_DATE = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", re.ASCII)


def is_blank(text: str) -> bool:
    return inputs.plain(text) in ("", "none")


def count(text: str, what: str, most: int = 10**12) -> int:
    """`128000`, `128,000` or `128k`."""
    found = _COUNT.fullmatch(re.sub(r"(?<=\d)[,_ ](?=\d{3}(?!\d))", "", inputs.plain(text)))
    value = round(float(found[1]) * {"": 1, "k": 10**3, "m": 10**6}[found[2]], 6) if found else 0
    if not 1 <= value <= most or value % 1:
        raise InputError(f"The {what} must be a whole number from 1 to {most:,}, such as 60 or 200k.")
    return int(value)


def moment(text: str, *, end_of_day: bool = False) -> float:
    """An ISO date, or a date and time. UTC unless it says otherwise."""
    text = _DATE.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", inputs.plain(text).upper())
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        parsed = None
    if parsed is None or not 1970 <= parsed.year < 3000:
        raise InputError("A date must be written as YYYY-MM-DD, or with a time as YYYY-MM-DDTHH:MM.")
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() + (DAY if end_of_day and len(text) <= 10 else 0)


def expiry(text: str) -> float | None:
    """The last day, a moment, or a period from now such as `30d` or `12h`."""
    if is_blank(text) or inputs.plain(text) == "never":
        return None
    if found := _PERIOD.fullmatch(inputs.plain(text)):
        return time.time() + int(found[1]) * (DAY if found[2][0] == "d" else 3600)
    return moment(text, end_of_day=True)


def period(since: str | None, until: str | None) -> tuple[float | None, float | None]:
    """From the start of one day to the end of another. Either may be left out."""
    start = moment(since) if since and since.strip() else None
    end = moment(until, end_of_day=True) if until and until.strip() else None
    if start is not None and end is not None and end <= start:
        raise InputError("The period ends before it begins.")
    return start, end


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
