"""Stripe Checkout. Its events repeat and come in any order, so each adds facts, and the facts decide the credit."""

import importlib
import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests

from gateway import store
from gateway.base import outbound, tasks
from gateway.base.messages import Message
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

log = logging.getLogger(__name__)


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
    """Check a webhook event and commit its effect. An event about something else on the account has none."""
    processor = processors.get(STRIPE)
    if not processor or not processor.webhook_secret:
        raise NoticeError("Stripe's webhook is not set up")
    stripe = _package()
    try:
        text = body.decode()
        stripe.WebhookSignature.verify_header(text, signature, processor.webhook_secret, _TOLERANCE_SECONDS)
    except (stripe.SignatureVerificationError, ValueError, TypeError):
        named = re.search(rb'"client_reference_id":\s*"(\w+)"', body)
        why = Message("its signature is stale or does not match the webhook secret", code="stripe.bad_signature")
        raise orders.refuse(orders.get(named and named[1].decode()), why) from None
    if (event := wire.to_object(text)) is None:
        raise NoticeError("it is not an event")
    match event:
        case {"type": str(kind), "data": {"object": dict(subject)}} if kind in EVENTS:
            if kind in stripe_reversals.EVENTS:
                stripe_reversals.learn(kind, subject, event.get("created"))
            elif order := orders.get(subject.get("client_reference_id")):
                orders.note_receipt(order, subject.get("payment_intent"))
                if mismatch := _mismatch(subject, order):
                    raise orders.refuse(order, mismatch)
                _apply(subject, order, stripe_reversals.event_name(kind), failed=kind.endswith("failed"))
        case _ if event.get("object") == "v2.core.event" or event.get("type") in EVENTS:
            # A thin event only points at its subject. Accepting it would hide that every refund is being missed.
            log.warning("Stripe sent an event without its object. Give the webhook the snapshot payload style.")
            raise NoticeError("it is not a snapshot event")


def check(processor: Processor, order: Order) -> None:
    """Ask Stripe about an order's payment or, once it is paid, its refunds and disputes, in case events were lost."""
    if not order.processor_id:
        if order.created_at < time.time() - 2 * _CALL_SECONDS:  # else the call that makes it may be under way
            orders.move(order.id, orders.FAILED, orders.NO_PAYMENT_PAGE, final=True)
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
        orders.note_receipt(order, session.get("payment_intent"))
        if why := _mismatch(session, order):
            orders.note(
                order.id, "mismatch", Message("Stripe shows a session, but {why}", code="stripe.mismatch", why=why)
            )
        else:
            _apply(session, order, Message("a query to Stripe", code="stripe.query"))


def _mismatch(session: Json, order: Order) -> str | None:
    if order.via != STRIPE or not order.processor_id or session.get("id") != order.processor_id:
        return Message("it is not this order's session", code="stripe.other_session")
    if session.get("livemode") is not (order.merchant == "live"):
        return Message("it is not in {mode} mode", code="stripe.wrong_mode", mode=order.merchant)
    if (session.get("amount_total"), session.get("currency")) != (order.price, order.currency):
        return Message(
            "it is not for {price} {currency}",
            code="stripe.wrong_amount",
            price=processors.show_price(order.price),
            currency=order.currency.upper(),
        )
    return None


def _apply(session: Json, order: Order, how: str, *, failed: bool = False) -> None:
    def pay() -> None:
        orders.pay(order.id, how, payment_id=session.get("payment_intent"))
        stripe_reversals.apply(
            session.get("payment_intent"), Message("reported before the payment", code="stripe.reported_early")
        )

    if session.get("payment_status") == "paid":
        store.write(pay)
    elif failed:
        orders.move(order.id, orders.FAILED, how, final=True)
    elif session.get("status") == "expired":
        orders.move(order.id, orders.EXPIRED, how, final=True)
    elif session.get("status") == "complete":
        orders.move(
            order.id, orders.PENDING, Message("{how}: the payment method takes time", code="stripe.pending", how=how)
        )
    else:
        orders.note(order.id, "checked", Message("Stripe shows it as unpaid", code="stripe.unpaid"))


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
    except (stripe.APIConnectionError, TimeoutError) as error:
        is_silent = isinstance(error.__cause__ or error, requests.Timeout | TimeoutError)
        why = outbound.no_answer(outbound.SECONDS) if is_silent else outbound.CONNECTION_FAILED
    except stripe.StripeError as error:
        said = wire.storable(re.sub(r"[sr]k_(live|test)_\S+", "[key]", str(error.user_message))[:220])
        why = Message(
            "it answered with status {status}: {said}", code="stripe.refused", status=error.http_status, said=said
        )
    except (AttributeError, KeyError):
        why = Message("its answer lacks a field", code="stripe.bad_answer")
    else:
        return
    finally:
        http.close()
    message = Message("Stripe could not be asked: {why}", code="stripe.unreachable", why=why)
    orders.note(order.id, "check_failed", message)
    raise ProcessorError(message)


@tasks.once
def _package() -> Any:
    """The `stripe` package. It is large, so only a gateway that uses it loads it."""
    try:
        stripe: Any = importlib.import_module("stripe")
    except ImportError:
        raise ProcessorError(processors.STRIPE_MISSING) from None
    stripe.enable_telemetry = False
    return stripe
