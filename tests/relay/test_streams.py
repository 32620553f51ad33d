"""Streams that fail, fall silent or stall."""

import json
import threading

import pytest
import requests

from tests.support import (
    ABORT,
    CHAT,
    END,
    FORMATS,
    GEMINI,
    MESSAGES,
    RESPONSES,
    STALL,
    Error,
    Pause,
    Raw,
    Turn,
    cost,
    events,
    sse,
    wait_until,
)

from .sockets import only_log, open_request, read_until

NORMAL_ENDINGS = ("[DONE]", "message_stop", "response.completed", "finishReason")


@pytest.mark.parametrize("upstream", FORMATS)
def test_an_error_before_content_fails_over_to_one_clean_stream(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream, keys=["first-key", "second-key"])
    for client in FORMATS:
        vendor.reply(Turn(Error(529)), Turn("Fine."))
        result = route.conversation(client, stream=True).say("Hi")
        assert (result.text, result.stop) == ("Fine.", "end")
    assert route.balance() == 100 - 4 * cost(Turn().usage)


@pytest.mark.parametrize("upstream", FORMATS)
@pytest.mark.parametrize("fault", [Error(529, "Overloaded"), END, ABORT], ids=["error", "end", "abort"])
def test_a_failure_after_content_is_an_error_and_is_not_retried(gateway, vendor, upstream, fault):
    route = gateway.route(vendor, upstream, keys=["first-key", "second-key"])
    vendor.always(Turn("Hel", "lo", fault))
    for client in FORMATS:
        result = route.conversation(client, stream=True, check=False).say("Hi")
        assert (result.text, result.stop, bool(result.error)) == ("Hello", None, True), client
        entry = route.log(result)
        assert (entry["outcome"], entry["estimated"], len(entry["attempts"])) == ("failed", True, 1)
    assert len(vendor.requests) == 4
    assert route.held() == 0 < 100 - route.balance()


@pytest.mark.parametrize("client", FORMATS)
def test_no_normal_ending_follows_the_error(gateway, vendor, client):
    vendor.always(Turn("Hel", Error(529)))
    received, aborted = [], False
    try:
        received.extend(events(gateway.route(vendor, CHAT).post(client, stream=True)))
    except requests.exceptions.ChunkedEncodingError:
        aborted = True
    assert aborted == (client == GEMINI)
    assert received[-1].name == {MESSAGES: "error", RESPONSES: "response.failed"}.get(client)
    assert "The vendor failed." in str(received[-1].data)
    assert not any(ending in str(received) for ending in NORMAL_ENDINGS)


@pytest.mark.parametrize("upstream", FORMATS)
def test_a_whole_reply_that_is_cut_costs_nothing(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    vendor.reply(lambda request: Raw(request.frames(Turn("Hello."))[0][:-9]), Raw("<html>Hi</html>"), Raw({}), Raw())
    assert [route.post(client).status_code for client in FORMATS] == [503] * 4
    assert (route.balance(), route.held()) == (100, 0)


@pytest.mark.parametrize("ending", [END, ABORT])
def test_a_missing_done_after_the_finish_reason_is_a_success(gateway, vendor, ending):
    route = gateway.route(vendor, CHAT)
    vendor.always(lambda request: Raw(*request.frames(Turn("Hello."))[:-1], ending))
    for client in FORMATS:
        assert route.conversation(client, stream=True).say("Hi").stop == "end"
    assert route.balance() == 100 - 4 * cost(Turn().usage)


def test_garbage_in_the_middle_of_a_stream_is_an_error_and_not_a_hole(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    for garbage in ('{"choices":[{"delta":{"content":"lost', "\x00\x01", '{"choices":7}'):
        vendor.reply(lambda request, bad=garbage: Raw(*(f := request.frames(Turn("a", "b")))[:2], sse(bad), *f[2:]))
        assert route.conversation(MESSAGES, stream=True, check=False).say("Hi").error


@pytest.mark.parametrize("client", FORMATS)
def test_silence_is_filled_with_the_pings_that_the_format_tolerates(hasty, vendor, client):
    route, headers_may_go, rest_may_go = hasty.route(vendor, CHAT), threading.Event(), threading.Event()
    vendor.reply(Turn("Hel", rest_may_go, "lo", before=[headers_may_go]))
    response = route.post(client, stream=True)
    assert (response.headers["X-Accel-Buffering"], response.headers.get("Content-Encoding")) == ("no", None)
    ping = {CHAT: b": ping\n\n", MESSAGES: b"event: ping\n", RESPONSES: b"event: response.in_progress\n"}.get(client)
    pieces = response.iter_content(None)

    def next_is_ping():
        piece = next(pieces)
        return ping in piece if ping else piece == b"\n\n"

    assert next_is_ping() and next_is_ping()
    headers_may_go.set()
    assert any(b"Hel" in piece for piece in pieces)
    assert next_is_ping()
    rest_may_go.set()
    rest = b"".join(pieces).decode()
    assert any(ending in rest for ending in NORMAL_ENDINGS)


@pytest.mark.parametrize("upstream", FORMATS)
def test_the_sdks_read_through_pings_and_a_failover(hasty, vendor, upstream):
    route = hasty.route(vendor, upstream, keys=["first-key", "second-key"])
    vendor.reply(Turn(Pause(0.15), Error(500)), Turn("Hel", Pause(0.15), "lo"))
    result = route.conversation(upstream, stream=True).say("Hi")
    assert (result.text, result.stop) == ("Hello", "end")


def test_a_slow_whole_reply_is_preceded_by_whitespace(hasty, vendor):
    route, may_go = hasty.route(vendor, MESSAGES), threading.Event()
    vendor.reply(Turn("Late.", before=[may_go]))
    with open_request(route) as connection:
        assert read_until(connection, b"1\r\n \r\n").startswith(b"HTTP/1.1 200")
        may_go.set()
        assert b"Late." in read_until(connection, b"\r\n0\r\n\r\n")


def test_a_whole_reply_that_fails_after_its_status_is_aborted(hasty, vendor):
    route, may_go = hasty.route(vendor, MESSAGES), threading.Event()
    vendor.reply(Raw({"error": "no"}, status=500, before=[may_go]))
    with open_request(route) as connection:
        read_until(connection, b"1\r\n \r\n")
        may_go.set()
        assert set(b"".join(iter(lambda: connection.recv(999), b""))) <= set(b"1\r\n ")
    assert (only_log(route)["outcome"], route.balance()) == ("failed", 100)


def test_a_stalled_upstream_is_ended_by_its_idle_limit_despite_our_pings(hasty, vendor):
    route = hasty.route(vendor, CHAT, provider=["--idle-timeout", "0.4"])
    vendor.reply(Turn("Hel", STALL))
    result = route.conversation(MESSAGES, stream=True, check=False).say("Hi")
    assert "timed out" in result.error
    assert vendor.last.hung_up.wait(30)


def test_a_stream_that_keeps_producing_outlives_the_idle_limit(hasty, vendor):
    route = hasty.route(vendor, CHAT, provider=["--idle-timeout", "1.5"])
    vendor.reply(Turn(*["a", Pause(0.1)] * 20))
    assert route.conversation(MESSAGES, stream=True).say("Hi").text == "a" * 20


@pytest.mark.heavy
def test_refused_and_abandoned_streams_leave_nothing_open(hasty, vendor):
    route = hasty.route(vendor, CHAT)
    for _ in range(100):
        vendor.reply(Error(429), Turn("Hel", STALL))
        assert route.post(CHAT, stream=True).status_code in (429, 200)
        with open_request(route, {"stream": True}) as connection:
            read_until(connection, b"Hel")
    assert all(request.hung_up.wait(30) for request in vendor.requests[1::2])
    assert route.conversation(CHAT, stream=True).say("Hi").text == "Hello."
    wait_until(lambda: route.held() == 0)


@pytest.mark.heavy
def test_a_client_that_stops_reading_is_dropped_and_the_upstream_with_it(hasty, vendor):
    route = hasty.route(vendor, CHAT)
    flood = sse(json.dumps({"choices": [{"delta": {"content": "x" * 100_000}}]}))
    vendor.reply(Raw(*[flood] * 300, STALL))
    with open_request(route, {"stream": True}):
        assert only_log(route)["outcome"] == "cancelled"
    assert vendor.last.hung_up.wait(30)
    assert route.held() == 0
