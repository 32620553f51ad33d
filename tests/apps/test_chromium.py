"""A page in Chromium calls the gateway from another origin."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import MESSAGES, STALL, Turn

pytestmark = pytest.mark.heavy
STREAM = """async ([url, key, model, until]) => {
    const reply = await fetch(url + "/v1/chat/completions", {
        method: "POST",
        headers: {"Authorization": "Bearer " + key, "Content-Type": "application/json", "X-Stainless-Lang": "js"},
        body: JSON.stringify({model, stream: true, messages: [{role: "user", content: "Hi"}]}),
    });
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    let text = "";
    for (let piece; !text.includes(until) && !(piece = await reader.read()).done;) text += piece.value;
    await reader.cancel();
    return {status: reply.status, id: reply.headers.get("X-Request-Id"), text};
}"""
CAN_READ = "([url, options]) => fetch(url, options).then(() => true, () => false)"


@pytest.fixture
def page(new_page, tmp_path):
    """A page whose origin is a server of its own."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        opened = new_page()
        opened.goto(f"http://127.0.0.1:{site.server_port}/")
        yield opened
        site.shutdown()


def test_a_page_streams_a_reply_and_cannot_read_the_console(gateway, vendor, page):
    route = gateway.route(vendor, MESSAGES)
    vendor.reply(Turn("Oslo"), Turn("Bergen", STALL))
    whole = page.evaluate(STREAM, [gateway.url, route.key, route.model, "[DONE]"])
    assert ('"Oslo"' in whole["text"], whole["text"].endswith("[DONE]\n\n")) == (True, True)
    assert gateway.json("log", "show", whole["id"])["outcome"] == "ok"
    begun = page.evaluate(STREAM, [gateway.url, route.key, route.model, '"Bergen"'])
    assert ('"Bergen"' in begun["text"], "[DONE]" in begun["text"]) == (True, False)
    refused = page.evaluate(STREAM, [gateway.url, "wrong", route.model, "[DONE]"])
    assert (refused["status"], "not valid here" in refused["text"]) == (401, True)

    signed = {"headers": {"Authorization": f"Bearer {route.key}"}}
    assert page.evaluate(CAN_READ, [gateway.url + "/user/balance", signed])
    for path, options in (("/console", {}), ("/admin/users", signed), ("/v1/models", {"credentials": "include"})):
        assert not page.evaluate(CAN_READ, [gateway.url + path, options]), path
