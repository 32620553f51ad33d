"""Nothing that a customer can send makes the bill smaller than what was delivered."""

import threading
from contextlib import suppress
from decimal import Decimal

import pytest
import requests

from tests.support import ABORT, CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Pause, Raw, Turn, Usage, sse, wait_until

from .vendor_replies import TOKENS, reply

LONG = "word " * 800  # 1,000 tokens by the estimate


def streamed(route, format, body=None):
    """The log entry of a stream that is read to its end."""
    response = route.post(format, body, stream=True)
    assert response.content
    return route.log(response)


@pytest.mark.parametrize(
    "fields", [{"speed": "flex"}, {"serviceTier": "flex"}, {"extra_body": {"service_tier": "flex"}}]
)
def test_a_cheap_tier_in_a_field_that_the_host_ignores_gives_no_discount(gateway, vendor, fields):
    route = gateway.route(vendor, CHAT, model=["--service-tiers", "flex=0.5"])
    vendor.overlook()
    vendor.always(reply(CHAT))
    assert Decimal(route.post(CHAT, fields).headers["X-Gateway-Cost"]) == TOKENS
    assert b"flex" not in vendor.last.body
    assert Decimal(route.post(CHAT, {"service_tier": "flex"}).headers["X-Gateway-Cost"]) == TOKENS / 2


@pytest.mark.parametrize("format", FORMATS)
def test_a_long_answer_that_the_host_counts_as_nothing_is_estimated(gateway, vendor, format):
    route = gateway.route(vendor, format)
    vendor.reply(Turn(LONG, usage=Usage(100, 0)), Turn("Yes, it is.", usage=Usage(100, 1)))
    entries = streamed(route, format), streamed(route, format)
    assert [(one["input"], one["output"], one["estimated"]) for one in entries] == [(100, 1000, True), (100, 1, False)]


def test_a_links_ending_does_not_get_audio_past_its_missing_price(gateway, vendor):
    part = {"type": "audio_url", "audio_url": {"url": "https://files.example/talk.mp3#.png"}}
    refused = gateway.route(vendor, CHAT).post(CHAT, {"messages": [{"role": "user", "content": [part]}]})
    assert (refused.json()["error"]["code"], vendor.requests) == ("not_priced", [])


def item_with_delta(item, event):
    added = {"type": "response.output_item.added", "output_index": 1, "item": item}
    said = {"type": "response.output_text.delta", "output_index": 0, "delta": "Hi"}
    return [said, added, {"type": f"response.{event}.delta", "output_index": 1, "delta": LONG}]


def parts(*given, index=0):
    return {"candidates": [{"index": index, "content": {"parts": list(given)}}]}


# Each stream has LONG somewhere other than in the text of its first answer.
ELSEWHERE = {
    "a second choice": (CHAT, [{"choices": [{"index": 1, "delta": {"content": LONG}}]}]),
    "a legacy call": (CHAT, [{"choices": [{"delta": {"function_call": {"name": "f", "arguments": LONG}}}]}]),
    "a second candidate": (GEMINI, [parts({"text": LONG}, index=1)]),
    "code for Gemini to run": (GEMINI, [parts({"executableCode": {"code": LONG}})]),
    "a custom call": (
        RESPONSES,
        item_with_delta({"type": "custom_tool_call", "call_id": "c", "name": "f"}, "custom_tool_call_input"),
    ),
    "code for OpenAI to run": (
        RESPONSES,
        item_with_delta({"type": "code_interpreter_call"}, "code_interpreter_call_code"),
    ),
    "a server tool's input": (
        MESSAGES,
        [
            {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use", "name": "f"}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": LONG}},
        ],
    ),
}


@pytest.mark.parametrize("case", ELSEWHERE)
def test_a_stream_that_is_cut_pays_for_all_that_was_generated(gateway, vendor, case):
    format, payloads = ELSEWHERE[case]
    route = gateway.route(vendor, format)
    vendor.reply(Raw(*map(sse, payloads), Pause(0.1), ABORT))
    with suppress(requests.RequestException):  # Gemini's streams end in an aborted connection
        assert LONG in route.post(format, stream=True).text
    (entry,) = wait_until(route.logs)
    assert entry["estimated"] and 1000 <= entry["output"] < 1010


@pytest.mark.parametrize(("ttl", "price"), [("5m", "3.75"), ("1h", "6")])
def test_a_hold_covers_the_cache_write_that_the_prompt_asks_for(gateway, vendor, ttl, price):
    route, finish = gateway.route(vendor, MESSAGES, model=["--cache-write-long-price", "6"]), threading.Event()
    vendor.reply(Turn("Hel", finish, "lo"))
    marked = {"type": "text", "text": LONG, "cache_control": {"type": "ephemeral", "ttl": ttl}}
    with route.post(MESSAGES, {"messages": [{"role": "user", "content": [marked]}], "max_tokens": 10}, stream=True):
        held = route.held()
        finish.set()
    assert held == (1004 * Decimal(price) + 10 * 15) / 10**6  # a message counts as four tokens more than its text


@pytest.mark.parametrize(("ttl", "status"), [("5m", 200), ("1h", 402)])
def test_a_long_cache_write_that_the_credit_cannot_cover_is_refused(gateway, vendor, ttl, status):
    route = gateway.route(vendor, MESSAGES, credit="0.005", model=["--cache-write-long-price", "6"])
    marked = {"type": "text", "text": LONG, "cache_control": {"type": "ephemeral", "ttl": ttl}}
    reply = route.post(MESSAGES, {"messages": [{"role": "user", "content": [marked]}], "max_tokens": 10})
    assert (reply.status_code, bool(vendor.requests)) == (status, status == 200)
