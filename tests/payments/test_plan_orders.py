"""Buying a plan through a payment processor."""

import pytest

COMPLETED = "checkout.session.completed"


@pytest.fixture
def shop(shop):
    shop.gateway.run("plan", "add", "Pro", "--price=20", "--days=30", "--allowance=5h=10")
    return shop


def held(shop):
    return [(one["state"], one["price"], one["refunded"]) for one in shop.gateway.json("plan", "holders", "--all")]


def test_an_epay_order_starts_its_plan_once_on_the_terms_that_were_ordered(shop, epay):
    notice = epay.pay(shop.gateway.run("plan", "order", "ann", "pro", "--via=epay"))
    assert (held(shop), notice["money"]) == ([], "144")
    shop.gateway.run("plan", "remove", "Pro")
    assert [shop.notify(notice).text for _ in range(2)] == ["success"] * 2
    assert (held(shop), shop.balance()) == ([("running", "20", "0")], "0")
    [order] = shop.gateway.json("order", "list")
    assert order["plan"] == "Pro"
    shop.gateway.run("order", "refund", order["id"])
    assert (held(shop), shop.balance()) == ([("refunded", "20", "20")], "0")


def test_a_price_that_was_returned_as_credit_is_not_returned_twice(shop, epay):
    shop.notify(epay.pay(shop.gateway.run("plan", "order", "ann", "Pro", "--via=epay")))
    shop.gateway.run("plan", "refund", shop.gateway.json("plan", "holders")[0]["id"])
    assert shop.balance() == "20"
    shop.gateway.run("order", "refund", shop.gateway.json("order", "list")[0]["id"])
    assert shop.balance() == "0"


def test_a_dispute_takes_the_plan_back_until_it_is_won(shop, stripe):
    session = stripe.pay(shop.gateway.run("plan", "order", "ann", "Pro", "--via=stripe"))
    shop.send(COMPLETED, session)
    dispute = {"id": "dp_1", "amount": 2000, "payment_intent": session["payment_intent"]}
    shop.send("charge.dispute.created", dispute | {"status": "needs_response"}, 100)
    assert (held(shop), shop.balance()) == ([("refunded", "20", "20")], "0")
    shop.send("charge.dispute.closed", dispute | {"status": "won"}, 200)
    assert (held(shop), shop.balance()) == ([("running", "20", "0")], "0")
