"""Hosts that copy a format loosely."""

import json

import pytest

from gateway.protocol import reasoning_state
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
    said,
    start,
    stop,
)

translated_from_responses = pytest.mark.parametrize("client", [CHAT, MESSAGES, GEMINI])


@every_client
def test_a_role_nulls_and_a_numeric_logprob_on_every_chat_chunk_are_tolerated(client):
    chunks = [chunk(role="assistant", content=text, tool_calls=None, reasoning_content=None) for text in "ab"]
    for one in chunks:
        one["choices"][0]["logprobs"] = -0.5
    assert from_chat(client, {"id": "", "choices": []}, *chunks, finish="eos").seen.text == "ab"


@pytest.mark.parametrize(
    "thought",
    [
        {"reasoning_content": "Hm"},
        {"reasoning": "Hm", "reasoning_content": "Hm"},
        {"reasoning_text": "Hm"},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hm", "index": 0}]},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.summary", "summary": "Hm", "index": 0}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
    ],
)
@pytest.mark.parametrize("client", [RESPONSES, MESSAGES, GEMINI])
def test_chat_reasoning_is_shown_once_in_whichever_field_it_came(client, thought):
    seen = from_chat(client, chunk(**thought), chunk(**thought), chunk(content="So."), finish="stop").seen
    assert (seen.reasoning, seen.text) == ("HmHm", "So.")


def test_reasoning_details_are_kept_whole_as_reasoning_state():
    pieces = [
        {"type": "reasoning.text", "index": 0, **more} for more in ({"text": "a"}, {"text": "b"}, {"signature": "S"})
    ]
    chunks = [chunk(reasoning=one.get("text"), reasoning_details=[one]) for one in pieces]
    thinking, _ = from_chat(MESSAGES, *chunks, piece(0, "a", "ls", "{}")).by_sdk().native.content
    details = [{"type": "reasoning.text", "index": 0, "text": "ab", "signature": "S"}]
    assert reasoning_state.unwrap(thinking.signature).data == {"reasoning": "ab", "reasoning_details": details}


@every_client
def test_whole_chat_calls_with_blank_ids_and_one_index_stay_separate(client):
    calls = from_chat(client, piece(0, "", "ls", '{"p":1}'), piece(0, "", "ls", '{"p":2}')).seen.calls
    assert calls == [Call("ls", {"p": 1}), Call("ls", {"p": 2})]


def test_a_passthrough_keeps_a_signature_that_comes_after_its_call():
    late = chunk(tool_calls=[{"index": 0, "extra_content": {"google": {"thought_signature": "S"}}}])
    result = pipe(CHAT, CHAT, stream_of(piece(0, "a", "ls", "{}"), late, chunk("stop"))).by_sdk()
    assert result.calls == [Call("ls")]
    assert result.native.choices[0].message.tool_calls[0].extra_content == {"google": {"thought_signature": "S"}}


def test_a_passthrough_keeps_several_chat_choices_apart():
    chunks = [
        chunk(finish, content=text) for finish, text in [(None, "a"), (None, "b"), ("stop", "c"), ("length", "d")]
    ]
    for number, one in enumerate(chunks):
        one["choices"][0]["index"] = number % 2
    choices = pipe(CHAT, CHAT, stream_of(*chunks, "[DONE]"), body={"n": 2}).by_sdk().native.choices
    assert [(choice.message.content, choice.finish_reason) for choice in choices] == [("ac", "stop"), ("bd", "length")]


@every_client
@pytest.mark.parametrize("indexes", [(0, 0), (1, 5)])
@pytest.mark.parametrize("stops", [True, False])
def test_misnumbered_or_unstopped_messages_blocks_are_repaired(client, indexes, stops):
    text, call = indexes
    events = [start(text, "text"), delta(text, "text_delta", text="a"), *[stop(text)] * stops]
    events += [start(call, "tool_use", id="a", name="ls"), delta(call, "input_json_delta", partial_json='{"p":1}')]
    seen = both_ways(MESSAGES, client, message(*events, *[stop(call)] * stops)).seen
    assert (seen.text, seen.calls, seen.stop) == ("a", [Call("ls", {"p": 1})], "tool")


@every_client
def test_messages_deltas_with_no_open_block_get_one(client):
    events = [delta(0, "text_delta", text="a"), start(1, "thinking"), delta(1, "thinking_delta", thinking="Hm")]
    seen = both_ways(MESSAGES, client, message(*events, delta(0, "text_delta", text="b"), stop(1), stop(0))).seen
    assert (seen.text, seen.reasoning) == ("ab", "Hm")


@every_client
def test_a_chat_message_in_a_stream_and_a_delta_in_a_whole_reply_are_read(client):
    as_message = {"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]}
    assert both_ways(CHAT, client, stream_of(as_message)).seen.text == "a"
    assert both_ways(CHAT, client, whole(chunk("stop", content="a"))).seen.text == "a"


@translated_from_responses
def test_a_search_that_xai_ran_is_not_a_call(client):
    item = {"type": "custom_tool_call", "id": "ctc", "call_id": "xs_call_1", "name": "x_keyword_search", "input": "{}"}
    seen = both_ways(RESPONSES, client, response(output=[item, said("a")])).seen
    assert (seen.text, seen.calls, seen.stop) == ("a", [], "end")


@every_client
def test_a_messages_call_that_comes_whole_in_the_first_event_is_kept(client):
    content = [{"type": "tool_use", "id": "a", "name": "ls", "input": {"p": 1}}]
    first = {"type": "message_start", "message": {"id": "m", "content": content, "stop_reason": "tool_use"}}
    assert both_ways(MESSAGES, client, stream_of(first, {"type": "message_stop"})).seen.calls == [Call("ls", {"p": 1})]


@every_client
@pytest.mark.parametrize(
    "events",
    [
        [],
        [event("output_text.delta", 0, item_id="msg_1", delta=text) for text in "ab"],
        [event("output_item.done", 0, item=said("ab")), event("output_item.done", 1, item=called("ls", "{}"))],
        [event("output_item.added", 0, item=said("")), event("output_item.added", 1, item=called("ls", ""))],
    ],
    ids=["only the final list", "only deltas", "only done", "only added"],
)
def test_responses_events_that_are_left_out_are_supplied(client, events):
    chunks = response(*events, output=[said("ab"), called("ls", "{}")])
    for stream in (True, False):
        seen = pipe(RESPONSES, client, chunks, stream=stream).seen
        assert (seen.text, seen.calls) == ("ab", [Call("ls")])


@every_client
def test_a_final_responses_list_that_is_empty_loses_no_items(client):
    events = event("output_text.delta", 0, item_id="msg_1", delta="a"), event("output_item.done", 0, item=said("a"))
    assert both_ways(RESPONSES, client, response(*events)).seen.text == "a"


@translated_from_responses
@pytest.mark.parametrize("numbers", [(0, 0, 0), (None, None, None), (1, 2, 3)])
def test_responses_items_that_are_misnumbered_and_renamed_at_the_end_are_not_repeated(client, numbers):
    items = [said("a"), called("ls", '{"p":1}'), called("ls", '{"p":2}', "b")]
    events = [
        event(f"output_item.{step}", number, item=item)
        for number, item in zip(numbers, items, strict=True)
        for step in ("added", "done")
    ]
    final = [{"type": "reasoning", "id": "rs", "summary": []}, *({**item, "id": "new" + item["id"]} for item in items)]
    seen = both_ways(RESPONSES, client, response(*events, output=final)).seen
    assert (seen.text, seen.calls) == ("a", [Call("ls", {"p": 1}), Call("ls", {"p": 2})])


@translated_from_responses
@pytest.mark.parametrize("place", [{"index": None}, {"index": 7, "item_id": "msg_1"}])
def test_responses_deltas_that_have_no_index_or_a_wrong_one_reach_their_item(client, place):
    events = [event("output_item.added", 0, item=said("")), event("output_text.delta", **place, delta="a")]
    assert (
        both_ways(RESPONSES, client, response(*events, event("output_item.done", 0, item=said("a")))).seen.text == "a"
    )


@translated_from_responses
def test_what_responses_deltas_leave_out_is_taken_from_the_item(client):
    events = [event("output_text.delta", 0, delta="a"), event("output_item.done", 0, item=said("ab"))]
    events += [
        event("output_item.added", 1, item=called("ls", "")),
        event("function_call_arguments.delta", 1, delta="{"),
    ]
    events += [event("function_call_arguments.done", 1, arguments='{"p":1}')]
    seen = both_ways(RESPONSES, client, response(*events)).seen
    assert (seen.text, seen.calls) == ("ab", [Call("ls", {"p": 1})])


def test_a_streamed_custom_call_reaches_a_waiting_responses_client_in_its_form():
    item = {"type": "custom_tool_call", "id": "ctc", "call_id": "a", "name": "exec", "namespace": "n", "input": "1 + 1"}
    (got,) = json.loads(pipe(RESPONSES, RESPONSES, response(output=[item]), stream=False).body)["output"]
    assert got == item | {"id": got["id"], "status": "completed"}


@every_client
def test_gemini_chunks_that_all_say_stop_do_not_end_the_reply_early(client):
    chunks = [candidate({"text": "a"}, finishReason=reason) for reason in ("STOP", "MAX_TOKENS", "STOP")]
    seen = both_ways(GEMINI, client, stream_of(*chunks)).seen
    assert (seen.text, seen.stop) == ("aaa", "length")


@pytest.mark.parametrize("client", [CHAT, RESPONSES, MESSAGES])
def test_arguments_that_vertex_streams_are_assembled(client):
    values = [("$.a[0].b", "stringValue", "x"), ("$.a[0].b", "stringValue", "y"), ("$.a[1]", "numberValue", 2)]
    values += [("$['c d']", "boolValue", False), ("$.e", "nullValue", "NULL_VALUE")]
    calls = [{"partialArgs": [{"jsonPath": path, kind: value}], "willContinue": True} for path, kind, value in values]
    chunks = [candidate({"functionCall": call}) for call in [{"name": "ls", "willContinue": True}, *calls, {}]]
    seen = both_ways(GEMINI, client, stream_of(*chunks, candidate(finishReason="STOP"))).seen
    assert seen.calls == [Call("ls", {"a": [{"b": "xy"}, 2], "c d": False, "e": None})]


@pytest.mark.parametrize(
    ("upstream", "chunks", "name"),
    [
        (CHAT, stream_of(chunk("stop", images=[{"url": "x"}])), "images"),
        (RESPONSES, response(output=[{"type": "code_interpreter_call", "id": "ci"}]), "code_interpreter_call"),
        (MESSAGES, message(start(0, "novel"), stop(0)), "novel"),
        (GEMINI, stream_of(candidate({"inlineData": {"data": "x"}}, finishReason="STOP")), "inlineData"),
    ],
)
def test_content_that_only_one_format_has_is_passed_through_or_named_as_dropped(upstream, chunks, name):
    assert name.encode() in pipe(upstream, upstream, chunks).body
    assert f"reply.{name}" in pipe(upstream, MESSAGES if upstream == CHAT else CHAT, chunks).dropped


_TEXT = {"type": "text", "text": "Hi"}
_OUTPUT_TEXT = {"type": "output_text", "text": "Hi", "annotations": []}
_COUNTS = {"input_tokens": 5, "output_tokens": 9}
_URL = "https://example.com/a"
_CITATION = {"type": "url_citation", "url": _URL, "title": "A", "start_index": 0, "end_index": 2}


def _grounded(**grounding):
    candidate = {"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP", "groundingMetadata": grounding}
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 9}}


def _choice(key, content, **more):
    return {"index": 0, key: {"role": "assistant", "content": content, **more}, "finish_reason": "stop"}


def _replies(upstream, fields):
    """A reply with these fields, whole and as a stream. For Chat they are made from the name of a choice's message."""
    if upstream == CHAT:
        return whole({"id": "c1", **fields("message")}), stream_of({"id": "c1", **fields("delta")}, "[DONE]")
    if upstream == GEMINI:
        return whole(fields), stream_of(fields)
    if upstream == MESSAGES:
        body = {"id": "msg_1", "stop_reason": "end_turn", "usage": _COUNTS, **fields}
        return whole(body), None
    body = {"id": "resp_1", "object": "response", "status": "completed", "usage": _COUNTS, **fields}
    return whole(body), stream_of({"type": "response.completed", "response": body})


@pytest.mark.parametrize(
    ("upstream", "fields"),
    [
        (CHAT, lambda key: {"choices": _choice(key, "Hi")}),
        (CHAT, lambda key: {"choices": [_choice(key, _TEXT)]}),
        (CHAT, lambda key: {"choices": [_choice(key, ["H", "i"])]}),
        (
            CHAT,
            lambda key: {"choices": [_choice(key, "Hi", reasoning_details={"type": "reasoning.text", "text": "a"})]},
        ),
        (GEMINI, {"candidates": [{"content": {"role": "model", "parts": {"text": "Hi"}}, "finishReason": "STOP"}]}),
        (GEMINI, {"candidates": {"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finishReason": "STOP"}}),
        (CHAT, lambda key: {"choices": [_choice(key, [{"type": "thinking", "thinking": _TEXT}, _TEXT])]}),
        (GEMINI, _grounded(groundingChunks={"web": {"uri": _URL}}, groundingSupports={"segment": {"endIndex": 2}})),
        (MESSAGES, {"content": _TEXT | {"citations": {"type": "web_search_result_location", "url": _URL}}}),
        (RESPONSES, {"output": [said("") | {"content": _OUTPUT_TEXT | {"annotations": _CITATION}}]}),
        (MESSAGES, {"content": "Hi"}),
        (MESSAGES, {"content": _TEXT}),
        (RESPONSES, {"output": said("Hi")}),
        (RESPONSES, {"output": [said("") | {"content": _OUTPUT_TEXT}]}),
        (RESPONSES, {"output": [said("") | {"content": "Hi"}]}),
    ],
)
@every_client
def test_a_lone_member_or_a_string_in_place_of_an_array_is_read(client, upstream, fields):
    unstreamed, streamed = _replies(upstream, fields)
    assert pipe(upstream, client, unstreamed, stream=False).by_sdk().text == "Hi"
    assert pipe(upstream, client, unstreamed).by_sdk().text == "Hi"
    if streamed:
        assert pipe(upstream, client, streamed, stream=False).by_sdk().text == "Hi"
    if streamed and not upstream == client == RESPONSES:  # whose SDK needs the events that come before the last
        assert pipe(upstream, client, streamed).by_sdk().text == "Hi"


@pytest.mark.parametrize(
    ("upstream", "fields"),
    [
        (CHAT, lambda key: {"choices": {"0": _choice(key, "Hi")}, "usage": {"prompt_tokens": 5}}),
        (CHAT, lambda key: {"choices": [_choice(key, {"answer": 4})], "usage": {"prompt_tokens": 5}}),
        (GEMINI, {"candidates": [{"content": {"parts": {"0": {"text": "Hi"}}}, "finishReason": "STOP"}]}),
        (MESSAGES, {"content": {"0": _TEXT}}),
        (RESPONSES, {"output": {"0": said("Hi")}}),
    ],
)
def test_any_other_object_in_place_of_an_array_is_an_error_and_not_an_empty_answer(upstream, fields):
    for reply in filter(None, _replies(upstream, fields)):
        assert pipe(upstream, CHAT, reply, stream=False).error.status >= 500


def test_a_lone_query_is_one_search_and_not_one_for_each_letter():
    assert pipe(GEMINI, CHAT, whole(_grounded(webSearchQueries="weather in Oslo")), stream=False).usage.searches == 1


@pytest.mark.parametrize("sources", [{"citations": _URL}, {"search_results": {"url": _URL, "title": "A"}}])
def test_a_lone_source_is_one_citation(sources):
    reply = whole({"id": "c1", "choices": [_choice("message", "Hi")], **sources})
    [message] = [
        item for item in json.loads(pipe(CHAT, RESPONSES, reply, stream=False).body)["output"] if "role" in item
    ]
    assert [note["url"] for note in message["content"][0]["annotations"]] == [_URL]
