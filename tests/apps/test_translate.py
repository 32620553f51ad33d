"""`gateway translate` shows what a real call sends, and sends nothing."""

import json

import pytest

from tests.console.visitor import PASSWORD, World
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, hello


def _translate(gateway, model, client, body, *options):
    return json.loads(gateway.run("translate", model, "--from", client, "--json", *options, input=json.dumps(body)))


@pytest.mark.parametrize("upstream", FORMATS)
def test_it_is_what_the_vendor_gets(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream, model=["--body", '{"patched": true}'])
    vendor.overlook("fields")
    for client in FORMATS:
        for stream in (False, True):
            count = len(vendor.requests)
            body = hello(client) | ({} if client == GEMINI else {"stream": False})
            shown = _translate(gateway, route.model, client, body, "--key", route.key, *["--stream"] * stream)
            assert (len(vendor.requests), len(route.logs())) == (count, count)
            assert "vendor-key" not in json.dumps(shown)
            reply = route.post(client, stream=stream)
            assert (reply.text and shown["url"], shown["body"]) == (vendor.origin + vendor.last.path, vendor.last.json)
            assert (shown["dropped"], shown["passthrough"]) == (route.log(reply)["dropped"], client == upstream)


def test_the_text_has_the_url_body_and_dropped_fields_whatever_the_files_encoding(gateway, vendor):
    route = gateway.route(vendor, MESSAGES)
    body = json.dumps({"messages": [{"role": "user", "content": "你好"}], "seed": 7}, ensure_ascii=False)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        text = gateway.run("translate", route.model, "--from", " Chat", input=f"{body}\r\n".encode(encoding))
        assert text.startswith(f"POST {vendor.url()}/messages\n")
        assert ('"text": "你好"' in text, text.endswith("Dropped: seed")) == (True, True)


def test_a_fallback_can_be_chosen_and_a_refusal_names_its_cause(gateway, vendor):
    route, spare = gateway.route(vendor, RESPONSES), gateway.provider(vendor, GEMINI)
    command = "translate", route.model, "--from"
    assert "does not serve" in gateway.refusal(*command, CHAT, "--provider", spare, input=json.dumps(hello(CHAT)))
    gateway.run("model", "target", "add", route.model, "--provider", spare)
    assert _translate(gateway, route.model, CHAT, hello(CHAT))["format"] == RESPONSES
    assert _translate(gateway, route.model, CHAT, hello(CHAT), "--provider", spare)["format"] == GEMINI
    assert "JSON" in gateway.refusal(*command, CHAT, input="{oops")
    assert "messages" in gateway.refusal(*command, CHAT, input="{}")
    assert "openai_chat, openai_responses" in gateway.refusal(*command, "morse", input="{}")
    paid = hello(RESPONSES) | {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}
    assert _translate(gateway, route.model, RESPONSES, paid)["body"]["tools"] == paid["tools"]
    assert "code_interpreter" in gateway.refusal(*command, RESPONSES, "--key", route.key, input=json.dumps(paid))


def test_the_console_and_the_admin_api_show_the_same(tmp_path, vendor):
    world = World(tmp_path)
    route, operator = world.gateway.route(vendor, GEMINI), world.visitor()
    expected = _translate(world.gateway, route.model, CHAT, hello(CHAT))
    token = {"Authorization": f"Bearer {world.run('admin', 'token')}"}
    asked = {"model": route.model, "from": CHAT, "body": hello(CHAT)}
    assert world.app.test_client().post("/admin/translate", json=asked, headers=token).json == expected
    operator.send(world.link, "/setup", password=PASSWORD)
    page = "/console/admin/routing/translate"
    shown = operator.send(page, "/show", **asked | {"body": json.dumps(hello(CHAT))})
    assert (expected["url"] in shown.text, '"contents"' in shown.text) == (True, True)
    assert "JSON" in operator.send(page, "/show", **asked | {"body": "{oops"}).problem
    assert not vendor.requests
