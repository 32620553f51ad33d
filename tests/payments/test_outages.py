"""Processors and webhooks that refuse the connection, fail or hang. Nothing is lost, and the cause is told."""

import socket
import threading
import time
from contextlib import contextmanager

import pytest
from werkzeug import Response

from gateway import alerts
from gateway.alerts import webhook
from gateway.base import outbound
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.payments import checkout, orders
from gateway.services import alerts as alert_service
from gateway.services import orders as order_service
from gateway.services.actors import SCRIPT
from tests.support.processors import Webhook

CAUSES = {"refuses": "the connection failed", "fails": "status 503", "hangs": "did not answer within"}


@pytest.fixture(params=CAUSES)
def outage(request):
    """A stand-in in trouble, with the `url` to use for it and the `cause` that must be told."""
    with Webhook() as server, socket.socket() as deaf:
        released, server.cause = threading.Event(), CAUSES[request.param]
        server.broken = Response('{"error": {"message": "down"}}', 503)
        if request.param == "refuses":
            deaf.bind(("127.0.0.1", 0))  # it does not listen
            server.url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        elif request.param == "hangs":
            server.broken = lambda: (released.wait(60), Response())[1]
        yield server
        released.set()


@contextmanager
def during(outage):
    """The gateway gives up soon on a stand-in that hangs."""
    call = outbound.call
    with pytest.MonkeyPatch.context() as patch:
        if outage.cause == CAUSES["hangs"]:
            patch.setattr(outbound, "SECONDS", 0.2)
            patch.setattr(outbound, "call", lambda *args, **given: call(*args, **given | {"seconds": 0.2}))
        yield


def test_a_payment_at_epay_during_an_outage_is_credited_once_afterwards(shop, epay, outage):
    order = shop.order("epay")
    notice = epay.pay(order.link)
    shop.set_epay(url=outage.url)
    with during(outage):
        assert shop.notify(notice).text != "success"
        shop.poll()
        assert not checkout.ask_for_customer(order)
    assert shop.balance() == "0" and outage.cause in str(shop.story(order)) and epay.key not in str(shop.story(order))
    shop.set_epay(url=epay.url + "/shop")
    shop.poll()
    assert shop.notify(notice).text == "success" and shop.balance() == "10"


def test_an_outage_at_stripe_fails_a_new_order_and_only_delays_a_paid_one(shop, stripe, outage):
    paid = shop.order("stripe")
    stripe.pay(paid.link)
    shop.set_stripe(api_base=outage.url)
    with during(outage):
        with pytest.raises(InputError, match="not available"):
            order_service.start(SCRIPT, shop.user, money.parse("1"), "stripe")
        shop.poll()
    assert [order["state"] for order in orders.listing()] == ["failed", "open"]
    assert shop.balance() == "0" and outage.cause in str(shop.story(paid))
    shop.set_stripe(api_base=stripe.url)
    shop.poll()
    assert shop.balance() == "10"


def test_failed_attempts_at_stripe_block_no_way_to_pay(shop, stripe):
    stripe.broken = Response('{"error": {"message": "no"}}', 400)
    for _ in range(orders.MAX_UNPAID + 1):
        with pytest.raises(InputError, match="not available"):
            order_service.start(SCRIPT, shop.user, money.parse("1"), "stripe")
    stripe.broken = None
    assert all(order_service.start(SCRIPT, shop.user, money.parse("1"), via).link for via in ("epay", "stripe"))


def test_an_alert_outlasts_an_outage_of_the_webhook(shop, outage, monkeypatch):
    shop.gateway.run("provider", "add", "acme", "--base-url", outage.url, "--key=k")
    shop.gateway.run("provider", "set", "acme", "--disable")
    shop.gateway.run("model", "add", "big", "--provider", "acme")
    shop.gateway.run("alert", "set", outage.url + "/s3cret")
    with during(outage):
        alerts.check()
        assert outage.cause in alerts.show()["error"]
        with pytest.raises(InputError, match=outage.cause):
            alert_service.send_test(SCRIPT)
    assert "s3cret" not in str(alerts.show())
    with Webhook() as hook:
        shop.gateway.run("alert", "set", hook.url)
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 120)  # past the pause between rounds
        alerts.check()
    assert [alert["kind"] for request in hook.requests for alert in request.json["alerts"]] == ["model_down"]
    assert alerts.show()["error"] is None


@pytest.mark.parametrize("tested", [True, False])
def test_a_delivery_that_fails_late_does_not_hide_a_newer_url_or_its_test(shop, outage, monkeypatch, tested):
    def deliver_while_the_operator_mends_it(*arguments):
        monkeypatch.setattr(webhook, "deliver", deliver)
        shop.gateway.run("alert", "set", hook.url)
        if tested:
            alert_service.send_test(SCRIPT)
        with during(outage):
            deliver(*arguments)

    shop.gateway.run("provider", "add", "acme", "--base-url", outage.url, "--key=k")
    shop.gateway.run("provider", "set", "acme", "--disable")
    shop.gateway.run("model", "add", "big", "--provider", "acme")
    shop.gateway.run("alert", "set", outage.url)
    deliver = webhook.deliver
    monkeypatch.setattr(webhook, "deliver", deliver_while_the_operator_mends_it)
    with Webhook() as hook:
        alerts.check()
    shown = alerts.show()
    assert (shown["error"], bool(shown["delivered_at"])) == (None, tested)
    assert [alert["sent"] for alert in shown["alerts"]] == [False]
