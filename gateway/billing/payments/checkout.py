"""Getting an order's payment page, and polling its processor in case a payment notice is lost."""

import contextlib
import json
import logging
import time

from gateway import store
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.billing.payments import epay, orders, processors, stripe_checkout
from gateway.billing.payments.orders import ProcessorError
from gateway.billing.payments.processors import EPAY, STRIPE, Processor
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


def open_payment_page(processor: Processor, order: Order) -> Order:
    """Ask the processor for the page at which a new order is paid. If there is none, the order has failed."""
    return_url = f"{store.settings().public_url}/console/orders/{order.id}"
    try:
        link, processor_id = _PROTOCOLS[order.via].begin(processor, order, return_url)
    except ProcessorError as error:
        log.warning("Order %s could not be started. %s", order.id, error)
        orders.move(order.id, orders.FAILED, orders.NO_PAYMENT_PAGE, final=True)
        raise
    orders.attach(order.id, link, processor_id)
    return orders.find(order.id)


def check(order: Order) -> Order:
    """Ask the processor now. Returns the order as it then is."""
    processor = processors.get(order.via)
    if not processor or processor.merchant != order.merchant:
        why = Message(
            "{processor} is no longer set up for the merchant or mode {merchant}.",
            code="order.merchant_changed",
            processor=order.via,
            merchant=order.merchant,
        )
        orders.note(order.id, "check_failed", why)
        raise ProcessorError(why)
    _PROTOCOLS[order.via].check(processor, order)
    return orders.find(order.id)


def can_ask(order: Order) -> bool:
    """Whether a check would ask the processor anything. EPay reports no refunds, and Stripe knows only its sessions."""
    return order.state != orders.PAID if order.via == EPAY else bool(order.processor_id)


def ask_for_customer(order: Order) -> bool:
    """As `check`, but rate-limited. False if the processor was not asked or gave no answer, as its history says."""
    if order.state != orders.PAID and not throttle.take(f"order-check:{order.user.id}", _CUSTOMER_CHECKS, 60):
        with contextlib.suppress(ProcessorError):
            check(order)
            return True
    return False


def poll() -> None:
    """Check the orders that are due. Each worker runs this on a timer."""
    for order_id, due in store.rows(_DUE, (time.time(),)):
        order = orders.find(order_id)
        if not _claim(order, due):
            continue
        try:
            order = check(order)
        except InputError as error:
            log.warning("Order %s was not checked. %s", order.id, error)
        if order.state == orders.OPEN and json.loads(order.details)["expires_at"] < time.time():
            orders.move(
                order.id,
                orders.EXPIRED,
                Message("a payment that still arrives will be credited", code="order.late_payment"),
            )


def _claim(order: Order, due: float) -> bool:
    """Whether this worker is the one to poll a due order. The time until the next poll grows with its age."""
    now = time.time()
    age, days = now - order.created_at, PENDING_POLL_DAYS if order.state == orders.PENDING else POLL_DAYS
    then = now + min(max(age / 4, orders.FIRST_POLL_SECONDS), _LONGEST_GAP) if age < days * 86_400 else None
    move_on = Order.update(next_poll_at=then).where((Order.id == order.id) & (Order.next_poll_at == due))
    return bool(store.write(move_on.execute, durable=False))
