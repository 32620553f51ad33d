"""Plans as customers' clients and operators' scripts meet them, through gunicorn."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import pytest
import requests

from tests.billing.kit import OUTPUT_ONLY, crowd, limited, refusal
from tests.support import CHAT, FORMATS, RESPONSES, Turn, Usage, postgres, wait_until


def subscribe(gateway, vendor, *options, credit="0"):
    route = gateway.route(vendor, CHAT, credit=credit, prices=OUTPUT_ONLY)
    gateway.run(
        "plan", "add", route.user, "--price=20", "--days=30", "--allowance=5h=10", "--allowance=7d=40", *options
    )
    gateway.run("plan", "grant", route.user, route.user)
    vendor.always(lambda request: Turn("Hi", usage=Usage(0, 5000)))
    return route


def account(route):
    return requests.get(route.gateway.url + "/v1/account", headers={"x-api-key": route.key}, timeout=30).json()


def test_a_spent_allowance_stops_each_client_and_names_its_reset(gateway, vendor):
    route = subscribe(gateway, vendor, credit="3")
    gateway.run("plan", "overflow", route.user, "off")
    first = route.post(RESPONSES, limited(RESPONSES, 5000)).headers
    bars = [
        first[f"x-codex-{bar}-{what}"]
        for bar in ("primary", "secondary")
        for what in ("used-percent", "window-minutes")
    ]
    assert (bars, "x-codex-credits-balance" in first) == (["50", "300", "12", "10080"], False)
    assert route.post(CHAT, limited(CHAT, 5000)).ok
    short, week = account(route)["plans"][0]["windows"]
    assert (short["left"], week["left"], route.balance()) == ("0", "30", 3)
    for format in FORMATS:
        assert f"5h allowance of the plan {route.user}" in (told := refusal(format, route.post(format), 402))
        assert short["resets_at"] in told
    to_codex = route.post(RESPONSES, headers={"originator": "codex_exec"})
    assert (to_codex.status_code, to_codex.json()["error"]["type"]) == (429, "usage_limit_reached")
    assert abs(to_codex.json()["error"]["resets_at"] - int(first["x-codex-primary-reset-at"])) <= 2
    gateway.run("plan", "overflow", route.user, "on")
    vendor.always(lambda request: Turn("Hi", usage=Usage(0, 1000)))
    assert route.post(RESPONSES, limited(RESPONSES, 1000)).headers["x-codex-credits-balance"] == "2"


def test_codex_is_told_of_no_reset_that_will_not_come(gateway, vendor):
    route = subscribe(gateway, vendor, "--days=0.25")
    first = route.post(RESPONSES, limited(RESPONSES, 5000)).headers
    assert (first["x-codex-primary-used-percent"], "x-codex-primary-reset-at" in first) == ("50", False)
    assert route.post(CHAT, limited(CHAT, 5000)).ok
    error = route.post(RESPONSES, headers={"originator": "codex_exec"}).json()["error"]
    assert (error["type"], "resets_at" in error) == ("usage_limit_reached", False)


def test_a_plan_pays_for_the_model_that_a_listed_alias_leads_to(gateway, vendor):
    name = f"nick{time.time_ns()}"
    route = subscribe(gateway, vendor, f"--models={name.upper()},{name}-*", credit="5")
    dear = gateway.route(vendor, CHAT, prices=OUTPUT_ONLY)
    for alias, model in ((f"old-{name}", route.model), (name, f"old-{name}"), (f"{name}-dear", dear.model)):
        gateway.run("model", "alias", alias, model)
    for model, balance in ((name, 5), (route.model, 5), (f"{name}-dear", 0)):
        assert (replace(route, model=model).post(CHAT, limited(CHAT, 5000)).ok, route.balance()) == (True, balance)


def test_a_large_request_is_served_on_a_plan_with_no_balance(gateway, vendor):
    route = subscribe(gateway, vendor)
    body = {"messages": [{"role": "user", "content": "word " * 100_000}], "max_tokens": 5000}
    assert [route.post(CHAT, body).status_code for _ in range(3)] == [200, 200, 402]
    gateway.run("plan", "overflow", route.user, "off")
    assert "let your balance pay" in refusal(CHAT, route.post(CHAT, body), 402)


def test_parallel_requests_on_two_servers_do_not_spend_an_allowance_twice(gateway, twin, vendor):
    route = subscribe(gateway, vendor, credit="2")
    replies = crowd(route, twin, vendor, 30, answer=lambda request: {"usage": Usage(0, 1000)})
    assert sum(reply.ok for _, reply in replies) == 12
    assert (account(route)["plans"][0]["used"], route.balance()) == ("10", 0)
    gateway.run("ledger", "verify")


def test_a_plans_group_prices_its_holder_while_it_runs(gateway, vendor):
    group = f"half{time.time_ns()}"
    gateway.run("group", "add", group, "--multiplier=0.5")
    route = subscribe(gateway, vendor, f"--group={group}", credit="10")
    assert route.post(CHAT, limited(CHAT, 5000)).headers["X-Gateway-Cost"] == "2.5"
    assert account(route)["multiplier"] == "0.5"
    assert "A plan puts its holders" in gateway.refusal("group", "remove", group)
    gateway.run("plan", "revoke", account(route)["plans"][0]["id"])
    assert route.post(CHAT, limited(CHAT, 5000)).headers["X-Gateway-Cost"] == "5"
    assert (route.balance(), account(route)["plans"]) == (5, [])


def test_scripts_can_do_all_that_the_commands_do(gateway):
    user, token = gateway.customer("30")[0], {"x-api-key": gateway.run("admin", "token")}

    def call(status, method, path, **body):
        reply = requests.request(method, f"{gateway.url}/admin/{path}", json=body or None, headers=token, timeout=30)
        assert reply.status_code == status, reply.text
        return reply.json()

    made = call(
        201, "POST", "plans", name=user, price=20, days="30", allowances={"5h": 10, "1w": "99.5"}, models=["a*"]
    )
    assert (made["allowances"], made["models"]) == ({"5h": "10", "7d": "99.5"}, ["a*"])
    call(400, "PATCH", f"plans/{user}", allowances={"soon": 1})
    assert call(200, "PATCH", f"plans/{user}", models=None, price="25")["models"] is None
    bought = call(201, "POST", "subscriptions", user=user, plan=user, paid=True, reference=7)
    assert call(201, "POST", "subscriptions", user=user, plan=user, start="after")["starts_at"] == bought["ends_at"]
    assert call(200, "POST", "plan-overflow", user=user, overflow=False) == {"user": user, "overflow": False}
    call(200, "POST", f"subscriptions/{bought['id']}/reset")
    assert call(200, "POST", f"subscriptions/{bought['id']}/refund", amount=5)["refunded"] == "5"
    assert call(200, "POST", f"subscriptions/{bought['id']}/revoke")["state"] == "revoked"
    assert [row["state"] for row in call(200, "GET", f"subscriptions?user={user}")["data"]] == ["running", "revoked"]
    assert [row["income"] for row in call(200, "GET", "plan-sales")["data"] if row["plan"] == user] == ["20"]
    call(200, "DELETE", f"plans/{user}")
    call(404, "GET", f"plans/{user}")


@pytest.mark.heavy
def test_two_machines_that_are_killed_never_spend_an_allowance_twice(start_gateway, vendor, tmp_path):
    shared = {
        "GATEWAY_DATABASE_URL": postgres.shared().url(tmp_path),
        "GATEWAY_SECRET_KEY": "one-secret-for-both-machines",
    }
    pair = [start_gateway(**shared, GATEWAY_HOLD_SECONDS=3) for _ in range(2)]
    route = subscribe(pair[0], vendor, credit="1")
    vendor.always(lambda request: Turn("Hi", usage=Usage(0, 20)))

    def spend(machine):
        answered = 0
        while True:
            try:
                status = replace(route, gateway=machine).post(CHAT, {"max_tokens": 20}).status_code
            except requests.RequestException:
                time.sleep(0.1)
                continue
            if status == 402:
                return answered
            answered += status == 200

    with ThreadPoolExecutor(12) as pool:
        clients = [pool.submit(spend, machine) for machine in pair * 6]
        for kills, machine in enumerate(pair * 2, 1):
            wait_until(lambda: len(vendor.requests) >= kills * 100, 120)  # noqa: B023
            machine.kill()
            machine.start()
    assert 500 <= sum(client.result() for client in clients) <= 550
    assert (Decimal(account(route)["plans"][0]["used"]), route.balance()) == (10, 0)
    pair[1].run("ledger", "verify")
