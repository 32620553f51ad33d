"""How accounts share the memory that a worker has for request bodies."""

import gzip
import json
from functools import partialmethod

import pytest
from flask import Request

from gateway.api import bodies
from gateway.api.body_budget import Budget, Reservation
from gateway.protocol.errors import GatewayError
from tests.relay.sockets import open_request, read_until, status_of
from tests.support import CHAT, MESSAGES, STALL, Turn, hello, post

MB = 2**20


@pytest.fixture
def take():
    """A reservation from a budget of 128 MB, or the status of its refusal."""
    budget = Budget(128 * MB)

    def take(account, megabytes, reservation=None):
        reservation = reservation or Reservation(account, budget)
        try:
            reservation.grow_to(int(megabytes * MB), seconds=0)
        except GatewayError as error:
            assert error.retry_after
            return error.status
        return reservation

    return take


def test_one_account_leaves_room_for_another(take):
    first = take(1, 40)
    assert (take(1, 40), take(2, 40).size, take(3, 40)) == (429, 40 * MB, 503)
    first.release()
    assert take(3, 40).size == 40 * MB


def test_ordinary_requests_of_one_account_take_half_at_most(take):
    assert sum(take(1, 0.5) != 429 for _ in range(300)) == 128
    assert take(2, 40).size == 40 * MB


def test_ordinary_requests_are_served_beside_a_body_larger_than_the_budget(take):
    assert take(1, 200).size == 200 * MB
    assert (take(2, 2), take(2, 1).size) == (503, MB)


def test_bodies_that_grow_as_they_arrive_cannot_block_each_other(take):
    growing = [take(account, 27) for account in range(4)]
    assert take(1, 50, growing[1]) == 503
    assert take(0, 50, growing[0]).size == 50 * MB


@pytest.mark.parametrize(
    "value",
    [[{}] * 20_000, [[[[[]]]]] * 10_000, "a" * 600_000 + "😀"],
    ids=["objects", "arrays", "text with an emoji"],
)
@pytest.mark.parametrize("escaped", [True, False])
def test_a_body_waits_for_the_room_that_it_will_take_once_parsed(monkeypatch, value, escaped):
    monkeypatch.setattr(Reservation, "grow_to", partialmethod(Reservation.grow_to, seconds=0))
    budget, body = Budget(3 * MB), json.dumps(value, ensure_ascii=escaped).encode()

    def read(data):
        bodies.read(Request.from_values(data=data), reservation := Reservation(1, budget))
        return reservation

    first = read(body)
    with pytest.raises(GatewayError) as refusal:
        read(body)
    assert refusal.value.status == 429 and first.size >= 2 * len(body)


def test_a_heavy_body_waits_for_an_older_one_that_is_still_arriving(monkeypatch):
    monkeypatch.setattr(Reservation, "grow_to", partialmethod(Reservation.grow_to, seconds=0))
    budget = Budget(128 * MB)
    Reservation(1, budget).grow_to(40 * MB)
    with pytest.raises(GatewayError, match="busy"):
        bodies.read(Request.from_values(data=b"{}," * 1_200_000), Reservation(2, budget))


def test_memory_is_given_back_however_a_request_ends(start_gateway, vendor):
    """With a budget of 1 MB, each of these runs only if all that came before have let go."""
    gateway = start_gateway(GATEWAY_BODY_BUDGET_MB=1, GATEWAY_WORKERS=1)
    route = gateway.route(vendor, CHAT)
    large = {"messages": [{"role": "user", "content": "word " * 300_000}]}
    body = json.dumps({**large, "model": route.model}).encode()
    vendor.reply(Turn("The stream has begun.", STALL))
    with open_request(route, large | {"stream": True}) as stream:
        read_until(stream, b"begun")
        assert route.post(CHAT, body[:-1]).status_code == 400
        assert route.post(CHAT, large | {"n": 0}).status_code == 400
        assert route.post(CHAT, gzip.compress(body), headers={"Content-Encoding": "gzip"}).ok
        assert post(CHAT, gateway.url, gateway.customer("0.02")[1], route.model, large).status_code == 402
        assert status_of(open_request(route, body, path="/v1/messages/count_tokens")) == 200
        open_request(route, b"{", {"Content-Length": 2 * MB}).close()
        assert route.post(MESSAGES, large).ok


@pytest.mark.heavy
def test_a_stalled_upload_gives_way_to_another_account(start_gateway, vendor):
    gateway = start_gateway(GATEWAY_BODY_BUDGET_MB=1, GATEWAY_WORKERS=1)
    slow, other = gateway.route(vendor, CHAT), gateway.route(vendor, CHAT)
    stalled = open_request(slow, b"{", {"Content-Length": 40 * MB})
    assert other.post(CHAT).ok
    assert other.post(CHAT, hello(CHAT) | {"messages": [{"role": "user", "content": "word " * 300_000}]}).ok
    assert status_of(stalled) == 408
