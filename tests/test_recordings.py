"""Real vendors' traffic, read in place from ../shared/recordings."""

import json
import random
import re
from decimal import Decimal
from functools import cache

import pytest

from tests.support import (
    CHAT,
    FORMATS,
    GEMINI,
    MESSAGES,
    RESPONSES,
    ROOT,
    Call,
    Raw,
    Tool,
    Turn,
    Usage,
    Vendor,
    cost,
    sse,
)
from tests.support.deployment import PRICES
from tests.support.pipe import pipe

# The SDK warns of values that its types do not list yet.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

FOLDER = ROOT.parent / "shared/recordings"
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.json")) or ["absent"]
SEARCH_PRICE = Decimal("0.01")

# The only requests that may be refused: the words that name the cause, what the request must hold to deserve
# them, and the upstream formats on which they apply.
REFUSALS = [
    ("this gateway is stateless", r'"(file_id|container|cachedContent|fileSearch\w*|vector_store_ids)"', FORMATS),
    ("temperature: must be a number from 0 to 2", r'"temperature": (-|[3-9]|\d\d)', FORMATS),
    ("web_search: .* cannot run this vendor tool", r"web_search|googleSearch|google_search", [CHAT]),
    ("cannot run this vendor tool", r'"(advisor|code_execution|web_fetch)_\d+"|"(codeExecution|urlContext)"', FORMATS),
    ("must be an http, https or data URL", r'"file_url": {"url": "(?!http)', FORMATS),
    ("cannot take pdf by URL", r'"(file_url|fileUri|file_uri|url)": "http', [CHAT]),
]


@cache
def load(name):
    return json.loads((FOLDER / f"{name}.json").read_bytes())


@pytest.fixture(params=NAMES)
def recording(request, shared):
    return load(request.param)


@pytest.fixture(scope="module")
def host():
    with Vendor() as vendor:
        yield vendor


@pytest.fixture(scope="module")
def route_to(gateway, host):
    """A route costs more than its requests, so each is made once for a format and a purpose."""
    return cache(lambda format, purpose: gateway.route(host, format, prices=PRICES | {"search": SEARCH_PRICE}))


def replay(recording):
    body, content_type = recording["body"], recording["content_type"]
    if "json_array_stream" in recording["tags"]:  # the gateway asks for events
        body, content_type = "".join(map(sse, json.loads(body))), "text/event-stream"
    return Raw(body, status=recording["status"], content_type=content_type)


def read(route, client, recording):
    names = {call["name"] for call in (recording["expect"] or {}).get("tool_calls", [])}
    tools = [Tool(name, {"type": "object", "properties": {}}) for name in sorted(names)]
    return route.conversation(client, tools=tools, stream=recording["stream"], check=False).say("Go on.")


def fails(recording):
    return recording["status"] != 200 or "error_in_200" in recording["flags"]


@pytest.mark.heavy
def test_a_reply_reads_the_same_in_every_format(gateway, host, route_to, recording):
    host.always(replay(recording))
    if fails(recording):
        route = None
        for client in FORMATS:
            before = len(host.requests)
            result = route and read(route, client, recording)
            if len(host.requests) == before:  # the failure has set the key aside
                route = gateway.route(host, recording["format"])
                result = read(route, client, recording)
            check_failure(route, result, client, recording)
        return
    route = route_to(recording["format"], "replies")
    balance = route.balance()
    results = {client: read(route, client, recording) for client in FORMATS}
    entries = {entry["id"]: entry for entry in gateway.json("log", "list", "--user", route.user, "--limit", 4)}
    for client, result in results.items():
        assert result.error is None, client
        check_content(result, client, recording)
        check_usage(result, entries[result.headers["X-Request-Id"]], client, recording)
    assert route.balance() == balance - sum(Decimal(entry["cost"]) for entry in entries.values())


def check_failure(route, result, client, recording):
    assert result.error
    assert result.stop is None
    assert result.status not in (401, 402, 403, 500), "the vendor's trouble is neither the customer's nor a crash"
    entry = route.log(result)
    assert entry["outcome"] in ("failed", "refused")
    if recording["status"] != 200:
        assert (route.balance(), route.held()) == (100, 0)
    if "context_overflow" in recording["tags"]:
        assert result.status == 400
        assert len(entry["attempts"]) == 1
        if client in (CHAT, RESPONSES):
            assert result.code == "context_length_exceeded"
        else:
            assert ("prompt is too long" if client == MESSAGES else "INVALID_ARGUMENT") in result.error


def check_content(result, client, recording):
    expect, flags = recording["expect"], recording["flags"]
    calls = [Call(call["name"], call["arguments"]) for call in expect["tool_calls"]]
    if "refusal_text_excluded" in flags:
        assert result.text.startswith(expect["text"]), client
    else:
        assert result.text == expect["text"], client
    if "truncated_tool_arguments" in flags:
        assert (result.calls[: len(calls)], result.stop) == (calls, "length"), client
    else:
        assert result.calls == calls, client
        assert result.stop is not None, client


def check_usage(result, entry, client, recording):
    expected, flags = recording["expect"]["usage"], recording["flags"]
    billed = Usage(
        entry["input"], entry["output"], entry["cache_read"], entry["cache_write"] + entry["cache_write_long"]
    )
    assert entry["outcome"] == "ok"
    for_tokens = Decimal(entry["cost"]) - entry["searches"] * SEARCH_PRICE
    assert for_tokens >= cost(billed) if entry["cache_write_long"] else for_tokens == cost(billed)
    if expected is None and "prompt_blocked" in recording["tags"]:
        assert entry["cost"] == "0"
    elif expected is None:
        assert entry["estimated"]
    elif "usage_inconsistent" in flags:
        # A count that is too large to be part of its total was left out of it.
        cached = expected["cache_read"] if expected["cache_read"] > expected["input"] else 0
        reasoning = int(re.findall(r'"reasoning_tokens": ?(\d+)', recording["body"])[-1])
        thought = reasoning if reasoning > expected["output"] else 0
        assert (billed.prompt, billed.output) == (expected["input"] + cached, expected["output"] + thought)
    elif "iterations_exceed_usage" in flags:
        assert billed.prompt > expected["input"] == result.usage.prompt
    else:
        assert not entry["estimated"]
        assert figures(billed) == expected
        # Gemini has no count of cache writes.
        assert figures(result.usage) == expected | ({"cache_write": 0} if client == GEMINI else {}), client


def figures(usage):
    return {
        "input": usage.prompt,
        "cache_read": usage.cache_read,
        "cache_write": usage.cache_write,
        "output": usage.output,
    }


def test_a_reply_keeps_the_grammar_streamed_or_whole_wherever_it_is_cut(recording):
    if recording["status"] != 200:
        assert pipe(recording["format"], CHAT, [recording["body"].encode()]).error, "even under status 200"
        return
    body = recording["body"].encode()
    cuts = sorted(random.Random(len(body)).choices(range(len(body)), k=20))
    pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    for client in FORMATS:
        streamed, whole = (pipe(recording["format"], client, [body], stream=stream) for stream in (True, False))
        assert pipe(recording["format"], client, pieces).body == streamed.body
        if fails(recording):
            assert streamed.error
            assert whole.error
            continue
        assert streamed.usage == whole.usage
        for sent in (streamed, whole):
            check_content(sent.seen, client, recording)
        crossed = whole if recording["stream"] else streamed
        check_content(crossed.by_sdk(), client, recording)
        if client != recording["format"] and "truncated_tool_arguments" not in recording["flags"]:
            assert streamed.seen == whole.seen, client


def test_a_request_suits_the_other_formats_or_is_refused_with_its_reason(host, route_to, recording):
    host.always(Turn("Hello."))
    client = recording["format"]
    for upstream in FORMATS:
        if upstream == client:
            continue
        route = route_to(upstream, "requests")
        body = json.dumps(recording["request"] | ({} if client == GEMINI else {"model": route.model}))
        host.requests.clear()
        host.refusals.clear()
        response = route.post(client, body.encode(), stream=recording["stream"])
        assert not host.refusals
        if response.status_code == 200:
            assert "Hello." in response.text
            assert len(host.requests) == 1
        else:
            message = response.json()["error"]["message"]
            assert (response.status_code, host.requests) == (400, []), message
            deserved = [words for words, cause, formats in REFUSALS if upstream in formats and re.search(cause, body)]
            assert any(re.search(words, message) for words in deserved), (upstream, message)
