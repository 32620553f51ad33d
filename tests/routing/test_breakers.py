"""Circuit breakers and the first-byte timeout, through a running gateway."""

import contextlib
import math
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gateway import store
from gateway.relay import attempt_runner, first_byte
from gateway.routing import breakers
from gateway.routing.table import RoutingTable
from gateway.usage import monitoring
from tests.relay.sockets import open_request
from tests.support import CHAT, GEMINI, MESSAGES, STALL, Error, Pause, Raw, Route, Turn, free_port, sse, wait_until

from .conftest import add
from .fallbacks import KEYS, add_fallback, alerts, states, with_fallback


def open_breakers(route):
    return route.gateway.json("provider", "show", route.provider)["breakers"]


def other_customer(route):
    return Route(route.gateway, route.provider, route.model, *route.gateway.customer())


def ask(route, times=1, **options):
    for _ in range(times):
        reply = route.post(CHAT, **options)
        assert reply.ok and "Hello." in reply.text, reply.text
    return reply


def tried(route, reply):
    return [attempt["provider"] for attempt in route.log(reply)["attempts"]].count(route.provider)


def end_pause(route):
    """Ends the pause of a route's breaker. Returns how long it was."""
    own = "provider_id = (SELECT id FROM providers WHERE name = ?)"
    [(pause,)] = route.gateway.sql(f"SELECT retry_at - expires_at FROM breakers WHERE {own}", route.provider)
    route.gateway.sql(f"UPDATE breakers SET retry_at = 1 WHERE {own}", route.provider)
    route.gateway.sql("UPDATE versions SET health = health + 1")
    return round(pause + breakers.EXPIRY_SECONDS)


def test_failures_on_any_keys_open_the_breaker_and_alert(gateway, new_vendor):
    route, first, _ = with_fallback(gateway, new_vendor, keys=KEYS)
    first.always(Error(500, "Down."))
    ask(route, 10)
    assert (len(first.requests), states(route), alerts(route)) == (3, ["ready"] * 3, ["breaker_open"])
    [shown] = open_breakers(route)
    assert (shown["model"], shown["format"], shown["state"], shown["detail"]) == ("m", CHAT, "open", "Down.")
    resolved = route.gateway.json("route", route.model)
    assert (resolved["breakers"], resolved["fallbacks"][0]["breakers"]) == ([shown], [])
    [(count,)] = route.gateway.sql("SELECT COUNT(*) FROM breakers WHERE retry_at > 0")
    assert f"gateway_open_breakers {count}.0" in monitoring.exposition().decode()


def test_an_answer_between_failures_keeps_it_closed(gateway, new_vendor):
    route, first, _ = with_fallback(gateway, new_vendor)
    first.reply(*[Error(500), Error(500), Turn("Hello.")] * 3)
    ask(route, 9)
    assert (len(first.requests), open_breakers(route)) == (9, [])


def test_content_does_not_wait_for_the_write_that_closes_a_breaker(start_gateway, new_vendor):
    gateway, first = start_gateway(GATEWAY_WORKERS="1"), new_vendor()
    route = gateway.route(first, CHAT)
    first.reply(Error(500))
    assert not route.post(CHAT).ok and gateway.sql("SELECT 1 FROM breakers")
    asked = len(first.requests)
    first.reply(Turn(Pause(1), "Hello."))
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(route.post, CHAT, stream=True)
        wait_until(lambda: len(first.requests) > asked)
        with gateway.write_lock():
            assert any(b"Hello." in line for line in reply.result().iter_lines(chunk_size=None))
    wait_until(lambda: not gateway.sql("SELECT 1 FROM breakers"))  # a write that had been waited for has failed by now


def test_one_request_tests_it_after_a_growing_pause(gateway, new_vendor):
    route, first, _ = with_fallback(gateway, new_vendor, keys=KEYS)
    first.always(Error(500))
    ask(route, 3)
    pauses = []
    for _ in range(3):
        pauses.append(end_pause(route))
        assert open_breakers(route)[0]["state"] == "half_open"
        ask(route, 2)
    assert (pauses, len(first.requests)) == ([15, 30, 60], 6)
    first.always(Turn("Hello.", before=[answer := threading.Event()]))
    end_pause(route)
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(ask, route) for _ in range(8)]
        wait_until(lambda: sum(call.done() for call in calls) == 7)
        answer.set()
    assert all(call.result() for call in calls)
    assert (len(first.requests), open_breakers(route)) == (7, [])
    assert tried(route, ask(route)) == 1


def test_a_trial_that_shows_nothing_passes_to_the_next_request(gateway, new_vendor):
    route, first, _ = with_fallback(gateway, new_vendor)
    first.reply(*[Error(500)] * 3, Error(400))
    ask(route, 3)
    end_pause(route)
    assert route.post(CHAT).status_code == 400
    assert (tried(route, ask(route)), open_breakers(route)) == (1, [])


def test_an_open_target_is_the_last_resort(gateway, new_vendor):
    route, first, second = with_fallback(gateway, new_vendor)
    first.reply(*[Error(500)] * 3)
    ask(route, 3)
    second.always(Error(500))
    assert route.log(ask(route))["attempts"][-1]["provider"] == route.provider
    assert open_breakers(route) == []


@pytest.mark.parametrize("command", [("test",), ("set", "--connect-timeout=5")])
def test_a_passing_test_or_a_change_closes_it(gateway, new_vendor, command):
    route, first, _ = with_fallback(gateway, new_vendor)
    first.reply(*[Error(500)] * 3)
    assert tried(route, ask(route, 4)) == 0
    route.gateway.run("provider", command[0], route.provider, *command[1:])
    assert (open_breakers(route), tried(route, ask(route))) == ([], 1)


def test_one_customer_opens_it_for_nobody_else(gateway, new_vendor):
    route, first, _ = with_fallback(gateway, new_vendor, keys=KEYS)
    second_customer, third_customer = other_customer(route), other_customer(route)
    first.always(lambda got: Error(500) if got.json.get("seed") else Turn("Hello."))
    ask(route, 5, body={"seed": 1})
    assert route.log(ask(second_customer))["provider"] == route.provider
    first.always(Error(500))
    ask(route, 3)
    assert (tried(route, ask(second_customer)), tried(route, ask(third_customer))) == (1, 0)
    assert open_breakers(route)[0]["account_id"] is None


def test_an_error_of_unknown_cause_inside_a_200_opens_nothing(gateway, new_vendor):
    route, first, _ = with_fallback(gateway, new_vendor)
    first.always(Raw(sse({"error": {"message": "Cannot parse: internal server error"}})))
    assert (tried(route, ask(route, 5, stream=True)), open_breakers(route)) == (1, [])


@contextlib.contextmanager
def port_that_never_accepts():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, socket.create_connection(server.getsockname()):
        yield server.getsockname()[1]  # its queue is full, so further connections time out


@pytest.mark.parametrize("dead_port", [port_that_never_accepts, lambda: contextlib.nullcontext(free_port())])
def test_a_host_that_cannot_be_reached_is_tried_once_and_then_skipped_by_all(gateway, new_vendor, dead_port):
    route, _, second = with_fallback(gateway, new_vendor, keys=[f"key-{number}" for number in range(10)])
    sibling = replace(other_customer(route), model=f"{route.model}-sibling")
    gateway.run("model", "add", sibling.model, "--provider", route.provider, "--input-price=1", "--output-price=1")
    add_fallback(sibling, gateway.provider(second, CHAT), CHAT)
    with dead_port() as port:
        gateway.run("provider", "set", route.provider, f"--base-url=http://127.0.0.1:{port}", "--connect-timeout=0.2")
        assert [tried(route, ask(route)) for _ in range(5)] == [1, 1, 1, 0, 0]
        assert tried(route, ask(sibling)) == 0
    assert [(shown["host"], shown["model"]) for shown in open_breakers(route)] == [(f"127.0.0.1:{port}", None)]


@pytest.mark.parametrize("option", ["--first-byte-timeout=0.2", "--idle-timeout=0.2"])
def test_silent_timeouts_of_any_length_fail_over_and_open_it(gateway, new_vendor, option):
    route, first, _ = with_fallback(gateway, new_vendor, keys=KEYS, provider=[option])
    first.reply(Turn(before=[STALL]), Turn(before=[STALL]), Raw(STALL))
    assert [tried(route, ask(route, stream=stream)) for stream in (False, True, True, True)] == [1, 1, 1, 0]


def test_the_first_byte_timeout_does_not_cut_a_reply_that_has_begun(gateway, vendor):
    route = gateway.route(vendor, MESSAGES, provider=["--first-byte-timeout=1"])
    vendor.reply(Turn(Pause(1.3), "Hello."))
    ask(route, stream=True)
    assert gateway.json("provider", "show", route.provider)["first_byte_timeout"] == 1


@pytest.mark.heavy
def test_clients_that_leave_count_only_after_a_long_silence(gateway, new_vendor):
    route, first, _ = with_fallback(gateway, new_vendor)
    first.always(Turn("Hello.", before=[answer := threading.Event()]))
    hasty = other_customer(route)
    patient = [open_request(route, {"stream": stream}) for stream in (True, False, False)]
    early = [open_request(hasty, {"stream": True}) for _ in range(3)]
    wait_until(lambda: len(first.requests) == 6)
    for connection in early:
        connection.close()
    wait_until(lambda: len(hasty.logs()) == 3)
    time.sleep(attempt_runner.LONG_SILENCE / 10)  # those were read on for as long as a long silence is
    assert open_breakers(route) == []
    for connection in patient:
        connection.close()
    assert wait_until(lambda: open_breakers(route))[0]["account_id"] is not None
    assert tried(route, ask(route)) == 0
    answer.set()
    wait_until(lambda: not open_breakers(route))  # the slow answers came after all


@pytest.mark.parametrize(
    ("format", "model", "stream", "options", "has_fallback", "seconds"),
    [
        (MESSAGES, "claude-sonnet-4-5", True, [], True, 70),
        (GEMINI, "gemini-3-flash", True, [], True, 250),
        (CHAT, "gpt-4o", True, [], True, 70),
        (CHAT, "gpt-4o", False, [], True, 120),
        (MESSAGES, "claude-sonnet-4-5", False, [], True, 300),
        (CHAT, "gpt-4o", True, [], False, math.inf),
        (CHAT, "gpt-4o", True, ["--idle-timeout=3600"], True, math.inf),
        (CHAT, "gpt-4o", False, ["--first-byte-timeout=9"], False, 9),
    ],
)
def test_the_wait_for_a_first_byte_allows_for_thinking(cli, format, model, stream, options, has_fallback, seconds):
    add(cli, "p", "https://relay.example", model, options=["--format", format, *options])
    request = SimpleNamespace(stream=stream, estimate=SimpleNamespace(prompt=10_000), output_limit=lambda _: 1000)
    assert first_byte.limit(request, RoutingTable().route(model).targets[0], has_fallback) == seconds


def test_a_healthy_target_costs_no_use_of_the_database(cli, monkeypatch):
    add(cli, "p", "https://relay.example", "m")
    [target] = RoutingTable().route("m").targets
    breakers.Breakers(7, 1)
    for name in ("rows", "write"):
        monkeypatch.setattr(store, name, lambda *_, **__: pytest.fail("The database was used."))
    seen = breakers.Breakers(7, 2)
    assert seen.admits(target)
    seen.answered(target)
