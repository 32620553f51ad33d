"""A provider's settings on the wire, its test and import commands, and embeddings and rerank."""

import base64
from decimal import Decimal

import pytest
import requests

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, Error, Raw, Turn, wait_until

from .conftest import add, entry, listed, load_catalog, refusal


def test_headers_and_a_proxy_are_used_and_never_shown(gateway, new_vendor):
    vendor, proxy = new_vendor(), new_vendor()
    settings = ["--header", "Api-Key: {key}", "--header", "X-Team: hidden-value"]
    route = gateway.route(vendor, CHAT, provider=[*settings, "--proxy", proxy.origin.replace("//", "//me:pass-word@")])
    assert route.post(CHAT).ok and not vendor.requests
    assert proxy.last.path == vendor.url() + "/chat/completions"
    assert proxy.last.headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:pass-word").decode()
    assert (proxy.last.headers["api-key"], proxy.last.headers["x-team"]) == (proxy.last.key, "hidden-value")
    shown = gateway.run("provider", "show", route.provider)
    assert not any(secret in shown for secret in ("hidden-value", "pass-word", proxy.last.key))
    gateway.run("provider", "set", route.provider, "--proxy", "", "--header", "x-team:")
    assert route.post(CHAT).ok and "x-team" not in vendor.last.headers


@pytest.mark.parametrize(("setting", "asked"), [("auto", [True, False]), ("on", [True]), ("off", [False])])
def test_the_stream_usage_setting_covers_a_host_that_refuses_the_option(gateway, vendor, setting, asked):
    route = gateway.route(vendor, CHAT, provider=["--stream-usage", setting])
    vendor.always(lambda got: Error(400, "Unknown: stream_options") if "stream_options" in got.json else Turn("Hi"))
    reply = route.post(CHAT, {"stream_options": {"include_usage": True}}, stream=True)
    assert ("[DONE]" in reply.text) == (setting != "on")
    assert ["stream_options" in request.json for request in vendor.requests] == asked


def test_a_guessed_format_is_warned_of_in_the_log(gateway, vendor):
    route = gateway.route(vendor, CHAT, provider=["--format", "auto"])
    assert route.post(MESSAGES).ok
    wait_until(lambda: f"at '{route.provider}', so it is sent as openai_chat" in gateway.log())


@pytest.mark.parametrize("format", FORMATS)
def test_provider_test_calls_with_each_key_and_says_what_is_wrong(cli, vendor, format):
    route = cli.route(vendor, format, keys=["good-0123456789", "dead-0123456789"])
    vendor.always(lambda got: Error(401, f"Not {got.key}") if "dead" in got.key else Turn("OK"))
    result = cli.invoke("provider", "test", route.provider)
    assert result.exit_code == 1 and result.stdout.count("refuses this key") == 1
    assert "dead-0123456789" not in result.output
    assert [request.format for request in vendor.requests] == [format] * 2


def test_import_adds_the_chosen_models_with_their_kinds(cli, vendor):
    load_catalog(cli, hub=entry(vendor.url(), {"a-1": listed(), "a-art": listed(type="video")}))
    add(cli, "hub", vendor.origin, "a-taken")
    vendor.always(Raw({"data": [{"id": name} for name in ("a-1", "a-art", "a-embed", "a-taken", "a-*", "b[1]")]}))
    assert len(cli.json("provider", "import", "hub")) == 6 and len(cli.json("model", "list")) == 1
    assert cli.json("provider", "import", "hub", "A-*") == ["a-1", "a-embed"]
    assert cli.json("provider", "import", "hub", "b[1]") == ["b[1]"]
    assert [model["kind"] for model in cli.json("model", "list")] == ["chat", "chat", "embedding", "chat"]
    assert cli.json("route", "a-1")["prices"]["input"] == "1"
    assert "lists no model" in refusal(cli, "provider", "import", "hub", "c")
    vendor.always(Raw("<html>"))
    assert "not a list of models" in refusal(cli, "provider", "import", "hub", "--all")


def test_odd_entries_in_a_list_of_models_are_passed_over(cli, vendor):
    name = cli.provider(vendor, CHAT)
    vendor.always(Raw({"data": [{"id": 5}, None, {"id": " a "}, "b", {"id": "c"}, {"id": "d\x1b"}]}))
    assert cli.json("provider", "import", name, "a, b,") == ["a", "b"]
    vendor.always(Raw({"data": "abc"}))
    assert "not a list of models" in refusal(cli, "provider", "import", name)


def test_a_test_with_no_model_to_call_says_why(cli, vendor):
    name = cli.provider(vendor, CHAT)
    for reply, cause in ((Error(404, "No such path."), "HTTP 404: No such path."), (Raw({"data": []}), "is empty")):
        vendor.always(reply)
        said = refusal(cli, "provider", "test", name)
        assert cause in said and "--model" in said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_of_keys_is_read_as_people_save_it(cli, vendor, encoding):
    text = '# The team\'s keys\r\none  # old\r\n\r\nexport HUB_API_KEY="two"\r\nt#hree, AKEY==\r\n'
    cli.run("provider", "add", "hub", "--base-url", vendor.url(), "--key", "-", input=text.encode(encoding))
    cli.run("provider", "test", "hub", "--model", "m")
    assert [request.key for request in vendor.requests] == ["one", "two", "t#hree", "AKEY=="]


def test_import_follows_pages(cli, vendor):
    name = cli.provider(vendor, GEMINI)
    vendor.reply(Raw({"models": [{"name": "models/a"}], "nextPageToken": "t"}), Raw({"models": [{"name": "models/b"}]}))
    assert cli.json("provider", "import", name, "--all") == ["a", "b"]
    assert vendor.last.path == "/v1beta/models?pageToken=t"


@pytest.mark.parametrize(
    ("path", "body", "answer"),
    [
        ("embeddings", {"input": ["a"]}, {"data": [{"embedding": [0.25]}], "usage": {"prompt_tokens": 50}}),
        ("rerank", {"query": "q", "documents": ["a"]}, {"results": [], "meta": {"tokens": {"input_tokens": 50}}}),
    ],
)
def test_embeddings_and_rerank_are_relayed_and_charged_for_input(gateway, vendor, path, body, answer):
    route = gateway.route(vendor, CHAT, f"up-{path}", prices={"input": "2"}, keys=["a", "b"])

    def call(**changes):
        sent, headers = {"model": route.model, **body, **changes}, {"Authorization": f"Bearer {route.key}"}
        return requests.post(f"{gateway.url}/v1/{path}", json=sent, headers=headers)

    vendor.always(Raw(answer))
    vendor.reply(Raw({"error": {"message": "Busy."}}))
    got = call().json()
    assert all(got[name] == value for name, value in answer.items()) and got["model"] == route.model
    assert (vendor.last.path, vendor.last.json) == (f"/v1/{path}", {"model": f"up-{path}", **body})
    assert route.balance() == 100 - Decimal("0.0001")
    assert call(model="unknown-to-all").status_code == 404
    assert call(**dict.fromkeys(body)).status_code == route.post(CHAT).status_code == 400
    gateway.run("provider", "set", route.provider, "--base-url", vendor.origin + "/anthropic")
    assert call().status_code == 503 and "--url openai_chat=URL" in gateway.log()


def test_a_model_of_no_known_kind_serves_embeddings_and_a_404_there_spares_its_chats(gateway, vendor):
    route = gateway.route(vendor, CHAT, "all-minilm")
    vendor.reply(Raw({"data": [], "usage": {"prompt_tokens": 5}}), Error(404))
    sent = {"json": {"model": route.model, "input": "a"}, "headers": {"x-api-key": route.key}}
    assert [requests.post(gateway.url + "/v1/embeddings", **sent).status_code for _ in range(2)] == [200, 404]
    rest = gateway.json("provider", "key", "list", route.provider)[0]["rests"][0]
    assert rest["model"].startswith("all-minilm for embedding")
