"""The record of each order, and all that an order does to a balance.

An order is `open`, then perhaps `pending` (a slow payment method), `expired` or `failed`. From any of these it can
become `paid`, which is final. Credit that is taken back afterwards is counted beside the state.
"""

import json
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

import msgspec

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.base.messages import Message, as_message, term, to_stored
from gateway.billing import ledger, money
from gateway.billing.payments import processors
from gateway.billing.payments.processors import Processor
from gateway.billing.plans import subscriptions, terms
from gateway.billing.plans.subscriptions import Purchase
from gateway.protocol import wire
from models import Order, Subscription, User

OPEN, PENDING, PAID, EXPIRED, FAILED = STATES = ("open", "pending", "paid", "expired", "failed")
MAX_UNPAID, MAX_FAILED = 10, 60  # for each customer at each processor, in any CUSTOMER_SECONDS
CUSTOMER_SECONDS, OPERATOR_SECONDS = 3600, 23 * 3600  # Stripe allows a session less than a day
FIRST_POLL_SECONDS = 15
MAX_HISTORY, MAX_RECEIPTS = 40, 5
NO_PAYMENT_PAGE = Message("no payment page was made", code="order.no_payment_page")
_BY_OPERATOR = Message("by the operator", code="order.by_operator")
_BY_CUSTOMER = Message("by the customer", code="order.by_customer")

log = logging.getLogger(__name__)
Details = dict[str, Any]


class HistoryLine(TypedDict):
    at: float
    event: str
    detail: str
    times: int


class OrderRow(TypedDict):
    id: str
    user: str
    state: str
    amount: str
    reversed: str
    plan: str | None  # that it buys, in place of credit
    price: str
    currency: str
    via: str
    method: str | None
    processor_id: str | None
    payment_id: str | None
    link: str | None
    created_at: float
    expires_at: float
    paid_at: float | None
    next_check_at: float | None
    history: list[HistoryLine]


class ProcessorError(InputError):
    """The processor could not be asked, or its answer was of no use. Trying again may help."""


class NoticeError(Exception):
    """A payment notice that is refused as forged or wrong."""


def create(
    user_id: int,
    processor: Processor,
    amount: int,
    method: str | None,
    *,
    by_operator: bool,
    purchase: Purchase | None = None,
) -> Order:
    def job() -> Order:
        now = time.time()
        if not by_operator:
            _check_not_too_many(user_id, processor.name, now)
        details = {"expires_at": now + (OPERATOR_SECONDS if by_operator else CUSTOMER_SECONDS), "history": []}
        if purchase:
            details["purchase"] = msgspec.to_builtins(purchase)
        _add(details, "created", _BY_OPERATOR if by_operator else _BY_CUSTOMER)
        return Order.create(
            id=time.strftime("%Y%m%d", time.gmtime(now)) + secrets.token_hex(8),
            user=user_id,
            via=processor.name,
            method=method,
            amount=amount,
            price=processor.price_of(amount),
            currency=processor.currency,
            merchant=processor.merchant,
            state=OPEN,
            details=json.dumps(details),
            created_at=now,
            next_poll_at=now + FIRST_POLL_SECONDS,
        )

    return store.write(job)


def _check_not_too_many(user_id: int, via: str, now: float) -> None:
    """Refuse a customer who has made too many unpaid orders lately.

    An order that failed cannot be paid, and is seldom the customer's fault, so those are counted apart.
    """
    recent = Order.select().where(Order.user == user_id, Order.via == via, Order.created_at > now - CUSTOMER_SECONDS)
    if recent.where(Order.state.not_in((PAID, FAILED))).count() >= MAX_UNPAID:
        raise InputError(
            "You have {most} unpaid orders. Pay one of them, or try again in an hour.",
            code="too_many_orders",
            most=MAX_UNPAID,
        )
    if recent.where(Order.state == FAILED).count() >= MAX_FAILED:
        raise InputError(
            "This way to pay keeps failing. Choose another, or try again in an hour.", code="too_many_failed_orders"
        )


def get(order_id: object) -> Order | None:
    """The order with this id, if there is one. The id may be anything that a stranger sent."""
    usable = isinstance(order_id, str) and order_id.isascii() and order_id.isalnum()
    return Order.get_or_none(Order.id == order_id) if usable else None


def find(reference: str, user_id: int | None = None) -> Order:
    """Find an order by its id, or by a number on the processor's receipt. With a user, only among that user's."""
    typed = wire.storable(reference.strip().lstrip("#"))
    order = get(typed.lower()) or Order.get_or_none((Order.processor_id == typed) | (Order.payment_id == typed))
    order = order or _with_receipt(typed)
    if order is None or user_id not in (None, order.user.id):
        raise NotFoundError("There is no such order.", code="order_not_found")
    return order


def _with_receipt(number: str) -> Order | None:
    mentions = Order.select().where(Order.details.contains(json.dumps(number)))
    return next((order for order in mentions if number in json.loads(order.details).get("receipts", ())), None)


def note_receipt(order: Order, number: object) -> None:
    """Keep a number that the processor gave for a payment, so that it finds the order even if nothing is credited."""
    text = wire.storable(str(number or "")[:100])

    def job() -> None:
        with _changing(order.id) as (_, details):
            details["receipts"] = [*details.get("receipts", ()), text][-MAX_RECEIPTS:]

    if text and text not in (order.processor_id, order.payment_id, *json.loads(order.details).get("receipts", ())):
        store.write(job, durable=False)


def listing(user_id: int | None = None, state: str | None = None, limit: int = 50, offset: int = 0) -> list[OrderRow]:
    """Newest first."""
    query = Order.select(Order, User).join(User).order_by(Order.created_at.desc()).limit(limit).offset(offset)
    if user_id is not None:
        query = query.where(Order.user == user_id)
    if state:
        query = query.where(Order.state == inputs.choice(state, STATES, term("state")))
    return [show(order) for order in query]


def subscription_of(order: Order) -> Subscription | None:
    """What a paid order for a plan started."""
    return subscriptions.with_reference(f"order:{order.id}")


def show(order: Order) -> OrderRow:
    """An order as plain data. Times are seconds since the epoch. The history's `detail` is for the operator."""
    details = json.loads(order.details)
    return {
        "id": order.id,
        "user": order.user.name,
        "state": order.state,
        "amount": money.show(order.amount),
        "reversed": money.show(order.reversed),
        "plan": terms.load(details["purchase"]["terms"]).name if "purchase" in details else None,
        "price": processors.show_price(order.price),
        "currency": order.currency.upper(),
        "via": order.via,
        "method": order.method,
        "processor_id": order.processor_id,
        "payment_id": order.payment_id,
        "link": order.link if order.state == OPEN else None,
        "created_at": order.created_at,
        "expires_at": details["expires_at"],
        "paid_at": order.paid_at,
        "next_check_at": order.next_poll_at,
        "history": [_history_line(line) for line in details["history"]],
    }


def attach(order_id: str, link: str, processor_id: str | None) -> None:
    store.write(Order.update(link=link, processor_id=processor_id).where(Order.id == order_id).execute)


def note(order_id: str, event: str, detail: str) -> None:
    def job() -> None:
        with _changing(order_id) as (_, details):
            _add(details, event, detail)

    store.write(job, durable=False)


def refuse(order: Order | None, why: str) -> NoticeError:
    """The error for a notice. The reason stays with an unpaid order, for whoever asks where the money went."""
    if order and order.state != PAID:
        seen = [e for e in json.loads(order.details)["history"] if (e["event"], e["detail"]) == ("notice_refused", why)]
        # Anyone can send notices, and must not cause a write with each.
        if not seen or seen[0]["at"] < time.time() - 60:
            log.warning("A notice for order %s was refused: %s", order.id, why)
            note(order.id, "notice_refused", why)
    return NoticeError(why)


def pay(order_id: str, how: str, *, processor_id: str | None = None, payment_id: str | None = None) -> bool:
    """Credit an order, unless that has been done. True if this call did it."""

    def job() -> bool:
        with _changing(order_id) as (order, details):
            order.processor_id = order.processor_id or processor_id
            order.payment_id = order.payment_id or payment_id
            # A Stripe order that was marked by hand is still polled, to learn which payment its refunds will name.
            if order.payment_id or order.via != processors.STRIPE:
                order.next_poll_at = None
            if order.state == PAID:
                _add(details, "already_paid", how)
                return False
            order.state, order.paid_at = PAID, time.time()
            _add(details, "paid", how)
            posted = ledger.post(order.user.id, order.amount, "payment", f"order:{order.id}", _label(order))
            if posted and "purchase" in details:
                subscriptions.start(order.user.id, Purchase(**details["purchase"]), f"order:{order.id}", paid=True)
            return posted

    return store.write(job)


def move(order_id: str, state: str, why: str, *, final: bool = False) -> None:
    """Move an order to another unpaid state. `final` means that the processor need not be asked again."""

    def job() -> None:
        with _changing(order_id) as (order, details):
            if final:
                order.next_poll_at = None
            if order.state not in (state, PAID, FAILED):
                order.state = state
                _add(details, state, why)

    store.write(job)


def reverse(order_id: str, why: str, share: Callable[[Order, Details], int]) -> None:
    """Bring the credit taken back to what `share` says the processor has taken, plus the operator's own refunds.

    `share` gives a total, not a step, so repeating a call changes nothing. The balance may go below zero.
    """

    def job() -> None:
        with _changing(order_id) as (order, details):
            details["by_processor"] = share(order, details)
            _settle_reversals(order, details, why)

    store.write(job)


def take_back(order_id: str, amount: int | None, why: str) -> int:
    """Take back credit for a manual refund, by default all that is left, and return how much. Call inside a write."""
    with _changing(order_id) as (order, details):
        if order.state != PAID:
            raise InputError("That order is not paid.", code="order_not_paid")
        if order.payment_id:
            raise InputError(
                "Refund it in Stripe's dashboard. Stripe's notice then takes the credit back.", code="refund_at_stripe"
            )
        left = order.amount - order.reversed
        amount = left if amount is None else amount
        if not 0 < amount <= left:
            raise InputError(
                "The amount must be above zero, and ${left} of this order is left.",
                code="refund_range",
                left=money.show(left),
            )
        details["by_operator"] = details.get("by_operator", 0) + amount
        _settle_reversals(order, details, why)
        return amount


def _settle_reversals(order: Order, details: Details, why: str) -> None:
    total = min(details.get("by_processor", 0) + details.get("by_operator", 0), order.amount)
    if step := total - order.reversed:
        order.reversed, details["reversals"] = total, details.get("reversals", 0) + 1
        if bought := subscription_of(order):
            subscriptions.refund(bought, step)
        ledger.post(order.user.id, -step, "reversal", f"order:{order.id}:{details['reversals']}", _label(order))
        detail = Message("${amount}, {why}", code="order.reversal", amount=money.show(abs(step)), why=why)
        _add(details, "reversed" if step > 0 else "restored", detail)


def _label(order: Order) -> str:
    return f"{order.via} order {order.id}"


@contextmanager
def _changing(order_id: str) -> Iterator[tuple[Order, Details]]:
    """Give an order and its details to be changed, and then save them. Call inside a write."""
    order = Order.get_by_id(order_id)
    details = json.loads(order.details)
    yield order, details
    order.details = json.dumps(details)
    order.save()


def _add(details: Details, event: str, detail: str) -> None:
    """Add a line to an order's history. A repeat replaces its earlier line, so that a week of checks takes one."""
    text, history = wire.storable(str(detail)[:300]), details["history"]
    earlier = [line for line in history if (line["event"], line["detail"]) == (event, text)]
    history[:] = [line for line in history if line not in earlier]
    history.append({"at": time.time(), "event": event, "detail": text, "times": 1 + sum(e["times"] for e in earlier)})
    if isinstance(detail, Message) and detail == text:  # else its parameters would keep what was cut from the text
        history[-1]["message"] = to_stored(detail)
    if len(history) > MAX_HISTORY:
        history.remove(next(line for line in history if line["event"] not in ("created", "paid")))


def _history_line(line: dict[str, Any]) -> HistoryLine:
    detail = as_message(line["detail"], line.get("message"))
    return {"at": line["at"], "event": line["event"], "detail": detail, "times": line["times"]}
