"""Making, revoking and redeeming codes for credit and for invitations."""

import math
import time

from gateway import store
from gateway.base import inputs, parsing
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import money
from gateway.billing.payments import codes
from gateway.billing.payments.codes import CREDIT, KINDS
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.store import throttle
from models import User

MAX_BATCH = 1000
MAX_GUESSES, GUESS_SECONDS = 10, 600
PARSERS: parsing.Parsers = {
    "amount": lambda text: money.parse(text) if text.strip() else 0,
    "count": lambda text: parsing.count(text, term("count"), least=0) if text.strip() else 1,
    "days": lambda text: parsing.number(text, term("number of days")) if text.strip() else None,
}


def add(
    actor: Actor, amount: int = 0, *, kind: str = CREDIT, count: int = 1, days: float | None = None, note: str = ""
) -> list[str]:
    """Make codes, and return them. They cannot be shown again."""
    kind = inputs.choice(kind, KINDS, term("kind"))
    if kind == CREDIT and not amount:
        raise InputError("A code for credit needs an amount above zero.", code="code_needs_amount")
    if not 1 <= count <= MAX_BATCH:
        raise InputError("The count must be from 1 to {most:,}.", code="code_count_range", most=MAX_BATCH)
    if days is not None and not 0 < days <= 36_500:
        raise InputError("The days until it expires must be above 0 and at most 36,500.", code="code_days_range")
    label = inputs.name(note, term("note")) if note.strip() else None
    details = {"kind": kind, "amount": money.show(amount), "count": count, "days": days and f"{days:g}", "note": label}

    def job() -> list[str]:
        actors.record(actor, "code add", "", details)
        return codes.create(count, kind, amount, label, days and time.time() + days * parsing.DAY)

    return store.write(job)


def revoke(actor: Actor, reference: str) -> None:
    """Revoke an unused code, given its id or the code itself."""

    def job() -> None:
        code = codes.find(reference)
        codes.check_not_used(code)
        code.revoked = True
        code.save()
        actors.record(actor, "code remove", f"#{code.id}")

    store.write(job)


def redeem(actor: Actor, user_id: int, typed: str, *, by_operator: bool = False) -> int:
    """Spend a code for credit, and return the amount. A customer's wrong guesses are limited."""
    guesses = f"code:{user_id}"
    if not by_operator and (wait := throttle.take(guesses, MAX_GUESSES, GUESS_SECONDS)):
        raise InputError(
            "Too many codes were wrong. Try again in {minutes} minutes.",
            code="too_many_guesses",
            minutes=math.ceil(wait / 60),
        )

    def job() -> int:
        code = codes.spend(CREDIT, typed, user_id)
        # Only wrong guesses count, yet a right one must not wipe them out.
        store.execute("UPDATE throttles SET count = count - 1 WHERE name = ? AND count > 0", (guesses,))
        details = {"code_id": code.id, "amount": money.show(code.amount)}
        actors.record(actor, "code redeem", User.get_by_id(user_id).name, details)
        return code.amount

    return store.write(job)
