"""Starting an order, and what the operator can do about one. An order is named by its id or the processor's."""

from gateway import store
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.billing import money
from gateway.billing.payments import checkout, orders, processors
from gateway.billing.payments.orders import ProcessorError
from gateway.billing.payments.processors import CENT, Processor
from gateway.billing.plans.subscriptions import Purchase
from gateway.services import actors
from gateway.services.actors import Actor
from models import Order


def start(
    actor: Actor,
    user_id: int,
    amount: int,
    via: str,
    method: str | None = None,
    *,
    by_operator: bool = False,
    purchase: Purchase | None = None,
) -> Order:
    """Make an order for an amount of credit, or for a plan at that price. The payer goes to its `link`."""
    processor = processors.find(via)
    if not processor.enabled:
        raise InputError("{name} is not taking new orders.", code="processor_disabled", name=processor.name)
    if not purchase and not processor.minimum <= amount <= processor.maximum:
        raise InputError(
            "The amount must be from ${least} to ${most}.",
            code="order_amount_range",
            least=money.show(processor.minimum),
            most=money.show(processor.maximum),
        )
    if amount % CENT:
        raise InputError("The amount must be a whole number of cents.", code="order_amount_cents")

    def job() -> Order:
        order = orders.create(
            user_id, processor, amount, _method(processor, method), by_operator=by_operator, purchase=purchase
        )
        _record(actor, "order add", order, amount=money.show(amount), via=order.via, method=order.method)
        return order

    try:
        return checkout.open_payment_page(processor, store.write(job))
    except ProcessorError:
        if by_operator:
            raise
        raise ProcessorError(
            "The payment service is not available. Nothing was charged; try again later.", code="payment_unavailable"
        ) from None


def check(actor: Actor, order_id: str) -> Order:
    """Ask the processor now, and credit the order if it is paid. The audit entry is written first."""
    order = orders.find(order_id)
    _record(actor, "order check", order)
    return checkout.check(order)


def mark_paid(actor: Actor, order_id: str, why: str = "") -> bool:
    """Credit an order whose money the operator has seen arrive. False if it was paid already."""
    how = Message("marked by the operator", code="order.marked")
    if note := why.strip():
        how = Message("marked by the operator: {note}", code="order.marked_with_note", note=note)

    def job() -> bool:
        order = orders.find(order_id)
        if credited := orders.pay(order.id, how):
            _record(actor, "order mark-paid", order, note=note)
        return credited

    return store.write(job)


def refund(actor: Actor, order_id: str, amount: int | None = None, why: str = "") -> None:
    """Take back credit, by default all that is left, for money that the operator returned. It moves no money."""
    how = Message("refunded by the operator", code="order.refunded")
    if note := why.strip():
        how = Message("refunded by the operator: {note}", code="order.refunded_with_note", note=note)

    def job() -> None:
        order = orders.find(order_id)
        _record(actor, "order refund", order, amount=money.show(orders.take_back(order.id, amount, how)), note=note)

    store.write(job)


def _record(actor: Actor, action: str, order: Order, **details: object) -> None:
    actors.record(actor, action, order.user.name, {"order_id": order.id, **details})


def _method(processor: Processor, typed: str | None) -> str | None:
    if not processor.methods:
        return None
    method = processors.method_name(typed) if typed and typed.strip() else processor.methods[0]
    if method not in processor.methods:
        raise InputError(
            "The payment method must be one of {methods}.",
            code="payment_method_not_offered",
            methods=", ".join(processor.methods),
        )
    return method
