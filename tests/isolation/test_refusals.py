"""Requests that cannot be served are refused early, clearly and with bounded work."""

import gzip
import json
import socket
import time
from urllib.parse import urlsplit

import anthropic
import openai
import pytest
import requests

from gateway.endpoints.generation import size_limits
from gateway.endpoints.input_only import MAX_INPUTS
from gateway.protocol.errors import GatewayError
from gateway.relay import refusals, settlement, token_counting
from gateway.routing.health import ClockWatch
from gateway.store import throttle
from tests.relay.sockets import open_request, status_of
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Error, Gateway, hello, post, wait_until

FREE = {"input": "0", "output": "0"}
LONG = {"messages": [{"role": "user", "content": "word " * 20_000}]}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """One worker, and no model that another test has made free."""
    gateway = Gateway(tmp_path_factory.mktemp("alone"), GATEWAY_WORKERS=1).start()
    yield gateway
    gateway.kill()


def unread_statuses(route):
    """Of a body that never comes, a chunked one, and one that is not even gzip."""
    framings = ({"Content-Length": 40 * 2**20}, {"Transfer-Encoding": "chunked"})
    junk = route.post(CHAT, b"junk", headers={"Content-Encoding": "gzip"})
    return {junk.status_code, *(status_of(open_request(route, b"", framing)) for framing in framings)}


def test_an_empty_balance_is_refused_unread_unless_a_model_is_free(alone, vendor):
    route = alone.route(vendor, CHAT, credit="0")
    assert unread_statuses(route) == {402}
    assert {entry["outcome"] for entry in route.logs()} == {"refused"}
    free = alone.route(vendor, CHAT, credit="0", prices=FREE)
    assert free.post(CHAT, LONG).ok
    alone.run("user", "set", route.user, "--models", route.model)
    assert unread_statuses(route) == {402}
    alone.run("model", "remove", free.model)


def test_a_model_that_is_free_through_a_pattern_is_served_on_an_empty_balance(alone, vendor):
    free = alone.route(vendor, CHAT, name="gratis-*", credit="0", prices=FREE)
    assert post(CHAT, alone.url, free.key, "gratis-one", LONG).ok
    alone.run("model", "remove", free.model)


@pytest.mark.parametrize("owner", ["user", "key"])
@pytest.mark.parametrize(("limit", "status"), [("--requests-per-minute=1", 429), ("--daily-spend=0.00001", 402)])
def test_a_reached_limit_is_refused_unread(alone, vendor, owner, limit, status):
    route = alone.route(vendor, CHAT)
    alone.run(owner, "set", getattr(route, owner), "--requests-per-minute=5", "--daily-spend=5")
    assert route.post(CHAT, LONG).ok
    alone.run(owner, "set", getattr(route, owner), limit)
    assert unread_statuses(route) == {status}


def test_the_official_sdks_show_the_real_error_after_a_large_upload(alone, vendor):
    route = alone.route(vendor, CHAT, credit="0")
    asked = {"model": route.model, "max_tokens": 9, "messages": [{"role": "user", "content": "a" * 20 * 2**20}]}
    with pytest.raises(openai.AuthenticationError, match="not valid here"):
        openai.OpenAI(base_url=alone.url + "/v1", api_key="wrong", max_retries=0).chat.completions.create(**asked)
    with pytest.raises(anthropic.APIStatusError, match="Not enough credit"):
        anthropic.Anthropic(base_url=alone.url, api_key=route.key, max_retries=0).messages.create(**asked)


def test_a_flood_of_refusals_is_counted_but_not_all_logged(alone, vendor):
    route = alone.route(vendor, CHAT, credit="0")
    assert {route.post(CHAT, body).status_code for body in (LONG, b"{", None, None) * 25} == {400, 402}
    mine = "user_id = (SELECT id FROM users WHERE name = ?)"
    [(logged,)] = alone.sql(f"SELECT COUNT(*) FROM request_log WHERE {mine}", route.user)
    assert refusals.LOGGED <= logged <= 2 * refusals.LOGGED  # a new minute may have begun
    totals = f"SELECT SUM(requests), SUM(refused) FROM rollups WHERE level = 3 AND {mine}"
    wait_until(lambda: alone.sql(totals, route.user) == [(100, 100)])


@pytest.mark.parametrize(("limit", "most"), [("5", 5), ("none", token_counting.VENDOR_COUNTS)])
def test_a_flood_of_token_counts_gets_estimates(alone, vendor, limit, most):
    route = alone.route(vendor, MESSAGES, credit="0")
    alone.run("key", "set", route.key, "--requests-per-minute", limit)
    url, body = alone.url + "/v1/messages/count_tokens", {**hello(MESSAGES), "model": route.model}
    counts = [
        requests.post(url, json=body, headers={"x-api-key": route.key}).json()["input_tokens"]
        for _ in range(2 * most + 5)
    ]
    assert most <= counts.count(42) == len(vendor.requests) <= 2 * most
    assert set(counts) == {42, 5}


def test_a_clock_that_is_set_back_locks_nobody_out(alone, vendor):
    route = alone.route(vendor, CHAT)
    alone.run("user", "set", route.user, "--requests-per-minute=1")
    assert route.post(CHAT).ok
    alone.sql("UPDATE rates SET second = second + 3600, until = until + 3600")
    assert [route.post(CHAT).status_code for _ in range(2)] == [200, 429]

    ahead = time.time() + 3720
    alone.sql(
        "INSERT INTO holds (id, user_id, key_id, model, amount, created_at, expires_at) "
        "SELECT 'dead', user_id, id, '', 1, 0, ? FROM api_keys LIMIT 1",
        ahead,
    )
    alone.open()
    settlement.renew_and_expire()
    assert alone.sql("SELECT expires_at FROM holds")[0][0] <= time.time() + 120

    alone.sql("INSERT INTO throttles (name, count, until) VALUES ('tries', 9, ?)", time.time() + 3660)
    assert throttle.take("tries", 1, 60) == 0
    assert 0 < throttle.take("tries", 1, 60) <= 60


def test_a_clock_that_is_set_back_ends_a_cooldown(alone, vendor, monkeypatch):
    route = alone.route(vendor, CHAT)
    vendor.reply(Error(429, headers={"Retry-After": "600"}))
    alone.open()
    assert route.post(CHAT).status_code == 429
    (watch := ClockWatch()).check()
    assert route.post(CHAT).status_code == 429
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda now=time.time: now() - 3600)
        watch.check()
    assert route.post(CHAT).ok


@pytest.mark.parametrize("format", FORMATS)
def test_too_many_messages_are_refused_with_the_limit(gateway, vendor, format):
    [field] = hello(format).keys() - {"max_tokens"}
    response = gateway.route(vendor, CHAT).post(format, {field: hello(format)[field] * (size_limits.MAX_MESSAGES + 1)})
    assert (response.status_code, response.json()["error"]["message"]) == (
        400,
        "A request may have at most 30,000 messages.",
    )


@pytest.mark.parametrize(
    ("most", "body"),
    [
        (size_limits.MAX_PARTS, lambda many: {"messages": [{"content": many[:9]}, {"tool_calls": many[9:]}]}),
        (size_limits.MAX_PARTS, lambda many: {"messages": [{"content": [{"content": many[1:]}]}]}),
        (size_limits.MAX_PARTS, lambda many: {"system": many}),
        (size_limits.MAX_PARTS, lambda many: {"contents": [{"parts": many}]}),
        (size_limits.MAX_TOOLS, lambda many: {"tools": many}),
        (size_limits.MAX_TOOLS, lambda many: {"tools": [{"functionDeclarations": many[1:]}]}),
        (size_limits.MAX_TOOLS, lambda many: {"tools": [{"type": "namespace", "tools": many[1:]}]}),
    ],
)
def test_parts_and_tools_are_counted_wherever_they_are(most, body):
    size_limits.check(body([{}] * most))
    with pytest.raises(GatewayError, match=f"at most {most:,}"):
        size_limits.check(body([{}] * (most + 1)))


@pytest.mark.parametrize(
    ("path", "field", "one"),
    [
        ("/v1/embeddings", "input", "a"),
        ("/v1/embeddings", "input", [1]),
        ("/v1/moderations", "input", "a"),
        ("/v1/rerank", "documents", "a"),
        ("/v1beta/models/absent:batchEmbedContents", "requests", {"content": {"parts": [{"text": "a"}]}}),
    ],
)
def test_too_many_inputs_are_refused_with_the_limit(alone, path, field, one):
    headers = {"x-api-key": alone.customer()[1]}
    bodies = ({"model": "absent", "query": "a", field: [one] * count} for count in (MAX_INPUTS, MAX_INPUTS + 1))
    within, beyond = (requests.post(alone.url + path, json=body, headers=headers) for body in bodies)
    assert (within.status_code, beyond.status_code) == (404, 400)
    assert beyond.json()["error"]["message"] == "A request may have at most 10,000 inputs."


def test_twenty_thousand_messages_are_served_and_arrive_whole(gateway, vendor):
    route = gateway.route(vendor, GEMINI)
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}"} for n in range(20_001)]
    body = gzip.compress(json.dumps({"model": route.model, "input": turns}).encode())
    assert route.post(RESPONSES, body, headers={"Content-Encoding": "gzip"}).ok
    assert [turn["parts"][0]["text"] for turn in vendor.last.json["contents"]] == [turn["content"] for turn in turns]


def test_headers_may_be_large_but_not_endless(gateway):
    fillers = {f"X-Filler-{n}": "a" * 300 for n in range(70)} | {"Cookie": "a=" + "b" * 8000}
    assert requests.get(gateway.url + "/healthz", headers=fillers).ok
    address = urlsplit(gateway.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=30)
    connection.sendall(b"GET /healthz HTTP/1.1\r\n" + b"X-Filler: %b\r\n" % (b"a" * 7000) * 5)
    assert status_of(connection) == 431


def test_a_form_is_small_until_its_sender_has_signed_in(gateway):
    assert requests.post(gateway.url + "/console/sign-in", {"name": "a" * 20_000}).status_code == 413
