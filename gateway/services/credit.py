"""The operator's own changes to a balance."""

from msgspec import Struct

from gateway import store
from gateway.accounts import users
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import ledger, money
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.usage import reports
from models import CreditTransaction, User


class Adjustment(Struct, frozen=True):
    user: User  # with the new balance
    posted: bool  # False if the reference had been posted before


def adjust(actor: Actor, name: str, amount: int, note: str | None = None, reference: str | None = None) -> Adjustment:
    """Add credit, or with a negative amount take it back. A call that repeats a reference changes nothing."""

    def job() -> Adjustment:
        user = users.find(name)
        if posted := ledger.adjust(user.id, amount, note, reference):
            details = {"amount": money.show(abs(amount)), "note": note and note.strip()}
            actors.record(actor, "credit add" if amount > 0 else "credit remove", user.name, details)
        return Adjustment(User.get_by_id(user.id), posted)

    return store.write(job)


def refund_request(actor: Actor, request_id: str, note: str = "") -> int:
    """Give back all that a request took from a balance, once, and return the amount. Its usage stays counted."""
    label = inputs.name(note, term("note")) if note.strip() else None

    def job() -> int:
        found = reports.request(request_id)["id"]
        charge = CreditTransaction.get_or_none(CreditTransaction.reference == f"request:{found}")
        if charge and charge.allowance and not charge.amount:
            raise InputError("A plan paid for that request, so no credit was taken.", code="paid_by_plan")
        if not (charge and charge.amount):
            raise InputError("Nothing was charged for that request.", code="nothing_to_refund")
        if not ledger.post(charge.user.id, -charge.amount, "refund", f"refund:{found}", label):
            raise InputError("That request has been refunded already.", code="already_refunded")
        details = {"request_id": found, "amount": money.show(-charge.amount), "note": label}
        actors.record(actor, "request refund", charge.user.name, details)
        return -charge.amount

    return store.write(job)
