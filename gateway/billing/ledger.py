"""The only writer of balances. Each change is one entry and one update, in one transaction."""

import secrets
import time
from typing import Any

from msgspec import Struct

from gateway import store
from gateway.billing import money, prices
from gateway.billing.prices import Prices
from gateway.inputs import InputError
from gateway.protocol import wire
from gateway.protocol.types import Usage

COUNTS = ("input", "cache_read", "cache_write", "cache_write_long", "output", "searches")
_MAX_BALANCE = 4 * money.MAX_DOLLARS * money.NANO
_INSERT = f"""
    INSERT INTO credit_transactions
        (reference, user_id, kind, amount, created_at, note, key_id, model, prices, estimated, {", ".join(COUNTS)})
    VALUES ({", ".join("?" * 16)}) ON CONFLICT (reference) DO NOTHING"""


class Charge(Struct, frozen=True):
    """All that a bill needs, so that it outlives the request log."""

    key_id: int
    model: str
    usage: Usage
    prices: Prices
    estimated: bool = False

    @property
    def cost(self) -> int:
        return min(prices.cost(self.usage, self.prices), money.MAX_DOLLARS * money.NANO)


def post(
    user_id: int, amount: int, kind: str, reference: str, note: str | None = None, charge: Charge | None = None
) -> bool:
    """Call inside a write. False, and no change, if the reference has been posted before."""
    details: tuple[Any, ...] = (None, None, None, False, *(0 for _ in COUNTS))
    if charge:
        sheet = {name: value for name, value in prices.show(charge.prices).items() if name != "tiers"}
        counts = (getattr(charge.usage, name) for name in COUNTS)
        details = (charge.key_id, charge.model, wire.to_text(sheet), charge.estimated, *counts)
    if not store.execute(_INSERT, (reference, user_id, kind, amount, time.time(), note, *details)):
        return False
    update = "UPDATE users SET balance = balance + ? WHERE id = ? AND balance BETWEEN ? AND ?"
    if not store.execute(update, (amount, user_id, -_MAX_BALANCE - amount, _MAX_BALANCE - amount)):
        raise InputError(f"A balance must stay within {_MAX_BALANCE // money.NANO:,} dollars of zero.")
    return True


def adjust(user_id: int, amount: int, note: str | None = None, reference: str | None = None) -> bool:
    """An operator's credit or debit. A script that gives its own reference can safely try again."""
    if amount == 0:
        raise InputError("The amount must be more than zero.")
    name = f"manual:{reference or secrets.token_hex(12)}"

    def job() -> bool:
        if not post(user_id, amount, "credit" if amount > 0 else "debit", name, note):
            if not store.rows(
                "SELECT 1 FROM credit_transactions WHERE reference = ? AND user_id = ? AND amount = ?",
                (name, user_id, amount),
            ):
                raise InputError("That reference was already used for another user or amount.")
            return False
        if amount < 0 and store.rows("SELECT 1 FROM users WHERE id = ? AND balance < 0", (user_id,)):
            raise InputError("That is more than the balance.")
        return True

    return store.write(job)


def verify() -> list[dict[str, str]]:
    """The accounts whose balance is not the sum of their entries. One statement, so it is right under load."""
    found = store.rows(
        """SELECT name, balance, COALESCE(total, 0) FROM users
           LEFT JOIN (SELECT user_id, SUM(amount) AS total FROM credit_transactions GROUP BY user_id) AS sums
           ON user_id = users.id WHERE balance <> COALESCE(total, 0) ORDER BY users.id"""
    )
    return [
        {"user": name, "balance": money.show(balance), "entries": money.show(int(total))}
        for name, balance, total in found
    ]
