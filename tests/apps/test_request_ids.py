"""What the log keeps of a request's client, and finding a request by any of its ids."""

import re

import pytest

from tests.console.visitor import PASSWORD, World
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, hello


@pytest.mark.parametrize("upstream", FORMATS)
def test_a_request_is_found_by_the_id_in_its_replys_body(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    for client in FORMATS:
        for stream in (False, True):
            reply = route.post(client, stream=stream)
            in_body = re.search(f'"{"responseId" if client == GEMINI else "id"}": ?"([^"]+)"', reply.text)[1]
            assert gateway.json("log", "show", f' "{in_body}" ')["id"] == reply.headers["X-Request-Id"], in_body


@pytest.mark.parametrize("header", ["X-Client-Request-Id", "X-Request-Id", "x-ms-client-request-id"])
def test_the_log_keeps_the_clients_address_agent_and_own_id(gateway, vendor, header):
    route = gateway.route(vendor, MESSAGES)
    own = f"Order-{route.user}"
    headers = {header: own, "User-Agent": "shop/1.0 " + "x" * 999, "CF-Connecting-IP": "203.0.113.9"}
    served, refused = route.post(CHAT, headers=headers), route.post(CHAT, {"messages": 1}, headers=headers)
    for reply in (served, refused):
        row = route.log(reply)
        assert (row["client_address"], row["client_request_id"]) == ("127.0.0.1", own)
        assert row["user_agent"] == headers["User-Agent"][:200]
    assert gateway.json("log", "show", own)["id"] == refused.headers["X-Request-Id"]
    assert [row["outcome"] for row in gateway.json("log", "list", "--request-id", own)] == ["refused", "ok"]


def test_a_customer_finds_only_their_own_and_cannot_hide_anothers(tmp_path, vendor):
    world = World(tmp_path)
    route, (name, other) = world.gateway.route(vendor, CHAT), world.user()
    first = world.call(route.key, route.model)
    vendors_id, request_id = first.json["id"], first.headers["X-Request-Id"]
    assert "No request has that id" in other.get(f"/console/requests?id={vendors_id}").problem
    headers = {"x-api-key": world.run("key", "add", name), "X-Client-Request-Id": vendors_id}
    body = hello(CHAT) | {"model": route.model}
    copy = world.app.test_client().post("/v1/chat/completions", json=body, headers=headers).headers["X-Request-Id"]
    assert copy in other.get(f"/console/requests?id={vendors_id}").text
    operator = world.visitor()
    operator.send(world.link, "/setup", password=PASSWORD)
    assert request_id in operator.get(f"/console/admin/requests?id={vendors_id}").text
