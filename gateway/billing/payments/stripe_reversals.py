"""Stripe's refunds and disputes. What is known of a payment only grows, so the order of events cannot matter."""

import json
import time
from typing import Any

from gateway import store
from gateway.base.messages import Message
from gateway.billing.payments import orders
from gateway.billing.payments.orders import Details, NoticeError
from models import Memo, Order

EVENTS = (
    "charge.refunded",
    "refund.failed",
    "charge.dispute.created",
    "charge.dispute.updated",
    "charge.dispute.funds_withdrawn",
    "charge.dispute.funds_reinstated",
    "charge.dispute.closed",
)
# An inquiry, whose status begins with "warning", takes no money.
_OPEN = ("needs_response", "under_review")
_MAY_FOLLOW_A_WIN = ("appeal_needs_response", "appeal_under_review", "lost")
_EARLY_SECONDS = 45 * 86_400
# ["refunded", when, total], ["failed", when, amount, refund's id, when it was made],
# ["withdrawn", dispute's id, amount, when] or ["returned", dispute's id, when]. Amounts are in minor units.
# A dispute's time may be absent, which counts as the earliest.
Fact = list[Any]


def event_name(kind: str) -> Message:
    return Message("Stripe's {event}", code="stripe.event", event=kind)


def learn(kind: str, subject: dict[str, Any], when: object) -> None:
    """Record a refund or dispute. If no order has its payment yet, the fact is stored until one does."""
    payment_id, fact = subject.get("payment_intent"), _fact(kind, subject, when if isinstance(when, int) else 0)
    if not fact or not isinstance(payment_id, str):
        return

    def job() -> None:
        waiting = _take_waiting(payment_id)
        facts = waiting if fact in waiting else [*waiting, fact]
        Memo.create(id=f"stripe:{payment_id}", value=json.dumps(facts), expires_at=time.time() + _EARLY_SECONDS)
        apply(payment_id, event_name(kind))

    store.write(job)


def apply(payment_id: str | None, why: str) -> None:
    """Apply a payment's waiting refunds and disputes to its order, if it has one. Call inside a write."""
    if not payment_id or not (order := Order.get_or_none(Order.payment_id == payment_id)):
        return

    def share(order: Order, details: Details) -> int:
        facts = details.setdefault("stripe", [])
        facts += [fact for fact in _take_waiting(payment_id) if fact not in facts]
        return order.amount * taken_back(facts) // order.price

    orders.reverse(order.id, why, share)


def taken_back(facts: list[Fact]) -> int:
    def of(kind: str) -> list[Fact]:
        return [fact[1:] for fact in facts if fact[0] == kind]

    # A charge reports its total, which falls again if a refund that was counted in it fails afterwards.
    as_of, refunded = max(of("refunded"), default=(0, 0))
    failed = {refund: amount for when, amount, refund, made in of("failed") if made <= as_of <= when}
    returned = {dispute: when for dispute, *when in sorted(of("returned"))}
    disputed = {
        dispute: amount
        for dispute, amount, *when in sorted(of("withdrawn"))
        if dispute not in returned or when > returned[dispute]
    }
    return max(refunded - sum(failed.values()), 0) + sum(disputed.values())


def _fact(kind: str, subject: dict[str, Any], when: int) -> Fact | None:
    amount, status = subject.get("amount_refunded" if kind == "charge.refunded" else "amount"), subject.get("status")
    if not isinstance(amount, int) or amount < 0:
        raise NoticeError("it gives no amount")
    name, made = str(subject.get("id")), subject.get("created")
    if kind == "charge.refunded":
        return ["refunded", when, amount]
    if kind == "refund.failed":
        return ["failed", when, amount, name, made if isinstance(made, int) else 0]
    if kind.endswith("funds_reinstated") or status == "won":
        return ["returned", name, when]
    if status in _MAY_FOLLOW_A_WIN:
        return ["withdrawn", name, amount, when]
    return ["withdrawn", name, amount] if kind.endswith("funds_withdrawn") or status in _OPEN else None


def _take_waiting(payment_id: str) -> list[Fact]:
    found = store.rows("DELETE FROM memos WHERE id = ? RETURNING value", (f"stripe:{payment_id}",))
    return json.loads(found[0][0]) if found else []
