"""Starting an order, and asking its processor about it so that a lost notice is made good."""

import contextlib
import json
import logging
import time

from gateway import store
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.payments import epay, orders, processors, stripe_checkout
from gateway.billing.payments.orders import ProcessorError
from gateway.billing.payments.processors import CENT, EPAY, STRIPE, Processor
from gateway.store import throttle
from models import Order

POLL_DAYS, PENDING_POLL_DAYS = 7, 30  # a bank debit can take two weeks
_LONGEST_GAP = 6 * 3600
_CUSTOMER_CHECKS = 6  # in a minute
_PROTOCOLS = {EPAY: epay, STRIPE: stripe_checkout}
_DUE = "SELECT id, next_poll_at FROM orders WHERE next_poll_at <= ? ORDER BY next_poll_at LIMIT 20"

log = logging.getLogger(__name__)


def offered() -> list[Processor]:
    return [processor for processor in processors.configured() if processor.enabled]


def start(user_id: int, dollars: str, via: str, method: str | None = None, *, by_operator: bool = False) -> Order:
    """A new order. The payer goes to its `link`."""
    processor = processors.find(via)
    if not processor.enabled:
        raise InputError(f"{processor.name} is not taking new orders.")
    amount = money.parse(dollars)
    if not processor.minimum <= amount <= processor.maximum:
        raise InputError(
            f"The amount must be from ${money.show(processor.minimum)} to ${money.show(processor.maximum)}."
        )
    if amount % CENT:
        raise InputError("The amount must be a whole number of cents.")
    order = orders.create(user_id, processor, amount, _method(processor, method), by_operator=by_operator)
    try:
        link, processor_id = _PROTOCOLS[order.via].begin(
            processor, order, f"{store.settings().public_url}/console/orders/{order.id}"
        )
    except ProcessorError as error:
        log.warning("Order %s could not be started. %s", order.id, error)
        orders.move(order.id, orders.FAILED, "no payment page was made", final=True)
        if by_operator:
            raise
        raise ProcessorError("The payment service is not available. Nothing was charged; try again later.") from None
    orders.attach(order.id, link, processor_id)
    return orders.find(order.id)


def check(order: Order) -> Order:
    """Ask the processor now. Returns the order as it then is."""
    processor = processors.get(order.via)
    if not processor or processor.merchant != order.merchant:
        why = f"{order.via} is no longer set up for the merchant or mode {order.merchant}."
        orders.note(order.id, "check_failed", why)
        raise ProcessorError(why)
    _PROTOCOLS[order.via].check(processor, order)
    return orders.find(order.id)


def check_for_customer(order: Order) -> Order:
    """As `check`, but rationed, and a failure shows only in the order's history."""
    if order.state != orders.PAID and not throttle.take(f"order-check:{order.user.id}", _CUSTOMER_CHECKS, 60):
        with contextlib.suppress(ProcessorError):
            check(order)
    return orders.find(order.id)


def poll() -> None:
    """For a worker's timer."""
    for order_id, due in store.rows(_DUE, (time.time(),)):
        order = orders.find(order_id)
        if not _claim(order, due):
            continue
        try:
            order = check(order)
        except InputError as error:
            log.warning("Order %s was not checked. %s", order.id, error)
        if order.state == orders.OPEN and json.loads(order.details)["expires_at"] < time.time():
            orders.move(order.id, orders.EXPIRED, "a payment that still arrives will be credited")


def _claim(order: Order, due: float) -> bool:
    """Of the workers that saw the order due, one moves its time on. The gaps grow with the order's age."""
    now = time.time()
    age, days = now - order.created_at, PENDING_POLL_DAYS if order.state == orders.PENDING else POLL_DAYS
    then = now + min(max(age / 4, orders.FIRST_POLL_SECONDS), _LONGEST_GAP) if age < days * 86_400 else None
    move_on = Order.update(next_poll_at=then).where((Order.id == order.id) & (Order.next_poll_at == due))
    return bool(store.write(move_on.execute, durable=False))


def _method(processor: Processor, typed: str | None) -> str | None:
    if not processor.methods:
        return None
    method = processors.method_name(typed) if typed and typed.strip() else processor.methods[0]
    if method not in processor.methods:
        raise InputError(f"The payment method must be one of {', '.join(processor.methods)}.")
    return method
