"""Keeping users' text as text in a CSV file."""

import re
from typing import Any


def escape_formula(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula. A negative amount is a number, and stays one."""
    if not isinstance(value, str) or re.fullmatch(r"-[0-9]+(\.[0-9]+)?", value):
        return value
    return f"'{value}" if value.lstrip().startswith(tuple("=+-@＝＋－＠")) else value
