"""What a plan offers. A subscription and an order each keep a copy, so editing a plan changes only later sales."""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache

import msgspec
from msgspec import Struct

from gateway.base import inputs, parsing
from gateway.base.errors import InputError, NotFoundError
from gateway.base.messages import term
from gateway.base.parsing import DAY
from gateway.billing import money
from models import Plan

MAX_WINDOWS, MAX_DAYS = 5, 3660
_UNITS = {"w": 7 * DAY, "d": DAY, "h": 3600, "min": 60, "s": 1}
_LENGTH = re.compile(
    r"(\d{1,9}) ?(?:(w)(?:eeks?)?|(d)(?:ays?)?|(h)(?:ours?)?|(min)(?:utes?)?|(s)(?:econds?)?)", re.ASCII
)
_CENT = money.NANO // 100

Allowances = tuple[tuple[int, int], ...]  # each window's seconds and nano-dollars, shortest first


class Terms(Struct, frozen=True, kw_only=True):
    name: str
    price: int
    seconds: int
    allowances: Allowances
    models: tuple[str, ...] | None = None  # with none, it pays for every model

    def stored(self) -> str:
        return msgspec.json.encode(self).decode()


@lru_cache(maxsize=1024)
def load(stored: str) -> Terms:
    return msgspec.json.decode(stored, type=Terms)


def find(name: str) -> Plan:
    if (plan := Plan.named(name)) is None:
        raise NotFoundError(
            "There is no plan named {name!r}.",
            code="plan_not_found",
            name=name.strip()[:100],
            hint="`gateway plan list` shows them.",
        )
    return plan


def fingerprint(plan: Plan) -> str:
    """A digest of all that a buyer would be given, to tell whether a plan has changed since it was shown."""
    return hashlib.sha256(f"{plan.id} {plan.group_id} {plan.terms}".encode()).hexdigest()[:16]


def parse_price(text: str) -> int:
    price = money.parse(text, term("price"))
    if price % _CENT:
        raise InputError("A plan's price must be a whole number of cents.", code="plan_price_cents")
    return price


def parse_days(text: str) -> int:
    """A term, in seconds."""
    days = parsing.number(text, term("number of days"))
    if not 1 <= days * DAY <= MAX_DAYS * DAY:
        raise InputError("A plan's term must be above zero and at most {most:,} days.", code="plan_days", most=MAX_DAYS)
    return round(days * DAY)


def parse_allowances(typed: str | Iterable[str]) -> Allowances:
    """Pairs such as `5h=10` and `7d=$1,000`, in one text or several."""
    text = inputs.plain(" ".join([typed] if isinstance(typed, str) else typed))
    found: dict[int, int] = {}
    # A pair ends where the next window's length begins, since an amount may have commas of its own.
    for pair in filter(None, re.split(r"[\s,;、]+(?=\d+ ?[a-z]+\s*=)", text.strip(" ,;"))):
        length, _, dollars = pair.partition("=")
        seconds = _seconds(length.strip())
        if not (seconds and dollars.strip()) or seconds in found:
            raise InputError(
                "{pair!r} is not an allowance. Give each window once with its dollars, as in 5h=10 or 7d=100.",
                code="bad_allowance",
                pair=pair[:40],
            )
        found[seconds] = money.parse(dollars, term("allowance"))
    if not 0 < len(found) <= MAX_WINDOWS or 0 in found.values():
        raise InputError(
            "A plan has 1 to {most} allowances, each above zero.", code="allowance_count", most=MAX_WINDOWS
        )
    return tuple(sorted(found.items()))


def show_length(seconds: int) -> str:
    """A window's length as it is typed. A week is `7d`."""
    return next(f"{seconds // size}{unit}" for unit, size in _UNITS.items() if unit != "w" and seconds % size == 0)


def show_days(seconds: int) -> str:
    return f"{seconds / DAY:.6f}".rstrip("0").rstrip(".")


def _seconds(text: str) -> int:
    found = _LENGTH.fullmatch(text)
    seconds = int(found[1]) * _UNITS[found[found.lastindex or 0]] if found else 0
    return seconds if seconds <= MAX_DAYS * DAY else 0
