"""Key pools and failover, through a running gateway."""

from collections import Counter

import pytest

from gateway.protocol.errors import GatewayError
from gateway.protocol.failures import UpstreamError
from gateway.relay import failover
from gateway.routing import key_pool
from gateway.routing.breakers import Breakers
from gateway.routing.table import RoutingTable
from tests.support import ABORT, CHAT, GEMINI, MESSAGES, RESPONSES, STALL, Error, Raw, Turn, cost, free_port, wait_until
from tests.support.script import USAGE

from .conftest import add
from .fallbacks import KEYS, add_fallback, states


def ask(route, *texts):
    roles = ["user", "assistant"] * len(texts)
    reply = route.post(CHAT, {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]})
    assert reply.ok, reply.text


def test_every_kind_of_failure_moves_to_another_format_with_one_charge(gateway, new_vendor):
    first, second = new_vendor(), new_vendor()
    route = gateway.route(first, CHAT, provider=["--idle-timeout", "0.3"])
    add_fallback(route, gateway.provider(second, MESSAGES), MESSAGES)
    failures = [Error(500), Error(429, headers={"Retry-After": "0"}), Turn(Error(529)), Turn(before=[ABORT])]
    failures += [Turn(before=[STALL]), Raw({"error": {"message": "Busy."}}), Raw("<html>")]
    for failure in failures:
        for format, stream in ((CHAT, False), (RESPONSES, True)):
            first.always(failure)
            reply = route.post(format, stream=stream)
            assert reply.ok and "Hello." in reply.text and "failed" not in reply.text, failure
    gateway.run("provider", "set", route.provider, "--base-url", f"http://127.0.0.1:{free_port()}")
    assert route.conversation(GEMINI, stream=True).say("Hi").text == "Hello."
    served = 2 * len(failures) + 1
    assert (len(second.requests), route.balance(), route.held()) == (served, 100 - served * cost(USAGE), 0)


def test_attempts_are_bounded_and_leave_one_for_the_fallback(gateway, new_vendor):
    first, second = new_vendor(), new_vendor()
    route = gateway.route(first, CHAT, keys=[f"key-{number}" for number in range(30)])
    first.always(Error(401))
    assert route.post(CHAT).status_code == 503
    assert (len(first.requests), route.balance()) == (failover.MAX_ATTEMPTS, 100)
    add_fallback(route, gateway.provider(second, GEMINI), GEMINI)
    assert route.post(CHAT).ok


def test_a_failing_target_gives_way_and_gets_the_attempts_that_are_left(cli):
    add(cli, "p", "https://relay.example", "m", options=["--key", "b,c,d,e,f"])
    cli.run("provider", "add", "q", "--base-url", "https://other.example", "--key", "k")
    cli.run("model", "target", "add", "m", "--provider", "q")
    for seconds, order in ((0, "ppqpppp"), (10, "ppqp")):
        found = key_pool.candidates(RoutingTable().route("m").targets, {}, "")
        tries, tried = failover.Failover(found, "m", Breakers(seconds, 1)), ""
        with pytest.raises(GatewayError, match="failed"):
            while candidate := tries.next():
                tried += candidate.target.upstream.name
                tries.failed(candidate, UpstreamError("server", "down", outage=None), seconds)
        assert tried == order


def test_a_conversation_keeps_its_key_and_stays_on_the_one_it_moves_to(gateway, vendor):
    route, used, history = gateway.route(vendor, CHAT, keys=KEYS), [], ["Start"]
    for turn in range(10):
        ask(route, *history)
        used.append(vendor.last.key)
        history += ["Hello.", "More"]
        for other in range(3):
            ask(route, f"Another {turn} {other}")
    assert len(set(used)) == 1
    assert {request.key for request in vendor.requests} == set(KEYS)
    vendor.reply(Error(500))
    ask(route, *history)
    moved = vendor.last.key
    ask(route, *history, "Hello.", "Again")
    assert vendor.last.key == moved != used[0]


@pytest.mark.parametrize(
    ("format", "error"),
    [
        (CHAT, Error(401)),
        (CHAT, Error(402, "You have $0.01 left.")),
        (RESPONSES, Error(429, "You have $0.01 left.", code="insufficient_quota")),
        (GEMINI, Error(400, "API key not valid. Please pass a valid API key.")),
        (MESSAGES, Error(400, "Your credit balance is too low: $0.01.")),
    ],
)
def test_a_bad_key_is_set_aside_for_every_worker(gateway, vendor, format, error):
    route = gateway.route(vendor, format, keys=KEYS[:2])
    vendor.reply(error)
    for _ in range(6):
        assert route.post(CHAT).ok
    bad, *later = (request.key for request in vendor.requests)
    assert bad not in later and route.balance() == 100 - 6 * cost(USAGE)
    assert states(route) == ["resting" if key == bad else "ready" for key in KEYS[:2]]
    vendor.always(error)
    reply = route.post(CHAT)
    assert reply.status_code == 503 and "$0.01" not in reply.text and "API key" not in reply.text
    vendor.always(Turn("Topped up."))
    assert route.post(CHAT).ok
    assert sorted(states(route)) == ["ready", "resting"]


def test_a_bad_request_a_500_and_a_404_leave_the_key_in_use(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.reply(Error(400, "Bad tool."), Error(500), Turn("Hi"), Error(404))
    assert "Bad tool." in route.post(CHAT).text
    assert (route.post(CHAT).status_code, states(route)) == (503, ["ready"])
    assert [route.post(CHAT).status_code for _ in range(2)] == [200, 404]
    add_fallback(route, route.provider, RESPONSES)
    assert route.post(CHAT).ok and vendor.last.format == RESPONSES
    assert len(vendor.requests) == 5


def test_rate_limits_give_the_shortest_wait_and_end_unaided(gateway, vendor):
    route = gateway.route(vendor, CHAT, keys=KEYS[:2])
    vendor.reply(*(Error(429, headers={"Retry-After": wait}) for wait in ("900", "70")))
    for reply in (route.post(CHAT), route.post(MESSAGES)):
        assert reply.status_code == 429 and int(reply.headers["Retry-After"]) in range(1, 71)
    assert len(vendor.requests) == 2
    brief = gateway.route(vendor, CHAT)
    vendor.reply(Error(429, headers={"Retry-After": "0.3"}))
    assert brief.post(CHAT).status_code == 429
    wait_until(lambda: brief.post(CHAT).ok)


def test_slashes_colons_and_suffixes_survive_a_gemini_url(gateway, vendor):
    route = gateway.route(vendor, CHAT, "org/real:free", name="team/m:free")
    suffixed = type(route)(gateway, route.provider, route.model + "[1M]", route.user, route.key)
    logged = route.log(suffixed.post(GEMINI))
    assert (logged["model"], logged["served_model"], vendor.last.model) == (suffixed.model, *["org/real:free"] * 2)


def test_weights_share_out_conversations_within_a_priority(cli):
    add(cli, "p", "https://relay.example", "m")
    for model, options in (("heavy", ["--priority", 1, "--weight", 3]), ("spare", ["--weight", 99])):
        cli.run("model", "target", "add", "m", "--provider", "p", "--upstream-model", model, *options)
    targets = RoutingTable().route("m").targets
    orders = Counter(tuple(c.target.model for c in key_pool.candidates(targets, {}, str(n))) for n in range(2000))
    assert orders.keys() == {("heavy", "m", "spare"), ("m", "heavy", "spare")}
    assert 1350 < orders["heavy", "m", "spare"] < 1650


def test_a_resting_key_does_not_hide_that_a_request_is_untranslatable(cli):
    add(cli, "p", "https://relay.example", "m", options=["--key", "second"])
    targets = RoutingTable().route("m").targets
    tries = failover.Failover(
        key_pool.candidates(targets, {(1, ""): key_pool.Cooldown("bad_key", 2e10, False)}, ""), "m", Breakers(0, 1)
    )
    tries.unfit(tries.next().target, GatewayError(400, "untranslatable"))
    with pytest.raises(GatewayError, match="untranslatable"):
        tries.next()
