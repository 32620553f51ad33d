"""The only writer of balances. Each change is one entry and one update, in one transaction."""

import secrets
import time
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, NotRequired, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import Message, term
from gateway.billing import limits, money
from gateway.billing.plans import allowances
from gateway.billing.pricing import bills, prices
from gateway.billing.pricing.bills import Line
from gateway.billing.pricing.prices import Prices
from gateway.protocol import wire
from gateway.protocol.types import Usage

COUNTS = ("input", "cache_read", "cache_write", "cache_write_long", "output", "searches")
counts_of = attrgetter(*COUNTS)
OPENING_NOTE = Message("opening balance", code="note.opening_balance")
_MAX_BALANCE = 4 * money.MAX_DOLLARS * money.NANO
_INSERT = f"""
    INSERT INTO credit_transactions (reference, user_id, kind, amount, created_at, note,
        key_id, model, prices, estimated, upstream_cost, lines, allowance, {", ".join(COUNTS)})
    VALUES ({", ".join("?" * 19)}) ON CONFLICT (reference) DO NOTHING"""
_SPEND = """spent_day = ? + CASE WHEN charged_at >= ? THEN spent_day ELSE 0 END,
            spent_month = ? + CASE WHEN charged_at >= ? THEN spent_month ELSE 0 END,
            spent_total = spent_total + ?, charged_at = ?"""
_MOVE = "balance = balance + ? WHERE id = ? AND balance BETWEEN ? AND ?"


class Charge(Struct, frozen=True, dict=True):
    """All that a bill needs, so that it outlives the request log."""

    key_id: int
    model: str
    usage: Usage
    prices: Prices  # as applied
    estimated: bool = False
    upstream_cost: int = 0
    basis: tuple[tuple[str, str | int], ...] = ()  # why the prices are not the model's usual ones
    minimum: int = 0  # the least that is charged, because the vendor said that it costs so much
    own_use: bool = False  # by an unlimited account, so it is not revenue
    cost_is_known: bool = False  # otherwise `upstream_cost` is only the list price
    has_plan: bool = False  # the account had one when the request began
    allowance: int = 0  # the part of the cost that plans paid, once it is posted

    @cached_property
    def cost(self) -> int:
        return min(max(bills.cost(self.usage, self.prices), self.minimum), money.MAX_DOLLARS * money.NANO)

    @property
    def lines(self) -> list[Line]:
        """The bill. What the vendor charged beyond its listed prices is one more line."""
        surcharge = self.cost - bills.cost(self.usage, self.prices)
        return bills.lines(self.usage, self.prices) + ([Line("surcharge", 1, surcharge)] if surcharge else [])


class Mismatch(TypedDict):
    user: str
    balance: str
    entries: str  # their sum
    of: NotRequired[str]  # the total of a plan that is meant, in place of the balance


def post(
    user_id: int, amount: int, kind: str, reference: str, note: str | None = None, charge: Charge | None = None
) -> bool:
    """Call inside a write. False, and no change, if the reference has been posted before."""
    now = time.time()
    details: tuple[Any, ...] = (None, None, None, False, 0, None, 0, *[0] * len(COUNTS))
    if charge:
        applied, counts = _stored_prices(charge.prices, charge.basis), counts_of(charge.usage)
        details = (
            charge.key_id,
            charge.model,
            applied,
            charge.estimated,
            charge.upstream_cost,
            _stored_lines(charge),
            charge.allowance,
            *counts,
        )
    if not store.execute(_INSERT, (reference, user_id, kind, amount, now, note, *details)):
        return False
    move = (amount, user_id, -_MAX_BALANCE - amount, _MAX_BALANCE - amount)
    if charge:
        day, month = limits.period_starts(now)
        spent = charge.allowance - amount
        spend = (spent, day, spent, month, spent, now)
        store.execute(f"UPDATE api_keys SET {_SPEND} WHERE id = ?", (*spend, charge.key_id))
        moved = store.execute(f"UPDATE users SET {_SPEND}, {_MOVE}", (*spend, *move))
    else:
        moved = store.execute(f"UPDATE users SET {_MOVE}", move)
    if not moved:
        raise InputError(
            "A balance must stay within {most:,} dollars of zero.",
            code="balance_range",
            most=_MAX_BALANCE // money.NANO,
        )
    return True


def post_charge(user_id: int, request_id: str, charge: Charge, began: float, paid_by: str | None) -> Charge | None:
    """Take a charge from plans' allowances, and the rest from the balance. None if it has been posted before.

    `paid_by` is its hold's, unless that has expired.
    """
    reference, cost, now = f"request:{request_id}", charge.cost, time.time()
    shares = allowances.shares(user_id, charge.model, cost, paid_by, began, now) if charge.has_plan else []
    if shares:
        charge = replace(charge, allowance=sum(amount for _, amount in shares))
    if not post(user_id, charge.allowance - cost, "usage", reference, charge=charge):
        return None
    allowances.take(shares, reference, cost, charge.upstream_cost, now)
    return charge


def adjust(user_id: int, amount: int, note: str | None = None, reference: str | None = None) -> bool:
    """Post a manual credit or debit. False, and no change, if the same entry has been posted under this reference."""
    if amount == 0:
        raise InputError("The amount must be more than zero.", code="zero_amount")
    note = inputs.name(note, term("note")) if note and note.strip() else None
    name = "manual:" + (secrets.token_hex(12) if reference is None else inputs.name(reference, term("reference")))

    def job() -> bool:
        if not post(user_id, amount, "credit" if amount > 0 else "debit", name, note):
            if not store.rows(
                "SELECT 1 FROM credit_transactions WHERE reference = ? AND user_id = ? AND amount = ?",
                (name, user_id, amount),
            ):
                raise InputError("That reference was already used for another user or amount.", code="reference_used")
            return False
        if amount < 0 and store.rows("SELECT 1 FROM users WHERE id = ? AND balance < 0", (user_id,)):
            raise InputError("That is more than the balance.", code="debit_above_balance")
        return True

    return store.write(job)


def verify() -> list[Mismatch]:
    """The balances and plans' totals that are not the sum of their entries. It is right under load too."""
    found = store.rows(
        """SELECT name, balance, COALESCE(total, 0) FROM users
           LEFT JOIN (SELECT user_id, SUM(amount) AS total FROM credit_transactions GROUP BY user_id) AS sums
           ON user_id = users.id WHERE balance <> COALESCE(total, 0) ORDER BY users.id"""
    )
    balances = [
        Mismatch(user=name, balance=money.show(kept), entries=money.show(int(total))) for name, kept, total in found
    ]
    return balances + [
        Mismatch(user=name, balance=money.show(kept), entries=money.show(total), of=what)
        for name, what, kept, total in allowances.mismatches()
    ]


@lru_cache(maxsize=1024)
def _stored_prices(applied: Prices, basis: tuple[tuple[str, str | int], ...]) -> str:
    return wire.to_text(prices.flat(applied) | dict(basis))


def _stored_lines(charge: Charge) -> str | None:
    """A bill's lines as JSON, or None if the token columns and the prices say it all, as they do for most."""
    lines = charge.lines if charge.prices.units or charge.usage.units or charge.minimum else []
    if all(line.unit in prices.NAMES for line in lines):
        return None
    return wire.to_text([(line.unit, line.quantity, money.show(line.price)) for line in lines])
