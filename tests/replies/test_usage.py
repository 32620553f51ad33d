"""What a reply is charged, and what each client is shown of it."""

import base64
from decimal import Decimal

import pytest

from gateway.protocol.types import Usage as Billed
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Call, Thought, Turn, Usage, cost, events
from tests.support.pipe import PAIRS, frames, pipe, stream_of, whole

from .shapes import both_ways, candidate, chunk, every_client, from_chat, message, response, said

every_pair = pytest.mark.parametrize(("upstream", "client"), PAIRS)
either_way = pytest.mark.parametrize("stream", [True, False])


@every_pair
@either_way
def test_cached_tokens_are_counted_once(upstream, client, stream):
    written = 0 if upstream == GEMINI else 50
    sent = pipe(
        upstream, client, frames(upstream, Turn("Hi", usage=Usage(200, 9, 800, written)), stream), stream=stream
    )
    assert (sent.usage, sent.estimated) == (Billed(200, 800, written, output=9), False)
    # Gemini has no count of cache writes.
    assert sent.by_sdk().usage == (Usage(200 + written, 9, 800) if client == GEMINI else Usage(200, 9, 800, written))


@every_client
@pytest.mark.parametrize("name", ["prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"])
def test_cached_tokens_are_read_under_other_names(client, name):
    counts = {"prompt_tokens": 1000, "completion_tokens": 9, "prompt_tokens_details": None, name: 800}
    assert from_chat(client, chunk(content="Hi", usage=counts), finish="stop").seen.usage == Usage(200, 9, 800)


def test_a_cache_count_that_exceeds_the_prompt_lies_outside_it_and_is_flagged():
    counts = {"prompt_tokens": 10, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 161}}
    sent = from_chat(MESSAGES, chunk(content="Hi", usage=counts), finish="stop")
    assert (sent.usage, sent.estimated) == (Billed(10, 161, output=9), True)


@every_client
def test_usage_after_the_finish_is_billed_unasked(gateway, vendor, client):
    route = gateway.route(vendor, CHAT)
    vendor.reply(Turn("Hi", usage=Usage(70, 9)))
    sent = [event.data for event in events(route.post(client, stream=True))]
    assert vendor.last.json["stream_options"] == {"include_usage": True}
    assert 100 - route.balance() == cost(Usage(70, 9))
    if client == CHAT:
        assert all(chunk["choices"] and not chunk.get("usage") for chunk in sent[:-1])
    else:
        counts = {MESSAGES: sent[-2], RESPONSES: sent[-1].get("response"), GEMINI: sent[-1]}[client]
        assert {70, 9} <= {n for n in (counts.get("usage") or counts["usageMetadata"]).values() if type(n) is int}


@every_client
@pytest.mark.parametrize(
    "last",
    [
        {"input_tokens": 50, "output_tokens": 20},
        {"input_tokens": None, "output_tokens": 20, "cache_read_input_tokens": None},
        {"input_tokens": 0, "output_tokens": 20},
        {"output_tokens": 20},
    ],
)
def test_messages_totals_are_not_added_up(client, last):
    sent = both_ways(MESSAGES, client, message(first={"input_tokens": 50, "output_tokens": 1}, last=last))
    assert (sent.usage, sent.seen.usage) == (Billed(50, output=20), Usage(50, 20))


@every_client
def test_chat_totals_on_every_chunk_are_not_added_up(client):
    totals = [{"prompt_tokens": 50, "completion_tokens": 5}, {"prompt_tokens": None, "completion_tokens": 20}]
    zeros = dict.fromkeys(["prompt_tokens", "completion_tokens", "total_tokens"], 0)
    sent = from_chat(client, *(chunk(content="a", usage=counts) for counts in [zeros, *totals, zeros]), finish="stop")
    assert (sent.seen.text, sent.usage, sent.seen.usage) == ("aaaa", Billed(50, output=20), Usage(50, 20))


@every_client
@pytest.mark.parametrize("last", [{"promptTokenCount": 50, "candidatesTokenCount": 20}, {"candidatesTokenCount": 20}])
def test_gemini_totals_on_every_chunk_are_not_added_up(client, last):
    first = candidate({"text": "a"}, usage={"promptTokenCount": 50, "candidatesTokenCount": 5})
    sent = both_ways(GEMINI, client, stream_of(first, candidate({"text": "b"}, usage=last, finishReason="STOP")))
    assert (sent.usage, sent.seen.usage) == (Billed(50, output=20), Usage(50, 20))


@every_client
def test_gemini_usage_may_follow_the_finish(client):
    late = {"usageMetadata": {"promptTokenCount": 70, "candidatesTokenCount": 9}}
    sent = both_ways(GEMINI, client, stream_of(candidate({"text": "a"}, finishReason="STOP"), late))
    assert (sent.seen.stop, sent.seen.usage) == ("end", Usage(70, 9))


@every_pair
@either_way
def test_reasoning_is_counted_once_as_output(upstream, client, stream):
    used = Usage(7, 100, reasoning=90)
    sent = pipe(upstream, client, frames(upstream, Turn("Hi", usage=used), stream), stream=stream)
    assert (sent.usage, sent.by_sdk().usage) == (Billed(7, output=100, reasoning=90), used)


@every_client
@pytest.mark.parametrize("details", [{"reasoning_tokens": 90}, None])
def test_reasoning_that_shows_only_in_the_total_counts_as_output(client, details):
    counts = {"prompt_tokens": 7, "completion_tokens": 10, "total_tokens": 107, "completion_tokens_details": details}
    assert from_chat(client, chunk(content="Hi", usage=counts), finish="stop").seen.usage == Usage(7, 100, reasoning=90)


@every_pair
@either_way
def test_no_usage_gives_an_estimate_that_covers_reasoning_and_calls(upstream, client, stream):
    turn = Turn(Thought("t" * 400), "x" * 400, Call("ls", {"p": "a" * 400}), usage=None)
    sent = pipe(upstream, client, frames(upstream, turn, stream), stream=stream)
    assert sent.estimated
    assert sent.usage.prompt > 0
    assert 300 <= sent.usage.output < 320
    assert (sent.seen.stop, sent.by_sdk().usage.output) == ("tool", sent.usage.output)


@pytest.mark.parametrize("upstream", FORMATS)
def test_an_image_is_not_estimated_by_its_length(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream, credit="0.2")  # by its length, the hold alone would be $1.50
    vendor.reply(Turn("A cat.", usage=None))
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(bytes(1_500_000)).decode()}
    question = {"role": "user", "content": [{"type": "image", "source": source}]}
    tool = {"name": "look", "description": "d" * 2000, "input_schema": {"type": "object"}}
    reply = route.post(MESSAGES, {"system": "s" * 2000, "messages": [question], "tools": [tool]}, stream=True)
    assert list(events(reply))[-1].name == "message_stop"
    entry = route.log(reply)
    assert entry["estimated"]
    assert 2600 <= entry["input"] < 2700
    assert route.balance() == Decimal("0.2") - Decimal(entry["cost"])


@pytest.mark.parametrize("absurd", [-500, 1e30, 1.5, "7", [7], True])
def test_an_impossible_count_is_replaced_by_an_estimate(absurd):
    counts = {"prompt_tokens": absurd, "completion_tokens": absurd}
    sent = from_chat(CHAT, chunk(content="Hello", usage=counts), finish="stop")
    assert (sent.estimated, sent.seen.usage) == (True, Usage(5, 2))


@pytest.mark.parametrize(
    ("upstream", "chunks"),
    [
        (CHAT, stream_of(chunk("stop", content="a") | {"service_tier": "Fast"})),
        (RESPONSES, response(output=[said("a")], service_tier="fast")),
        (MESSAGES, message(last={"speed": "fast", "service_tier": "standard"})),
        (GEMINI, whole(candidate({"text": "a"}, finishReason="STOP", usage={"serviceTier": "FAST"}))),
    ],
    ids=FORMATS,
)
def test_the_tier_that_served_is_reported(upstream, chunks):
    assert pipe(upstream, CHAT, chunks).tier == "fast"


def test_usage_inside_the_finishing_choice_is_read():
    last = {"choices": [{"delta": {}, "finish_reason": "stop", "usage": {"prompt_tokens": 70, "completion_tokens": 9}}]}
    sent = pipe(CHAT, MESSAGES, stream_of(chunk(content="Hi"), last, "[DONE]"))
    assert (sent.usage.input, sent.usage.output, sent.estimated) == (70, 9, False)
