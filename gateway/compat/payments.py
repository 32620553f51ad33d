"""The released functions that change processors, orders, codes and alerts. They take typed-in text, and no actor."""

from functools import partial
from typing import Any

from gateway.base import parsing
from gateway.billing import money
from gateway.billing.payments import checkout, codes, processors
from gateway.billing.payments.orders import find as find_order
from gateway.billing.payments.processors import Processor
from gateway.services import alerts, orders, payment_settings
from gateway.services import codes as code_service
from gateway.services.actors import SCRIPT
from models import Order

remove_processor = partial(payment_settings.remove, SCRIPT)
mark_paid = partial(orders.mark_paid, SCRIPT)
revoke_code = partial(code_service.revoke, SCRIPT)
redeem_code = partial(code_service.redeem, SCRIPT)
remove_webhook = partial(alerts.remove, SCRIPT)
send_test_alert = partial(alerts.send_test, SCRIPT)


def set_epay(
    *,
    url: str | None = None,
    merchant: str | None = None,
    key: str | None = None,
    methods: str | None = None,
    confirm: bool | None = None,
    **common: Any,
) -> Processor:
    given = {"url": url, "merchant": merchant, "key": key, "methods": methods, "confirm": confirm, **common}
    return payment_settings.set_epay(SCRIPT, payment_settings.EpayChange(**parsing.given(given, processors.PARSERS)))


def set_stripe(
    *,
    key: str | None = None,
    webhook_secret: str | None = None,
    currency: str | None = None,
    api_base: str | None = None,
    **common: Any,
) -> Processor:
    given = {"key": key, "webhook_secret": webhook_secret, "currency": currency, "api_base": api_base, **common}
    change = payment_settings.StripeChange(**parsing.given(given, processors.PARSERS))
    return payment_settings.set_stripe(SCRIPT, change)


def start_order(user_id: int, dollars: str, via: str, method: str | None = None, *, by_operator: bool = False) -> Order:
    return orders.start(SCRIPT, user_id, money.parse(dollars), via, method, by_operator=by_operator)


def refund(order_id: str, dollars: str | None = None, why: str = "") -> None:
    orders.refund(SCRIPT, order_id, None if dollars is None else money.parse(dollars), why)


def add_codes(
    dollars: str = "", *, kind: str = codes.CREDIT, count: int = 1, days: float | None = None, note: str = ""
) -> list[str]:
    amount = code_service.PARSERS["amount"](dollars)
    return code_service.add(SCRIPT, amount, kind=kind, count=count, days=days, note=note)


def spend_invitation(typed: str, user_id: int) -> None:
    codes.spend(codes.INVITATION, typed, user_id)


def configure_webhook(url: str | None = None, low_balance: str | None = None, format: str | None = None) -> None:
    given = parsing.given({"url": url, "low_balance": low_balance, "format": format}, alerts.PARSERS)
    alerts.configure(SCRIPT, alerts.WebhookChange(**given))


def check_for_customer(order: Order) -> Order:
    checkout.ask_for_customer(order)
    return find_order(order.id)
