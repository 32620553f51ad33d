"""What a request holds, and who is refused."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from math import floor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway import customers
from gateway.billing import holds
from gateway.billing.limits import Budget
from gateway.billing.pricing.prices import Prices
from gateway.protocol.errors import GatewayError
from gateway.relay import settlement
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Raw, Turn, Usage, cost, wait_until

from .kit import OUTPUT_ONLY, Account, crowd, limited, refusal

per_token = st.integers(1, 100_000)  # nano-dollars


@settings(max_examples=300)
@given(
    balance=st.integers(-(10**6), 10**9),
    held=st.integers(0, 10**8),
    prompt=st.integers(1, 5000),
    asked=st.sampled_from([1, 100, 256, 4096, 8192, 128_000]),
    n=st.integers(1, 4),
    fresh=per_token,
    output=per_token,
)
def test_the_limit_follows_the_formula_and_the_hold_fits_the_free_credit(
    balance, held, prompt, asked, n, fresh, output
):
    prices = Prices(fresh * 10**6, 0, 0, 0, output * 10**6)
    who = {"request_id": "", "user_id": 1, "key_id": 1, "unlimited": False, "model": "m"}
    need = holds.HoldRequest(**who, prompt=prompt, asked=asked, choices=n, prices=prices)
    room, room_alone = (Fraction(balance - other - prompt * fresh, output * n) for other in (held, 0))
    if room < min(256, asked):
        with pytest.raises(GatewayError) as refused:
            holds.affordable_limit(need, [Budget(balance, held)])
        only_holds = room_alone >= min(256, asked)
        assert (refused.value.status, bool(refused.value.retry_after)) == ((429, True) if only_holds else (402, False))
    else:
        limit = holds.affordable_limit(need, [Budget(balance, held)])
        assert limit == floor(min(asked, room, max(room / 2, 16_384)))
        assert prompt * fresh + limit * output * n <= balance - held


@pytest.mark.parametrize(
    ("body", "model", "held"),
    [
        ({"max_tokens": 500}, [], "0.5"),
        ({"max_tokens": 500, "n": 3}, [], "1.5"),
        ({}, ["--output-limit", "2000"], "2"),
        ({}, [], "50"),
        ({"max_tokens": 128_000}, [], "50"),
    ],
)
def test_a_hold_covers_the_clients_limit_else_the_models_else_half_of_the_credit(gateway, vendor, body, model, held):
    route, may_end = gateway.route(vendor, CHAT, "plain", prices=OUTPUT_ONLY, model=model), threading.Event()
    vendor.reply(Turn("Hi", before=[may_end]))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(route.post, CHAT, body)
        wait_until(lambda: vendor.requests)
        during = route.balance(), route.held()
        may_end.set()
    assert (reply.result().status_code, during) == (200, (100, Decimal(held)))
    assert (route.balance(), route.held()) == (Decimal("99.98"), 0)


@pytest.mark.parametrize("upstream", FORMATS)
def test_a_lowered_limit_goes_upstream_and_is_told_to_the_client(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream, prices=OUTPUT_ONLY, credit="3")
    vendor.always(Turn("Hi", usage=Usage(10, 0)))
    for client in FORMATS:
        assert route.post(client, limited(client, 32_000)).headers["X-Gateway-Output-Limit"] == "3000"
        sent = vendor.last.json["generationConfig"] if upstream == GEMINI else vendor.last.json
        assert [value for name, value in sent.items() if name.startswith("max")] == [3000]
        assert "X-Gateway-Output-Limit" not in route.post(client, limited(client, 3000)).headers


def test_a_thinking_budget_is_lowered_with_the_limit_in_powers_of_two(gateway, vendor):
    route = gateway.route(vendor, MESSAGES, prices=OUTPUT_ONLY, credit="10")
    for _ in range(2):
        route.post(MESSAGES, {"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 31_999}})
    assert [sent.json["max_tokens"] for sent in vendor.requests] == [10_000, 9980]
    assert {sent.json["thinking"]["budget_tokens"] for sent in vendor.requests} in ({4096}, {8192})


@pytest.mark.parametrize("scope", ["balance", "user", "key"])
def test_parallel_requests_cannot_overdraw(gateway, twin, vendor, scope):
    route = gateway.route(vendor, CHAT, prices=OUTPUT_ONLY, credit="3.5" if scope == "balance" else "100")
    if scope != "balance":
        gateway.run(scope, "set", getattr(route, scope), "--total-spend", "3.5")
    opening = route.balance()
    replies = crowd(route, twin, vendor, 50, answer=lambda sent: {"usage": Usage(10, sent.json["max_tokens"])})
    assert sorted(sent.json["max_tokens"] for sent in vendor.requests) == [500, 1000, 1000, 1000]
    refused = [(format, reply) for format, reply in replies if not reply.ok]
    assert len(refused) == 46
    for format, reply in refused:
        assert "held by requests" in refusal(format, reply, 429) and reply.headers["Retry-After"]
    assert (opening - route.balance(), route.held()) == (Decimal("3.5"), 0)
    assert sum(Decimal(entry["amount"]) for entry in route.ledger()) == route.balance()
    for format in FORMATS:
        reply = route.post(format)
        assert ("Add credit" if scope == "balance" else "limit of $3.5") in refusal(format, reply, 402)
        assert "Retry-After" not in reply.headers


def test_an_empty_account_is_refused_until_it_gets_credit(gateway, vendor):
    route = gateway.route(vendor, CHAT, credit="0")
    for format in FORMATS:
        assert route.conversation(format, stream=True, check=False).say("Hi").status == 402
    assert (vendor.requests, {entry["outcome"] for entry in route.logs()}) == ([], {"refused"})
    gateway.run("credit", "add", route.user, "1")
    assert route.post(CHAT).ok


def test_an_unlimited_account_is_metered_but_never_refused(gateway, vendor):
    route = gateway.route(vendor, CHAT, credit=None)
    for _ in range(2):
        assert "X-Gateway-Output-Limit" not in route.post(CHAT, {"max_tokens": 100_000}).headers
    assert route.balance() == -2 * cost(Turn().usage)


def test_absurd_numbers_in_a_request_move_no_money(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    for format, body in (
        *((format, limited(format, tokens)) for format in FORMATS for tokens in (-1, 1e30, 2.5)),
        *((CHAT, {"n": n}) for n in (-3, 0, 1e30)),
        (GEMINI, {"generationConfig": {"candidateCount": -3}}),
        (RESPONSES, {"service_tier": 7}),
    ):
        refusal(format, route.post(format, body), 400)
    assert (route.balance(), route.held(), vendor.requests) == (100, 0, [])


def test_impossible_counts_are_charged_as_a_marked_estimate(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}
    for wrong in (
        {"prompt_tokens": -500},
        {"completion_tokens": -5},
        {"completion_tokens": 2**63},
        {"prompt_tokens_details": {"cached_tokens": 10**6}},
    ):
        vendor.reply(Raw({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5} | wrong}))
        entry = route.log(route.post(MESSAGES))
        assert entry["estimated"] and 0 < Decimal(entry["cost"]) < Decimal("0.001"), wrong


def test_a_tiny_priced_request_is_not_free(gateway, vendor):
    route = gateway.route(vendor, CHAT, prices={"input": "0.000000001", "output": "0.000000001"})
    assert route.log(route.post(CHAT))["cost"] == "0.000000001"


def test_a_request_whose_account_is_removed_under_it_leaves_nothing_to_retry(cli):
    account = Account(credit=None, unlimited=True)
    entry = account.begin()
    cli.sql("DELETE FROM holds")
    customers.remove_user("alice")
    settlement.settle(entry, None)
    who = {"request_id": "late", "user_id": entry.user_id, "key_id": 1, "unlimited": False, "model": "m"}
    with pytest.raises(GatewayError, match="removed"):
        holds.place(holds.HoldRequest(**who, prompt=1, asked=1, choices=1, prices=Prices(0, 0, 0, 0, 0)))
    assert cli.json("log", "list") == []
