"""A typed answer from a model that takes no schema."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, WEATHER, Call, Thought, Turn, Usage, cost
from tests.support.pipe import frames, pipe

from .kit import Answered, Asked, Said, User, assert_extends, each_client, each_pair, send, write

CITY = {**WEATHER.parameters, "additionalProperties": False}
NEITHER = {"output_schema": False, "json_mode": False}
NEITHER_OPTIONS = ["--flag", "output_schema=false", "--flag", "json_mode=false"]
streamed_too = pytest.mark.parametrize("stream", [False, True])


def typed(client, schema=CITY):
    named = {"name": "city", "schema": schema, "strict": True}
    return {
        CHAT: {"response_format": {"type": "json_schema", "json_schema": named}},
        RESPONSES: {"text": {"format": {"type": "json_schema", **named}}},
        MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        GEMINI: {"responseMimeType": "application/json", "responseJsonSchema": schema},
    }[client]


def instructions(sent):
    return "\n".join(text for (text,) in sent.only("system"))


@each_client
def test_deepseek_gets_json_mode_and_the_schema_as_an_instruction(client):
    sent = send(client, CHAT, write(client, system="Be brief.", **typed(client)), "deepseek-v4-pro", "deepseek")
    assert sent.json["response_format"] == {"type": "json_object"}
    assert instructions(sent).startswith("Be brief.") and json.dumps(CITY, separators=(",", ":")) in instructions(sent)
    assert sent.dropped == ["json_schema (sent as JSON mode)"]


@each_pair
def test_a_model_without_json_mode_is_made_to_call_a_tool(client, upstream):
    sent = send(client, upstream, write(client, **typed(client)), flags=NEITHER)
    assert sent.schema("final_answer")["properties"] == CITY["properties"]
    assert "json_schema (sent as a tool)" in sent.dropped
    assert b"json_schema" not in sent.body and b"responseJsonSchema" not in sent.body
    assert upstream == CHAT or sent.forced == "final_answer"  # DeepSeek thinks, and so cannot be forced


@each_pair
def test_the_substitute_keeps_the_prompts_prefix(client, upstream):
    turns = User("Hi"), Asked(("a", "read")), Answered(("a", "text")), Said("{}"), User("Again")
    first, later = (
        send(client, upstream, write(client, *turns[:n], tools=["read"], **typed(client)), flags=NEITHER)
        for n in (1, 5)
    )
    assert_extends(first, later)


@each_pair
def test_a_forced_tool_or_a_list_leaves_only_the_instruction(client, upstream):
    forced = write(client, tools=["read"], force="read", **typed(client))
    for body in (forced, write(client, **typed(client, {"type": "array", "items": {"type": "string"}}))):
        sent = send(client, upstream, body, flags=NEITHER)
        assert "final_answer" not in sent.tools and "JSON Schema" in instructions(sent)
        assert "json_schema (sent as an instruction)" in sent.dropped


def test_a_clients_tool_keeps_the_name_that_the_answer_tool_would_have():
    sent = send(CHAT, MESSAGES, write(CHAT, tools=["final_answer"], **typed(CHAT)), flags=NEITHER)
    assert len(sent.tools) == 2 and sent.json["tool_choice"] == {"type": "any"}


def test_gemini_2_takes_no_schema_beside_tools():
    alone, beside = (send(CHAT, GEMINI, write(CHAT, tools=t, **typed(CHAT)), "gemini-2.5-pro") for t in ([], ["read"]))
    assert "responseJsonSchema" in alone.settings and list(beside.tools) == ["read", "final_answer"]


@each_pair
@streamed_too
def test_a_tool_loop_ends_in_an_ordinary_answer(gateway, vendor, client, upstream, stream):
    route = gateway.route(vendor, upstream, model=NEITHER_OPTIONS)
    weather = Call("weather", {"city": "Oslo"})
    vendor.reply(Turn(Thought("Hmm."), weather), Turn("Here it is.", Call("final_answer", {"city": "Oslo"})))
    talk = route.conversation(client, tools=[WEATHER], stream=stream, **typed(client))
    assert talk.say("Where is it cold?").calls == [weather]
    answer = talk.answer("-3")
    assert (json.loads(answer.text), answer.calls, answer.stop) == ({"city": "Oslo"}, [], "end")
    assert "json_schema (sent as a tool)" in answer.headers["X-Gateway-Dropped"]
    assert route.balance() == 100 - 2 * cost(Usage(100, 20))


@each_client
@streamed_too
def test_a_written_answer_loses_its_code_fence(gateway, vendor, client, stream):
    route = gateway.route(vendor, MESSAGES, "claude-3-5-haiku")
    vendor.reply(Turn("Sure:\n`", '``json\n{"city":', ' "Oslo"}\n```'), Turn(' {"city":', ' "Oslo"}'))
    talk = route.conversation(client, stream=stream, **typed(client))
    assert [talk.say("Where?").text for _ in range(2)] == ['{"city": "Oslo"}'] * 2


def test_an_answer_that_is_cut_off_says_so(gateway, vendor):
    vendor.reply(Turn(Call("final_answer", '{"city":"Os'), stop="length"))
    answer = gateway.route(vendor, CHAT, model=NEITHER_OPTIONS).conversation(MESSAGES, **typed(MESSAGES)).say("Where?")
    assert (answer.text, answer.stop) == ('{"city":"Os', "length")


ANSWER = r'{"city": "O} \"``` \\"}'
WRITTEN = {
    "sentences after": (f"{ANSWER}\n\nHope that helps!", ANSWER),
    "sentences around": (f'Of ["a", "b"] [1], it is {ANSWER}, I think.', ANSWER),
    "a fence": (f"```json\n{ANSWER}\n```\nOr in Python:\n```\ncity\n```", ANSWER),
    "a fence left open": (f"```JSON\n{ANSWER}", ANSWER),
    "twice": (ANSWER * 2, ANSWER),
    "a list": (f"Here: [[{ANSWER}], []].", f"[[{ANSWER}], []]"),
    "cut off": (f'Here: {{"a": {ANSWER}, "b',) * 2,
    "none": ("I cannot say [1].",) * 2,
}


@each_client
@pytest.mark.parametrize("flags", [NEITHER, {"output_schema": False}])
@pytest.mark.parametrize(("written", "answer"), WRITTEN.values(), ids=WRITTEN)
def test_the_answer_is_found_in_what_the_model_writes(client, flags, written, answer):
    body = write(client, **typed(client))
    assert pipe(CHAT, client, frames(CHAT, Turn(*written)), body=body, flags=flags).seen.text == answer


@given(st.lists(st.text('{}[]"\\a'), max_size=3), st.integers(1, 9))
def test_an_answer_is_kept_whole_wherever_it_is_cut(words, size):
    answer = json.dumps({"a": words, "b": {}})
    pieces = (answer[at : at + size] for at in range(0, len(answer), size))
    assert pipe(CHAT, CHAT, frames(CHAT, Turn(*pieces, "}.")), body=typed(CHAT), flags=NEITHER).seen.text == answer


@each_client
@streamed_too
def test_deepseeks_typed_tool_loop_keeps_its_reasoning(gateway, vendor, client, stream):
    route = gateway.route(vendor, CHAT, "deepseek-v4-pro", provider=["--preset", "deepseek"])
    vendor.reply(Turn(Thought("Hmm."), Call("weather", {"city": "Oslo"})), Turn('```json\n{"city":"Oslo"}\n```'))
    talk = route.conversation(client, tools=[WEATHER], stream=stream, **typed(client))
    talk.say("Where is it cold?")
    assert talk.answer("-3").text == '{"city":"Oslo"}'
    assert vendor.last.json["messages"][-2]["reasoning_content"] == "Hmm."


def test_probabilities_that_a_substitute_loses_are_named():
    assert "logprobs" in send(CHAT, CHAT, write(CHAT, logprobs=True, **typed(CHAT)), flags=NEITHER).dropped
