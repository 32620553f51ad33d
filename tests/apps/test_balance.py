"""What chat apps and SDKs are told of a key's money and rate limits."""

import pytest
import requests

from tests.support import CHAT, FORMATS, Turn, Usage

USED = Usage(input=100_000, output=10_000)  # $0.45


def ask(gateway, key, path):
    return requests.get(gateway.url + path, headers={"Authorization": f"Bearer {key}"})


@pytest.fixture
def spender(gateway, vendor):
    route = gateway.route(vendor, CHAT, credit="10")
    gateway.run("key", "set", route.key, "--name", "phone")
    vendor.reply(Turn("Hi.", usage=USED))
    assert route.post(CHAT).ok
    return route


def test_every_shape_gives_the_same_balance(gateway, spender):
    def get(path):
        return ask(gateway, spender.key, path).json()

    for prefix in ("", "/v1", "/v1/v1"):
        assert get(f"{prefix}/dashboard/billing/subscription") == {
            "object": "billing_subscription",
            "has_payment_method": True,
            **dict.fromkeys(("soft_limit_usd", "hard_limit_usd", "system_hard_limit_usd"), 10),
            "access_until": 0,
        }
        assert get(f"{prefix}/dashboard/billing/usage?end_date=2020-01-01") == {"object": "list", "total_usage": 45}
        info = {"currency": "USD", "total_balance": "9.55", "granted_balance": "0.00", "topped_up_balance": "9.55"}
        assert get(f"{prefix}/user/balance") == {"is_available": True, "balance_infos": [info]}
    assert get("/api/v1/credits") == get("/v1/credits") == {"data": {"total_credits": 10, "total_usage": 0.45}}
    assert get("/api/usage/token/")["data"] == {
        "object": "token_usage",
        "name": "phone",
        "total_granted": 5_000_000,
        "total_used": 225_000,
        "total_available": 4_775_000,
        "unlimited_quota": False,
        "model_limits": {},
        "model_limits_enabled": False,
        "expires_at": 0,
    }
    key = get("/api/v1/key")["data"]
    assert [key[name] for name in ("label", "limit", "limit_remaining", "limit_reset")] == ["phone", None, None, None]
    assert [key[f"usage{period}"] for period in ("", "_daily", "_weekly", "_monthly")] == [0.45] * 4


def test_a_spend_limit_below_the_balance_is_what_is_left(gateway, spender):
    gateway.run("key", "set", spender.key, "--monthly-spend", "2", "--total-spend", "5", "--models", spender.model)
    key = ask(gateway, spender.key, "/api/v1/key").json()["data"]
    assert (key["limit"], key["limit_remaining"], key["limit_reset"]) == (2, 1.55, "monthly")
    assert ask(gateway, spender.key, "/dashboard/billing/subscription").json()["hard_limit_usd"] == 2
    assert ask(gateway, spender.key, "/api/usage/token").json()["data"]["model_limits"] == {spender.model: True}


def test_a_key_does_not_learn_what_another_has_spent(gateway, spender):
    other = gateway.run("key", "add", spender.user)
    assert ask(gateway, other, "/api/v1/credits").json() == {"data": {"total_credits": 9.55, "total_usage": 0}}


def test_unlimited_and_empty_accounts_say_so(gateway):
    (_, unlimited), (_, empty) = gateway.customer(None), gateway.customer("0")
    assert ask(gateway, unlimited, "/dashboard/billing/subscription").json()["hard_limit_usd"] == 100_000_000
    assert ask(gateway, unlimited, "/api/usage/token/").json()["data"]["unlimited_quota"] is True
    assert [ask(gateway, key, "/user/balance").json()["is_available"] for key in (unlimited, empty)] == [True, False]


def test_an_expired_key_can_ask_only_when_it_expired_and_a_disabled_one_nothing(gateway):
    _, key = gateway.customer()
    gateway.run("key", "set", key, "--expires", "2020-01-01T00:00")
    assert ask(gateway, key, "/api/usage/token/").json()["data"]["expires_at"] == 1_577_836_800
    assert ask(gateway, key, "/user/balance").status_code == 401
    gateway.run("key", "set", key, "--disable")
    assert [ask(gateway, given, "/api/usage/token/").status_code for given in (key, "wrong")] == [401, 401]


def rates(reply):
    return {name[12:]: value for name, value in reply.headers.items() if name.lower().startswith("x-ratelimit-")}


@pytest.mark.parametrize("format", FORMATS)
def test_rate_headers_count_down_the_tighter_of_the_keys_and_the_accounts_limits(gateway, vendor, format):
    route = gateway.route(vendor, CHAT)
    gateway.run("user", "set", route.user, "--rpm", "2", "--tpm", "9000")
    gateway.run("key", "set", route.key, "--rpm", "50", "--tpm", "5000")
    vendor.reply(Turn("Hi.", usage=Usage(input=100, output=20)), Turn("Hi."))
    replies = [route.post(format), route.post(format, stream=True), route.post(format)]
    counted = [(reply.status_code, rates(reply)["remaining-requests"]) for reply in replies]
    assert counted == [(200, "1"), (200, "0"), (429, "0")]
    first = rates(replies[0])
    assert (first["limit-requests"], first["limit-tokens"], first["remaining-tokens"]) == ("2", "5000", "4880")
    assert 0 < int(first["reset-requests"].removesuffix("s")) <= 60


def test_a_caller_with_no_rate_limit_gets_no_rate_headers(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    gateway.run("key", "set", route.key, "--daily-spend", "5")
    assert rates(route.post(CHAT)) == {}
