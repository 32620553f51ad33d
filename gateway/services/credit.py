"""The operator's own changes to a balance."""

from msgspec import Struct

from gateway import store
from gateway.accounts import users
from gateway.billing import ledger, money
from gateway.services import actors
from gateway.services.actors import Actor
from models import User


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
