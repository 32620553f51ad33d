"""Responses compaction on every upstream format."""

import openai
import pytest
import requests

from tests.support import MESSAGES, RESPONSES, Call, Turn, cost, events

from .kit import Answered, Asked, Said, User, assert_extends, each_upstream, steps_of, write

SUMMARY = "The user wants the file read; it says 北京."
LOOP = [User("Go"), Asked(("a", "read")), Answered(("a", "old text"))]
TRIGGER = {"type": "compaction_trigger"}


def conversation(*turns):
    return write(RESPONSES, *turns, system="Rules.", tools=["read"])


def compact(route, body):
    sdk = route.conversation(RESPONSES).sdk
    return sdk.responses.compact(model=route.model, input=body["input"], extra_body=body)


@each_upstream
@pytest.mark.parametrize("turns", [LOOP, [*LOOP, Said("Done.")], [*LOOP, Said("Done."), User("More")]], ids=len)
def test_the_summary_request_repeats_the_conversation_and_forbids_tools(gateway, vendor, upstream, turns):
    route = gateway.route(vendor, upstream, prices={"input": "3", "output": "15", "search": "0.01"})
    body = conversation(*turns)
    body["tools"].append({"type": "web_search"})
    route.post(RESPONSES, body).raise_for_status()
    compact(route, body)
    ordinary, summary = vendor.requests
    assert_extends(ordinary, summary)
    settings = summary.json | summary.json.get("generationConfig", {})
    choice = settings.get("tool_choice") or settings["toolConfig"]["functionCallingConfig"]
    assert choice in (({"type": "none"},) if upstream == MESSAGES else ("none", {"mode": "NONE"}))
    assert [value for name, value in settings.items() if name.startswith("max")] == [8192]


@each_upstream
def test_a_checkpoint_is_encrypted_charged_and_expands_on_any_upstream(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    vendor.reply(Turn(SUMMARY))
    result = compact(route, conversation(*LOOP))
    [item] = result.to_dict()["output"]
    assert (result.object, item["type"], result.usage.input_tokens) == ("response.compaction", "compaction", 100)
    assert "file read" not in item["encrypted_content"]
    assert route.balance() == 100 - cost(Turn().usage)

    other = gateway.route(vendor, MESSAGES if upstream != MESSAGES else RESPONSES)
    for model, instructions in ((route.model, "Rules."), (other.model, None)):
        body = {"model": model, "instructions": instructions, "input": [item, *User("Next").written(RESPONSES)]}
        route.post(RESPONSES, body).raise_for_status()
        steps = steps_of(vendor.last)
        assert (steps[0], len(steps), steps[2:]) == (("system", "Rules."), 4, [("user", SUMMARY), ("user", "Next")])


@each_upstream
def test_a_trigger_is_answered_with_exactly_one_compaction_item(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    vendor.reply(Turn(SUMMARY[:5], SUMMARY[5:]))
    stream = list(events(route.post(RESPONSES, conversation(*LOOP, TRIGGER), stream=True)))
    [item] = [event.data["item"] for event in stream if event.name == "response.output_item.done"]
    assert (stream[0].name, stream[-1].name, item["type"]) == ("response.created", "response.completed", "compaction")
    assert stream[-1].data["response"]["output"] == [item]
    assert b"compaction_trigger" not in vendor.last.body

    again = route.post(RESPONSES, conversation(item, User("More"), TRIGGER)).json()
    assert ("user", SUMMARY) in steps_of(vendor.last)
    assert [item["type"] for item in again["output"]] == ["compaction"]


@each_upstream
@pytest.mark.parametrize(
    "reply",
    [Turn("The user wan", stop="length"), Turn("Let me look.", Call("read", {"n": 1})), Turn(" ")],
    ids=["cut", "call", "blank"],
)
def test_anything_short_of_a_whole_summary_is_an_error(gateway, vendor, upstream, reply):
    route = gateway.route(vendor, upstream)
    vendor.always(reply)
    with pytest.raises(openai.APIStatusError, match="nothing was compacted"):
        compact(route, conversation(*LOOP))
    streamed = route.post(RESPONSES, conversation(*LOOP, TRIGGER), stream=True).text
    assert "nothing was compacted" in streamed
    assert "encrypted_content" not in streamed
    assert (route.balance(), route.held()) == (100 - 2 * cost(reply.usage), 0)


def test_a_checkpoint_opens_only_whole_and_only_for_its_account(gateway, vendor):
    route, stranger = gateway.route(vendor, MESSAGES), gateway.route(vendor, MESSAGES)
    [item] = compact(route, conversation(*LOOP)).to_dict()["output"]
    for who, content in ((stranger, item["encrypted_content"]), (route, item["encrypted_content"][:-9] + "\ud83d")):
        response = who.post(RESPONSES, {"input": [item | {"encrypted_content": content}]})
        assert (response.status_code, response.json()["error"]["param"]) == (400, "input[0].encrypted_content")
    assert len(vendor.requests) == 1


def test_an_empty_conversation_is_not_compacted(gateway, vendor):
    response = gateway.route(vendor, MESSAGES).post(RESPONSES, {"input": [TRIGGER]})
    assert (response.status_code, vendor.requests) == (400, [])


def test_a_websocket_upgrade_gets_426(gateway):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert requests.get(gateway.url + "/v1/responses", headers=upgrade, timeout=60).status_code == 426
