"""The capture of one key's requests."""

import json
import time

import pytest
import requests

from gateway import store
from gateway.relay import capture, credentials
from gateway.usage import captures
from tests.console.visitor import HOSTILE, PASSWORD, World
from tests.support import CHAT, GEMINI, MESSAGES, STALL, Error, Turn, wait_until

VENDOR_KEYS = ["first-vendor-secret", "second-vendor-secret"]


def _saying(text):
    return {"messages": [{"role": "user", "content": text}]}


def _parts(gateway, reply):
    """A capture is saved after the reply's last byte."""
    request_id = reply.headers["X-Request-Id"]
    wait_until(lambda: gateway.sql("SELECT 1 FROM captures WHERE id = ?", request_id))
    return gateway.json("capture", "show", request_id)


@pytest.fixture
def world(tmp_path, vendor):
    """A gateway in this process, where a capture is saved by the time that a call returns."""
    world = World(tmp_path)
    world.route = world.gateway.route(vendor, MESSAGES)
    world.key_id = world.gateway.json("key", "show", world.route.key)["id"]
    return world


def _call(world):
    return world.call(world.route.key, world.route.model).headers["X-Request-Id"]


def _captured(world):
    return [row["id"] for row in world.gateway.json("capture", "list", world.key_id)]


@pytest.mark.parametrize("stream", [False, True])
def test_every_message_is_kept_as_it_was_sent_but_for_credentials(gateway, vendor, stream):
    route = gateway.route(vendor, MESSAGES, keys=VENDOR_KEYS, provider=["--header", "X-Tenant: tenant-secret"])
    gateway.run("capture", "start", route.key)
    vendor.reply(lambda request: Error(429, f"Too fast for {request.key}"), Turn("Os", "lo"))
    reply = route.post(CHAT, _saying("A private question"), stream=stream, headers={"Cookie": "a=cookie-secret"})
    answer = reply.text
    asked, first, refusal, second, answered, ours = parts = _parts(gateway, reply)
    assert [(part["name"], part["attempt"]) for part in parts] == [
        ("client_request", None),
        *((name, attempt) for attempt in (1, 2) for name in ("upstream_request", "upstream_reply")),
        ("client_reply", None),
    ]
    assert (asked["line"], asked["body"]) == ("POST /v1/chat/completions", reply.request.body)
    assert [first["body"].encode(), second["body"].encode()] == [request.body for request in vendor.requests]
    assert (refusal["line"], "Too fast for [hidden]" in refusal["body"]) == ("429", True)
    assert (answered["line"], "end_turn" in answered["body"], ours["body"]) == ("200", True, answer)
    shown = json.dumps(parts) + gateway.run("capture", "show", reply.headers["X-Request-Id"])
    assert not [secret for secret in (route.key, *VENDOR_KEYS, "tenant-secret", "cookie-secret") if secret in shown]
    assert "private question" not in str(gateway.sql("SELECT * FROM captures"))


@pytest.mark.heavy
def test_a_refusal_and_a_stream_that_its_client_left_are_captured(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    gateway.run("capture", "start", route.key)
    broken = requests.post(f"{gateway.url}/v1beta/models/{route.model}:generateContent?key={route.key}", data="{oops")
    asked, ours = _parts(gateway, broken)
    assert (asked["line"].partition("?")[2], asked["body"], ours["line"][:3]) == ("key=[hidden]", "{oops", "400")
    vendor.reply(Turn("Begun", STALL))
    with route.post(GEMINI, stream=True) as reply:
        next(reply.iter_content())
    assert "Begun" in _parts(gateway, reply)[-1]["body"]


def test_only_that_key_is_captured_and_only_for_the_time_given(world):
    gateway, other = world.gateway, world.run("key", "add", world.route.user)
    _call(world)
    world.run("capture", "start", world.key_id, "--minutes", "5")
    [(until,)] = gateway.sql("SELECT capture_until FROM api_keys WHERE id = ?", world.key_id)
    assert until == pytest.approx(time.time() + 300, abs=60)
    during = _call(world)
    world.call(other, world.route.model)
    gateway.sql("UPDATE api_keys SET capture_until = capture_until - 301")
    late = _call(world)
    assert gateway.sql("SELECT id FROM captures") == [(during,)]
    assert gateway.json("key", "show", world.key_id)["capture_until"] is None
    assert "was not captured" in gateway.refusal("capture", "show", late)
    assert "1 to 1,440" in gateway.refusal("capture", "start", world.key_id, "--minutes", "1441")

    gateway.sql("UPDATE captures SET expires_at = 1")
    assert "was not captured" in gateway.refusal("capture", "show", during)
    captures.prune()
    assert not store.rows("SELECT 1 FROM captures")


def test_a_keys_oldest_captures_make_room(world, monkeypatch):
    world.run("capture", "start", world.key_id)
    monkeypatch.setattr(captures, "MAX_REQUESTS", 2)
    made = [_call(world) for _ in range(3)]
    assert _captured(world) == [made[2], made[1]]
    monkeypatch.setattr(captures, "MAX_BYTES", world.gateway.json("capture", "list", world.key_id)[0]["size"] * 3 // 2)
    assert [_call(world)] == _captured(world)


@pytest.mark.parametrize("piece", [1000, 2**22])
def test_a_long_body_keeps_its_start_and_its_end(piece):
    body, recording = b"start" + b"." * 2**21 + b"end", capture.Recording("client_request")
    for at in range(0, len(body), piece):
        recording.add(body[at : at + piece])
    part = recording.part([])
    assert (part["body"][:5], part["body"][-3:], part["size"]) == ("start", "end", len(body))
    assert part["size"] - part["left_out"] == capture.HEAD_BYTES + capture.TAIL_BYTES


def test_credentials_in_a_body_are_hidden_and_like_words_are_not():
    body = {"authorization_token": "mcp", "headers": {"X-A": 'b"c'}, "text": "task-management-for-all-teams"}
    hidden = json.loads(credentials.from_text(json.dumps(body | {"key": "is\nsk-" + "a" * 20}), []))
    assert hidden == body | {"authorization_token": "[hidden]", "headers": "[hidden]", "key": "is\n[hidden]"}


def test_the_owner_sees_that_it_is_on_and_only_the_operator_sees_what_it_holds(world, vendor):
    operator, owner, client = world.visitor(), world.visitor(), world.app.test_client()
    operator.send(world.link, "/setup", password=PASSWORD)
    world.run("admin", "password", world.route.user, "--password", PASSWORD)
    owner.sign_in(world.route.user)
    page = f"/console/admin/keys/{world.key_id}/capture"

    def owner_is_told():
        account = client.get("/v1/account", headers={"x-api-key": world.route.key}).json
        on_key = "is capturing" in owner.get(f"/console/keys/{world.key_id}").text
        return {bool(account["key"]["capture_until"]), on_key, "Being captured" in owner.get("/console/keys").text}

    assert owner_is_told() == {False}
    operator.send(page, "/start")
    assert owner_is_told() == {True}
    vendor.reply(Turn(f"Answer {HOSTILE}"))
    request_id = _call(world)
    assert request_id in operator.get(page).text
    full, own = operator.get(f"/console/admin/requests/{request_id}"), owner.get(f"/console/requests/{request_id}")
    assert ("Answer =1+<script>" in full.text, "<script>alert" in full.html) == (True, False)
    assert ("captured this request" in own.text, "Answer =1" in own.text) == (True, False)

    token = {"Authorization": f"Bearer {world.run('admin', 'token')}"}
    assert len(client.get(f"/admin/requests/{request_id}/capture", headers=token).json["data"]) == 4
    operator.send(page, "/stop")
    _call(world)
    assert (owner_is_told(), _captured(world)) == ({False}, [request_id])
    assert client.delete(f"/admin/keys/{world.key_id}/captures", headers=token).json == {"removed": 1}
    assert client.get(f"/admin/requests/{request_id}/capture", headers=token).status_code == 404
