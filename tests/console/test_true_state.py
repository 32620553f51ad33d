"""Every badge and message on the pages for accounts, keys, orders and settings says what is so."""

import csv
import io
import re
from decimal import Decimal

import pytest

from gateway.billing.payments import processors
from gateway.operations import network_checks
from tests.console.visitor import HOSTILE
from tests.support import Error, Raw, Turn, Usage

ADMIN = "/console/admin"
PAYMENTS, ALERTS = f"{ADMIN}/settings/payments", f"{ADMIN}/settings/alerts"


def badges(page):
    return re.findall(r'class="badge (\w+)">([^<]*)<', page.html)


def _paid_call(world, key):
    """Costs $0.006."""
    world.vendor.reply(Turn("Hi", usage=Usage(1000, 200)))
    reply = world.call(key, world.model)
    assert reply.status_code == 200
    return reply.headers["X-Request-Id"]


def _order(world, name):
    link = world.run("order", "add", name, "10", "--via", "epay")
    return world.gateway.json("order", "list")[0]["id"], link


@pytest.mark.parametrize(
    ("command", "user", "key"),
    [
        ("user set {user} --rpm 5", "Enabled", "Enabled"),
        ("user set {user} --disable", "Disabled", "Account disabled"),
        ("user set {user} --expires 2020-01-01", "Expired", "Account expired"),
        ("user set {user} --daily-spend 0.006", "At its limit", "Account at its limit"),
        ("credit remove {user} 0.994", "Out of credit", "Account out of credit"),
        ("key set {key} --total-spend 0.005", "Enabled", "At its limit"),
        ("key set {key} --expires 2020-01-01", "Enabled", "Expired"),
    ],
)
def test_only_an_account_or_key_that_can_call_is_green(world, command, user, key):
    name, secret = world.gateway.customer("1")
    _paid_call(world, secret)
    world.run(*command.format(user=name, key=secret).split())
    row = world.gateway.json("key", "show", secret)
    for word, paths in (
        (user, (f"/users?search={name}", f"/users/{row['user_id']}")),
        (key, (f"/keys?user={name}", f"/keys/{row['id']}")),
    ):
        for path in paths:
            tone, shown = badges(world.admin.get(ADMIN + path))[0]
            assert (shown, tone == "good") == (word, word == "Enabled"), path
    assert (world.call(secret, world.model).status_code == 200) == (key == "Enabled")


@pytest.mark.parametrize(
    ("cause", "told", "cure"),
    [
        ("credit remove {user} 0.9939", "credit is too low", "credit add {user} 1"),
        ("user set {user} --daily-spend 0.0061", "account has reached a spend", "user set {user} --daily-spend 1"),
        ("key set {key} --total-spend 0.0061", "key laptop has reached a spend", "key set {key} --total-spend none"),
        ("user set {user} --expires 2020-01-01", "account has expired", "user set {user} --expires never"),
    ],
)
def test_the_overview_says_why_calls_are_refused_for_as_long_as_they_are(world, cause, told, cure):
    name, customer = world.user(None, "--credit", "1")
    key = world.run("key", "add", name, "--name", "laptop")
    _paid_call(world, key)
    world.run(*cause.format(user=name, key=key).split())
    assert world.call(key, world.model).status_code in (402, 403)
    assert told in customer.get("/console/overview").text
    world.run(*cure.format(user=name, key=key).split())
    assert "are refused" not in customer.get("/console/overview").text


def test_the_overview_tells_of_a_rate_limit_and_of_no_credit_before_any_charge(world):
    name, customer = world.user()
    key = world.run("key", "add", name, "--rpm", "1")
    assert "are refused" not in customer.get("/console/overview").text
    assert world.call(key, world.model).status_code == 402
    assert "credit is used up" in customer.get("/console/overview").text
    world.run("credit", "add", name, "1")
    assert [world.call(key, world.model).status_code for _ in range(2)] == [200, 429]
    assert "Your last request was refused" in customer.get("/console/overview").text


def test_a_revoked_keys_refusal_says_so(world):
    key = world.gateway.customer()[1]
    world.run("key", "remove", key)
    assert "was revoked" in world.call(key, world.model).json["error"]["message"]


def test_a_check_of_an_order_says_what_came_of_it(world):
    name, customer = world.user()
    order, link = _order(world, name)
    own, operators = customer.get(f"/console/orders/{order}"), world.admin.get(f"{ADMIN}/orders/{order}")
    assert "has not confirmed" in world.admin.send(operators, "/check").text
    answers = [customer.send(own, "/check").text for _ in range(7)]
    assert "has not confirmed" in answers[0] and "could not be asked" in answers[-1]
    world.epay.pay(link)
    paid = world.admin.send(operators, "/check")
    assert "was asked, and the order is paid" in paid.text and "Ask the processor" not in paid.text
    assert "was not asked" in world.admin.send(operators, "/check").text
    assert "nothing was added" in world.admin.send(operators, "/mark-paid").text


def test_a_refunded_order_no_longer_says_that_it_was_added(world):
    name, customer = world.user()
    order = _order(world, name)[0]
    world.run("order", "mark-paid", order)
    for amount, total, state in (("4", "$4.00", "Partly refunded"), ("6", "$10.00", "Refunded")):
        world.run("order", "refund", order, amount)
        page = customer.get(f"/console/orders/{order}")
        assert "was added" not in page.text and f"{total} of this order's credit was taken back" in page.text
        assert badges(page)[0][1] == badges(customer.get("/console/top-up"))[0][1] == state
    assert not [action for action, _ in world.admin.get(f"{ADMIN}/orders/{order}").forms if "refund" in action]


def test_a_stripe_test_key_is_warned_of_until_it_is_replaced(world, monkeypatch):
    monkeypatch.setattr(processors, "probe", lambda url: None)
    for key, warned in (("sk_test_made_up", True), ("sk_live_made_up", False)):
        pages = world.admin.send(PAYMENTS, "/stripe", key=key, webhook_secret="whsec_x"), world.admin.get(ADMIN)
        assert ["Stripe has a test key" in page.text for page in pages] == [warned, warned]
        assert ("test cards" in network_checks.callback(processors.find("stripe")).detail) == warned


def test_the_callback_test_is_green_only_on_a_public_address(world, monkeypatch):
    monkeypatch.setattr(processors, "probe", lambda url: None)  # as when the gateway reaches itself
    for origin, green in (("http://192.168.1.5", False), ("http://gateway.lan", False), ("https://gw.example", True)):
        warned = world.gateway.invoke("payment", "set", "epay", "--callback-origin", origin).stderr
        checked = network_checks.callback(processors.find("epay"))
        assert checked.state == ("ok" if green else "warn")
        assert ("No processor can reach" in warned) == ("not a public address" in checked.detail) == (not green)
        page = world.admin.send(PAYMENTS, "/probe")
        assert ("notice good" in page.html, "no processor can reach" in page.text) == (green, not green)
    world.run("payment", "set", "epay", "--callback-origin", "")


def test_alerts_shows_the_outcome_of_the_last_test_of_the_present_url(world, vendor):
    world.run("alert", "set", f"{vendor.origin}/hook")
    for answer, state in ((Error(500, "down"), "Failed"), (Raw({}), "Enabled"), (Error(500, "down"), "Failed")):
        vendor.reply(answer)
        world.admin.send(ALERTS, "/test")
        page = world.admin.get(ALERTS)
        assert (badges(page)[0][1], "last delivery failed" in page.text) == (state, state == "Failed")
    assert "last delivery failed" not in world.admin.send(ALERTS, "/set", url=f"{vendor.origin}/other").text


def test_invitations_are_warned_of_while_sign_up_is_closed(world):
    assert "do not work" not in world.admin.get(f"{ADMIN}/codes").text
    assert "Sign-up is closed" in world.admin.send(f"{ADMIN}/codes", "/new", kind="invitation").text
    assert "Sign-up is closed" in world.gateway.invoke("code", "add", "--invitation").stderr
    world.run("admin", "sign-up", "invitation")
    assert "do not work" not in world.admin.get(f"{ADMIN}/codes").text


def test_a_request_is_refunded_once_by_the_operator_alone_and_shows_it(world):
    name, customer = world.user(None, "--credit", "1")
    request_id = _paid_call(world, world.run("key", "add", name))
    assert customer.post(f"/console/requests/{request_id}/refund", {"csrf_token": customer.token}).status == 404
    page = world.admin.get(f"{ADMIN}/requests/{request_id}")
    refunded = world.admin.send(page, "/refund", note="sorry")
    assert "$0.006 was refunded" in refunded.text and "Refund this request" not in refunded.text
    assert "refunded already" in world.admin.send(page, "/refund").problem
    assert world.gateway.json("user", "show", name)["balance"] == "1" and world.gateway.json("ledger", "verify")["ok"]
    for path in (f"/requests/{request_id}", "/requests", "/top-up"):
        assert "Refunded" in customer.get(f"/console{path}").text, path
    assert "Nothing was charged" in world.gateway.refusal("log", "refund", world.failed)


def test_pruned_requests_are_mentioned_and_the_exported_statement_adds_up_to_the_balance(world):
    name, customer = world.user(None, "--credit", "1")
    request_id = _paid_call(world, world.run("key", "add", name))
    world.run("credit", "remove", name, "0.5", "--note", HOSTILE)
    assert "Older requests" not in customer.get("/console/requests").text
    world.run("log", "prune", "--days", "0")
    assert "Older requests have been removed" in customer.get("/console/requests").text
    text = customer.client.get("/console/statement.csv").text
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert sum(Decimal(row["amount"]) for row in rows) == Decimal("0.494")
    assert (rows[0]["note"], rows[1]["request_id"]) == (f"'{HOSTILE}", request_id)
    user_id = world.gateway.json("user", "show", name)["id"]
    assert world.admin.client.get(f"{ADMIN}/users/{user_id}/statement.csv").text == text
