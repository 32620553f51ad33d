"""Tool calls and the order of events, whatever way the upstream sends them."""

import json

import pytest
import requests

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, WEATHER, Call, Raw, Thought, Turn, Usage, events
from tests.support.pipe import PAIRS, frames, pipe, stream_of, whole

from .shapes import both_ways, candidate, chunk, delta, every_client, from_chat, message, piece, start, stop

TWO = [Call("ls", {"p": 1}), Call("ls", {"q": 2})]
CUT = '{"path":"a","text":"hel'


@every_client
@pytest.mark.parametrize("index", [0, 7, None])
def test_a_new_id_opens_a_new_call_whatever_its_index(client, index):
    first, second = piece(index, "a", "ls", '{"p":'), piece(index, "b", "ls", '{"q":')
    seen = from_chat(client, first, piece(index, arguments="1}"), second, piece(arguments="2}")).seen
    assert seen.calls == TWO
    assert [call.id for call in seen.calls] == ["a", "b"]


@every_client
def test_gemini_calls_of_one_name_stay_two(client):
    parts = [candidate({"functionCall": {"name": "ls", "args": call.arguments}}) for call in TWO]
    seen = both_ways(GEMINI, client, stream_of(*parts, candidate(finishReason="STOP"))).seen
    assert seen.calls == TWO
    assert client == GEMINI or all(call.id for call in seen.calls)


@every_client
def test_calls_are_counted_without_the_text_before_them(client):
    seen = both_ways(MESSAGES, client, frames(MESSAGES, Turn("Looking.", *TWO))).seen
    assert (seen.text, seen.calls) == ("Looking.", TWO)


@every_client
@pytest.mark.parametrize(
    "pieces",
    [
        [piece(0, "a"), piece(0, name="ls"), piece(0, "", "", '{"p":1}')],
        [piece(0, "a", "ls", text) for text in ("", '{"p"', ":1}")],
        [piece(0, arguments='{"p"'), piece(0, "a"), piece(0, name="ls", arguments=":1}")],
        [piece(0, name="ls"), piece(0, arguments='{"p":1}')],
        [piece(0, "a", "ls", '{"p"'), piece(0, "b", arguments=":"), piece(0, "c", arguments="1}")],
    ],
    ids=["late and blank", "repeated", "arguments first", "no id", "an id for every piece"],
)
def test_one_call_is_announced_once_when_its_name_is_known(client, pieces):
    (call,) = from_chat(client, *pieces).seen.calls
    assert call == Call("ls", {"p": 1})
    assert call.id


@every_client
def test_a_call_that_never_gets_a_name_is_an_error(client):
    sent = pipe(CHAT, client, stream_of(piece(0, "a", arguments="{}"), chunk("tool_calls"), "[DONE]"))
    assert "without a name" in sent.error.message


@every_client
def test_interleaved_calls_keep_their_own_arguments(client):
    pieces = piece(0, "a", "ls", '{"p":'), piece(1, "b", "ls", '{"q":'), piece(0, arguments="1}")
    assert from_chat(client, *pieces, piece(1, arguments="2}")).seen.calls == TWO


@pytest.mark.parametrize("client", [CHAT, RESPONSES, GEMINI])
def test_interleaved_messages_blocks_keep_their_own_arguments(client):
    opened = [start(index, "tool_use", id=id, name="ls", input={}) for index, id in enumerate("ab")]
    texts = ['{"p":', '{"q":', "1}", "2}"]
    pieces = [delta(position % 2, "input_json_delta", partial_json=text) for position, text in enumerate(texts)]
    assert both_ways(MESSAGES, client, message(*opened, *pieces, stop(0), stop(1))).seen.calls == TWO


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@pytest.mark.parametrize("stream", [True, False])
def test_no_arguments_are_an_empty_object_and_nothing_precedes_real_ones(upstream, client, stream):
    turn = Turn(Call("now", ""), Call("ls", {"n": 1}), Call("now", ""))
    sent = pipe(upstream, client, frames(upstream, turn, stream), stream=stream)
    assert sent.seen.calls == sent.by_sdk().calls == [Call("now", {}), Call("ls", {"n": 1}), Call("now", {})]


@every_client
@pytest.mark.parametrize("arguments", ["null", " ", None, {}])
@pytest.mark.parametrize("finish", ["tool_calls", None])
def test_other_forms_of_no_arguments_become_an_empty_object(client, arguments, finish):
    assert from_chat(client, piece(0, "a", "now", arguments), finish=finish).seen.calls == [Call("now", {})]


@every_client
@pytest.mark.parametrize("finish", ["stop", "eos", None])
def test_a_chat_call_ends_as_a_call_whatever_the_reason(client, finish):
    pieces = [chunk("", content="On it."), piece(0, "a", "ls", "{}")]
    pieces[1]["choices"][0]["finish_reason"] = ""
    assert from_chat(client, *pieces, finish=finish).seen.stop == "tool"


@every_client
def test_a_call_may_follow_an_early_stop(client):
    seen = from_chat(client, chunk("stop", content="On it."), piece(0, "a", "ls", "{}"), finish=None).seen
    assert (seen.text, seen.calls, seen.stop) == ("On it.", [Call("ls")], "tool")


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@pytest.mark.parametrize("stream", [True, False])
def test_a_call_with_a_plain_stop_ends_as_a_call(upstream, client, stream):
    sent = pipe(upstream, client, frames(upstream, Turn(Call("ls"), stop="end"), stream), stream=stream)
    assert sent.seen.stop == "tool"


@pytest.mark.parametrize("upstream", [CHAT, RESPONSES, MESSAGES])
@every_client
@pytest.mark.parametrize("stream", [True, False])
def test_a_cut_call_is_never_made_runnable(upstream, client, stream):
    turn = Turn(Call("ls", {"p": 1}), Call("write", CUT), stop="length")
    seen = pipe(upstream, client, frames(upstream, turn), stream=stream).seen
    assert seen.stop == "length"
    carries_text = client in (CHAT, RESPONSES) or (client == MESSAGES and stream)
    assert seen.calls == [Call("ls", {"p": 1})] + [Call("write", CUT)] * carries_text


@pytest.mark.parametrize("upstream", [CHAT, MESSAGES])
@pytest.mark.parametrize("client", [CHAT, RESPONSES, GEMINI])
def test_a_call_cut_before_its_arguments_gets_none(upstream, client):
    seen = pipe(upstream, client, frames(upstream, Turn(Call("now", ""), Call("rm", ""), stop="length"))).seen
    assert seen.calls == [Call("now", {})] + [Call("rm", "")] * (client != GEMINI)


@every_client
def test_the_vendors_own_word_for_the_limit_beats_the_aggregators(client):
    ending = chunk("tool_calls")
    ending["choices"][0]["native_finish_reason"] = "max_output_tokens"
    assert pipe(CHAT, client, stream_of(piece(0, "a", "write", CUT), ending, chunk("stop"))).seen.stop == "length"


@pytest.mark.parametrize("upstream", [MESSAGES, GEMINI])
def test_a_cut_call_can_be_replayed(gateway, vendor, upstream):
    first = gateway.route(vendor, CHAT)
    vendor.reply(Turn(Call("weather", CUT), stop="length"))
    talk = first.conversation(CHAT, tools=[WEATHER], stream=True)
    assert talk.say("Weather?").stop == "length"
    talk.model = gateway.route(vendor, upstream).model
    assert talk.answer("It was cut off.").text == "Hello."
    body = vendor.last.body.decode()
    assert '"input":{}' in body or '"args":{}' in body
    assert "It was cut off." in body


@pytest.mark.parametrize("client", [CHAT, RESPONSES, MESSAGES])
@pytest.mark.parametrize("stream", [True, False])
def test_a_failed_generation_is_an_error_that_names_its_reason(client, stream):
    failed = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}
    sent = pipe(GEMINI, client, stream_of(failed) if stream else whole(failed), stream=stream)
    assert (sent.error.status, sent.body) == (503, b"")
    assert "MALFORMED_FUNCTION_CALL" in sent.error.message
    late = pipe(GEMINI, client, stream_of(candidate({"text": "So"}), failed))
    assert "MALFORMED_FUNCTION_CALL" in late.seen.error["message"]


@every_client
@pytest.mark.parametrize(
    "reasons",
    [
        {"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"},
        {"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"},
    ],
)
def test_geminis_failure_is_known_through_a_chat_host(client, reasons):
    sent = pipe(CHAT, client, stream_of({"choices": [{"delta": {"role": "assistant"}, **reasons}]}, "[DONE]"))
    assert (sent.error.status, sent.body) == (503, b"")
    assert "MALFORMED_FUNCTION_CALL" in sent.error.message


@pytest.mark.parametrize("client", [CHAT, RESPONSES, MESSAGES])
def test_an_answer_that_ends_for_an_unknown_reason_is_kept_as_unfinished(client):
    seen = both_ways(GEMINI, client, stream_of(candidate({"text": "So"}, finishReason="OTHER"))).seen
    assert (seen.text, seen.stop) == ("So", "length")
    assert "OTHER" in pipe(GEMINI, client, stream_of(candidate(finishReason="OTHER"))).error.message


def test_a_failed_generation_is_tried_again_and_charged_once(gateway, vendor):
    route = gateway.route(vendor, GEMINI, keys=["key-one-0123456789", "key-two-0123456789"])
    vendor.reply(Raw(*stream_of({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})))
    assert route.conversation(MESSAGES, stream=True).say("Hi").text == "Hello."
    assert len(vendor.requests) == 2
    assert len([entry for entry in route.ledger() if entry["amount"].startswith("-")]) == 1


@pytest.mark.parametrize("upstream", FORMATS)
def test_messages_blocks_follow_one_another(upstream):
    sent = pipe(upstream, MESSAGES, frames(upstream, Turn(Thought("a"), "b", Call("ls"), Thought("c"), "d")))
    kinds = [block.type for block in sent.by_sdk().native.content]
    if upstream == GEMINI:  # its signatures stand apart from the thoughts, as blocks with no text
        kinds = [block.type for block in sent.by_sdk().native.content if getattr(block, "thinking", True)]
    assert kinds == ["thinking", "text", "tool_use", "thinking", "text"]
    assert (sent.seen.reasoning, sent.seen.text, sent.seen.stop) == ("ac", "bd", "tool")


@pytest.mark.parametrize("upstream", FORMATS)
def test_responses_items_have_all_their_events(upstream):
    sent = pipe(upstream, RESPONSES, frames(upstream, Turn("Hi", Call("ls", {"p": 1}), usage=Usage(70, 9))))
    names = [event["type"].removeprefix("response.") for event in sent.seen.events]
    text = "output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done"
    call = "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done"
    order = " ".join(name for name, following in zip(names, [*names[1:], None], strict=True) if name != following)
    assert order.startswith(f"created in_progress {text}")
    assert order.endswith(f"{call} completed")
    done = [event["item"] for event in sent.seen.events if event["type"] == "response.output_item.done"]
    assert done == sent.seen.events[-1]["response"]["output"]
    assert sent.by_sdk().usage == Usage(70, 9)


@pytest.mark.parametrize("upstream", FORMATS)
@pytest.mark.parametrize("as_array", [False, True])
def test_gemini_gets_whole_calls_and_no_sentinel(upstream, as_array):
    sent = pipe(upstream, GEMINI, frames(upstream, Turn("a", "b", Call("ls", {"p": 1}))), as_array=as_array)
    assert (sent.seen.text, sent.seen.calls, sent.seen.usage) == ("ab", [Call("ls", {"p": 1})], Usage(100, 20))
    assert sent.seen.events[-1]["candidates"][0]["finishReason"] == "STOP"
    assert sent.body.endswith(b"]" if as_array else b"}\n\n")


def test_a_stream_without_alt_sse_is_one_array(gateway, vendor):

    route = gateway.route(vendor, CHAT)
    vendor.always(Turn("a", Call("ls", {"p": 1})))
    url = f"{gateway.url}/v1beta/models/{route.model}:streamGenerateContent"
    body = {"contents": [{"parts": [{"text": "Hi"}]}]}
    reply = requests.post(url, json=body, headers={"x-goog-api-key": route.key}, timeout=60)
    assert reply.headers["Content-Type"].startswith("application/json")
    as_events = [event.data["candidates"] for event in events(route.post(GEMINI, stream=True))]
    assert [chunk["candidates"] for chunk in json.loads(reply.content)] == as_events
