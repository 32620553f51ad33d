import time

import pytest
from werkzeug import Response

from gateway import store
from gateway.accounts import users
from gateway.base.errors import InputError, NotFoundError
from gateway.billing import money
from gateway.billing.payments import checkout, orders, processors
from gateway.services import orders as order_service
from gateway.services import payment_settings
from gateway.services.actors import SCRIPT
from models import Order, Setting


def later(monkeypatch, seconds):
    now = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: now)


def test_polling_makes_good_a_lost_notice_whose_arrival_then_adds_nothing(shop, epay, stripe):
    notice, session = epay.pay(shop.order("epay").link), stripe.pay(shop.order("stripe", "5").link)
    shop.poll()
    assert shop.balance() == "15"
    assert shop.notify(notice).text == shop.send("checkout.session.completed", session).text == "success"
    assert shop.balance() == "15"
    assert [order["next_check_at"] for order in orders.listing()] == [None, None]


def test_a_payment_after_local_expiry_is_credited_by_its_notice_or_by_polling(shop, epay, monkeypatch):
    noticed, lost = shop.order("epay"), shop.order("epay")
    later(monkeypatch, 2 * 86_400)
    checkout.poll()
    assert [(order["state"], order["link"]) for order in orders.listing()] == [("expired", None)] * 2
    epay.pay(lost.link)
    assert shop.notify(epay.pay(noticed.link)).text == "success"
    later(monkeypatch, 6 * 3600)
    checkout.poll()
    assert shop.balance() == "20"


def test_the_operator_marks_an_order_paid_once(shop, epay):
    order = shop.order("epay")
    shop.gateway.run("order", "mark-paid", f" {order.id.upper()} ", "--note", "saw the receipt")
    assert "paid already" in shop.gateway.invoke("order", "mark-paid", order.id).stderr
    assert shop.notify(epay.pay(order.link)).text == "success"
    assert shop.balance() == "10"
    assert "paid: marked by the operator: saw the receipt" in shop.story(order)


def test_an_orders_record_tells_where_the_money_went_and_is_found_by_the_receipt(shop, epay):
    order = shop.order("epay")
    epay.open(order.link)
    shop.poll()
    shop.poll()
    notice, epay.broken = epay.pay(order.link), Response(status=502)
    shop.notify(notice)
    epay.broken = None
    shop.poll()
    shown = shop.gateway.json("order", "show", notice["trade_no"])
    assert [(line["event"], line["detail"], line["times"]) for line in shown["history"]] == [
        ("created", "by the operator", 1),
        ("checked", "EPay shows it as unpaid", 2),
        ("notice", f"EPay says that trade {notice['trade_no']} is paid", 1),
        ("check_failed", "EPay could not be asked: it answered with status 502.", 1),
        ("paid", "a query to EPay", 1),
    ]
    assert order.id in shop.gateway.run("order", "list", "ann", "--state", "Paid")
    assert order.id in shop.gateway.run("ledger", "list", "ann")


def test_a_history_is_bounded_and_keeps_the_payment(shop):
    order = shop.order("epay")
    order_service.mark_paid(SCRIPT, order.id)
    for number in range(orders.MAX_HISTORY + 5):
        orders.note(order.id, "checked", str(number))
    story = shop.story(order)
    assert (len(story), story[1]) == (orders.MAX_HISTORY, "paid: marked by the operator")


def test_polling_slows_down_and_ends(shop, epay, monkeypatch):
    order = shop.order("epay")
    while due := shop.shown(order)["next_check_at"]:
        monkeypatch.setattr(time, "time", lambda due=due: due)
        checkout.poll()
        checkout.poll()
    assert 7 <= (time.time() - order.created_at) / 86_400 < 8
    assert 40 < len(epay.requests) < 70


def test_of_two_workers_that_see_an_order_due_one_asks(shop, epay, monkeypatch):
    shop.order("epay")
    Order.update(next_poll_at=1).execute()
    read = store.rows

    def overtaken(*query):
        found = read(*query)
        monkeypatch.undo()
        checkout.poll()
        return found

    monkeypatch.setattr(store, "rows", overtaken)
    checkout.poll()
    assert len(epay.requests) == 1


def test_an_order_that_cannot_be_checked_does_not_hold_up_the_next(shop, epay, stripe):
    stuck = shop.order("epay")
    stripe.pay(shop.order("stripe").link)
    payment_settings.remove(SCRIPT, "epay")
    shop.poll()
    assert shop.balance() == "10"
    assert "no longer set up" in shop.story(stuck)[-1]


def test_a_customer_has_few_unpaid_orders_and_few_checks(shop, epay, monkeypatch):
    made = [order_service.start(SCRIPT, shop.user, money.parse("1"), "epay") for _ in range(orders.MAX_UNPAID)]
    with pytest.raises(InputError, match="10 unpaid orders"):
        order_service.start(SCRIPT, shop.user, money.parse("1"), "epay")
    assert order_service.start(SCRIPT, shop.user, money.parse("1"), "stripe").link
    assert order_service.start(SCRIPT, users.add("bob").id, money.parse("1"), "epay").link
    for order in made:
        checkout.ask_for_customer(order)
    assert len(epay.requests) == 6
    later(monkeypatch, 3601)
    assert order_service.start(SCRIPT, shop.user, money.parse("1"), "epay").link


def test_a_customer_cannot_find_anothers_order(shop):
    order, bob = shop.order("epay"), users.add("bob").id
    for reference in (order.id, "", "\x00\udcff"):
        with pytest.raises(NotFoundError):
            orders.find(reference, bob)
    assert (orders.listing(bob), orders.find(order.id, shop.user).id) == ([], order.id)


def test_amounts_and_methods_work_as_typed_and_prices_round_up(shop):
    shop.set_epay(rate=" ¥7.123 ")
    order = order_service.start(SCRIPT, shop.user, money.parse(" $1,000.01 "), " EPAY ", "WeChat Pay")
    assert (order.price, order.method) == (712308, "wxpay")
    for typed, why in {
        ("0", "epay"): r"from \$0.01 to \$10000",
        ("10000.01", "epay"): r"to \$10000",
        ("0.49", "stripe"): r"from \$0.5 ",
        ("1.005", "epay"): "whole number of cents",
        ("-5", "epay"): "negative",
        ("ten", "epay"): "number of dollars",
        ("5", "paypal"): "one of epay, stripe",
        ("5", "epay", "qqpay"): "one of alipay, wxpay",
    }.items():
        with pytest.raises(InputError, match=why):
            order_service.start(SCRIPT, shop.user, money.parse(typed[0]), *typed[1:])
    assert len(orders.listing()) == 1


def test_settings_work_as_pasted_and_change_one_at_a_time(shop, epay):
    run = shop.gateway.run
    run("payment", "set", "epay", "--url", f" {epay.url}/shop/submit.php ", "--key", "-", input=f"{epay.key}\r\n")
    run("payment", "set", "epay", "--callback-origin", "https://relay.example/pay/epay/notify/")
    run("payment", "set", "epay", "--methods", "WeChat, alipay")
    order = shop.order("epay")
    assert "type=wxpay" in order.link and "notify_url=https%3A%2F%2Frelay.example%2Fpay%2Fepay%2Fnotify&" in order.link
    assert "return_url=http%3A%2F%2F127.0.0.1" in order.link
    assert shop.notify(epay.pay(order.link)).text == "success"
    run("payment", "set", "epay", "--disable")
    assert [processor.name for processor in checkout.offered()] == ["stripe"]
    assert "not taking new orders" in shop.gateway.invoke("order", "add", "ann", "5", "--via", "epay").output


def test_a_bad_setting_is_named_and_changes_nothing(shop):
    before = processors.configured()
    for given, why in {
        "epay --rate 0": "The rate",
        "epay --rate 7,2": "The rate",
        "epay --url pay.example": "http://",
        "epay --url https://pay.example/?a=1": "query",
        "epay --callback-origin https://relay.example/?a=1": "query",
        "epay --merchant a&b": "The merchant",
        "epay --min 20 --max 10": "minimum",
        "stripe --key pk_live_123": "sk_live_",
        "stripe --webhook-secret=": "empty",
        "stripe --currency jpy": "one of usd",
        "stripe --currency eur": "Give a rate",
    }.items():
        result = shop.gateway.invoke("payment", "set", *given.split())
        assert result.exit_code == 1 and why in result.output, given
    assert processors.configured() == before
    shop.gateway.run("payment", "remove", "epay")
    assert "url, key, rate" in shop.gateway.invoke("payment", "set", "epay", "--merchant", "1").output


def test_secrets_are_never_shown_nor_stored_in_the_clear(shop, epay, stripe):
    epay.set_up(shop.gateway)
    stripe.set_up(shop.gateway)
    seen = [shop.gateway.run("payment", *words) for words in (["list", "--json"], ["show", "epay"], ["show", "stripe"])]
    seen += [processors.configured(), list(Setting.select().dicts()), shop.gateway.sql("SELECT * FROM audit_events")]
    assert "/pay/stripe/webhook" in str(seen)
    assert not [secret for secret in (epay.key, stripe.key, stripe.webhook_secret) if secret in str(seen)]
