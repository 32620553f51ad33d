"""What particular clients send, through a running gateway."""

import json

import pytest
import requests

from tests.support import CHAT, GEMINI, MESSAGES, WEATHER, Call, Raw, Turn, events, sse

from .kit import Answered, Asked, User, but, each_upstream, steps_of, write

FLAT = {"type": "function", "name": "weather", "parameters": WEATHER.parameters}
APPLY_PATCH = {"type": "custom", "name": "ApplyPatch", "format": {"type": "grammar", "definition": "start: X"}}
SAFEGUARDS = [{"type": "dangerous_tool_use", "classifier_context": {"cwd": "/home/user"}}]
BETAS = {"anthropic-beta": "dangerous-tool-use-2026-09-03,x-new"}


def as_cursor(route, body, **options):
    return route.post(CHAT, json.dumps({"model": route.model, **body}).encode(), **options)


@each_upstream
def test_a_responses_body_on_the_chat_route_is_answered_as_chat(gateway, vendor, upstream):
    vendor.reply(Turn(Call("weather", {"city": "Oslo"})))
    tools = [FLAT, {"type": "function", "function": {"name": "nested"}}]
    body = {"input": [{"role": "user", "content": "Hi"}], "tools": tools, "stream": True}
    *chunks, done = [event.data for event in events(as_cursor(gateway.route(vendor, upstream), body, stream=True))]
    assert list(vendor.last.tools) == ["weather", "nested"]
    assert (chunks[-1]["choices"][0]["finish_reason"], done) == ("tool_calls", "[DONE]")


@each_upstream
def test_a_flat_free_text_tool_returns_raw_and_replays(gateway, vendor, upstream):
    patch = '*** Begin "Patch"\n'
    vendor.reply(Turn(Call("ApplyPatch", {"input": patch})))
    route, body = gateway.route(vendor, upstream), write(CHAT, tools=["nested"])
    body["tools"] += [FLAT, APPLY_PATCH]
    message = as_cursor(route, body).json()["choices"][0]["message"]
    [call] = message["tool_calls"]
    assert call["function"] == {"name": "ApplyPatch", "arguments": patch}
    body["messages"] += [message, *Answered((call["id"], "ok")).written(CHAT)]
    as_cursor(route, body).raise_for_status()
    assert list(vendor.last.tools) == ["nested", "weather", "ApplyPatch"]
    assert steps_of(vendor.last)[1][2:] == ("ApplyPatch", {"input": patch})


@each_upstream
def test_anthropic_content_on_the_chat_route_is_understood(gateway, vendor, upstream):
    turns = User("Go"), Asked(("a", "read")), Answered(("a", "text"))
    body = write(MESSAGES, *turns, system="Rules.", tools=["read"], tool_choice={"type": "auto"})
    assert as_cursor(gateway.route(vendor, upstream), body).json()["choices"][0]["message"]["content"] == "Hello."
    assert steps_of(vendor.last) == [
        ("system", "Rules."),
        ("user", "Go"),
        ("call", "a", "read", {}),
        ("result", "a", "text"),
    ]


@each_upstream
def test_gemini_is_read_in_snake_case_under_both_versions(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    body = write(GEMINI) | {
        "system_instruction": {"parts": [{"text": "Rules."}]},
        "generation_config": {"max_output_tokens": 777},
        "tools": [{"function_declarations": [{"name": "weather", "parameters_json_schema": WEATHER.parameters}]}],
    }
    for version in ("v1", "v1beta"):
        url = f"{gateway.url}/{version}/models/{route.model}:generateContent"
        response = requests.post(url, json=body, headers={"x-goog-api-key": route.key}, timeout=60)
        assert response.json()["candidates"][0]["content"]["parts"] == [{"text": "Hello."}]
        assert all(word in vendor.last.body for word in (b"Rules.", b":777", b'"city"'))


def test_claude_codes_safeguards_betas_and_verdicts_pass_through_to_anthropic(gateway, vendor):
    call, novelty = Call("Bash", id="toolu_01"), {"type": "novelty", "data": 1}
    verdicts = [{"type": "dangerous_tool_use", "tool_use_id": call.id, "outcome": "flagged"}]

    def reply(request):
        *opening, ending, stop = request.frames(Turn(call))
        closing = json.loads(ending.partition(b"data:")[2])
        closing["delta"]["safeguard_results"] = verdicts
        block = {"type": "content_block_start", "index": 1, "content_block": novelty}
        return Raw(*opening, sse(block), sse({"type": "content_block_stop", "index": 1}), sse(closing), stop)

    vendor.reply(reply)
    route = gateway.route(vendor, MESSAGES, provider=["--header", "anthropic-beta: operators-own"])
    stream = [e.data for e in events(route.post(MESSAGES, {"safeguards": SAFEGUARDS}, headers=BETAS, stream=True))]
    assert vendor.last.json["safeguards"] == SAFEGUARDS
    assert set(vendor.last.headers["anthropic-beta"].split(",")) == {
        *BETAS["anthropic-beta"].split(","),
        "operators-own",
    }
    first, second = [data["content_block"] for data in stream if "content_block" in data]
    assert (first["id"], second, stream[-2]["delta"]["safeguard_results"]) == (call.id, novelty, verdicts)


@pytest.mark.parametrize("upstream", but(MESSAGES))
def test_other_vendors_get_no_safeguards_or_betas_and_no_verdict_is_invented(gateway, vendor, upstream):
    vendor.reply(Turn(Call("Bash")))
    response = gateway.route(vendor, upstream).post(MESSAGES, {"safeguards": SAFEGUARDS}, headers=BETAS)
    assert b"/home/user" not in vendor.last.body
    assert not [name for name in vendor.last.headers if name.lower().startswith("anthropic")]
    assert ("safeguard" in response.text, response.headers["X-Gateway-Dropped"]) == (False, "safeguards")
