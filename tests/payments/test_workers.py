"""Against a real gunicorn with two workers."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
import requests
from werkzeug import Response

from gateway.accounts import users
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.payments import processors
from gateway.services import codes as code_service
from gateway.services.actors import SCRIPT
from tests.support import CHAT, Error, Gateway, Turn, wait_until
from tests.support.processors import Webhook


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("payments")).start()
    yield gateway
    gateway.kill()


def at_once(jobs):
    barrier = threading.Barrier(len(jobs))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: (barrier.wait(), job())[1], jobs))


def balance(gateway, user):
    return gateway.json("user", "show", user)["balance"]


def test_twenty_notices_at_once_and_more_after_a_crash_credit_once(running, epay, stripe):
    epay.set_up(running)
    stripe.set_up(running)
    user, _ = running.customer("0")
    notice = epay.pay(running.run("order", "add", user, "10", "--via", "epay"))
    session = stripe.pay(running.run("order", "add", user, "5", "--via", "stripe"))
    event = stripe.event("checkout.session.completed", session)
    both = [lambda: epay.notify(notice), lambda: stripe.send(stripe.webhook_url, event)]
    assert {(reply.status_code, reply.text) for reply in at_once(both * 20)} == {(200, "success")}
    running.kill()
    assert balance(running, user) == "15"
    running.start()
    assert {reply.text for reply in at_once(both * 2)} == {"success"}
    assert (balance(running, user), len(running.json("ledger", "list", user))) == ("15", 2)
    assert epay.key not in running.log()


def test_of_many_customers_with_one_code_one_is_credited(tmp_path):
    def redeem(user):
        try:
            return code_service.redeem(SCRIPT, user.id, code)
        except InputError as error:
            return str(error)

    Gateway(tmp_path).open()
    (code,), racers = code_service.add(SCRIPT, money.parse("5")), [users.add(f"racer{number}") for number in range(8)]
    outcomes = at_once([lambda user=user: redeem(user) for user in racers])
    assert outcomes.count("That code has been used.") == 7
    assert sum(users.find(user.name).balance for user in racers) == 5 * 10**9


def test_a_callback_with_broken_chunks_is_refused_as_the_senders_fault(running):
    with contextlib.closing(HTTPConnection(running.settings["GATEWAY_BIND"], timeout=60)) as connection:
        connection.request("POST", "/pay/epay/notify", b"zz\r\n", {"Transfer-Encoding": "chunked"})
        reply = connection.getresponse()
        assert (reply.status, reply.read()) == (400, b"fail")


def test_the_probe_tells_this_gateway_from_anything_else(running, tmp_path):
    running.open()
    urls = [running.url + path for path in processors.CALLBACK_PATHS.values()]
    assert [processors.probe(url) for url in urls] == [None, None]
    assert "success" not in requests.get(urls[0], params={"probe": "success"}, timeout=60).text
    with Webhook() as other:
        assert "something other" in processors.probe(other.url)
    Gateway(tmp_path).open()
    assert "something other" in processors.probe(urls[0])


def test_workers_find_a_lost_payment_and_send_one_alert_that_delays_no_request(running, epay, vendor):
    """One test, because each half waits for the workers' timers."""
    epay.set_up(running)
    route = running.route(vendor, CHAT, keys=["first-vendor-key", "second-vendor-key"])
    vendor.reply(Error(401), Turn("One."), Turn("Two."))
    assert route.post(CHAT).ok
    buyer, _ = running.customer("0")
    epay.pay(running.run("order", "add", buyer, "10", "--via", "epay"))
    running.sql("UPDATE orders SET next_poll_at = 1 WHERE state = 'open'")
    release = threading.Event()
    with Webhook() as hook:
        hook.broken = lambda: (release.wait(60), Response("ok"))[1]
        running.run("alert", "set", hook.url)
        wait_until(lambda: hook.requests)
        assert route.post(CHAT).ok
        release.set()
        wait_until(lambda: running.json("alert", "show")["delivered_at"])
        wait_until(lambda: balance(running, buyer) == "10")
    assert [alert["kind"] for request in hook.requests for alert in request.json["alerts"]] == ["key_set_aside"]
    assert len(epay.requests) == 1
