"""Reading a bill back from its entry in the ledger."""

import json
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from gateway.billing import money
from gateway.billing.ledger import COUNTS
from gateway.billing.pricing import units
from gateway.usage.report_rows import Bill, BillLine

_PLACES = 15  # enough for one token at the smallest price


def of_entry(entry: Mapping[str, Any] | None) -> Bill:
    """An entry's prices and lines. The lines' amounts and the rounding add up to the charge exactly."""
    if not entry or not entry["prices"]:
        return {"prices": None, "bill": [], "rounding": "0", "allowance": "0"}
    prices = json.loads(entry["prices"])
    in_columns = ((unit, entry[name], prices.get(unit, "0")) for name, unit in zip(COUNTS, units.BASIC, strict=True))
    left = (entry["allowance"] - entry["amount"]) * 10**_PLACES // money.NANO
    lines: list[BillLine] = []
    for unit, count, price in json.loads(entry["lines"]) if entry["lines"] else in_columns:
        if count:
            name = "searches" if unit == "search" else unit
            amount = count * Fraction(price) * 10**_PLACES // units.per(unit)
            lines.append({"bucket": name, "count": count, "price": price, "amount": _dollars(amount)})
            left -= amount
    return {"prices": prices, "bill": lines, "rounding": _dollars(left), "allowance": money.show(entry["allowance"])}


def _dollars(amount: int) -> str:
    return f"{Decimal(amount).scaleb(-_PLACES).normalize():f}"
