"""The books are right however a request ends."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.support import CHAT, FORMATS, MESSAGES, STALL, Error, Raw, Turn, Usage, cost, events, wait_until

from .sockets import only_log, open_request, read_until


def charges(route):
    return [entry for entry in route.ledger() if entry["kind"] == "usage"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_produced_nothing_costs_nothing(gateway, vendor, stream):
    route = gateway.route(vendor, MESSAGES, keys=["first-key", "second-key"])
    vendor.always(Error(500))
    assert [route.post(client, stream=stream).status_code for client in FORMATS] == [503] * 4
    untranslatable = route.post(CHAT, {"n": 2}, stream=stream)
    assert (untranslatable.status_code, untranslatable.json()["error"]["param"]) == (400, "n")
    assert (route.balance(), route.held(), charges(route)) == (100, 0, [])


def test_the_third_attempt_is_charged_once(gateway, vendor):
    route = gateway.route(vendor, CHAT, keys=["first-key", "second-key", "third-key"])
    vendor.reply(Error(500), Error(503))
    assert [attempt["status"] for attempt in route.log(route.post(MESSAGES))["attempts"]] == [500, 503, 200]
    assert [Decimal(entry["amount"]) for entry in charges(route)] == [-cost(Turn().usage)]


def test_a_hold_is_renewed_while_its_worker_lives_and_released_after_a_crash(start_gateway, vendor):
    gateway = start_gateway(GATEWAY_HOLD_SECONDS=1.5, GATEWAY_WORKERS=1)
    route = gateway.route(vendor, CHAT)
    vendor.reply(Turn("Hel", STALL))
    with open_request(route, {"stream": True}) as connection:
        read_until(connection, b"Hel")
        wait_until(lambda: gateway.sql("SELECT expires_at - created_at FROM holds")[0][0] > 3)
        gateway.kill()
    assert route.held() > 0
    gateway.start()
    assert only_log(route)["outcome"] == "failed"
    assert (route.balance(), route.held()) == (100, 0)
    gateway.run("ledger", "verify")


def test_leaving_before_the_upstream_accepts_a_stream_cancels_it_at_no_charge(gateway, vendor):
    route = gateway.route(vendor, CHAT, keys=["first-key", "second-key"])
    vendor.reply(Turn("Never", before=[STALL]))
    with open_request(route, {"stream": True}):
        wait_until(lambda: vendor.requests)
    assert vendor.last.hung_up.wait(10)  # sooner than a ping would show the departure
    assert (only_log(route)["outcome"], route.balance(), route.held(), len(vendor.requests)) == ("cancelled", 100, 0, 1)


@pytest.mark.parametrize("upstream", FORMATS)
@pytest.mark.heavy
def test_leaving_in_mid_stream_is_charged_for_what_came(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    vendor.reply(Turn("word " * 400, STALL))
    with open_request(route, {"stream": True}) as connection:
        read_until(connection, b"word")
    assert vendor.last.hung_up.wait(10)
    entry = only_log(route)
    assert (entry["outcome"], entry["estimated"], entry["output"]) == ("cancelled", True, 500)
    assert entry["input"] > 0
    assert (route.balance(), route.held()) == (100 - Decimal(entry["cost"]), 0)


def test_leaving_after_acceptance_but_before_output_is_charged_for_the_input(hasty, vendor):
    route, accepted = hasty.route(vendor, MESSAGES), threading.Event()
    vendor.reply(lambda request: accepted.set() or Turn(STALL))
    with open_request(route, {"stream": True}) as connection:
        assert accepted.wait(30)
        for _ in range(5):
            read_until(connection, b"ping")
    entry = only_log(route)
    assert (entry["outcome"], entry["estimated"], entry["input"]) == ("cancelled", True, 100)


@pytest.mark.parametrize("usage_comes", [True, False])
def test_leaving_after_the_finish_reason_waits_briefly_for_the_usage(gateway, vendor, usage_comes):
    route, left = gateway.route(vendor, CHAT), threading.Event()

    def reply(request):
        *content, usage, done = request.frames(Turn("Hello.", usage=Usage(70, 9)))
        return Raw(b"".join(content), left if usage_comes else STALL, usage, done)

    vendor.reply(reply)
    with open_request(route, {"stream": True}) as connection:
        read_until(connection, b"Hello.")
    left.set()
    entry = only_log(route)
    assert entry["estimated"] != usage_comes
    assert (route.balance() == 100 - cost(Usage(70, 9))) == usage_comes
    assert route.balance() < 100


def test_a_held_write_lock_delays_endings_but_loses_no_charge_and_stalls_no_stream(hasty, vendor):
    route, may_end, may_go_on = hasty.route(vendor, CHAT), threading.Event(), threading.Event()
    vendor.reply(Turn("first", may_go_on, "second", STALL))
    vendor.always(Turn("Hel", may_end, "lo"))
    with open_request(route, {"stream": True}) as bystander, ThreadPoolExecutor(200) as pool:
        read_until(bystander, b"first")
        replies = [pool.submit(lambda: list(events(route.post(CHAT, stream=True)))) for _ in range(200)]
        wait_until(lambda: len(vendor.requests) == 201, 60)
        with hasty.write_lock():
            may_end.set()
            for _ in range(20):  # two seconds of pings
                read_until(bystander, b"ping")
            may_go_on.set()
            read_until(bystander, b"second")
            assert not any(reply.done() for reply in replies), "a reply ended before it was charged"
        assert all(reply.result()[-1].data == "[DONE]" for reply in replies)
        assert (len(charges(route)), route.balance()) == (200, 100 - 200 * cost(Turn().usage))
    hasty.run("ledger", "verify")


def test_a_broken_database_gives_503_and_no_free_service(start_gateway, vendor):
    route = start_gateway(GATEWAY_WORKERS=1).route(vendor, CHAT)
    for table in ("holds", "api_keys"):
        route.gateway.sql(f"ALTER TABLE {table} RENAME TO away")
        assert [route.post(client).status_code for client in FORMATS] == [503] * 4
        route.gateway.sql(f"ALTER TABLE away RENAME TO {table}")
    assert not vendor.requests
    assert route.post(CHAT).ok


def test_a_settlement_that_the_database_refuses_is_tried_until_it_is_taken(start_gateway, vendor):
    route, may_end = start_gateway(GATEWAY_WORKERS=1).route(vendor, CHAT), threading.Event()
    vendor.reply(Turn("Hel", may_end, "lo"), Turn("word " * 400, STALL))
    with open_request(route, {"stream": True}) as staying:
        read_until(staying, b"Hel")
        with open_request(route, {"stream": True}) as leaving:
            read_until(leaving, b"word")
            route.gateway.sql("ALTER TABLE request_log RENAME TO away")
        may_end.set()
        wait_until(lambda: len(set(re.findall(r"Request (\w+) is not settled", route.gateway.log()))) == 2)
        assert route.balance() == 100
        route.gateway.sql("ALTER TABLE away RENAME TO request_log")
        read_until(staying, b"[DONE]")
    wait_until(lambda: route.held() == 0)
    assert sorted(entry["output"] for entry in charges(route)) == [20, 500]


def test_a_stop_lets_an_open_stream_finish_and_settle(start_gateway, vendor):
    route, may_end = start_gateway(GATEWAY_WORKERS=1).route(vendor, CHAT), threading.Event()
    vendor.reply(Turn("Hel", may_end, "lo"))
    with open_request(route, {"stream": True}) as connection:
        read_until(connection, b"Hel")
        route.gateway.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "signal: term" in route.gateway.log().lower())
        may_end.set()
        read_until(connection, b"[DONE]")
    assert route.gateway.process.wait(60) == 0
    assert route.balance() == 100 - cost(Turn().usage)
