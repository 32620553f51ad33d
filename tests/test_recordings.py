"""Real vendors' traffic, read in place from ../shared/recordings, through a running gateway."""

import json
import re
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from tests.support import FORMATS, GEMINI, ROOT, Call, Raw, Tool, Usage, cost, sse

FOLDER = ROOT.parent / "shared/recordings"
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.json")) or ["absent"]

# The only requests that may be refused, each with the words that must name the cause.
REFUSALS = {}


@pytest.fixture(params=NAMES)
def recording(request, shared):
    return {"name": request.param, **json.loads((FOLDER / f"{request.param}.json").read_bytes())}


def model_of(recording):
    if recording["format"] == GEMINI:
        return urlsplit(recording["path"]).path.rpartition("/models/")[2].rpartition(":")[0]
    return recording["request"]["model"]


def replay(recording):
    body, content_type = recording["body"], recording["content_type"]
    if "json_array_stream" in recording["tags"]:  # the gateway asks for events
        body, content_type = "".join(map(sse, json.loads(body))), "text/event-stream"
    return Raw(body, status=recording["status"], content_type=content_type)


def read(route, client, recording):
    names = {call["name"] for call in (recording["expect"] or {}).get("tool_calls", [])}
    tools = [Tool(name, {"type": "object", "properties": {}}) for name in sorted(names)]
    return route.conversation(client, tools=tools, stream=recording["stream"], check=False).say("Go on.")


def test_a_reply_reads_the_same_in_every_format(gateway, vendor, recording):
    vendor.always(replay(recording))
    if recording["status"] != 200 or "error_in_200" in recording["flags"]:
        for client in FORMATS:
            # A failure can set the key aside, so each client gets a new one.
            route = gateway.route(vendor, recording["format"], model_of(recording))
            check_failure(route, read(route, client, recording), recording)
        return
    route = gateway.route(vendor, recording["format"], model_of(recording))
    for client in FORMATS:
        result = read(route, client, recording)
        assert result.error is None, client
        check_content(result, client, recording)
        check_usage(result, route.log(result), client, recording)
    assert route.balance() == 100 - sum(Decimal(entry["cost"]) for entry in route.logs())


def check_failure(route, result, recording):
    assert result.error
    assert result.stop is None
    assert result.status not in (401, 402, 403, 500), "the vendor's trouble is neither the customer's nor a crash"
    assert route.log(result)["outcome"] in ("failed", "refused")
    if recording["status"] != 200:
        assert (route.balance(), route.held()) == (100, 0)
    if "context_overflow" in recording["tags"]:
        assert re.search("prompt is too long|context_length_exceeded|INVALID_ARGUMENT", result.error)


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
    if entry["cache_write_long"]:
        assert Decimal(entry["cost"]) >= cost(billed)
    else:
        assert Decimal(entry["cost"]) == cost(billed)
    if expected is None:
        assert entry["estimated"]
    elif "usage_inconsistent" in flags:
        assert min(billed.input, billed.cache_read, billed.cache_write) >= 0 < billed.output
    elif "iterations_exceed_usage" in flags:
        assert billed.prompt > expected["input"]
    elif "search_tokens_in_input" in flags:
        assert 0 < billed.prompt <= expected["input"]
        assert billed.output == result.usage.output == expected["output"]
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


def test_a_request_suits_the_other_formats_or_is_refused_with_its_reason(gateway, vendor, recording):
    client = recording["format"]
    for upstream in FORMATS:
        if upstream == client:
            continue
        route = gateway.route(vendor, upstream)
        body = recording["request"] | ({} if client == GEMINI else {"model": route.model})
        sent = len(vendor.requests)
        response = route.post(client, json.dumps(body).encode(), stream=recording["stream"])
        assert not vendor.refusals
        assert response.status_code == 200, (upstream, response.text)
        assert "Hello." in response.text
        assert len(vendor.requests) == sent + 1
