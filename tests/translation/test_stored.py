"""Nothing that reaches a vendor's stored objects gets through, in a translation or a passthrough."""

import pytest

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES

from .kit import Answered, Asked, User, destination, each_upstream, prepare, refusal, send, write

FILES_API = "https://generativelanguage.googleapis.com/v1beta/files/abc"
STORED_IMAGE = {"type": "image", "source": {"type": "file", "file_id": "file_1"}}
FILE_DATA = {"fileData": {"fileUri": FILES_API, "mimeType": "image/png"}}


def shown(part, role="user"):
    return {"messages": [{"role": role, "content": [part]}]}


def item(**fields):
    return {"input": [fields]}


def part(fields, role="user"):
    return {"contents": [{"role": role, "parts": [fields]}]}


REFERENCES = [
    (CHAT, {"previous_response_id": "resp_1"}),
    (CHAT, {"extra_body": {"google": {"cached_content": "cachedContents/1"}}}),
    (CHAT, shown({"type": "file", "file": {"file_id": "file_1"}})),
    (CHAT, shown({"type": "file", "file": {"file_data": "gs://bucket/a.pdf"}})),
    (CHAT, shown({"type": "image_url", "image_url": {"url": FILES_API}})),
    (CHAT, shown({"type": "video_url", "video_url": {"url": "ms://file_1"}})),
    (CHAT, shown({"type": "audio_url", "audio_url": {"url": "file:///data/a.wav"}})),
    (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]}),
    (CHAT, {"tools": [{"type": "retrieval", "retrieval": {"knowledge_id": "1"}}]}),
    (RESPONSES, {"previous_response_id": "resp_1"}),
    (RESPONSES, {"conversation": {"id": "conv_1"}}),
    (RESPONSES, {"background": True}),
    (RESPONSES, {"prompt": {"id": "pmpt_1"}}),
    (RESPONSES, item(type="item_reference", id="msg_1")),
    (RESPONSES, item(id="msg_1")),
    (RESPONSES, item(type="image_generation_call", id="ig_1")),
    (RESPONSES, item(type="video_read_call", source={"file_id": "file_1"})),
    (RESPONSES, item(role="user", content=[{"type": "input_file", "file_id": "file_1"}])),
    (RESPONSES, item(role="user", content=[{"type": "input_audio", "input_audio": {"file_id": "file_1"}}])),
    (RESPONSES, item(type="function_call_output", call_id="a", output=[{"type": "input_image", "file_id": "f"}])),
    (RESPONSES, item(type="computer_call_output", call_id="a", output={"file_id": "file_1"})),
    (RESPONSES, item(type="additional_tools", tools=[{"type": "file_search", "vector_store_ids": ["vs_1"]}])),
    (RESPONSES, {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
    (RESPONSES, {"tools": [{"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["file_1"]}}]}),
    (RESPONSES, {"tools": [{"type": "shell", "environment": {"skills": [{"skill_id": "sk_1"}]}}]}),
    (MESSAGES, {"container": "container_1"}),
    (MESSAGES, {"thread": {"type": "create"}}),
    (MESSAGES, shown(STORED_IMAGE)),
    (MESSAGES, shown({"type": "container_upload", "file_id": "file_1"})),
    (MESSAGES, shown({"type": "tool_result", "tool_use_id": "a", "content": [STORED_IMAGE]})),
    (MESSAGES, shown({"type": "document", "source": {"type": "content", "content": [STORED_IMAGE]}})),
    (MESSAGES, shown({"type": "web_fetch_tool_result", "content": {"content": STORED_IMAGE}}, "assistant")),
    (MESSAGES, shown({"type": "novelty", "inner": [STORED_IMAGE]})),
    (GEMINI, {"cached_content": "cachedContents/1"}),
    (GEMINI, {"tools": [{"file_search": {"file_search_store_names": ["s"]}}]}),
    (GEMINI, {"systemInstruction": {"parts": [FILE_DATA]}}),
    (GEMINI, part(FILE_DATA)),
    (GEMINI, part({"file_data": {"file_uri": "gs://bucket/a"}})),
    (GEMINI, part({"inlineData": {"mimeType": "image/png", "data": "aGk="}, **FILE_DATA})),
    (GEMINI, part({"thought": True, **FILE_DATA}, "model")),
    (GEMINI, part({"functionResponse": {"name": "f", "parts": [FILE_DATA]}})),
    (GEMINI, part({"functionResponse": {"name": "f", "parts": [FILE_DATA]}}, "model")),
]


@pytest.mark.parametrize(("client", "fields"), REFERENCES)
def test_a_stored_object_is_refused_even_in_a_passthrough(client, fields):
    assert "stored at a vendor" in refusal(client, client, write(client) | fields)


@each_upstream
def test_a_previous_response_is_refused_by_name(upstream):
    assert refusal(RESPONSES, upstream, {"input": "Hi", "previous_response_id": "x"}).startswith("previous_response_id")


def test_an_earlier_container_is_left_out_of_a_translation_and_refused_in_a_passthrough():
    body = write(RESPONSES, {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"}, User("Hi"))
    assert send(RESPONSES, CHAT, body).dropped == ["input.code_interpreter_call"]
    assert "container_id" in refusal(RESPONSES, RESPONSES, body)


@each_upstream
def test_a_tools_own_argument_may_be_called_file_id(upstream):
    turns = User("Go"), Asked(("a", "read", {"file_id": "1"})), Answered(("a", "text"))
    assert send(upstream, upstream, write(upstream, *turns)).only("call") == [("a", "read", {"file_id": "1"})]


@pytest.mark.parametrize("client", [CHAT, RESPONSES])
def test_store_true_is_sent_as_false(client):
    assert prepare(client, write(client, store=True), destination(client)).body["store"] is False
