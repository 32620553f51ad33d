import io
import json
from urllib.parse import parse_qsl, urlencode, urlsplit

import peewee
import pytest
from werkzeug import Response

from gateway.billing import ledger
from gateway.billing.payments import checkout, processors
from gateway.billing.payments.epay import sign
from gateway.services import orders as order_service
from gateway.services import payment_settings
from gateway.services.actors import SCRIPT


def fields_of(link):
    return dict(parse_qsl(urlsplit(link).query))


def refused(reply):
    """EPay stops retrying on "success" anywhere in the body, whatever the status."""
    return reply.status_code >= 400 and reply.text == "fail"


def test_signatures_match_worked_examples():
    shared = {"pid": "1001", "type": "alipay", "out_trade_no": "T20261225001", "name": "充值 10", "money": "10.00"}
    urls = {"notify_url": "https://example.com/pay/notify", "return_url": "https://example.com/wallet"}
    paid = {"trade_no": "2026122512345", "trade_status": "TRADE_SUCCESS", "param": "", "sign_type": "MD5", "sign": "x"}
    assert sign(shared | urls, "testkey123") == "5df1b171fd04ca6eef806b7429ae2f29"
    assert sign(shared | paid, "testkey123") == "5b753070fe90fb734f2a233bb6186d11"


def test_the_link_is_signed_and_holds_no_customers_text_and_no_query_in_its_urls(shop, epay):
    shop.gateway.run("user", "add", "x&trade_status=TRADE_SUCCESS")
    link = shop.gateway.run("order", "add", "x&trade_status=TRADE_SUCCESS", " $10 ", "--via", "EPay")
    order = fields_of(link)["out_trade_no"]
    assert link.startswith(epay.url + "/shop/submit.php?")
    assert fields_of(link) == epay.signed(
        {
            "pid": "1001",
            "type": "alipay",
            "out_trade_no": order,
            "notify_url": shop.gateway.url + "/pay/epay/notify",
            "return_url": f"{shop.gateway.url}/console/orders/{order}",
            "name": "API credit",
            "money": "72.00",
        }
    )


def test_notices_are_credited_in_the_shapes_that_servers_send(shop, epay):
    extras = {"api_trade_no": "42", "buyer": "a+b@example.com", "endtime": "2026-12-25 10:00:00", "param": ""}
    shapes = [{"money": "72"}, {"money": "72.0"}, {"money": "72.00"}, {"name": "product"}, {"name": "充值 10"}, extras]
    for shape in shapes:
        reply = shop.notify(epay.signed(epay.pay(shop.order("epay").link) | shape))
        assert (reply.status_code, reply.text, reply.mimetype) == (200, "success", "text/plain")
    assert shop.client.post("/pay/epay/notify", data=epay.pay(shop.order("epay").link)).text == "success"
    assert shop.balance() == "70"


def test_no_bad_notice_adds_credit_although_the_order_is_paid_at_epay(shop, epay):
    order = shop.order("epay")
    good = epay.pay(order.link)

    def without(name):
        return {field: value for field, value in good.items() if field != name}

    changes = [
        *({"money": text} for text in ("0.01", "71.99", "720", "10", "", "NaN", "7.2e1", "-72", "７２")),
        {"pid": "1002"},
        {"trade_status": "WAIT_BUYER_PAY"},
        {"trade_status": "TRADE_SUCCESS_NOT"},
        {"out_trade_no": "20260101abc"},
        {"out_trade_no": "a\x00'"},
        {"out_trade_no": shop.order("stripe", "72").id},
        {"notify_url": "https://example.com"},
        {"return_url": "https://example.com"},
        {"name": "a&b"},
        {"name": "a=b"},
    ]
    bad = [
        {},
        without("sign"),
        good | {"sign": "0" * 32},
        good | {"sign": "签名"},
        good | {"money": "72.00"},  # the same amount, but not the text that was signed
        epay.signed(good, key=""),
        epay.signed(good, key="another"),
        epay.signed(without("trade_no")),
        epay.signed(without("trade_status")),
        urlencode(good) + "&money=72",
        fields_of(order.link),  # the one signature that a payer sees before paying
        *(epay.signed(good | change) for change in changes),
    ]
    assert [notice for notice in bad if not refused(shop.notify(notice))] == []
    assert shop.balance() == "0"
    assert "notice_refused: its signature does not match the merchant key" in shop.story(order)
    assert "notice_refused: it is for 71.99 yuan, and the order is for 72.00" in shop.story(order)
    assert shop.notify(good).text == "success"
    assert shop.balance() == "10"


def test_a_notice_cannot_pay_a_stripe_order_even_if_all_else_matches(shop, epay):
    order = shop.order("stripe", "72")
    notice = epay.pay(shop.order("epay").link) | {"out_trade_no": order.id, "pid": order.merchant}
    shop.set_epay(merchant=order.merchant, confirm=False)
    assert refused(shop.notify(epay.signed(notice)))
    assert shop.balance() == "0"


def test_without_a_key_no_notice_works(shop, epay):
    notice = epay.pay(shop.order("epay").link)
    payment_settings.remove(SCRIPT, "epay")
    assert refused(shop.notify(notice)) and refused(shop.notify(epay.signed(notice, key="")))
    assert shop.gateway.invoke(
        "payment", "set", "epay", "--url", epay.url, "--merchant=1", "--key=", "--rate=7"
    ).exit_code
    assert (processors.get("epay"), shop.balance()) == (None, "0")


def test_an_order_is_not_paid_by_a_later_merchants_notice(shop, epay):
    notice = epay.pay(shop.order("epay").link)
    shop.set_epay(merchant="2002", confirm=False)
    assert refused(shop.notify(notice)) and refused(shop.notify(epay.signed(notice | {"pid": "2002"})))
    assert shop.balance() == "0"


def test_the_return_page_adds_no_credit(shop, epay):
    order = shop.order("epay")
    shop.client.get(urlsplit(fields_of(order.link)["return_url"]).path, query_string=epay.pay(order.link))
    assert shop.balance() == "0"


def test_a_notice_forged_with_a_leaked_key_fails_the_query(shop, epay):
    order = shop.order("epay")
    forged = epay.open(order.link)
    record = epay.records[order.id]
    for answer in (
        record,
        {"code": -1, "msg": "订单号不存在"},
        record | {"status": 1, "trade_status": "WAIT_BUYER_PAY"},
        record | {"status": 1, "money": "0.01"},
        record | {"status": 1, "money": None},
        record | {"status": 1, "out_trade_no": "other"},
        record | {"status": 1, "code": 0},
    ):
        epay.records[order.id] = answer
        assert refused(shop.notify(forged)), answer
    assert shop.balance() == "0"
    assert "mismatch: EPay shows a payment, but it is for 0.01 yuan, and the order is for 72.00" in shop.story(order)


def test_query_answers_are_read_as_servers_write_them(shop, epay):
    for answer in (
        {"code": "1", "status": "1", "money": 72.0},
        {"code": 1, "trade_status": "TRADE_SUCCESS", "money": 72},
    ):
        epay.broken = Response("\ufeff" + json.dumps(answer), mimetype="text/html")
        assert checkout.check(shop.order("epay")).state == "paid"


def test_while_the_query_fails_the_notice_is_refused_and_the_key_stays_out_of_sight(shop, epay, caplog):
    order = shop.order("epay")
    notice = epay.pay(order.link)
    elsewhere = Response(status=302, headers={"Location": epay.url + "/elsewhere"})
    echo = Response(json.dumps({"code": -3, "msg": f"bad key {epay.key}"}))
    for epay.broken in (Response("success", 500), Response("<html>"), elsewhere, echo):
        assert refused(shop.notify(notice))
    assert {request.path for request in epay.requests} == {"/shop/api.php"}
    epay.close()
    assert refused(shop.notify(notice))
    failure = shop.gateway.invoke("order", "check", order.id)
    assert failure.exit_code == 1 and "the connection failed" in failure.output
    assert epay.key not in caplog.text + failure.output + str(shop.story(order))
    assert shop.balance() == "0"


def test_a_site_without_the_query_works_once_confirming_is_switched_off(shop, epay):
    epay.broken = Response(status=404)
    assert "can forge" in shop.gateway.invoke("payment", "set", "epay", "--no-confirm").stderr
    assert shop.notify(epay.pay(shop.order("epay").link)).text == "success"
    assert shop.balance() == "10"


@pytest.mark.parametrize("trouble", [peewee.OperationalError("disk full"), RuntimeError("TRADE_SUCCESS")])
def test_success_is_not_answered_unless_the_credit_is_committed(shop, epay, monkeypatch, trouble):
    def fail(*_):
        raise trouble

    order = shop.order("epay")
    notice = epay.pay(order.link)
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "post", fail)
        reply = shop.notify(notice)
    assert reply.status_code >= 500 and "success" not in reply.text.lower()
    assert shop.shown(order)["state"] == "open"
    assert (shop.notify(notice).text, shop.balance()) == ("success", "10")


def test_a_second_payment_of_one_order_is_recorded_and_not_credited(shop, epay):
    order = shop.order("epay")
    first = epay.pay(order.link)
    assert shop.notify(first).text == shop.notify(epay.signed(first | {"trade_no": "777"})).text == "success"
    assert shop.balance() == "10"
    assert "second payment, trade 777" in shop.story(order)[-1]


def test_credit_comes_from_the_order_and_not_from_todays_rate(shop, epay):
    order = shop.order("epay")
    shop.set_epay(rate="1", enabled=False)
    assert shop.notify(epay.pay(order.link)).text == "success"
    assert shop.balance() == "10"


@pytest.mark.parametrize("path", ["/pay/epay/notify", "/pay/stripe/webhook"])
def test_a_large_callback_is_refused_unread(shop, path):
    body = io.BytesIO(b"a" * 2**21)
    declared = shop.client.post(path, input_stream=body)
    assert (declared.status_code, declared.text, body.tell()) == (413, "fail", 0)
    chunked = {"wsgi.input_terminated": True, "HTTP_TRANSFER_ENCODING": "chunked"}
    assert shop.client.post(path, input_stream=body, environ_overrides=chunked).status_code == 413
    assert 0 < body.tell() < 2**19


def test_a_refund_made_at_epay_is_recorded_by_the_operator(shop, epay):
    order = shop.order("epay")
    assert "not paid" in shop.gateway.invoke("order", "refund", order.id).output
    notice = epay.pay(order.link)
    shop.notify(notice)
    shop.gateway.run("order", "refund", order.id, "$4")
    assert shop.balance() == "6"
    assert "$6 of this order is left" in shop.gateway.invoke("order", "refund", order.id, "7").output
    order_service.refund(SCRIPT, order.id)
    assert (shop.notify(notice).text, shop.balance(), shop.shown(order)["reversed"]) == ("success", "0", "10")
