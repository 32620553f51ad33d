"""The routes for scripts."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.parse import quote

import pytest
import requests

from gateway import web
from gateway.accounts import audit, login
from tests.support import CHAT, FORMATS, ROOT, Route, Turn, Usage

from .kit import Account

SECRET = "vendor-key-that-is-never-shown"


class Admin:
    """In this process. `admin(200, "GET /users")` checks the status and gives the body."""

    def __init__(self, gateway):
        self.token = gateway.run("admin", "token")
        self.app = web.create_app(gateway.open(), timed_jobs=False)

    def send(self, call, body=None, **options):
        method, path = call.split()
        options.setdefault("headers", {"Authorization": f"Bearer {self.token}"})
        return self.app.test_client().open(f"/admin{path}", method=method, json=body, **options)

    def __call__(self, status, call, body=None):
        response = self.send(call, body)
        assert response.status_code == status, response.text
        return response.json["error"]["message"] if status >= 400 else response.json

    def calls(self):
        return [
            f"{method} {rule.rule.removeprefix('/admin')}"
            for rule in self.app.url_map.iter_rules()
            if rule.rule.startswith("/admin")
            for method in sorted(rule.methods - {"HEAD", "OPTIONS"})
        ]


@pytest.fixture
def admin(cli, vendor):
    cli.settings["GATEWAY_CATALOG_URL"] = vendor.url(CHAT)  # so that no failure here can reach the real catalog
    return Admin(cli)


@pytest.fixture
def stocked(admin, vendor):
    """With a provider, a model and a user named x, and a key whose id is 1."""
    admin(201, "POST /providers", {"name": "x", "base_url": vendor.url(CHAT), "keys": [SECRET]})
    admin(201, "POST /models", {"name": "x", "provider": "x"})
    admin(201, "POST /users", {"name": "x", "credit": "5"})
    return admin


def test_every_route_needs_the_current_token_in_a_header(cli, admin):
    key, old, admin.token = Account().key, admin.token, cli.run("admin", "token")
    for call in admin.calls():
        call = re.sub("<.*?>", "1", call)
        for headers in ({}, {"Authorization": f"Bearer {key}"}, {"x-api-key": old}):
            assert admin.send(call, headers=headers).status_code == 401, call
        assert admin.send(f"{call}?key={admin.token}", headers={}).status_code == 401
    assert admin.send("GET /users").headers["Cache-Control"] == "no-store"
    assert admin.app.test_client().get("/v1/account", headers={"x-api-key": admin.token}).status_code == 401


def test_the_manual_lists_exactly_the_routes_that_exist(admin):
    rows = re.findall(r"^\| `([A-Z, ]+) /admin(\S+)`", (ROOT / "docs/admin-api.md").read_text(), re.MULTILINE)
    documented = {
        f"{method} {re.sub('NAME|ID', '*', path)}" for methods, path in rows for method in methods.split(", ")
    }
    assert documented == {re.sub("<.*?>", "*", call) for call in admin.calls()}


def test_a_script_sets_up_a_customer_and_reads_the_bill_through_two_servers(gateway, twin, vendor):
    headers = {"Authorization": f"Bearer {gateway.run('admin', 'token')}"}

    def call(method, path, body=None, server=gateway):
        response = requests.request(method, f"{server.url}/admin{path}", json=body, headers=headers, timeout=60)
        assert response.ok, response.text
        return response.json()

    name = "by/a script"
    call("POST", "/providers", {"name": name, "base_url": vendor.url(CHAT), "format": CHAT, "keys": [SECRET]})
    assert "has no price" in call("POST", "/models", {"name": name, "provider": name})["warnings"][0]
    assert call("PATCH", f"/models/{name}/", {"prices": {"input": 2, "output": "$10"}})["warnings"] == []
    assert [row["ok"] for row in call("POST", f"/providers/{name}/test")["data"]] == [True]
    call("POST", "/users", {"name": name})
    top_up = {"user": name, "amount": "20", "reference": "invoice 1"}
    with ThreadPoolExecutor(10) as pool:
        results = list(pool.map(lambda server: call("POST", "/credit", top_up, server), [gateway, twin] * 10))
    assert ([row["posted"] for row in results].count(True), {row["balance"] for row in results}) == (1, {"20"})

    key = call("POST", "/keys", {"user": name, "limits": {"daily_spend": 15}})
    route = Route(twin, name, name, name, key["key"])
    vendor.always(Turn("Hi", usage=Usage(10**6, 10**5)))
    request_id = route.post(CHAT).headers["X-Request-Id"]
    assert call("GET", f"/users/{quote(name, safe='')}") == gateway.json("user", "show", name)
    assert route.balance() == 17
    assert [(row["model"], row["cost"]) for row in call("GET", f"/usage?by=model&user={name}")["data"]] == [(name, "3")]
    assert [row["id"] for row in call("GET", f"/requests?key_id={key['id']}&outcome=ok")["data"]] == [request_id]
    assert [line["amount"] for line in call("GET", f"/requests/{request_id}")["bill"]] == ["2", "1"]
    assert [row["amount"] for row in call("GET", f"/ledger?user={name}")["data"]] == ["-3", "20"]
    assert call("GET", "/ledger/verify")["ok"]
    call("DELETE", f"/keys/{key['id']}")
    assert route.post(CHAT).status_code == 401


def test_credit_takes_only_a_sound_amount_and_a_reference_only_once(stocked):
    for amount in (-5, "-5", "NaN", 2**63, 1e30, 0, True, [], None, 1e-10):
        assert "amount" in stocked(400, "POST /credit", {"user": "x", "amount": amount})
    assert stocked(201, "POST /credit", {"user": "X ", "amount": 0.1, "reference": 7})["balance"] == "5.1"
    assert not stocked(200, "POST /credit", {"user": "x", "amount": "$0.10", "reference": "7"})["posted"]
    assert "already used" in stocked(400, "POST /debit", {"user": "x", "amount": 0.1, "reference": 7})
    assert "more than the balance" in stocked(400, "POST /debit", {"user": "x", "amount": 6})
    assert stocked(201, "POST /debit", {"user": "x", "amount": "5.1"})["balance"] == "0"
    assert [event.action for event in audit.newest(3)] == ["credit remove", "credit add", "user add"]


def test_settings_are_taken_in_the_shape_in_which_they_are_shown_and_null_clears_one(stocked):
    prices = {
        "input": "3",
        "output": "15",
        "long_context": [{"above": 200_000, "input": "6", "output": "22.5"}],
        "service_tiers": {"priority": "2"},
        "upstream_cost": {"input": "1", "output": "4"},
    }
    flags = {"context_window": 9000, "efforts": ["low", "high"]}
    (target,) = stocked(200, "PATCH /models/x", {"prices": prices, "flags": flags})["targets"]
    assert (target["prices"], target["flags"]) == (prices, flags)
    cleared = {"prices": dict.fromkeys(prices.keys() - {"input"}), "flags": {"efforts": None}, "context_window": None}
    (target,) = stocked(200, "PATCH /models/x", cleared)["targets"]
    assert (target["prices"], target["flags"]) == ({"input": "3"}, {})

    limits = {"requests_per_minute": 60, "total_spend": "2.5", "models": ["a", "b*"], "expires": "2030-01-01T12:00:00Z"}
    for path in ("/users/x", "/keys/1"):
        assert stocked(200, f"PATCH {path}", {"limits": limits})["limits"] == limits
        assert stocked(200, f"PATCH {path}", {"limits": dict.fromkeys(limits)})["limits"] == {}


def test_every_change_is_audited_and_no_secret_is_shown_or_recorded(stocked, vendor):
    private = {"headers": {"X-Secret": SECRET}, "proxy": vendor.url(CHAT).replace("//", f"//me:{SECRET}@")}
    changes = (
        (200, "PATCH /providers/x", {"idle_timeout": 30, **private}, "provider set"),
        (200, "POST /providers/x/keys", {"keys": f"{SECRET}2\r\n{SECRET}3"}, "provider key add"),
        (200, "PATCH /providers/x/keys/2", {"enabled": False}, "provider key set"),
        (200, "DELETE /providers/x/keys/3", None, "provider key remove"),
        (200, "DELETE /providers/x/catalog-pin", None, "catalog unpin"),
        (201, "POST /models/x/targets", {"provider": "x", "upstream_model": "y"}, "model target add"),
        (200, "PATCH /models/x/targets/2", {"prices": {"input": 7}}, "model target set"),
        (200, "DELETE /models/x/targets/1", None, "model target remove"),
        (200, "POST /aliases", {"name": "nick", "alias_of": "x"}, "model alias"),
        (200, "DELETE /models/nick", None, "model remove"),
        (200, "PATCH /keys/1", {"enabled": False}, "key set"),
        (200, "PATCH /users/owner", {"rename": "boss", "limits": {"daily_spend": 9}}, "user set"),
        (200, "DELETE /users/boss", None, "user remove"),
        (200, "DELETE /providers/x/refused-hints", None, "provider hint clear"),
    )
    said = [stocked(status, call, body) for status, call, body, _ in changes]
    events = audit.newest(len(changes))[::-1]
    assert [(event.actor, event.action) for event in events] == [("admin API", change[3]) for change in changes]
    assert (events[6].detail, events[11].detail) == ("target_id=2; input_price=7", "rename=boss; daily_spend=9")
    (provider,), (model,) = stocked(200, "GET /providers")["data"], stocked(200, "GET /models")["data"]
    assert [key["state"] for key in provider["keys"]] == ["ready", "disabled"]
    assert [target["upstream_model"] for target in model["targets"]] == ["y"]
    assert SECRET not in str([said, provider, [event.detail for event in audit.newest(99)]])
    assert "still serves x" in stocked(400, "DELETE /providers/x")
    stocked(200, "DELETE /models/x"), stocked(200, "DELETE /providers/x"), stocked(404, "GET /providers/x")


def test_settings_groups_orders_and_codes_are_shown_as_their_commands_show_them(cli, stocked, vendor):
    epay = {"url": vendor.origin, "merchant": 1001, "key": SECRET, "rate": 7.2, "maximum": "1,000"}
    assert stocked(200, "PATCH /payments/epay", epay) == cli.json("payment", "show", "epay")
    assert (
        stocked(201, "POST /groups", {"name": "a/b"}).items() >= {"name": "a/b", "multiplier": "1", "users": 0}.items()
    )
    assert stocked(200, "PATCH /groups/a/b", {"rename": "c"})["name"] == "c"
    order = stocked(201, "POST /orders", {"user": "x", "amount": 10, "via": "epay"})
    assert (order["price"], order["state"]) == ("72.00", "open")
    assert stocked(200, f"POST /orders/{order['id']}/mark-paid") == cli.json("order", "show", order["id"])
    assert "amount" in stocked(400, f"POST /orders/{order['id']}/refund", {"amount": None})
    first, _ = stocked(201, "POST /codes", {"amount": 2, "count": 2})["codes"]
    assert stocked(200, "POST /codes/redeem", {"user": "x", "code": first}) == {"amount": "2"}
    assert stocked(200, "GET /codes?limit=1&offset=1")["data"] == [stocked(200, "GET /codes/1")]
    assert stocked(200, "GET /users/x")["balance"] == "17"
    for noun in ("payment", "group", "order", "code"):
        assert stocked(200, f"GET /{noun}s")["data"] == cli.json(noun, "list")
    assert stocked(200, "GET /alerts") is None
    assert stocked(200, "PATCH /alerts", {"url": f"{vendor.origin}/{SECRET}"}) == cli.json("alert", "show")
    assert stocked(200, "PUT /markup", {"markup": "12.5%"}) == cli.json("price", "markup") == {"markup": "12.5"}
    site = {"site_name": "Acme", "notice": "Hello", "sign_up": "invitation"}
    site |= {"public_prices": True, "time_zone": "Asia/Kolkata", "currency": "INR", "currency_rate": "83.5"}
    assert stocked(200, "PATCH /settings", site) == site == cli.json("site", "show")
    assert SECRET not in str(
        [stocked(200, "GET /payments"), stocked(200, "GET /alerts"), cli.sql("SELECT * FROM audit_events")]
    )


def test_a_script_can_make_an_administrator_with_a_password(admin):
    assert admin(201, "POST /users", {"name": "ann", "is_admin": True, "password": "first words"})["is_admin"]
    assert login.sign_in("ann", "first words", "").is_admin
    admin(200, "PUT /users/ann/password", {"password": "second words"})
    admin(200, "PATCH /users/ann", {"is_admin": False})
    assert not login.sign_in("ann", "second words", "").is_admin


@pytest.mark.parametrize(("typed", "count"), [("1.5m", 1_500_000), ("128K", 128_000), ("1,000", 1000)])
def test_a_count_is_read_alike_for_a_limit_and_a_context_window(cli, stocked, typed, count):
    cli.run("model", "set", "x", "--context-window", typed)
    assert stocked(200, "GET /models/x")["targets"][0]["flags"] == {"context_window": count}
    assert stocked(200, "PATCH /models/x", {"output_limit": typed})["targets"][0]["flags"]["output_limit"] == count
    assert stocked(200, "PATCH /users/x", {"limits": {"tokens_per_minute": typed}})["limits"] == {
        "tokens_per_minute": count
    }


def test_lists_are_paged(admin):
    for name in ("a/", "a", "b"):
        admin(201, "POST /users", {"name": name})
    first = admin(200, "GET /users?limit=3")
    rest = admin(200, f"GET /users/?limit=3&after={first['data'][-1]['id']}&search=")
    assert [row["name"] for row in first["data"] + rest["data"]] == ["owner", "a/", "a", "b"]
    assert (first["has_more"], rest["has_more"]) == (True, False)
    assert [admin(200, f"GET /users/{path}")["name"] for path in ("a%2F", "a/")] == ["a/", "a"]


def test_a_mistake_is_refused_with_its_cause(stocked):
    for status, call, body, cause in (
        (400, "POST /users", {"name": "y", "credits": 5}, "credits: is not known here"),
        (400, "POST /users", {}, "name: is required"),
        (400, "POST /users", [], "JSON object"),
        (400, "POST /users", {"name": "y", "unlimited": "no"}, "true or false"),
        (400, "POST /users", {"name": "y" * 2**20}, "1 MB"),
        (400, "PATCH /users/x", {"limits": {"daily": 5}}, "name of a limit"),
        (400, "PATCH /users/x", {"limits": {"models": []}}, "must list a model"),
        (400, "PATCH /providers/x", {"keys": []}, "needs a key"),
        (400, "GET /usage?usr=x", None, "usr: is not known here"),
        (400, "GET /requests?limit=0", None, "from 1 to 1,000"),
        (404, "GET /keys?user=nobody", None, "no user named"),
        (404, "GET /keys/99", None, "no such key"),
        (404, "GET /models/a%00", None, "that name"),
        (405, "PUT /users/x", None, "no route"),
    ):
        assert cause in stocked(status, call, body)


def test_no_value_in_any_field_gets_a_server_error(stocked):
    chance = random.Random(1)
    values = [None, True, -1, 0, 1.5, 2**70, 1e300, "", " ", "x", "\0", "\ud83d", "nan", "*", [], [1], ["x"], [{}], {}]
    inner = ["input", "long_context", "service_tiers", "upstream_cost", "models", "expires", "efforts", CHAT, "\0"]
    needed = {"name": "new", "user": "x", "provider": "x", "keys": ["k"], "amount": 1, "alias_of": "x", "enabled": True}
    tried = 0
    for call in stocked.calls():
        if call.startswith("DELETE") or call.endswith(("/test", "/refresh")):
            continue
        call = re.sub("<.*?>", "1", call.replace("<path:name>", "x"))

        def send(fields, call=call):
            if call.startswith("GET"):
                return stocked.send(
                    call, query_string={name: ascii(value).strip("'") for name, value in fields.items()}
                )
            return stocked.send(call, fields)

        taken = re.search(r"takes (.*)\.", send({"?": 1, **needed, "entry": "x"}).text)
        names = taken[1].split(", ") if taken else []
        for name in names:
            nested = name in ("prices", "limits", "flags", "urls", "headers")
            for value in chance.sample(values, 5) + [{key: chance.choice(values)} for key in inner if nested]:
                fields = {key: given for key, given in needed.items() if key in names} | {name: value}
                tried += 1
                fields |= {"name": f"new{tried}"} if name != "name" and "name" in names else {}
                assert send(fields).status_code < 500, (call, fields)
    assert tried > 500


def test_a_key_learns_its_balance_and_its_own_usage(gateway, vendor):
    route = gateway.route(vendor, CHAT, model=["--upstream-cost", "input=1 output=1"])
    second = gateway.run("key", "add", route.user, "--name", "laptop", "--daily-spend", "50")
    vendor.always(Turn("Hi", usage=Usage(10**6, 0)))
    for format in FORMATS[:2]:
        Route(gateway, route.provider, route.model, route.user, second).post(format)
    route.post(CHAT)

    def ask(query="", **options):
        return requests.get(f"{gateway.url}/v1/account{query}", timeout=60, **options)

    reply = ask(headers={"Authorization": f"Bearer {second}"})
    account = reply.json()
    assert (account["user"], account["balance"], account["held"]) == (route.user, "91", "0")
    assert (account["spent"]["total"], account["key"]["spent"]["total"]) == ("9", "6")
    assert account["key"]["limits"] == {"daily_spend": "50"}
    assert [(row["model"], row["requests"], row["cost"]) for row in account["usage"]] == [(route.model, 2, "6")]
    assert "upstream" not in reply.text and second not in reply.text
    assert sum(Decimal(row["cost"]) for row in ask(f"?key={route.key}&by=day").json()["usage"]) == 3
    assert ask(f"?key={route.key}&until=2020-01-01").json()["usage"] == []
    assert [ask(query).status_code for query in ("", f"?key={second}&since=soon")] == [401, 400]
