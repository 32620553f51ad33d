"""Leaving does not shrink the bill, and an empty answer is not charged."""

import threading
from decimal import Decimal

import pytest

from gateway.relay.exchange import LEAVING_SECONDS
from tests.relay.sockets import open_request, read_until
from tests.support import CHAT, FORMATS, MESSAGES, STALL, Error, Pause, Raw, Thought, Turn, Usage, cost, sse, wait_until

HISTORY = [("user", "word " * 4000), ("assistant", "Yes."), ("user", "word " * 40)]


def messages(*turns):
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def blank_stream(reason="stop", **more):
    chunks = [({"role": "assistant"}, None), ({}, reason)]
    frames = [sse({"choices": [{"index": 0, "delta": delta, "finish_reason": end}]}) for delta, end in chunks]
    return Raw(*frames, *([sse({"choices": [], **more})] if more else []), sse("[DONE]"))


@pytest.mark.parametrize("upstream", FORMATS)
def test_leaving_at_the_last_word_pays_for_the_hidden_reasoning(gateway, vendor, upstream):
    route, left, used = gateway.route(vendor, upstream), threading.Event(), Usage(100, 20_200, reasoning=20_000)
    vendor.reply(Turn("The answer.", left, Pause(0.3), usage=used))
    with open_request(route, {"stream": True}) as connection:
        read_until(connection, b"The answer.")
    left.set()
    (entry,) = wait_until(route.logs)
    assert (entry["outcome"], entry["estimated"], entry["cost"]) == ("cancelled", False, "0.3033")


def test_an_unstreamed_call_runs_to_its_end_and_is_charged_as_reported(gateway, vendor):
    route, left = gateway.route(vendor, CHAT), threading.Event()
    vendor.reply(Turn("Late.", usage=Usage(100_000, 8000), before=[left, Pause(0.3)]))
    with open_request(route, {}):
        wait_until(lambda: vendor.requests)
    left.set()
    (entry,) = wait_until(route.logs)
    assert (entry["outcome"], entry["estimated"], entry["cost"]) == ("cancelled", False, "0.42")


def test_a_call_that_fails_after_its_client_left_is_free_and_not_tried_again(gateway, vendor):
    route, left = gateway.route(vendor, CHAT, keys=["first-key", "second-key"]), threading.Event()
    vendor.reply(lambda request: left.wait(30) and not threading.Event().wait(0.3) and Error(500))
    with open_request(route, {}):
        wait_until(lambda: vendor.requests)
    left.set()
    wait_until(route.logs)
    assert (route.balance(), route.held(), len(vendor.requests)) == (100, 0, 1)


def test_an_estimate_counts_as_cached_only_the_very_prompt_that_was(gateway, vendor):
    route, more = gateway.route(vendor, CHAT), [("assistant", "Done."), ("user", "word " * 400)]

    def estimate(*turns):
        vendor.reply(Turn("Hi", usage=None))
        entry = route.log(route.post(CHAT, messages(*turns)))
        assert entry["estimated"]
        return entry["cache_read"], entry["input"]

    assert estimate(*HISTORY) == (0, 5063)
    vendor.reply(Turn("Hi", usage=Usage(100, 5, cache_read=4900)))
    route.post(CHAT, messages(*HISTORY))
    assert estimate(*HISTORY, *more) == (5000, 573)
    assert estimate(*HISTORY[:2], ("user", "else " * 40), *more) == (0, 5573)


def test_a_stream_that_is_cancelled_pays_for_its_whole_uncached_prompt(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.reply(Turn("word " * 16, STALL))
    with open_request(route, {"stream": True, **messages(*HISTORY)}) as connection:
        read_until(connection, b"word")
    (entry,) = wait_until(route.logs)
    assert Decimal(entry["cost"]) == cost(Usage(5063, 20))


@pytest.mark.parametrize("client", [CHAT, MESSAGES])
def test_an_empty_answer_with_no_usage_goes_to_the_next_key_or_is_a_free_error(gateway, vendor, client):
    route = gateway.route(vendor, CHAT, keys=["first-key", "second-key"])
    vendor.reply(blank_stream())
    assert route.conversation(client, stream=True).say("Hi").text == "Hello."
    assert len({sent.key for sent in vendor.requests}) == 2
    vendor.always(blank_stream())
    assert (route.post(client, stream=True).status_code, route.balance()) == (503, 100 - cost(Turn().usage))


def test_an_empty_turn_that_reports_its_usage_is_a_real_answer(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.reply(blank_stream(usage={"prompt_tokens": 100, "completion_tokens": 0, "total_tokens": 100}))
    assert route.conversation(CHAT, stream=True).say("Hi").status == 200
    assert route.balance() == 100 - cost(Usage(100, 0))


def test_a_blocked_prompt_with_no_usage_is_told_and_free(gateway, vendor):
    route = gateway.route(vendor, CHAT, keys=["first-key", "second-key"])
    vendor.reply(blank_stream("content_filter"))
    assert '"content_filter"' in route.post(CHAT, stream=True).text
    assert (route.balance(), len(vendor.requests)) == (100, 1)


@pytest.mark.parametrize("upstream", FORMATS)
def test_a_bare_signature_with_no_usage_is_not_charged(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    vendor.always(Turn(Thought(""), usage=None))
    assert route.post(CHAT).status_code == 503
    assert '"error"' in route.post(CHAT, stream=True).text
    assert route.balance() == 100


def test_leaving_early_does_not_get_a_linked_document_read_for_the_price_of_its_link(gateway, vendor):
    route, left = gateway.route(vendor, CHAT), threading.Event()
    vendor.reply(Turn("The answer.", left, Pause(LEAVING_SECONDS + 1), usage=Usage(150_000, 10)))
    link = {"type": "file_url", "file_url": "https://files.example/long.pdf"}
    vendor.overlook()
    with open_request(route, {"stream": True, **messages(("user", [link]))}) as connection:
        read_until(connection, b"The answer.")
    left.set()
    (entry,) = wait_until(route.logs)
    assert (entry["outcome"], entry["estimated"], entry["cost"]) == ("cancelled", False, "0.45015")
