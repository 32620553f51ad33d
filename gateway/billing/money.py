"""Money is an integer of nano-dollars inside, and a decimal string of dollars outside."""

import re
from decimal import Decimal
from fractions import Fraction

from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import term

NANO = 10**9
MAX_DOLLARS = 10**9  # keeps every balance and sum inside 64 bits
_AMOUNT = term("amount")
_NUMBER = re.compile(r"\+?([1-9]\d{0,2}([, ]\d{3})+|\d*)(\.\d*)?(e[-+]?\d{1,2})?", re.ASCII)
_CURRENCY = re.compile(r"^\+?(usd? ?\$|usd|\$)|(usd|\$|dollars?|美元)$")


def parse(text: str, what: str = _AMOUNT, most: int = MAX_DOLLARS) -> int:
    """Dollars as people type them: `10`, `$10`, `US$1,000.50`, `10 USD`."""
    typed = _CURRENCY.sub("", inputs.plain(text)).strip()
    if typed.startswith("-"):
        raise InputError("The {what} cannot be negative.", code="negative_amount", what=what)
    dollars = _number(typed)
    if dollars is None:
        raise InputError(
            "The {what} must be a number of dollars with a decimal point, such as 10 or 1,000.50.",
            code="bad_dollars",
            what=what,
        )
    if dollars > most:
        raise InputError("The {what} can be at most {most:,} dollars.", code="too_many_dollars", what=what, most=most)
    if (dollars * NANO) % 1:
        raise InputError("The {what} can have at most nine decimal places.", code="too_many_decimals", what=what)
    return int(dollars * NANO)


def show(nanos: int) -> str:
    whole, fraction = divmod(abs(nanos), NANO)
    return f"{'-' if nanos < 0 else ''}{whole}.{fraction:09}".rstrip("0").rstrip(".")


def parse_factor(text: str, what: str, most: int = 1000) -> int:
    """A plain number such as `1.5` or `1.5x`, in millionths."""
    times = _number(inputs.plain(text).strip("x× "))
    if times is None or times > most or (times * 10**6) % 1:
        raise InputError(
            "The {what} must be a number from 0 to {most:,} with at most six decimal places, such as 1.5.",
            code="bad_factor",
            what=what,
            most=most,
        )
    return int(times * 10**6)


def parse_markup(text: str) -> int:
    """A percentage such as `50` or `50%`, in millionths of a percent."""
    typed = inputs.plain(text).removesuffix("%")
    if typed != typed.strip("x×"):
        raise InputError(
            "The markup is a percentage: 50 sells at 1.5 times the catalog's price.", code="markup_not_percent"
        )
    return parse_factor(typed, term("markup"), 10_000)


def show_factor(millionths: int) -> str:
    return show(millionths * 1000)


def _number(typed: str) -> Fraction | None:
    """Exact, however many digits there are."""
    found = _NUMBER.fullmatch(typed) if len(typed) < 60 else None
    return Fraction(Decimal(re.sub("[, ]", "", typed))) if found and (found[1] or (found[3] or "").strip(".")) else None
