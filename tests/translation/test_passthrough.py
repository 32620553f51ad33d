"""What a passthrough repairs in a client's body, and newer request shapes that translations must accept too."""

import pytest

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Tool

from .kit import HISTORY, PNG, Answered, Asked, User, but, refusal, send, write

MARK = {"cache_control": {"type": "ephemeral"}}
CALL = User("Hi"), Asked(("a", "read"))


def text(words, **more):
    return {"type": "text", "text": words, **more}


@pytest.mark.parametrize("format", [CHAT, RESPONSES])
def test_blank_arguments_in_history_become_an_empty_object(format):
    body = write(format, *CALL, Answered(("a", "ok")), tools=["read"])
    call = body[HISTORY[format]][1]
    (call["tool_calls"][0]["function"] if format == CHAT else call)["arguments"] = ""
    assert send(format, format, body).only("call") == [("a", "read", {})]


@pytest.mark.parametrize("format", [CHAT, RESPONSES])
def test_openai_gets_properties_in_a_bare_schema(format):
    sent = send(format, format, write(format, tools=[Tool("now", {"type": "object"})]))
    assert sent.schema("now") == {"type": "object", "properties": {}}


@pytest.mark.parametrize("format", but(GEMINI))
def test_a_text_only_model_gets_a_note_for_an_image_in_a_result(format):
    link = f"data:image/png;base64,{PNG}"
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    result = {
        CHAT: {"role": "tool", "tool_call_id": "a", "content": [{"type": "image_url", "image_url": {"url": link}}]},
        RESPONSES: {
            "type": "function_call_output",
            "call_id": "a",
            "output": [{"type": "input_image", "image_url": link}],
        },
        MESSAGES: {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [image]}]},
    }[format]
    sent = send(format, format, write(format, *CALL, result, tools=["read"]), flags={"inputs": []})
    assert (sent.only("result"), sent.dropped) == ([("a", "[image left out: this model cannot read it]")], ["image"])


def test_claude_gets_no_blank_text_or_empty_turn():
    result = {"type": "tool_result", "tool_use_id": "a", "content": [text(""), text("ok")]}
    turns = (
        *CALL,
        {"role": "user", "content": [result, text(" ")]},
        {"role": "assistant", "content": ""},
        {"role": "user", "content": []},
    )
    sent = send(MESSAGES, MESSAGES, write(MESSAGES, *turns, system=[text("")], tools=["read"]))
    assert sent.steps[2:] == [("result", "a", "ok"), ("user", "(no content)")]
    assert "system" not in sent.json


@pytest.mark.parametrize("empty", [{}, {"parts": []}, {"parts": [{"text": ""}]}])
def test_gemini_gets_no_empty_turn(empty):
    sent = send(GEMINI, GEMINI, write(GEMINI, User("Hi"), {"role": "model", **empty}, User("Well?")))
    assert [content["role"] for content in sent.json["contents"]] == ["user", "user"]


@pytest.mark.parametrize("tools", [[], [{"function_declarations": []}]])
def test_gemini_gets_no_tool_choice_without_functions(tools):
    body = write(GEMINI) | {"tools": tools, "tool_config": {"function_calling_config": {"mode": "AUTO"}}}
    assert send(GEMINI, GEMINI, body).json.keys() == {"contents"}


def test_claude_gets_the_last_four_cache_breakpoints():
    body = write(MESSAGES, {"role": "user", "content": [text(word, **MARK) for word in "abcd"]}, **MARK)
    sent = send(MESSAGES, MESSAGES, body)
    assert ["cache_control" in block for block in sent.json["messages"][0]["content"]] == [False, True, True, True]
    assert sent.dropped == ["cache_control"]


@pytest.mark.parametrize("upstream", but(MESSAGES))
def test_responses_audio_is_read_from_its_data_url(upstream):
    sound = {"type": "input_audio", "audio_url": "data:audio/wav;base64,QUJD"}
    body = write(RESPONSES, {"role": "user", "content": [sound]})
    assert send(RESPONSES, upstream, body).only("media") == [("QUJD",)]


def test_an_effort_that_is_changed_in_mid_conversation_applies():
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    body = write(RESPONSES, User("Hi"), update, User("Harder."), reasoning={"effort": "low"})
    assert send(RESPONSES, CHAT, body).json["reasoning_effort"] == "high"
    assert send(RESPONSES, RESPONSES, body).json.items() >= body.items()


@pytest.mark.parametrize(
    ("client", "left"),
    [
        (RESPONSES, {"type": "current_time_reminder", "id": "t", "current_time": "2026-01-01T00:00:00Z"}),
        (MESSAGES, {"role": "assistant", "content": [{"type": "mcp_tool_listing", "tools": []}]}),
        (MESSAGES, {"role": "assistant", "content": [{"type": "fallback"}]}),
    ],
)
def test_a_vendors_own_notes_do_not_stop_a_switch_of_model(client, left):
    sent = send(client, CHAT, write(client, User("Hi"), left, User("Well?")))
    assert (sent.steps, len(sent.dropped)) == ([("user", "Hi"), ("user", "Well?")], 1)


@pytest.mark.parametrize(
    ("client", "field", "value"),
    [(MESSAGES, "compaction", {"type": "summarize"}), (RESPONSES, "prompt_cache_options", {"prewarm": True})],
)
def test_a_request_for_something_other_than_an_answer_does_not_get_one(client, field, value):
    assert field in refusal(client, CHAT, write(client, **{field: value}))


@pytest.mark.parametrize("upstream", but(CHAT))
def test_a_link_that_is_no_url_is_refused(upstream):
    picture = {"type": "image_url", "image_url": {"url": "photo.png"}}
    assert "URL" in refusal(CHAT, upstream, write(CHAT, {"role": "user", "content": [picture]}))
