import itertools
import json
import random
import subprocess
import sys

import pytest
from werkzeug import Response

from gateway.base.errors import InputError
from gateway.billing import ledger, money
from gateway.billing.payments import orders
from gateway.services import orders as order_service
from gateway.services import payment_settings
from gateway.services.actors import SCRIPT
from tests.support import ROOT

COMPLETED = "checkout.session.completed"


def paid(shop, dollars="10"):
    """An order that is paid at Stripe, its session, and the field by which refunds name it."""
    order = shop.order("stripe", dollars)
    session = shop.stripe.pay(order.link)
    return order, session, {"payment_intent": session["payment_intent"]}


def test_a_session_is_made_from_the_order_without_telemetry(shop, stripe):
    shop.order("stripe")  # the package reports on a call with the one after it
    link = shop.gateway.run("order", "add", "ann", "1,000.50", "--via", "stripe")
    request, order = stripe.requests[-1], orders.find(stripe.session(link)["id"])
    assert request.form["line_items[0][price_data][unit_amount]"] == "100050"
    assert request.form["client_reference_id"] == request.headers["Idempotency-Key"] == order.id
    assert request.form["success_url"] == f"{shop.gateway.url}/console/orders/{order.id}"
    assert 1800 < int(request.form["expires_at"]) - order.created_at < 86_400
    assert not [name for name in request.form if "payment_method_types" in name]
    assert sys.modules["stripe"].enable_telemetry is False and "X-Stripe-Client-Telemetry" not in request.headers


def test_the_package_is_not_loaded_until_it_is_needed():
    program = "import sys, gateway.cli, gateway.web; sys.exit('stripe' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0


def test_no_badly_signed_event_adds_credit(shop, stripe):
    order, session, _ = paid(shop)
    body = stripe.event(COMPLETED, session)
    good = stripe.headers(body)["Stripe-Signature"]
    bad = [
        (body, {}),
        *(
            (body, {"Stripe-Signature": text})
            for text in ("", "t=,v1=", "t=x", good[:-1], good[:-1] + "é", "t=" + "9" * 5000)
        ),
        (body, stripe.headers(body, secret="")),
        (body, stripe.headers(body, secret="whsec_other")),
        (body, stripe.headers(body, age=400)),
        (body + b" ", stripe.headers(body)),
        *((other, stripe.headers(other)) for other in (b"\xff" + body, b"[]", b"{", b"[" * 100_000)),
    ]
    assert {shop.post(*pair).status_code for pair in bad} == {400}
    assert shop.balance() == "0"
    assert "does not match the webhook secret" in shop.story(order)[-1]
    rotating = good.replace("v1=", f"v1={'0' * 64},v1=")
    assert shop.post(body, {"Stripe-Signature": rotating}).status_code == 200
    assert shop.balance() == "10"


def test_a_well_signed_event_must_match_its_order(shop):
    _, session, _ = paid(shop)
    changes = [
        {"amount_total": 999},
        {"amount_total": None},
        {"currency": "jpy"},
        {"livemode": True},
        {"id": "cs_test_other"},
        {"client_reference_id": shop.order("stripe").id},
        {"client_reference_id": shop.order("epay").id, "id": None, "amount_total": 7200, "currency": "cny"},
    ]
    assert {shop.send(COMPLETED, session | change).status_code for change in changes} == {400}
    for status in ("unpaid", "no_payment_required"):
        assert shop.send(COMPLETED, session | {"payment_status": status}).status_code == 200
    assert shop.balance() == "0"


def test_without_a_webhook_secret_no_event_works(shop, stripe):
    body = stripe.event(COMPLETED, paid(shop)[1])
    payment_settings.remove(SCRIPT, "stripe")
    assert shop.post(body, stripe.headers(body, secret="")).status_code == 400
    shop.set_stripe(key=stripe.key, api_base=stripe.url)
    assert {shop.post(body, stripe.headers(body, secret)).status_code for secret in ("", None)} == {400}
    assert shop.balance() == "0"


def test_events_about_other_things_on_the_account_are_taken_and_change_nothing(shop):
    _, session, _ = paid(shop)
    others = [
        ("customer.created", session),
        (COMPLETED, session | {"client_reference_id": None}),
        (COMPLETED, session | {"client_reference_id": "another shop's"}),
        ("charge.refunded", {"payment_intent": "pi_other", "amount_refunded": 5}),
        ("charge.refunded", {"payment_intent": None, "amount_refunded": 5}),
    ]
    assert {shop.send(*event).status_code for event in others} == {200}
    assert shop.balance() == "0"


def test_a_slow_payment_method_is_credited_only_when_it_succeeds(shop):
    for last, status, state, balance in (("failed", "unpaid", "failed", "0"), ("succeeded", "paid", "paid", "10")):
        order, session, _ = paid(shop)
        waiting = session | {"payment_status": "unpaid"}
        shop.send(COMPLETED, waiting)
        assert shop.shown(order)["state"] == "pending"
        shop.send(f"checkout.session.async_payment_{last}", session | {"payment_status": status})
        shop.send(COMPLETED, waiting)
        assert (shop.shown(order)["state"], shop.balance()) == (state, balance)


def test_expiry_before_or_after_the_payment_leaves_it_paid_once(shop):
    for step in (1, -1):
        order, session, _ = paid(shop)
        expired = ("checkout.session.expired", session | {"status": "expired", "payment_status": "unpaid"})
        for event in [expired, (COMPLETED, session), (COMPLETED, session)][::step]:
            assert shop.send(*event).status_code == 200
        assert shop.shown(order)["state"] == "paid"
    assert shop.balance() == "20"


def test_partial_refunds_reverse_their_total_in_any_order_even_before_the_payment(shop):
    for count, sequence in enumerate(itertools.permutations(range(3)), 1):
        order, session, payment = paid(shop)
        refunds = [("charge.refunded", payment | {"amount_refunded": total}, 100) for total in (300, 900)]
        for index in sequence * 2:
            assert shop.send(*[(COMPLETED, session), *refunds][index]).status_code == 200
        assert (shop.balance(), shop.shown(order)["reversed"]) == (str(count), "9"), sequence


def dispute(step, status, amount=1000, when=500):
    return f"charge.dispute.{step}", {"id": "dp_1", "amount": amount, "status": status}, when


def refunded(total, when):
    return "charge.refunded", {"amount_refunded": total}, when


OPENED = [dispute("created", "needs_response"), dispute("funds_withdrawn", "needs_response")]
FAILED = ("refund.failed", {"id": "re_1", "amount": 300, "created": 100}, 300)
APPEALED = [*OPENED, dispute("closed", "won"), dispute("updated", "appeal_needs_response", when=600)]
ENDINGS = {
    "an appeal that needs a response": ([dispute("updated", "appeal_needs_response")], "10"),
    "an appeal under review": ([dispute("updated", "appeal_under_review")], "10"),
    "an appeal against a win": (APPEALED, "10"),
    "a won appeal": ([*APPEALED, dispute("closed", "won", when=700)], "0"),
    "an open dispute": (OPENED, "10"),
    "a lost dispute": ([*OPENED, dispute("closed", "lost")], "10"),
    "a won dispute": ([*OPENED, dispute("closed", "won"), dispute("funds_reinstated", "won")], "0"),
    "an inquiry": ([dispute("created", "warning_needs_response"), dispute("closed", "warning_closed")], "0"),
    "a refund and a dispute of the whole": ([refunded(300, 100), *OPENED], "10"),
    "a refund and a won dispute": ([refunded(300, 100), *OPENED, dispute("closed", "won")], "3"),
    "a failed refund": ([refunded(300, 100), FAILED], "0"),
    "one of two refunds failed": ([refunded(300, 100), refunded(500, 200), FAILED], "2"),
    "a smaller refund after a failed one": ([refunded(300, 100), FAILED, refunded(100, 400)], "1"),
}


def test_refunds_and_disputes_end_the_same_in_any_order(shop):
    shuffler = random.Random(5)
    for name, (events, taken) in ENDINGS.items():
        for attempt in range(3):
            order, session, payment = paid(shop)
            sequence = [(COMPLETED, session), *((kind, subject | payment, when) for kind, subject, when in events)]
            for event in (sequence, sequence[::-1], shuffler.sample(sequence * 2, 2 * len(sequence)))[attempt]:
                assert shop.send(*event).status_code == 200
            assert shop.shown(order)["reversed"] == taken, (name, attempt)
    assert shop.balance() == str(3 * sum(10 - int(taken) for _, taken in ENDINGS.values()))


@pytest.mark.parametrize(
    ("kind", "type", "status"),
    [
        ("v2.core.event", "v1.charge.refunded", 400),
        ("v2.core.event", "v2.core.event_destination.ping", 400),
        ("event", "charge.refunded", 400),
        ("event", "customer.created", 200),
    ],
)
def test_a_thin_event_is_refused_and_the_log_asks_for_snapshots(shop, stripe, caplog, kind, type, status):
    body = json.dumps({"id": "evt_1", "object": kind, "type": type, "related_object": {"id": "ch_1"}}).encode()
    assert shop.post(body, stripe.headers(body)).status_code == status
    assert ("snapshot" in caplog.text) == (status == 400)


def test_a_refund_of_spent_credit_is_a_new_entry_and_leaves_a_debt(shop):
    shop.set_stripe(currency="EUR", rate="0.90")
    _, session, payment = paid(shop)
    assert (session["amount_total"], session["currency"]) == (900, "eur")
    shop.send(COMPLETED, session)
    ledger.adjust(shop.user, -8 * 10**9)
    shop.send("charge.refunded", payment | {"amount_refunded": 450})
    entries = {(entry["kind"], entry["amount"]) for entry in shop.gateway.json("ledger", "list", "ann")}
    assert (entries, shop.balance()) == ({("payment", "10"), ("debit", "-8"), ("reversal", "-5")}, "-3")


def test_checking_a_paid_order_makes_good_lost_refunds_and_disputes(shop, stripe):
    order, session, payment = paid(shop)
    shop.send(COMPLETED, session)
    stripe.charges = [payment | {"object": "charge", "id": "ch_1", "paid": True, "amount_refunded": 200}]
    stripe.disputes = [payment | {"object": "dispute", "id": "dp_1", "amount": 500, "status": "lost"}]
    assert shop.gateway.json("order", "check", session["payment_intent"])["reversed"] == "7"
    shop.send("charge.refunded", stripe.charges[0])
    assert shop.balance() == "3"
    assert "Stripe's dashboard" in shop.gateway.invoke("order", "refund", order.id).output


def test_an_order_marked_paid_by_hand_still_learns_of_its_refund(shop):
    order, _, payment = paid(shop)
    order_service.mark_paid(SCRIPT, order.id)
    shop.send("charge.refunded", payment | {"amount_refunded": 400})
    shop.poll()
    assert (shop.balance(), shop.shown(order)["next_check_at"]) == ("6", None)


def test_a_refusal_by_stripe_is_explained_to_the_operator_only_and_without_the_key(shop, stripe, caplog):
    shop.set_stripe(key="sk_test_mistaken")
    told = shop.gateway.invoke("order", "add", "ann", "10", "--via", "stripe")
    assert told.exit_code == 1 and "401: Invalid API Key" in told.output
    for stripe.broken in (None, Response("<html>", 404), Response("{}"), Response("[]")):
        with pytest.raises(InputError, match=r"^The payment service is not available"):
            order_service.start(SCRIPT, shop.user, money.parse("10"), "stripe")
    assert {(order["state"], order["next_check_at"]) for order in orders.listing()} == {("failed", None)}
    assert "mistaken" not in told.output + caplog.text + str(orders.listing())
