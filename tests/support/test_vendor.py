"""The scripted vendor is a fair judge: the official SDKs read it, and it refuses what it claims to."""

import json

import pytest

from tests.support import (
    ABORT,
    CHAT,
    FORMATS,
    GEMINI,
    MESSAGES,
    RESPONSES,
    STALL,
    WEATHER,
    Call,
    Conversation,
    Error,
    Thought,
    Tool,
    Turn,
    Usage,
    events,
    post,
)

each_format = pytest.mark.parametrize("format", FORMATS)
both_ways = pytest.mark.parametrize("stream", [False, True])


def talk_to(vendor, format, **options):
    return Conversation(format, vendor.origin, "key", "model", **{"tools": [WEATHER], **options})


def refused_rules(vendor):
    rules = [refusal.split()[1].rstrip(":") for refusal in vendor.refusals]
    vendor.refusals.clear()
    return rules


@each_format
@both_ways
def test_the_sdk_finishes_a_tool_loop(vendor, format, stream):
    calls = [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "北京"})]
    usage = Usage(10, 20, cache_read=30, reasoning=5)
    vendor.reply(Turn(Thought("Hmm."), "Let me ", "see.", *calls, usage=usage), Turn("Col", stop="length"))
    talk = talk_to(vendor, format, system="Be brief.", stream=stream)
    first = talk.say("Weather?")
    assert (first.reasoning, first.text, first.calls) == ("Hmm.", "Let me see.", calls)
    assert (first.usage, first.stop, first.status) == (usage, "tool", 200)
    if format == CHAT:
        talk.history[-1]["reasoning_content"] = first.reasoning
    second = talk.answer("-3", "4")
    assert (second.text, second.stop) == ("Col", "length")


@each_format
@both_ways
@pytest.mark.parametrize("failure", [Error(529, "Busy"), ABORT])
def test_the_sdk_reports_a_failure(vendor, format, stream, failure):
    vendor.reply(Turn("Hel", failure))
    result = talk_to(vendor, format, stream=stream, check=False).say("Hi")
    assert result.error
    assert (result.text, result.stop) == ("Hel" if stream else "", None)


@each_format
@pytest.mark.parametrize("fault", ["altered", "unanswered", "field"])
def test_a_spoilt_follow_up_is_refused(vendor, format, fault):
    vendor.reply(Turn(Thought("Hmm.", "c2lnbmF0dXJl"), Call("weather", {"city": "Oslo"})))
    talk = talk_to(vendor, format)
    talk.say("Weather?")
    if format == CHAT:
        talk.history[-1]["reasoning_content"] = "Hmm."
    talk.answer("-3")
    body = vendor.last.json
    if fault == "altered":
        body = json.loads(json.dumps(body).replace("c2lnbmF0dXJl", "b3RoZXIgb25l").replace("Hmm.", "Other."))
    elif fault == "unanswered":
        body[{RESPONSES: "input", GEMINI: "contents"}.get(format, "messages")].pop()
    else:
        body["tools"][0]["colour"] = "red"
    assert post(format, vendor.origin, "key", "model", body).status_code == 400
    altered = "lost-state" if format == CHAT else "foreign-state"
    assert refused_rules(vendor) == [{"altered": altered, "unanswered": "pairing", "field": "fields"}[fault]]


@each_format
def test_a_call_without_its_reasoning_is_refused(vendor, format):
    vendor.reply(Turn(Thought("Hmm."), Call("weather", {"city": "Oslo"})))
    talk = talk_to(vendor, format, check=False)
    talk.say("Weather?")
    if format == RESPONSES:
        del talk.history[1]
    elif format == MESSAGES:
        del talk.history[1]["content"][0]
    elif format == GEMINI:
        talk.history[1].parts[1].thought_signature = b"skip_thought_signature_validator"
    assert talk.answer("-3").status == 400
    assert refused_rules(vendor) == ["lost-state"]


@each_format
def test_an_illegal_tool_name_is_refused(vendor, format):
    assert talk_to(vendor, format, tools=[Tool("9 lives", WEATHER.parameters)], check=False).say("Hi").status == 400
    assert refused_rules(vendor) == ["names"]


def test_it_notices_a_caller_hanging_up(vendor):
    vendor.reply(Turn("Hel", STALL))
    with post(MESSAGES, vendor.origin, "key", "model", stream=True) as response:
        stream = events(response)
        assert next(stream).name == "message_start"
        assert not vendor.last.hung_up.is_set()
    assert vendor.last.hung_up.wait(10)
