"""`shop` is a gateway in this process, with both processors set up against stand-ins and one customer, ann."""

import pytest

from gateway.accounts import users
from gateway.base import parsing
from gateway.billing import ledger, money
from gateway.billing.payments import checkout, orders, processors
from gateway.services import orders as order_service
from gateway.services import payment_settings
from gateway.services.actors import SCRIPT
from gateway.web import create_app
from models import Order, User
from tests.support import Gateway
from tests.support.processors import Epay, Stripe


class Shop:
    def __init__(self, gateway, epay, stripe):
        self.gateway, self.epay, self.stripe = gateway, epay, stripe
        self.client = create_app(gateway.open(), timed_jobs=False).test_client()
        self.set_epay(url=epay.url + "/shop", merchant=epay.merchant, key=epay.key, rate="7.2")
        self.set_stripe(key=stripe.key, webhook_secret=stripe.webhook_secret, api_base=stripe.url)
        self.user = users.add("ann").id

    def set_epay(self, **typed):
        payment_settings.set_epay(SCRIPT, payment_settings.EpayChange(**parsing.given(typed, processors.PARSERS)))

    def set_stripe(self, **typed):
        payment_settings.set_stripe(SCRIPT, payment_settings.StripeChange(**parsing.given(typed, processors.PARSERS)))

    def order(self, via, dollars="10"):
        return order_service.start(SCRIPT, self.user, money.parse(dollars), via, by_operator=True)

    def balance(self):
        return money.show(User.get_by_id(self.user).balance)

    def shown(self, order):
        return orders.show(orders.find(order.id))

    def story(self, order):
        return [f"{line['event']}: {line['detail']}" for line in self.shown(order)["history"]]

    def notify(self, notice):
        return self.client.get("/pay/epay/notify", query_string=notice)

    def post(self, body, headers):
        return self.client.post("/pay/stripe/webhook", data=body, headers=headers)

    def send(self, kind, subject, created=None):
        body = self.stripe.event(kind, subject, created)
        return self.post(body, self.stripe.headers(body))

    def poll(self):
        """As if the wait for the next check were over."""
        Order.update(next_poll_at=1).where(Order.next_poll_at.is_null(False)).execute()
        checkout.poll()


@pytest.fixture
def epay():
    with Epay() as server:
        yield server


@pytest.fixture
def stripe():
    with Stripe() as server:
        yield server


@pytest.fixture
def shop(tmp_path, epay, stripe):
    yield Shop(Gateway(tmp_path), epay, stripe)
    assert ledger.verify() == []
