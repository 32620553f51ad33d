"""Compaction when a client's threshold is passed, on upstreams that cannot do it themselves."""

from decimal import Decimal

import pytest

from gateway.endpoints.generation.compaction import PREFACE, PROMPT
from tests.stored.kit import create, sdk, user
from tests.support import (
    CHAT,
    FORMATS,
    MESSAGES,
    RESPONSES,
    STALL,
    Error,
    Pause,
    Turn,
    Usage,
    cost,
    events,
    wait_until,
)

CACHED, SUMMARY, ANSWER = Usage(50, 10, cache_read=60_000), Usage(70, 300, cache_read=60_000), Usage(400, 20)
LONG = [user("old " * 60_000), {"role": "assistant", "content": "Read."}, user("Next?")]


def threshold(client, tokens=50_000, **more):
    if client == RESPONSES:
        return {"context_management": [{"type": "compaction", "compact_threshold": tokens}]}
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": tokens}, **more}
    return {"context_management": {"edits": [edit]}}


def long_request(client, **more):
    return {"input" if client == RESPONSES else "messages": LONG, **threshold(client, **more)}


def lacking(gateway, vendor, upstream):
    return gateway.route(vendor, upstream, "qwen3-max" if upstream == RESPONSES else None)


def message(route, stream, history, **fields):
    client = route.conversation(MESSAGES).sdk.beta.messages
    request = {"model": route.model, "max_tokens": 1000, "messages": history, **fields}
    if not stream:
        return client.create(**request)
    with client.stream(**request) as streamed:
        return streamed.get_final_message()


def assert_compacted(route, vendor):
    _, summary, answered, later = (request.body.decode() for request in vendor.requests)
    assert all(text in summary for text in ("Old question", "Next?", PROMPT[:30]))
    for sent in (answered, later):
        assert all(text in sent for text in ("Be kind.", PREFACE, "The gist.", "Next?"))
        assert "Old question" not in sent
    assert "Fresh answer." in later
    assert "compact" not in summary + answered + later
    assert sorted(Decimal(entry["cost"]) for entry in route.logs()) == sorted(
        map(cost, (CACHED, SUMMARY, ANSWER, ANSWER))
    )
    assert route.held() == 0


def script(vendor):
    vendor.reply(Turn("Old answer.", usage=CACHED), Turn("The gist.", usage=SUMMARY))
    vendor.always(Turn("Fresh ", "answer.", usage=ANSWER))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("upstream", FORMATS)
def test_responses_are_compacted_when_cached_input_passes_the_threshold(gateway, vendor, upstream, stream):
    route, fields = lacking(gateway, vendor, upstream), {"instructions": "Be kind.", **threshold(RESPONSES)}
    script(vendor)
    first = create(route, stream, input="Old question", **fields)
    second = create(route, stream, input="Next?", previous_response_id=first.id, **fields)
    third = create(route, stream, input="More?", previous_response_id=second.id, **fields)
    assert [[item.type for item in reply.output] for reply in (second, third)] == [
        ["compaction", "message"],
        ["message"],
    ]
    assert second.output_text == "Fresh answer."
    assert sdk(route).responses.retrieve(second.id).output[0].type == "compaction"
    assert_compacted(route, vendor)


def test_a_client_that_keeps_its_own_history_is_compacted_too(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    talk = route.conversation(RESPONSES, system="Be kind.", **threshold(RESPONSES))
    script(vendor)
    results = [talk.say(text) for text in ("Old question", "Next?", "More?")]
    assert_compacted(route, vendor)
    assert Decimal(results[1].headers["X-Gateway-Cost"]) == cost(SUMMARY) + cost(ANSWER)
    assert not any("X-Gateway-Dropped" in result.headers for result in results)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("upstream", FORMATS)
def test_messages_are_compacted_when_cached_input_passes_the_threshold(gateway, vendor, upstream, stream):
    route, history, replies = lacking(gateway, vendor, upstream), [], []
    script(vendor)
    for text in ("Old question", "Next?", "More?"):
        replies.append(message(route, stream, [*history, user(text)], system="Be kind.", **threshold(MESSAGES)))
        history += [user(text), {"role": "assistant", "content": replies[-1].content}]
    block, text = replies[1].content
    assert (block.type, block.content, text.text) == ("compaction", "The gist.", "Fresh answer.")
    steps = [(step.type, step.output_tokens) for step in replies[1].usage.iterations]
    assert steps == [("compaction", 300), ("message", 20)]
    assert_compacted(route, vendor)


@pytest.mark.parametrize("stream", [False, True])
def test_a_pause_answers_with_the_compaction_alone(gateway, vendor, stream):
    route = gateway.route(vendor, CHAT)
    vendor.reply(Turn("The gist."))
    paused = message(route, stream, LONG, **threshold(MESSAGES, pause_after_compaction=True, instructions="Rhyme."))
    assert (paused.stop_reason, [block.content for block in paused.content]) == ("compaction", ["The gist."])
    assert b"Rhyme." in vendor.last.body
    message(route, stream, [*LONG, {"role": "assistant", "content": paused.content}], **threshold(MESSAGES))
    assert (len(vendor.requests), len(vendor.last.body) < 1000) == (2, True)


@pytest.mark.parametrize(("client", "model"), [(RESPONSES, "gpt-5.5"), (MESSAGES, "claude-opus-4-6")])
def test_an_upstream_that_compacts_gets_the_threshold(gateway, vendor, client, model):
    assert gateway.route(vendor, client, model).post(client, long_request(client)).ok
    assert [request.json["context_management"] for request in vendor.requests] == [*threshold(client).values()]


@pytest.mark.parametrize("client", [RESPONSES, MESSAGES])
@pytest.mark.parametrize("failure", [Error(400), Turn("The gi", stop="length")])
def test_without_a_summary_the_whole_history_is_sent_and_the_client_is_told(gateway, vendor, client, failure):
    route = gateway.route(vendor, CHAT)
    vendor.reply(failure)
    reply = route.post(client, long_request(client))
    assert (reply.status_code, reply.headers["X-Gateway-Dropped"]) == (200, "context_management")
    assert len(vendor.last.body) > 200_000
    assert (route.balance(), route.held()) == (100 - Decimal(reply.headers["X-Gateway-Cost"]), 0)


def test_a_compaction_works_only_for_its_account(gateway, vendor):
    route, other = gateway.route(vendor, CHAT), gateway.route(vendor, CHAT)
    content = route.post(MESSAGES, long_request(MESSAGES)).json()["content"]
    refused = other.post(MESSAGES, {"messages": [{"role": "assistant", "content": content}, user("Hi")]})
    assert "another account" in refused.json()["error"]["message"]


def test_a_bad_threshold_is_named(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    for client in (RESPONSES, MESSAGES):
        for fields in (threshold(client, "many"), threshold(client, -1), {"context_management": "auto"}):
            refused = route.post(client, fields)
            assert (refused.status_code, "context_management" in refused.text) == (400, True)


def test_a_stream_is_pinged_during_the_summary_and_a_departure_ends_it(start_gateway, vendor):
    route = start_gateway(GATEWAY_PING_SECONDS="0.1", GATEWAY_WORKERS="1").route(vendor, CHAT)
    vendor.reply(Turn("The ", Pause(0.4), "gist."), Turn("Answer."))
    received = list(events(route.post(RESPONSES, long_request(RESPONSES), stream=True)))
    assert [event.name for event in received[:3]] == ["response.created", *["response.in_progress"] * 2]
    assert [event.data["sequence_number"] for event in received] == list(range(len(received)))
    assert [item["type"] for item in received[-1].data["response"]["output"]] == ["compaction", "message"]

    vendor.reply(Turn("The ", Pause(0.4), "gist."), Turn("Answer."))
    assert [block.type for block in message(route, True, LONG, **threshold(MESSAGES)).content] == ["compaction", "text"]

    vendor.reply(Turn("The ", Pause(1), "gist."), Turn(STALL))
    route.post(RESPONSES, long_request(RESPONSES), stream=True).close()
    wait_until(lambda: len(route.logs()) == 6)
    assert [entry["outcome"] for entry in route.logs()[:2]] == ["cancelled"] * 2
    assert (len(vendor.requests), route.held()) == (5, 0)
