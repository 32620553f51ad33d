"""Each limit, on a user and on a key."""

import time
from dataclasses import replace

import pytest
import requests

from gateway.base.parsing import DAY
from gateway.protocol.errors import GatewayError
from gateway.relay import settlement
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Turn, Usage

from .kit import OUTPUT_ONLY, Account, crowd, end, limited, refusal

WORDS = {"user": "account", "key": "key"}


@pytest.fixture(params=["user", "key"])
def scope(request):
    return request.param


def limit(route, scope, *options):
    route.gateway.run(scope, "set", getattr(route, scope), *options)


def with_another_key(route):
    return replace(route, key=route.gateway.run("key", "add", route.user))


def refused(action):
    with pytest.raises(GatewayError) as caught:
        action()
    return caught.value.status, caught.value.retry_after


@pytest.mark.parametrize(
    ("option", "named"), [("--requests-per-minute", "7 requests per minute"), ("--open-requests", "7 requests open")]
)
def test_a_count_of_requests_is_exact_across_workers(gateway, twin, vendor, scope, option, named):
    route = gateway.route(vendor, CHAT)
    limit(route, scope, option, "7")
    replies = [(format, reply) for format, reply in crowd(route, twin, vendor, 24) if not reply.ok]
    assert (len(replies), len(vendor.requests)) == (17, 7)
    for format, reply in replies:
        message = refusal(format, reply, 429)
        assert named in message and f"This {WORDS[scope]}" in message
        assert 1 <= int(reply.headers["Retry-After"]) <= 60
    waits = option == "--requests-per-minute"
    assert (route.post(CHAT).ok, with_another_key(route).post(CHAT).ok) == (not waits, not waits or scope == "key")
    limit(route, scope, option, "none")
    assert route.post(CHAT).ok


def test_tokens_per_minute_count_what_each_worker_served(gateway, twin, vendor, scope):
    route = gateway.route(vendor, CHAT)
    limit(route, scope, "--tokens-per-minute", "1k")
    vendor.always(Turn("Hi", usage=Usage(100, 200, cache_read=200)))
    assert route.post(CHAT).ok and replace(route, gateway=twin).post(CHAT).ok
    for format in FORMATS:
        reply = route.post(format)
        assert "1,000 tokens per minute" in refusal(format, reply, 429) and reply.headers["Retry-After"]
    too_long = route.post(CHAT, {"messages": [{"role": "user", "content": "word " * 2000}]})
    assert "shorter" in refusal(CHAT, too_long, 400) and "Retry-After" not in too_long.headers


def test_parallel_prompts_are_counted_before_their_usage_is_known(gateway, twin, vendor):
    route = gateway.route(vendor, CHAT)
    prompt = route.conversation(CHAT).sdk.responses.input_tokens.count(model=route.model, input="Hi").input_tokens
    limit(route, "key", "--tpm", 3 * prompt)
    assert sum(reply.ok for _, reply in crowd(route, twin, vendor, 16)) == 3


@pytest.mark.parametrize(("period", "longest"), [("daily", DAY), ("monthly", 31 * DAY), ("total", None)])
def test_spending_stops_at_its_limit_with_the_time_of_its_reset(gateway, twin, vendor, scope, period, longest):
    route = gateway.route(vendor, CHAT, prices=OUTPUT_ONLY, credit=None)
    limit(route, scope, f"--{period}-spend", "$2")
    assert sum(r.ok for _, r in crowd(route, twin, vendor, 8, answer=lambda _: {"usage": Usage(1, 1000)})) == 2
    for format in FORMATS:
        reply = route.post(format, limited(format, 1000))
        assert f"{WORDS[scope]}'s {period} spend limit of $2 has $0 left" in refusal(format, reply, 402)
        says_when = longest and format != RESPONSES  # Codex would sleep on it
        assert 0 < int(reply.headers["Retry-After"]) <= longest if says_when else "Retry-After" not in reply.headers
    assert (route.balance(), with_another_key(route).post(CHAT).ok) == (-2, scope == "key")


def test_codex_is_told_of_a_spent_limit_in_the_form_that_stops_it(gateway, vendor):
    route = gateway.route(vendor, CHAT, prices=OUTPUT_ONLY)
    limit(route, "user", "--daily-spend", "0.02")
    assert route.post(CHAT, {"max_tokens": 20}).headers["X-Gateway-Cost"] == "0.02"
    reply = route.post(RESPONSES, limited(RESPONSES, 20), headers={"originator": "codex_exec"})
    error, midnight = reply.json()["error"], (time.time() // DAY + 1) * DAY
    assert (reply.status_code, error["type"], "Retry-After" in reply.headers) == (429, "usage_limit_reached", False)
    assert abs(error["resets_at"] - midnight) <= 2
    assert "daily spend limit of $0.02" in reply.headers["X-Codex-Promo-Message"]


def test_the_minute_slides_and_its_retry_hint_is_the_true_wait(cli, clock):
    account = Account(key_limits={"requests_per_minute": "2"})
    for pause in (20, 25):
        account.request()
        clock.now += pause
    assert refused(account.begin) == (429, 15)
    clock.now += 14.5
    assert refused(account.begin) == (429, 1)
    clock.now += 0.5
    account.request()
    assert refused(account.begin) == (429, 20)


def test_a_tokens_estimate_gives_way_to_the_usage_and_a_failure_returns_it(cli, clock):
    account = Account(limits={"tokens_per_minute": "1000"})
    first = account.begin(900)
    assert refused(lambda: account.begin(200)) == (429, 60)
    settlement.settle(first, None)
    second = account.begin(900)
    clock.now += 30
    end(second, input=100, output=700)
    assert refused(lambda: account.begin(300)) == (429, 30)
    assert refused(lambda: account.begin(301)) == (429, 60)
    account.begin(200)


def test_a_request_that_one_limit_refuses_uses_up_no_other(cli, clock):
    account = Account(limits={"requests_per_minute": "2"}, key_limits={"open_requests": "1"})
    first = account.begin()
    assert [refused(account.begin)[0] for _ in range(3)] == [429] * 3
    end(first)
    account.begin()


def test_days_and_months_end_at_midnight_utc(cli, clock):
    account = Account(key_limits={"daily_spend": "0.03", "monthly_spend": "0.06", "total_spend": "0.09"})
    for pause, wait in ((0, 30), (30, DAY), (DAY, None)):
        clock.now += pause
        account.request(0, output=2000)
        assert refused(account.begin) == (402, wait)
    assert cli.json("key", "show", account.key)["spent"] == {"today": "0.03", "this_month": "0.06", "total": "0.09"}
    cli.run("key", "set", account.key, "--total-spend", "none")
    assert refused(account.begin) == (402, 27 * DAY)
    clock.now += 27 * DAY
    account.begin()


def test_allowed_models_are_judged_on_what_would_serve_and_are_all_that_is_listed(gateway, vendor, scope):
    route, other = gateway.route(vendor, CHAT), gateway.route(vendor, CHAT)
    good, bad = f"to-{route.model}", f"{route.model}-in-name-only"
    gateway.run("model", "alias", good, route.model)
    gateway.run("model", "alias", bad, other.model)
    warned = gateway.invoke(scope, "set", getattr(route, scope), "--models", f"x/{good},{good},{other.model}").stderr
    assert warned == f"Warning: x/{good} is served by {route.model}, and is allowed only if that is listed.\n"
    limit(route, scope, "--models", f" {route.model.upper()} , {route.model}-*")
    for format in FORMATS:
        assert all(replace(route, model=name).post(format).ok for name in (good, f"{route.model}[1m]"))
        for name in (bad, other.model):
            assert f"may not use the model {other.model}" in refusal(
                format, replace(route, model=name).post(format), 403
            )
    assert len(vendor.requests) == 8
    for format in (CHAT, MESSAGES, GEMINI):
        listed = route.conversation(format).sdk.models.list()
        names = {model.name.removeprefix("models/") if format == GEMINI else model.id for model in listed}
        assert names == {route.model, good}
    body = {"model": bad, "messages": [{"role": "user", "content": "Hi"}]}
    counted = requests.post(f"{gateway.url}/v1/messages/count_tokens", json=body, headers={"x-api-key": route.key})
    refusal(MESSAGES, counted, 403)


@pytest.mark.parametrize("upstream", [CHAT, MESSAGES])
def test_counting_tokens_needs_no_credit_and_starts_nothing(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream, credit="0")
    asked = {"model": route.model, "messages": [{"role": "user", "content": "Hi"}]}
    assert route.conversation(MESSAGES).sdk.beta.messages.count_tokens(**asked).input_tokens > 0
    assert route.conversation(GEMINI).sdk.models.count_tokens(model=route.model, contents="Hi").total_tokens > 0
    assert ([sent for sent in vendor.requests if sent.format], route.ledger(), route.held()) == ([], [], 0)


@pytest.mark.parametrize(
    ("lapse", "cure", "said"),
    [(["--expires", "2020-01-01"], ["--expires", "30d"], "has expired"), (["--disable"], ["--enable"], "is disabled")],
)
def test_expiry_and_disabling_take_effect_at_once_and_can_be_undone(gateway, twin, vendor, scope, lapse, cure, said):
    route = gateway.route(vendor, CHAT)
    far = replace(route, gateway=twin)
    assert far.post(CHAT).ok
    limit(route, scope, *lapse)
    for format in FORMATS:
        assert said in refusal(format, far.post(format), 401 if scope == "key" else 403)
    limit(route, scope, *cure)
    assert far.post(CHAT).ok


def test_a_key_lasts_to_the_end_of_its_last_day(cli, clock):
    account = Account(key_limits={"expires": "2027-01-31"})
    account.begin()
    clock.now += 30
    assert refused(account.begin) == (401, None)
