"""Replies that hosts fragment, repeat or leave undone reach each client as if they had been well made."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, WEATHER, Call, Thought, Turn
from tests.support.pipe import frames, pipe, stream_of, whole
from tests.translation.kit import write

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

WHOLE = '{"x":"y"}'
PIECES = {
    "snapshots": ['{"x":', WHOLE],
    "many snapshots": ["{", '{"x"', '{"x":"', WHOLE],
    "twice": [WHOLE, WHOLE],
    "twice in one piece": [WHOLE + WHOLE],
    "pieces, then the whole": ['{"x":', '"y"}', WHOLE],
    "a placeholder first": ["{}", '{"x":', '"y"}'],
    "in a code fence": ["```json\n", WHOLE, "\n```"],
    "in a string": [json.dumps(WHOLE)],
    "in a string, in pieces": [json.dumps(WHOLE)[:5], json.dumps(WHOLE)[5:]],
}
STOP = {
    CHAT: {"stop": "</v>"},
    MESSAGES: {"stop_sequences": ["</v>"]},
    GEMINI: {"generationConfig": {"stopSequences": ["</v>"]}},
}


def streamed_call(upstream, pieces):
    if upstream == CHAT:
        return stream_of(
            piece(0, "a", "f", ""), *(piece(0, arguments=text) for text in pieces), chunk("tool_calls"), "[DONE]"
        )
    if upstream == MESSAGES:
        deltas = (delta(0, "input_json_delta", partial_json=text) for text in pieces)
        return message(start(0, "tool_use", id="a", name="f", input={}), *deltas, stop(0), stop="tool_use")
    item = called("f", "".join(pieces))
    return response(
        event("output_item.added", 0, item=called("f", "")),
        *(event("function_call_arguments.delta", 0, item_id="fc_a", delta=text) for text in pieces),
        event("function_call_arguments.done", 0, item_id="fc_a", arguments=item["arguments"]),
        event("output_item.done", 0, item=item),
        output=[item],
    )


@every_client
@pytest.mark.parametrize("upstream", [CHAT, RESPONSES, MESSAGES])
@pytest.mark.parametrize("pieces", PIECES.values(), ids=PIECES)
def test_arguments_arrive_once_as_an_object(upstream, client, pieces):
    assert both_ways(upstream, client, streamed_call(upstream, pieces)).seen.calls == [Call("f", {"x": "y"})]


@every_client
@pytest.mark.parametrize("upstream", [CHAT, RESPONSES, MESSAGES])
def test_an_object_nested_in_its_like_is_no_snapshot(upstream, client):
    sent = both_ways(upstream, client, streamed_call(upstream, ['{"x":', WHOLE, "}"]))
    assert sent.seen.calls == [Call("f", {"x": {"x": "y"}})]


@every_client
def test_geminis_arguments_in_a_string_are_an_object(client):
    reply = candidate({"functionCall": {"name": "f", "args": WHOLE}}, finishReason="STOP")
    assert pipe(GEMINI, client, whole(reply), stream=False).seen.calls == [Call("f", {"x": "y"})]


@every_client
def test_a_call_that_is_sent_again_is_one_call(client):
    assert from_chat(client, *[piece(0, "a", "f", WHOLE)] * 2).seen.calls == [Call("f", {"x": "y"})]


def cut_at(text, offsets):
    bounds = sorted({0, len(text), *(offset % len(text) for offset in offsets)})
    return [text[start:end] for start, end in pairwise(bounds)]


cuts = st.lists(st.integers(0, 200), max_size=12)
leaves = st.sampled_from(["", "{", "}{", '{"x":', 1])
values = st.recursive(
    leaves, lambda inner: st.dictionaries(st.sampled_from("xy"), inner) | st.lists(inner), max_leaves=5
)


@given(
    st.dictionaries(st.sampled_from("xy"), values),
    cuts,
    st.sampled_from([CHAT, RESPONSES, MESSAGES]),
    st.sampled_from(FORMATS),
)
def test_sound_arguments_are_never_changed(arguments, offsets, upstream, client):
    pieces = cut_at(json.dumps(arguments, separators=(",", ":")), offsets)
    assert pipe(upstream, client, streamed_call(upstream, pieces)).seen.calls == [Call("f", arguments)]


@pytest.mark.parametrize("client", [RESPONSES, MESSAGES, GEMINI])
def test_think_tags_become_reasoning(client):
    shown = {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}} if client == GEMINI else {}
    seen = both_ways(CHAT, client, frames(CHAT, Turn("<thi", "nk>Add them.</think>", "Four")), body=shown).seen
    assert (seen.reasoning, seen.text) == ("Add them.", "Four")


@given(cuts)
def test_think_tags_are_found_wherever_they_are_cut(offsets):
    seen = pipe(CHAT, MESSAGES, frames(CHAT, Turn(*cut_at("\n<think>a < b</think>\n\nSo <think>.", offsets)))).seen
    assert (seen.reasoning, seen.text) == ("a < b", "So <think>.")


@pytest.mark.parametrize(("client", "text"), [(CHAT, "<think>a</think>b"), (MESSAGES, "<thi"), (MESSAGES, " <b>x</b>")])
def test_a_chat_clients_tags_and_other_markup_stay_text(client, text):
    assert both_ways(CHAT, client, frames(CHAT, Turn(*text))).seen.text == text


def test_a_tool_loop_gives_tagged_thinking_back(gateway, vendor):
    vendor.reply(Turn("<think>Look it up.</think>", Call("weather", {"city": "Oslo"})))
    talk = gateway.route(vendor, CHAT, "minimax-m2").conversation(MESSAGES, tools=[WEATHER])
    talk.say("Weather?")
    talk.answer("-3")
    assert vendor.last.json["messages"][1]["content"] == "<think>Look it up.</think>"


@pytest.mark.parametrize("client", STOP)
@pytest.mark.parametrize("upstream", [CHAT, RESPONSES])
def test_the_gateway_applies_a_stop_string_that_the_model_does_not_take(client, upstream):
    turn = Turn("yes<", "/v", "> and more", Call("f"))
    sent = both_ways(upstream, client, frames(upstream, turn), body=STOP[client], flags={"max_stops": 0})
    assert (sent.seen.text, sent.seen.calls, sent.seen.stop, sent.usage.output) == ("yes", [], "end", 20)
    assert "stop (applied by the gateway)" in sent.dropped
    if client == MESSAGES:
        assert (sent.by_sdk().native.stop_reason, sent.by_sdk().native.stop_sequence) == ("stop_sequence", "</v>")


@given(st.text("</v> a", min_size=1, max_size=20), cuts)
def test_a_stop_string_is_found_wherever_it_is_cut(text, offsets):
    sent = pipe(RESPONSES, CHAT, frames(RESPONSES, Turn(*cut_at(text, offsets))), body=STOP[CHAT])
    assert sent.seen.text == text.partition("</v>")[0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("upstream", [CHAT, MESSAGES, GEMINI])
def test_state_returns_although_a_responses_client_drops_its_reasoning_items(gateway, vendor, upstream, stream):
    thought = Thought("Hmm.")
    vendor.reply(Turn(thought, "Looking.", Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Rome"})))
    talk = gateway.route(vendor, upstream).conversation(RESPONSES, tools=[WEATHER], stream=stream)
    talk.say("Weather?")
    talk.history = [item for item in talk.history if item.get("type") != "reasoning"]
    talk.answer("-3", "20")
    assert vendor.last.body.count((thought.text if upstream == CHAT else thought.signature).encode()) == 1


OSLO = '{"city":"Oslo"}'
LAST = {"content": None, "tool_calls": [{"id": "a", "function": {"name": "weather", "arguments": OSLO}}]}
GEMINI_CALL = {"functionCall": {"id": "a", "name": "weather", "args": {"city": "Oslo"}}}
CHAT_CALLS = {
    "a name in pieces": [piece(0, "a", "wea", ""), piece(0, name="ther"), piece(0, arguments=OSLO)],
    "a name that grows": [piece(0, "a", "wea", ""), piece(0, "a", "weather", ""), piece(0, arguments=OSLO)],
    "an id and a name on each piece": [piece(0, str(len(text)), "weather", text) for text in ("", OSLO[:5], OSLO[5:])],
    "an index for each piece": [piece(0, "a", "weather"), piece(1, arguments=OSLO[:5]), piece(2, arguments=OSLO[5:])],
    **{name: [piece(0, "a", name, OSLO)] for name in (" weather", "functions.weather:0", "weather<|channel|>json")},
    "the deprecated form": [chunk(function_call={"name": "weather"}), chunk(function_call={"arguments": OSLO})],
    "only in a last message": [chunk(role="assistant"), {"choices": [{"delta": {}, "message": LAST}]}],
}
ODD_CALLS = {name: (CHAT, stream_of(*chunks, chunk("stop"), "[DONE]")) for name, chunks in CHAT_CALLS.items()} | {
    "in Gemini's own namespace": (
        GEMINI,
        stream_of(candidate({"functionCall": {"name": "default_api.weather", "args": OSLO}}, finishReason="STOP")),
    ),
    "twice from Gemini": (GEMINI, stream_of(candidate(GEMINI_CALL), candidate(GEMINI_CALL, finishReason="STOP"))),
    "with no index from Messages": (
        MESSAGES,
        message(
            {"type": "content_block_start", "content_block": {"type": "tool_use", "id": "a", "name": "weather"}},
            {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": OSLO}},
            {"type": "content_block_stop"},
        ),
    ),
}


@every_client
@pytest.mark.parametrize("name", ODD_CALLS)
def test_a_call_arrives_once_and_whole_however_it_is_sent(name, client):
    upstream, chunks = ODD_CALLS[name]
    seen = both_ways(upstream, client, chunks, body=write(client, tools=[WEATHER])).seen
    assert seen.calls == [Call("weather", {"city": "Oslo"})]


SAID, CALLED = said("Hi"), called("weather", OSLO)


def item_events(text_at=0, call_at=1):
    """A well-made stream of a message and a call, as named events."""
    part = {"item_id": "msg_1", "content_index": 0}
    return [
        ("add text", event("output_item.added", text_at, item=SAID | {"content": []})),
        ("text", event("output_text.delta", text_at, **part, delta="Hi")),
        ("whole text", event("output_text.done", text_at, **part, text="Hi")),
        ("done", event("output_item.done", text_at, item=SAID)),
        ("add call", event("output_item.added", call_at, item=called("weather", ""))),
        ("arguments", event("function_call_arguments.delta", call_at, item_id="fc_a", delta=OSLO)),
        ("whole arguments", event("function_call_arguments.done", call_at, item_id="fc_a", arguments=OSLO)),
        ("done", event("output_item.done", call_at, item=CALLED)),
    ]


def without(*names):
    return [one for name, one in item_events() if name not in names]


ODD_ITEMS = {
    "one index for all": [one for _, one in item_events(0, 0)],
    "no index": [one for _, one in item_events(None, None)],
    "a gap in the indexes": [one for _, one in item_events(1, 3)],
    "added and done twice": [one for _, one in item_events() for _ in range(1 + ("item" in one))],
    "never done": without("done"),
    "only deltas": without("done", "whole text", "whole arguments"),
    "a call that is whole when added": [*without()[:4], event("output_item.added", 1, item=CALLED)],
}


@every_client
@pytest.mark.parametrize("name", ODD_ITEMS)
def test_a_responses_hosts_items_arrive_once_and_in_order(name, client):
    seen = both_ways(RESPONSES, client, response(*ODD_ITEMS[name])).seen
    assert (seen.text, seen.calls) == ("Hi", [Call("weather", {"city": "Oslo"})])


@every_client
@pytest.mark.parametrize("left_out", [("add text", "add call"), ("text", "arguments", "done")])
def test_a_responses_stream_without_its_openings_or_deltas_is_whole(left_out, client):
    seen = pipe(RESPONSES, client, response(*without(*left_out)), stream=False).seen
    assert (seen.text, seen.calls) == ("Hi", [Call("weather", {"city": "Oslo"})])


def test_an_item_keeps_its_first_id_although_the_host_changes_it_on_every_event():
    events = [
        one | ({"item": one["item"] | {"id": f"id{n}"}} if "item" in one else {"item_id": f"id{n}"})
        for n, one in enumerate(without())
    ]
    sent = both_ways(RESPONSES, RESPONSES, response(*events, output=[SAID, CALLED]))
    assert (sent.seen.text, len(sent.seen.calls)) == ("Hi", 1)
    assert set(re.findall(rb'"(id\d|msg_1|fc_a)"', sent.body)) == {b"id0", b"id4"}
