"""Stripe Checkout. Its events repeat and come in any order, so each adds facts, and the facts decide the credit."""

import importlib
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gateway import store
from gateway.base import outbound, tasks
from gateway.billing import money
from gateway.billing.payments import orders, processors, stripe_reversals
from gateway.billing.payments.orders import NoticeError, ProcessorError
from gateway.billing.payments.processors import STRIPE, Processor
from gateway.protocol import wire
from models import Order

EVENTS = (
    "checkout.session.completed",
    "checkout.session.async_payment_succeeded",
    "checkout.session.async_payment_failed",
    "checkout.session.expired",
    *stripe_reversals.EVENTS,
)
_TOLERANCE_SECONDS = 300
_CALL_SECONDS = 3 * outbound.SECONDS  # with its one retry
Json = dict[str, Any]


def begin(processor: Processor, order: Order, return_url: str) -> tuple[str, str]:
    """The link to pay at, and the session's id."""
    product = {"name": f"API credit: ${money.show(order.amount)}"}
    price = {"currency": order.currency, "unit_amount": order.price, "product_data": product}
    session = {
        "mode": "payment",
        "client_reference_id": order.id,
        "success_url": return_url,
        "cancel_url": return_url,
        "expires_at": int(json.loads(order.details)["expires_at"]),
        "line_items": [{"quantity": 1, "price_data": price}],
        "payment_intent_data": {"description": f"Order {order.id}"},
    }
    with _api(processor, order) as api:
        made = api.checkout.sessions.create(session, {"idempotency_key": order.id})
        return made.url, made.id


def receive(body: bytes, signature: str) -> None:
    """Returns once the event's effect is committed. An event about something else on the account has none."""
    processor = processors.get(STRIPE)
    if not processor or not processor.webhook_secret:
        raise NoticeError("Stripe's webhook is not set up")
    stripe = _package()
    try:
        text = body.decode()
        stripe.WebhookSignature.verify_header(text, signature, processor.webhook_secret, _TOLERANCE_SECONDS)
    except (stripe.SignatureVerificationError, ValueError, TypeError):
        named = re.search(rb'"client_reference_id":\s*"(\w+)"', body)
        why = "its signature is stale or does not match the webhook secret"
        raise orders.refuse(orders.get(named and named[1].decode()), why) from None
    if (event := wire.to_object(text)) is None:
        raise NoticeError("it is not an event")
    match event:
        case {"type": str(kind), "data": {"object": dict(subject)}} if kind in EVENTS:
            if kind in stripe_reversals.EVENTS:
                stripe_reversals.learn(kind, subject, event.get("created"))
            elif order := orders.get(subject.get("client_reference_id")):
                if mismatch := _mismatch(subject, order):
                    raise orders.refuse(order, mismatch)
                _apply(subject, order, f"Stripe's {kind}", failed=kind.endswith("failed"))


def check(processor: Processor, order: Order) -> None:
    """Make good lost events: the payment's, or for a paid order, those of its refunds and disputes."""
    if not order.processor_id:
        if order.created_at < time.time() - 2 * _CALL_SECONDS:  # else the call that makes it may be under way
            orders.move(order.id, orders.FAILED, "no payment page was made", final=True)
    elif order.payment_id:
        asked_at = int(time.time())
        with _api(processor, order) as api:
            charges = api.charges.list({"payment_intent": order.payment_id}).to_dict()["data"]
            disputes = api.disputes.list({"payment_intent": order.payment_id}).to_dict()["data"]
        for charge in (charge for charge in charges if charge.get("paid")):
            stripe_reversals.learn("charge.refunded", charge, asked_at)
        for dispute in disputes:
            stripe_reversals.learn("charge.dispute.updated", dispute, asked_at)
    else:
        with _api(processor, order) as api:
            session = api.checkout.sessions.retrieve(order.processor_id).to_dict()
        if why := _mismatch(session, order):
            orders.note(order.id, "mismatch", f"Stripe shows a session, but {why}")
        else:
            _apply(session, order, "a query to Stripe")


def _mismatch(session: Json, order: Order) -> str | None:
    if order.via != STRIPE or not order.processor_id or session.get("id") != order.processor_id:
        return "it is not this order's session"
    if session.get("livemode") is not (order.merchant == "live"):
        return f"it is not in {order.merchant} mode"
    if (session.get("amount_total"), session.get("currency")) != (order.price, order.currency):
        return f"it is not for {processors.show_price(order.price)} {order.currency.upper()}"
    return None


def _apply(session: Json, order: Order, how: str, *, failed: bool = False) -> None:
    def pay() -> None:
        orders.pay(order.id, how, payment_id=session.get("payment_intent"))
        stripe_reversals.apply(session.get("payment_intent"), "reported before the payment")

    if session.get("payment_status") == "paid":
        store.write(pay)
    elif failed:
        orders.move(order.id, orders.FAILED, how, final=True)
    elif session.get("status") == "expired":
        orders.move(order.id, orders.EXPIRED, how, final=True)
    elif session.get("status") == "complete":
        orders.move(order.id, orders.PENDING, f"{how}: the payment method takes time")
    else:
        orders.note(order.id, "checked", "Stripe shows it as unpaid")


@contextmanager
def _api(processor: Processor, order: Order) -> Iterator[Any]:
    stripe = _package()
    http = stripe.RequestsClient(timeout=outbound.SECONDS)
    client = stripe.StripeClient(
        processor.key, base_addresses={"api": processor.url}, http_client=http, max_network_retries=1
    )
    try:
        with tasks.deadline(_CALL_SECONDS):
            yield client.v1
    except (stripe.APIConnectionError, TimeoutError):
        why = "the connection failed"
    except stripe.StripeError as error:
        why = f"it answered with status {error.http_status}: {error.user_message}"
    except (AttributeError, KeyError):
        why = "its answer lacks a field"
    else:
        return
    finally:
        http.close()
    message = "Stripe could not be asked: " + re.sub(r"[sr]k_(live|test)_\S+", "[key]", why)[:250]
    orders.note(order.id, "check_failed", message)
    raise ProcessorError(message)


@tasks.once
def _package() -> Any:
    """It is large, so only a gateway that uses it loads it."""
    try:
        stripe: Any = importlib.import_module("stripe")
    except ImportError:
        raise ProcessorError(processors.STRIPE_MISSING) from None
    stripe.enable_telemetry = False
    return stripe
