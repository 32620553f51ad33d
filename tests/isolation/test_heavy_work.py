"""Large requests and replies are kept off the event loop and within the budget, whatever the endpoint."""

import pkgutil
from functools import partialmethod

import pytest

from gateway.api import stored_responses
from gateway.api.body_budget import Reservation
from gateway.base import tasks
from gateway.web import create_app
from tests.support import CHAT, Error, Gateway, Raw


@pytest.fixture
def watch(monkeypatch):
    """Gives a list that says, for each later call of a function, whether it was offloaded."""
    running = []

    def offload(work):
        running.append(work)
        try:
            return work()
        finally:
            running.pop()

    def watch(name):
        calls, original = [], pkgutil.resolve_name(name)
        monkeypatch.setattr(name, lambda *args: calls.append(bool(running)) or original(*args))
        return calls

    monkeypatch.setattr(tasks, "offload", offload)
    return watch


def caller(folder, vendor, kind):
    """A function that posts to a model of this kind, in this process."""
    site = Gateway(folder)
    route = site.route(vendor, CHAT, model=["--kind", kind])
    client, headers = create_app(site.open(), timed_jobs=False).test_client(), {"x-api-key": route.key}
    return lambda path, body: client.post(path, json=body | {"model": route.model}, headers=headers)


@pytest.mark.parametrize(
    ("kind", "path", "body"),
    [
        ("chat", "/v1/chat/completions", lambda text: {"messages": [{"role": "user", "content": text}]}),
        ("chat", "/v1/completions", lambda text: {"prompt": text}),
        ("embedding", "/v1/embeddings", lambda text: {"input": text}),
        ("image", "/v1/images/generations", lambda text: {"prompt": text}),
        ("speech", "/v1/audio/speech", lambda text: {"input": text}),
    ],
)
def test_a_large_request_is_built_on_a_thread(tmp_path, vendor, watch, kind, path, body):
    post, built = caller(tmp_path, vendor, kind), watch("gateway.protocol.patching.common")
    vendor.always(Error(400))
    post(path, body("One"))
    post(path, body("字" * 20_000))
    assert built == [False, True]


def test_a_large_requests_format_is_chosen_on_a_thread(tmp_path, vendor, watch):
    site, chosen = Gateway(tmp_path), watch("gateway.protocol.losses.prefers_passthrough")
    site.run("provider", "add", "openai", "--base-url", vendor.url(CHAT), "--key", "vendor-key-0123456789")
    site.run("model", "add", "gpt-5.5", "--provider", "openai")
    headers = {"x-api-key": site.customer(None)[1]}
    client = create_app(site.open(), timed_jobs=False).test_client()
    for text in ("One", "word " * 10_000):
        body = {"model": "gpt-5.5", "seed": 1, "messages": [{"role": "user", "content": text}]}
        assert client.post("/v1/chat/completions", json=body, headers=headers).status_code == 200
    assert (chosen, vendor.last.json["seed"]) == ([False, True], 1)


def test_a_large_reply_is_read_and_written_on_a_thread(tmp_path, vendor, watch):
    post = caller(tmp_path, vendor, "embedding")
    read, written = watch("gateway.protocol.vendor_cost.take"), watch("gateway.endpoints.gemini_embeddings.as_base64")
    for size in (10, 300_000):
        vendor.reply(Raw({"data": [{"embedding": [0.125] * size}]}))
        assert post("/v1/embeddings", {"input": "One", "encoding_format": "base64"}).status_code == 200
    assert read == written == [False, True]


@pytest.mark.parametrize(("given", "status"), [(["a"] * 2048, 503), (["a"] * 20, 200), ([7] * 20_000, 200)])
def test_a_small_request_for_many_vectors_needs_room_for_its_reply(tmp_path, vendor, monkeypatch, given, status):
    monkeypatch.setattr(Reservation, "grow_to", partialmethod(Reservation.grow_to, seconds=0))
    post, others = caller(tmp_path, vendor, "embedding"), Reservation(0)
    vendor.always(Raw({"data": [{"embedding": [0.5]}]}))
    others.grow_to(100 * 2**20)
    assert post("/v1/embeddings", {"input": given}).status_code == status
    others.release()
    assert post("/v1/embeddings", {"input": given}).status_code == 200


@pytest.mark.parametrize(("asked", "status"), [({"n": 10}, 503), ({"n": 2, "size": "4K"}, 503), ({"n": 2}, 200)])
def test_a_small_request_for_many_images_needs_room_for_its_reply(tmp_path, vendor, monkeypatch, asked, status):
    monkeypatch.setattr(Reservation, "grow_to", partialmethod(Reservation.grow_to, seconds=0))
    post, others = caller(tmp_path, vendor, "image"), Reservation(0)
    vendor.always(Raw({"data": [{"b64_json": "AAAA"}]}))
    others.grow_to(100 * 2**20)
    assert post("/v1/images/generations", {"prompt": "A cat.", **asked}).status_code == status
    others.release()
    assert post("/v1/images/generations", {"prompt": "A cat.", **asked}).status_code == 200


def test_a_flood_of_new_conversations_makes_few_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_responses, "MAX_CHANGES", 3)
    site = Gateway(tmp_path)
    site.run("stored-responses", "set", "--enable")
    (_, flooding), (_, other) = site.customer(), site.customer()
    client = create_app(site.open(), timed_jobs=False).test_client()
    replies = [client.post("/v1/conversations", headers={"x-api-key": key}) for key in [flooding] * 4 + [other]]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429, 200] and replies[3].headers["Retry-After"]
