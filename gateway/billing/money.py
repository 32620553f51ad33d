"""Money is an integer of nano-dollars inside, and a decimal string of dollars outside."""

import re
from decimal import Decimal
from fractions import Fraction

from gateway.base import inputs
from gateway.base.errors import InputError

NANO = 10**9
MAX_DOLLARS = 10**9  # keeps every balance and sum inside 64 bits
_NUMBER = re.compile(r"\+?([1-9]\d{0,2}([, ]\d{3})+|\d*)(\.\d*)?(e[-+]?\d{1,2})?", re.ASCII)
_CURRENCY = re.compile(r"^\+?(usd? ?\$|usd|\$)|(usd|\$|dollars?|美元)$")


def parse(text: str, what: str = "amount", most: int = MAX_DOLLARS) -> int:
    """Dollars as people type them: `10`, `$10`, `US$1,000.50`, `10 USD`."""
    typed = _CURRENCY.sub("", inputs.plain(text)).strip()
    if typed.startswith("-"):
        raise InputError(f"The {what} cannot be negative.")
    dollars = _number(typed)
    if dollars is None:
        raise InputError(f"The {what} must be a number of dollars with a decimal point, such as 10 or 1,000.50.")
    if dollars > most:
        raise InputError(f"The {what} can be at most {most:,} dollars.")
    if (dollars * NANO) % 1:
        raise InputError(f"The {what} can have at most nine decimal places.")
    return int(dollars * NANO)


def show(nanos: int) -> str:
    whole, fraction = divmod(abs(nanos), NANO)
    return f"{'-' if nanos < 0 else ''}{whole}.{fraction:09}".rstrip("0").rstrip(".")


def parse_factor(text: str, what: str, most: int = 1000) -> int:
    """A plain number such as `1.5` or `1.5x`, in millionths."""
    times = _number(inputs.plain(text).strip("x× "))
    if times is None or times > most or (times * 10**6) % 1:
        raise InputError(
            f"The {what} must be a number from 0 to {most:,} with at most six decimal places, such as 1.5."
        )
    return int(times * 10**6)


def show_factor(millionths: int) -> str:
    return show(millionths * 1000)


def _number(typed: str) -> Fraction | None:
    """Exact, however many digits there are."""
    found = _NUMBER.fullmatch(typed) if len(typed) < 60 else None
    return Fraction(Decimal(re.sub("[, ]", "", typed))) if found and (found[1] or (found[3] or "").strip(".")) else None
