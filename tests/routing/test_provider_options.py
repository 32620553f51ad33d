"""Imports, pasted keys, local servers, body patches and SOCKS proxies."""

import json
import select
import socket
import socketserver
import threading

import pytest
import requests

from gateway.base.errors import InputError
from gateway.protocol import body_patch
from gateway.services import pasted_keys
from tests.support import CHAT, MESSAGES, Error, Raw, Route, free_port

from .conftest import add, picked

ONE, TWO = "sk-one-0123456789abcdefghij", "sk-two-0123456789abcdefghij"


def test_importing_a_model_that_exists_adds_a_target_at_the_same_price(gateway, new_vendor):
    first, second = new_vendor(), new_vendor()
    route, other = gateway.route(first, CHAT), gateway.provider(second, CHAT)
    gateway.run("model", "alias", f"{route.model}-alias", route.model)
    listing = Raw({"data": [{"id": route.model}, {"id": f"{route.model}-alias"}]})
    second.reply(listing, listing)
    said = gateway.invoke("provider", "import", other, "--all").stderr
    assert f"{route.model}: added as its last target" in said and "-alias: left out, as it is an alias" in said
    token = {"Authorization": f"Bearer {gateway.run('admin', 'token')}"}
    again = requests.post(f"{gateway.url}/admin/providers/{other}/import", json={"models": ["*"]}, headers=token).json()
    assert (again["data"], [row["outcome"] for row in again["results"]]) == ([], ["unchanged", "left_out"])
    found = gateway.json("route", route.model)
    assert [picked(target, "provider", "prices") for target in found["fallbacks"]] == [(other, found["prices"])]
    first.always(Error(500))
    assert route.post(CHAT).ok and second.last.model == route.model


@pytest.mark.parametrize(
    "pasted",
    [
        f"Key 1: {ONE}\r\nKey 2: {TWO}\r\n",
        f"Key 1: {ONE}, Key 2: {TWO}",
        f"\ufeff1. {ONE}\n2) {TWO}  # the spare",
        f"- {ONE}\n* Bearer {TWO}",
        f'export OPENAI_API_KEY="{ONE}"\nOPENAI_API_KEY_2={TWO}',
        f"密钥一：{ONE}\napi_key:{TWO}",
        json.dumps([ONE, TWO, ONE], indent=2),
    ],
)
def test_pasted_keys_lose_their_labels(pasted):
    assert pasted_keys.parse([pasted]) == [ONE, TWO]


@pytest.mark.parametrize("text", ["here is your key {} thanks", "Hello!\n{}", "https://hub.example/v1 {}", "1 - {}"])
def test_words_among_pasted_keys_do_not_become_keys(text):
    with pytest.raises(InputError, match="words or an address"):
        pasted_keys.parse([text.format("sk-" + "a1" * 16)])
    assert pasted_keys.parse(["local", "sk-" + "a1" * 16]) == ["local", "sk-" + "a1" * 16]


def test_a_key_may_hold_colons_and_padding():
    keys = ["AKIAEXAMPLE:c2VjcmV0:token", "id.secret", "QUJDREVGR0hJSktFWQ==", "ABCKEY=="]
    assert pasted_keys.parse(keys) == keys
    with pytest.raises(InputError, match="JSON object"):
        pasted_keys.parse([json.dumps({"key": ONE})])


def test_a_service_account_is_refused_as_keys_and_not_echoed(cli):
    account = json.dumps({"type": "service_account", "private_key": "made-up-secret"}, indent=2)
    said = cli.refusal("provider", "add", "google", "--key", "-", input=account)
    assert "service-account" in said and "made-up-secret" not in said and not cli.json("provider", "list")


def test_a_local_server_needs_no_key_and_gets_none(gateway, vendor):
    gateway.run("provider", "add", "keyless", "--preset", "vllm", "--base-url", vendor.origin)
    gateway.run("model", "add", "keyless-model", "--provider", "keyless")
    route = Route(gateway, "keyless", "keyless-model", *gateway.customer(None))
    assert route.post(MESSAGES).ok and "Authorization" not in vendor.last.headers
    gateway.run("provider", "key", "add", "keyless", ONE)
    assert route.post(CHAT).ok and vendor.last.key == ONE
    assert len(gateway.json("provider", "key", "list", "keyless")) == 1


def test_the_new_presets_bring_their_urls_and_only_local_ones_go_without_a_key(cli):
    for name, port in (("Ollama", 11434), ("vLLM", 8000), ("llama.cpp", 8080)):
        cli.run("setup", "--provider", name, "--model", f"at-{port}")
        assert cli.json("route", f"at-{port}")["url"] == f"http://127.0.0.1:{port}/v1/chat/completions"
    assert "needs a key" in cli.refusal("provider", "add", "minimax")
    add(cli, "minimax", None)
    found = cli.json("route", "MiniMax-M3")
    assert picked(found, "tier", "url") == ("prefix", "https://api.minimax.io/anthropic/v1/messages")


def test_body_patches_of_the_provider_and_the_model_are_merged_in_turn(gateway, vendor):
    vendor.overlook("fields")
    route = gateway.route(
        vendor,
        CHAT,
        provider=["--body", '{"routing": {"sort": "price", "region": "eu"}, "temperature": null}'],
        model=["--body", '{"routing": {"sort": "speed"}}'],
    )
    for format in (CHAT, MESSAGES):
        assert route.post(format, {"temperature": 0.5}).ok
        assert (
            vendor.last.json["routing"] == {"sort": "speed", "region": "eu"} and "temperature" not in vendor.last.json
        )
    token = {"Authorization": f"Bearer {gateway.run('admin', 'token')}"}
    changed = requests.patch(f"{gateway.url}/admin/models/{route.model}", json={"body": {"top_k": 4}}, headers=token)
    assert changed.json()["targets"][0]["body"] == {"top_k": 4}
    gateway.run("provider", "set", route.provider, "--body", "")
    assert route.post(CHAT).ok and vendor.last.json["top_k"] == 4 and "routing" not in vendor.last.json
    for patch, cause in (("[1]", "JSON object"), ("{top_k: 4}", "JSON object"), ('{"stream": false}', "change stream")):
        assert cause in gateway.refusal("model", "set", route.model, "--body", patch)


def test_a_body_patch_cannot_raise_the_output_beyond_the_credit(gateway, vendor):
    route = gateway.route(vendor, CHAT, credit="0.1", model=["--body", '{"max_tokens": 50000}'])
    assert route.post(CHAT, {"max_tokens": 10}).ok
    assert 10 < vendor.last.json["max_tokens"] <= 0.1 / 15e-6


@pytest.mark.parametrize(
    ("body", "patch", "merged"),
    [
        ({"a": [1, 2]}, {"a": [3]}, {"a": [3]}),
        ({"a": "text"}, {"a": {"b": 1, "c": None}}, {"a": {"b": 1}}),
        ({"a": {"b": 1}, "c": None}, {"a": {"b": None}}, {"a": {}, "c": None}),
    ],
)
def test_a_merge_patch_replaces_lists_and_leaves_the_original_alone(body, patch, merged):
    before = json.dumps(body)
    assert body_patch.merge(body, patch) == merged and json.dumps(body) == before


class _Socks(socketserver.BaseRequestHandler):
    """SOCKS 5 with a password. It notes the name that it is asked for, and always connects to the test's vendor."""

    def handle(self):
        client = self.request

        def field():
            return client.recv(client.recv(1)[0])

        client.recv(1), field()
        client.sendall(b"\x05\x02")
        client.recv(1)
        login = field(), field()
        client.sendall(b"\x01\x00")
        client.recv(4)
        self.server.asked.append((*login, field()))
        client.recv(2)
        with socket.create_connection(("127.0.0.1", self.server.vendor_port)) as vendor:
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            while data := (ready := select.select([client, vendor], [], [])[0][0]).recv(65536):
                (vendor if ready is client else client).sendall(data)


def test_a_socks_proxy_carries_calls_and_looks_the_name_up(gateway, vendor):
    pytest.importorskip("socks")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Socks) as proxy:
        proxy.daemon_threads, proxy.asked, proxy.vendor_port = True, [], int(vendor.origin.rpartition(":")[2])
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        url = f"SOCKS5H://me:pass%40word@127.0.0.1:{proxy.server_address[1]}/"
        route = gateway.route(vendor, CHAT, provider=["--proxy", url])
        gateway.run("provider", "set", route.provider, "--base-url", f"http://localhost:{proxy.vendor_port}")
        assert route.conversation(MESSAGES, stream=True).say("Hi").text == "Hello."
        assert (proxy.asked, vendor.last.path) == ([(b"me", b"pass@word", b"localhost")], "/v1/chat/completions")
        proxy.shutdown()
    gateway.run("provider", "set", route.provider, "--proxy", f"socks5://me:pass-word@127.0.0.1:{free_port()}")
    reply = route.post(CHAT)
    assert reply.status_code == 503 and len(vendor.requests) == 1
    assert "pass-word" not in reply.text + json.dumps(route.log(reply)) + gateway.log()
    assert "socks5://" in gateway.refusal("provider", "set", route.provider, "--proxy", "ftp://127.0.0.1")
