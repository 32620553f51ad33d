"""A call that a host sends again reaches the client once, and an only answer is read under any index."""

import json

import pytest

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Call
from tests.support.pipe import pipe, stream_of, whole

from .shapes import (
    both_ways,
    called,
    candidate,
    chunk,
    delta,
    event,
    every_client,
    from_chat,
    message,
    piece,
    response,
    start,
    stop,
)

ONE, OTHER = '{"x":1}', '{"x":2}'


def use(index, **more):
    return start(index, "tool_use", **{"id": "a", "name": "f", "input": {}} | more)


def given(index, text):
    return delta(index, "input_json_delta", partial_json=text)


def block(index, text):
    return [use(index), given(index, text[:3]), given(index, text[3:]), stop(index)]


def item(index, text):
    return [
        event("output_item.added", index, item=called("f", "")),
        event("function_call_arguments.delta", index, item_id="fc_a", delta=text),
        event("function_call_arguments.done", index, item_id="fc_a", arguments=text),
        event("output_item.done", index, item=called("f", text)),
    ]


def listing(upstream, *texts):
    """A whole reply whose calls all have one id."""
    if upstream == CHAT:
        calls = [{"id": "a", "type": "function", "function": {"name": "f", "arguments": text}} for text in texts]
        return {"choices": [{"index": 0, "message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}
    if upstream == RESPONSES:
        return {"id": "resp_1", "status": "completed", "output": [called("f", text) for text in texts]}
    if upstream == MESSAGES:
        return {
            "content": [use(0, input=json.loads(text))["content_block"] for text in texts],
            "stop_reason": "tool_use",
        }
    parts = ({"functionCall": {"id": "a", "name": "f", "args": json.loads(text)}} for text in texts)
    return candidate(*parts, finishReason="STOP")


def calls_with(*values):
    return [Call("f", {"x": value}) for value in values]


REPEATED_BLOCKS = {
    "the start": [use(0), *block(0, ONE)],
    "the start, at a new index": [use(0), *block(1, ONE)],
    "the start before each piece": [use(0), given(0, ONE[:3]), use(0), given(0, ONE[3:]), stop(0)],
    "from the start, unfinished": [use(0), given(0, ONE[:3]), *block(0, ONE)],
    "the start, with the input": [use(0), given(0, ONE), use(0, input={"x": 1}), stop(0)],
    "the start, with the only input": [use(0), use(0, input={"x": 1}), stop(0)],
    "the call": block(0, ONE) * 2,
    "the call, at a new index": [*block(0, ONE), *block(1, '{"x": 1}')],
    "the call, never stopped": block(0, ONE)[:-1] * 3,
    "the call, as a start alone": [*block(0, ONE), use(1, input={"x": 1}), stop(1)],
}


@every_client
@pytest.mark.parametrize("how", REPEATED_BLOCKS)
def test_what_a_messages_host_repeats_is_one_call(client, how):
    assert both_ways(MESSAGES, client, message(*REPEATED_BLOCKS[how], stop="tool_use")).seen.calls == calls_with(1)


@every_client
@pytest.mark.parametrize("index", [0, 1])
def test_a_call_that_a_responses_host_repeats_is_one_call(client, index):
    chunks = response(*item(0, ONE), *item(index, ONE), output=[called("f", ONE)] * (1 + index))
    assert both_ways(RESPONSES, client, chunks).seen.calls == calls_with(1)


@every_client
@pytest.mark.parametrize("index", [0, 1])
def test_streamed_calls_that_share_only_an_id_are_all_kept(client, index):
    blocks = message(*block(0, ONE), *block(index, OTHER), stop="tool_use")
    unstopped = message(*block(0, ONE)[:-1], *block(0, OTHER)[:-1], stop="tool_use")
    items = response(*item(0, ONE), *item(index, OTHER), output=[called("f", ONE), called("f", OTHER)])
    for upstream, chunks in ((MESSAGES, blocks), (MESSAGES, unstopped), (RESPONSES, items)):
        assert both_ways(upstream, client, chunks).seen.calls == calls_with(1, 2)


@every_client
@pytest.mark.parametrize("upstream", [CHAT, RESPONSES, MESSAGES, GEMINI])
def test_a_call_that_a_whole_reply_lists_twice_is_one_call(upstream, client):
    sent = pipe(upstream, client, whole(listing(upstream, ONE, ONE, OTHER, ONE)), stream=False)
    assert sent.seen.calls == calls_with(1, 2)


@every_client
def test_a_chat_call_that_is_not_in_a_list_is_read(client):
    chunks = [piece(0, "a", "f", ONE[:3]), piece(0, arguments=ONE[3:])]
    body = listing(CHAT, ONE)
    for holder in (*(one["choices"][0]["delta"] for one in chunks), body["choices"][0]["message"]):
        (holder["tool_calls"],) = holder["tool_calls"]
    assert from_chat(client, *chunks).seen.calls == calls_with(1)
    assert pipe(CHAT, client, whole(body), stream=False).seen.calls == calls_with(1)


@every_client
def test_an_only_answer_is_read_under_any_index(client):
    chunks, body = [chunk(content="a"), chunk(content="b"), chunk("stop")], listing(CHAT, ONE)
    for one in (*chunks, body):
        one["choices"][0]["index"] = 1
    assert from_chat(client, *chunks, finish=None).seen.text == "ab"
    assert pipe(CHAT, client, whole(body), stream=False).seen.calls == calls_with(1)
    parts = candidate({"text": "a"}, index=1), candidate({"text": "b"}, index=1, finishReason="STOP")
    assert both_ways(GEMINI, client, stream_of(*parts)).seen.text == "ab"


def test_of_two_answers_that_were_asked_for_the_second_may_begin():
    chunks = [chunk("stop", content="second"), chunk("stop", content="first")]
    chunks[0]["choices"][0]["index"] = 1
    sent = pipe(CHAT, CHAT, stream_of(*chunks, "[DONE]"), body={"n": 2})
    assert [block.text for block in sent.reader.blocks.done] == ["first"]


@every_client
def test_a_chat_call_that_comes_again_at_a_new_index_is_one_call(client):
    chunks = [piece(index, "a", "f", text) for index, text in enumerate((ONE, ONE, OTHER))]
    assert from_chat(client, *chunks).seen.calls == calls_with(1, 2)


@every_client
def test_calls_in_choices_of_their_own_belong_to_the_only_answer(client):
    chunks = [chunk(content="So."), piece(0, "a", "f", ""), piece(0, arguments=ONE), piece(0, "b", "f", OTHER)]
    for index, one in zip((0, 1, 1, 2), chunks, strict=True):
        one["choices"][0]["index"] = index
    choices = [{"message": {"content": "So."}}, *(listing(CHAT, text)["choices"][0] for text in (ONE, OTHER))]
    for sent in (from_chat(client, *chunks), pipe(CHAT, client, whole({"choices": choices}), stream=False)):
        assert (sent.seen.text, sent.seen.calls, sent.seen.stop) == ("So.", calls_with(1, 2), "tool")
