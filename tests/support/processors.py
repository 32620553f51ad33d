"""Local stand-ins for EPay, Stripe and an operator's webhook. Each is a context manager on a loopback port.

    with Epay() as epay:
        epay.set_up(gateway)                      `payment set epay`, at 7.2 yuan; further options may follow
        link = gateway.run("order", "add", user, "10", "--via", "epay")
        assert epay.notify(epay.pay(link)).text == "success"      without `notify`, the notice is lost

    with Stripe() as stripe:
        stripe.set_up(gateway)
        session = stripe.pay(link)
        stripe.send(gateway.url + "/pay/stripe/webhook", stripe.event("checkout.session.completed", session))

In a browser, either link shows a page with a "Pay" button, which pays, notifies and returns to the gateway.
Signatures are made here without the gateway's code.
"""

import hashlib
import hmac
import itertools
import json
import threading
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import requests
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.utils import redirect

_PAY_PAGE = '<!doctype html><title>Pay</title><form method="post"><button>Pay</button></form>'
_numbers = itertools.count(1)


def _json(value, status=200):
    return Response(json.dumps(value), status, mimetype="application/json")


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class _Server:
    """`requests` is all that it was sent. While `broken` is a Response, or a function of none, that answers."""

    def __init__(self):
        self.requests, self.broken = [], None
        self._server = make_server("127.0.0.1", 0, Request.application(self._serve), True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def _serve(self, request):
        request.get_data()
        self.requests.append(request)
        if self.broken is None:
            return self.answer(request)
        return self.broken if isinstance(self.broken, Response) else self.broken()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Webhook(_Server):
    def answer(self, request):
        return Response("ok")


class Epay(_Server):
    """Behaves as the common PHP server does. `records` holds what a query answers, by order id."""

    merchant, key = "1001", "epay-key-0123456789"

    def __init__(self):
        self.records, self._submitted = {}, {}
        super().__init__()

    def set_up(self, gateway, *options):
        account = "--url", self.url + "/shop", "--merchant", self.merchant, "--key", self.key
        gateway.run("payment", "set", "epay", *account, "--rate", "7.2", *options)

    def signed(self, fields, key=None):
        fields = {name: value for name, value in fields.items() if name not in ("sign", "sign_type")}
        text = "&".join(f"{name}={fields[name]}" for name in sorted(fields) if fields[name] != "")
        digest = hashlib.md5((text + (self.key if key is None else key)).encode()).hexdigest()
        return {**fields, "sign": digest, "sign_type": "MD5"}

    def open(self, link):
        """The payer arrives but does not pay. Returns the notice that a payment would bring."""
        fields = dict(parse_qsl(urlsplit(link).query))
        assert link.startswith(self.url + "/shop/submit.php?") and fields == self.signed(fields)
        notice = {name: fields[name] for name in ("pid", "out_trade_no", "type", "name", "money")}
        notice["trade_no"] = f"2026122500{next(_numbers)}"
        self._submitted[fields["out_trade_no"]] = fields
        self.records[fields["out_trade_no"]] = {"code": 1, **notice, "status": 0}
        through_float = notice["money"].rstrip("0").rstrip(".")
        return self.signed({**notice, "money": through_float, "trade_status": "TRADE_SUCCESS"})

    def pay(self, link):
        """Returns the notice, unsent."""
        notice = self.open(link)
        self.records[notice["out_trade_no"]]["status"] = 1
        return notice

    def notify(self, notice):
        """Sends it to the order's notify_url."""
        url = self._submitted[notice["out_trade_no"]]["notify_url"]
        return requests.get(url, params=notice, timeout=60, allow_redirects=False)

    def answer(self, request):
        if request.path == "/shop/api.php":
            if (request.args["act"], request.args["pid"], request.args["key"]) != ("order", self.merchant, self.key):
                return _json({"code": -3, "msg": "商户密钥错误"})
            return _json(self.records.get(request.args["out_trade_no"], {"code": -1, "msg": "订单号不存在"}))
        if request.path != "/shop/submit.php":
            return Response(status=404)
        if request.method == "GET":
            return Response(_PAY_PAGE, mimetype="text/html")
        notice = self.pay(f"{self.url}{request.path}?{request.query_string.decode()}")
        self.notify(notice)
        return redirect(f"{request.args['return_url']}?{urlencode(notice)}", 303)


class Stripe(_Server):
    """`sessions` is by id. `charges` and `disputes` are what their list routes choose from."""

    key, webhook_secret = "sk_test_0123456789", "whsec_0123456789"

    def __init__(self):
        self.sessions, self.charges, self.disputes, self.webhook_url = {}, [], [], None
        super().__init__()

    def set_up(self, gateway, *options):
        account = "--key", self.key, "--webhook-secret", self.webhook_secret, "--api-base", self.url
        gateway.run("payment", "set", "stripe", *account, *options)
        self.webhook_url = gateway.json("payment", "show", "stripe")["callback_url"]

    def session(self, link):
        return self.sessions[link.rpartition("/")[2]]

    def pay(self, link):
        """Returns the paid session. No event is sent."""
        session = self.session(link)
        session.update(status="complete", payment_status="paid", payment_intent=session["id"].replace("cs_", "pi_"))
        return dict(session)

    def event(self, kind, subject, created=None):
        event = {"id": f"evt_{next(_numbers)}", "object": "event", "type": kind, "livemode": False}
        return json.dumps({**event, "created": created or int(time.time()), "data": {"object": subject}}).encode()

    def headers(self, body, secret=None, age=0):
        moment, secret = int(time.time()) - age, self.webhook_secret if secret is None else secret
        digest = hmac.new(secret.encode(), b"%d.%s" % (moment, body), "sha256").hexdigest()
        return {"Stripe-Signature": f"t={moment},v1={digest}", "Content-Type": "application/json"}

    def send(self, url, body):
        return requests.post(url, body, headers=self.headers(body), timeout=60)

    def answer(self, request):
        name = request.path.rpartition("/")[2]
        if request.path.startswith("/c/"):
            if request.method == "GET":
                return Response(_PAY_PAGE, mimetype="text/html")
            session = self.pay(request.path)
            self.send(self.webhook_url, self.event("checkout.session.completed", session))
            return redirect(session["success_url"], 303)
        if (given := request.headers.get("Authorization", "")) != f"Bearer {self.key}":
            return _json({"error": {"type": "invalid_request_error", "message": f"Invalid API Key: {given}"}}, 401)
        if (request.method, request.path) == ("POST", "/v1/checkout/sessions"):
            return _json(self._create(request.form))
        if name in ("charges", "disputes"):
            found = [one for one in getattr(self, name) if one["payment_intent"] == request.args["payment_intent"]]
            return _json({"object": "list", "data": found, "has_more": False})
        if name in self.sessions:
            return _json(self.sessions[name])
        return _json({"error": {"type": "invalid_request_error", "message": "No such object"}}, 404)

    def _create(self, form):
        name = f"cs_test_{next(_numbers)}"
        self.sessions[name] = {
            "id": name,
            "object": "checkout.session",
            "url": f"{self.url}/c/{name}",
            "success_url": form["success_url"],
            "client_reference_id": form["client_reference_id"],
            "amount_total": int(form["line_items[0][price_data][unit_amount]"]),
            "currency": form["line_items[0][price_data][currency]"],
            "livemode": False,
            "status": "open",
            "payment_status": "unpaid",
            "payment_intent": None,
        }
        return self.sessions[name]
