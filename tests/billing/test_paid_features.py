"""A customer can order only what the bill covers."""

import json
from decimal import Decimal

import pytest
import requests

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Raw, post
from tests.support.deployment import PRICES

from .vendor_replies import TOKENS, reply

FUNCTION = {
    CHAT: {"type": "function", "function": {"name": "read"}},
    RESPONSES: {"type": "function", "name": "read"},
    MESSAGES: {"name": "read", "input_schema": {"type": "object", "properties": {}}},
    GEMINI: {"functionDeclarations": [{"name": "read"}]},
}
SEARCHING = PRICES | {"search": "0.035"}
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "QUJD"}}


@pytest.fixture
def host(vendor):
    """A vendor that takes fields and tools that the official SDKs lack."""
    vendor.overlook()
    return vendor


def xai(**calls):
    return reply(RESPONSES, usage={"server_side_tool_usage_details": calls})


def item(kind):
    return reply(RESPONSES, {"type": kind, "id": "a", "status": "completed"})


@pytest.mark.parametrize(
    ("format", "tool", "unit", "answer", "calls"),
    [
        (RESPONSES, {"type": "image_generation"}, "image_generation", item("image_generation_call"), 1),
        (RESPONSES, {"type": "code_interpreter"}, "code_interpreter", item("code_interpreter_call"), 1),
        (RESPONSES, {"type": "shell", "environment": {"type": "container_auto"}}, "shell", item("shell_call"), 1),
        (RESPONSES, {"type": "x_search"}, "x_search", xai(x_search_calls=3), 3),
        (RESPONSES, {"type": "code_execution"}, "code_execution", xai(code_interpreter_calls=2), 2),
        (
            MESSAGES,
            {"type": "code_execution_20250825", "name": "code_execution"},
            "code_execution",
            reply(MESSAGES, {"type": "server_tool_use", "id": "a", "name": "bash_code_execution", "input": {}}),
            1,
        ),
        (
            GEMINI,
            {"googleMaps": {}},
            "googleMaps",
            reply(GEMINI, groundingMetadata={"groundingChunks": [{"maps": {"uri": "https://maps.example"}}]}),
            1,
        ),
        (CHAT, {"type": "openrouter:fusion"}, "openrouter:fusion", reply(CHAT), 1),
    ],
)
def test_a_vendors_tool_is_priced_or_never_reaches_it(gateway, host, format, tool, unit, answer, calls):
    route = gateway.route(host, format)
    refused = route.post(format, {"tools": [tool]})
    assert (refused.status_code, host.requests, route.balance()) == (400, [], 100)
    assert "no price" in refused.text and "gateway model" not in refused.text

    host.reply(reply(format), answer)
    beside = route.post(format, {"tools": [FUNCTION[format], tool]})
    assert unit in beside.headers["X-Gateway-Dropped"].replace("%3A", ":")
    assert (len(host.last.json["tools"]), route.balance()) == (1, 100 - TOKENS)

    gateway.run("model", "set", route.model, "--price", f"tool.{unit}=0.21")
    assert route.post(format, {"tools": [tool]}).status_code == 200
    assert (host.last.json["tools"], route.balance()) == ([tool], 100 - 2 * TOKENS - calls * Decimal("0.21"))


@pytest.mark.parametrize(
    ("option", "price"),
    [({"enable_search": True}, ["--search-price", "2"]), ({"plugins": [{"id": "web"}]}, ["--price", "tool.plugins=2"])],
)
def test_a_paid_option_is_priced_or_never_reaches_the_vendor(gateway, host, option, price):
    route, [name] = gateway.route(host, CHAT), option
    host.always(reply(CHAT))
    assert route.post(CHAT, option | {"novelty": 1}).headers["X-Gateway-Dropped"] == name
    assert (name in host.last.json, host.last.json["novelty"]) == (False, 1)
    gateway.run("model", "set", route.model, *price)
    route.post(CHAT, option)
    assert (host.last.json[name], route.balance()) == (option[name], 98 - 2 * TOKENS)


def test_a_key_limited_to_one_model_cannot_use_another_as_an_advisor(gateway, host):
    route = gateway.route(host, MESSAGES)
    key = gateway.run("key", "add", route.user, "--models", route.model)
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": "claude-fable-5-1"}
    host.always(reply(MESSAGES))
    served = post(MESSAGES, gateway.url, key, route.model, {"tools": [FUNCTION[MESSAGES], advisor]})
    assert (served.headers["X-Gateway-Dropped"], b"fable" in host.last.body) == ("tools.advisor_20260301", False)
    assert post(MESSAGES, gateway.url, key, route.model, {"tools": [advisor]}).status_code == 400
    assert route.balance() == 100 - TOKENS


@pytest.mark.parametrize(
    "search",
    [
        {"web_search_options": {}},
        {"tools": [{"type": "web_search", "web_search": {"enable": True}}]},
        {"tools": [{"type": "browser_search"}]},
    ],
)
def test_a_chat_search_is_charged_though_the_host_counts_none(gateway, host, search):
    route = gateway.route(host, CHAT, prices=SEARCHING)
    host.reply(reply(CHAT))
    route.post(CHAT, search)
    assert route.balance() == 100 - TOKENS - Decimal("0.035")


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3-flash-preview", 3)])
def test_gemini_charges_for_a_prompts_searches_as_its_generation_does(gateway, host, model, searches):
    route = gateway.route(host, GEMINI, model, prices=SEARCHING)
    host.reply(reply(GEMINI, groundingMetadata={"webSearchQueries": ["a", "b", "c"]}))
    route.post(GEMINI, {"tools": [{"googleSearch": {}}]})
    assert route.balance() == 100 - TOKENS - searches * Decimal("0.035")


def test_the_operators_search_without_a_price_is_named_as_left_out(gateway, host):
    route = gateway.route(host, RESPONSES, model=["--web-search"])
    host.reply(reply(RESPONSES))
    assert route.post(CHAT).headers["X-Gateway-Dropped"] == "tools.web_search"
    assert ("tools" in host.last.json, route.balance()) == (False, 100 - TOKENS)


def test_an_openai_project_cannot_serve_at_its_dearer_default_tier(gateway, host):
    route = gateway.route(host, RESPONSES, provider=["--preset", "openai"])
    host.reply(reply(RESPONSES, service_tier="default"))
    route.post(RESPONSES)
    assert (host.last.json["service_tier"], route.balance()) == ("default", 100 - TOKENS)


@pytest.mark.parametrize("stream", [True, False])
def test_a_lone_image_is_delivered_or_is_a_free_error(gateway, host, stream):
    route = gateway.route(host, GEMINI)
    host.always(reply(GEMINI, IMAGE))
    assert "cannot carry" in route.post(MESSAGES, stream=stream).text
    assert (len(host.requests), route.balance(), route.held()) == (1, 100, 0)
    assert [(entry["cost"], Decimal(entry["upstream_cost"])) for entry in route.logs()] == [("0", TOKENS)]
    assert "data:image/png;base64,QUJD" in route.post(CHAT, stream=stream).text
    assert route.balance() == 100 - TOKENS


def test_embeddings_and_rerank_reach_no_stored_object_or_paid_option(gateway, host):
    route = gateway.route(host, CHAT, "vectors", prices={"input": "2"})
    host.always(Raw({"data": [], "usage": {"prompt_tokens": 50, "cost": 0.00004}}))

    def call(path, **body):
        return requests.post(f"{gateway.url}/v1/{path}", json={"model": route.model, **body}, headers=sign_in)

    sign_in = {"Authorization": f"Bearer {route.key}"}
    for stored in ("gs://bucket/a.png", {"file_id": "file-1"}, {"content": [{"image_url": {"url": "s3://b/a b"}}]}):
        for refused in (call("embeddings", input=["a", stored]), call("rerank", query="q", documents=[stored])):
            assert (refused.status_code, "stored at a vendor" in refused.text) == (400, True)
    assert not host.requests

    texts = ["gs://bucket/a.png holds the logo", "Copy it to gs://bucket", "postgres://host/db", "file_id"]
    served = call("embeddings", input=texts, plugins=[{"id": "web"}])
    assert (host.last.json, "cost" in json.dumps(served.json())) == ({"model": "vectors", "input": texts}, False)
    assert (served.headers["X-Gateway-Dropped"], route.balance()) == ("plugins", 100 - Decimal("0.0001"))
    assert Decimal(route.log(served)["upstream_cost"]) == Decimal("0.00004")
