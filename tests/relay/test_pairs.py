"""Every client format on every upstream format, as the official SDKs see it."""

from types import SimpleNamespace

import pytest
import requests

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, WEATHER, Call, Raw, Thought, Turn, Usage, cost, wait_until
from tests.support.render import render

USAGE = Usage(input=200, output=30, cache_read=800)


@pytest.mark.parametrize("upstream", FORMATS)
def test_a_tool_loop_works_and_is_charged_exactly(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream)
    calls = [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "北京"})]
    for client in FORMATS:
        for stream in (False, True):
            vendor.reply(Turn(Thought("Two cities."), "Looking.", *calls, usage=USAGE), Turn("Co", "ld.", usage=USAGE))
            talk = route.conversation(client, system="Be brief.", tools=[WEATHER], stream=stream)
            first = talk.say("Weather?")
            assert (first.reasoning, first.text, first.calls, first.stop) == ("Two cities.", "Looking.", calls, "tool")
            second = talk.answer("-3", "-8")
            assert (second.text, second.stop, second.usage, second.model) == ("Cold.", "end", USAGE, route.model)
            assert (second.headers["X-Gateway-Route"], second.headers["X-Gateway-Model"]) == (
                "exact",
                vendor.last.model,
            )
    assert (route.balance(), route.held()) == (100 - 16 * cost(USAGE), 0)


@pytest.mark.parametrize("upstream", FORMATS)
def test_an_upstream_that_ignores_the_stream_flag_is_still_understood(gateway, vendor, upstream):
    def contrary(request):
        body = {"stream_options": {"include_usage": True}}
        other = SimpleNamespace(format=upstream, model="m", stream=not request.stream, tools={}, json=body)
        return render(Turn("Hel", "lo."), other)

    route = gateway.route(vendor, upstream)
    vendor.always(contrary)
    for stream in (False, True):
        result = route.conversation(upstream, stream=stream).say("Hi")
        assert (result.text, result.stop, result.usage) == ("Hello.", "end", Turn().usage)


def test_the_log_says_who_asked_what_served_and_how_long_it_took(gateway, vendor):
    route = gateway.route(vendor, CHAT, "served-name", model=["--context-window", "1000"])
    response = route.post(MESSAGES, {"metadata": {"user_id": "x"}, "messages": [{"role": "user", "content": "Secret"}]})
    entry = route.log(response)
    assert (entry["user"], entry["model"], entry["served_model"]) == (route.user, route.model, "served-name")
    assert (entry["outcome"], entry["context_used"], entry["context_window"]) == ("ok", 120, 1000)
    assert 0 <= entry["first_token_ms"] <= entry["duration_ms"]
    assert entry["dropped"] == [response.headers["X-Gateway-Dropped"]] == ["metadata"]
    assert "Secret" not in str(entry)


def test_a_dropped_field_with_a_hostile_name_stays_inside_its_header(gateway, vendor):
    response = gateway.route(vendor, CHAT).post(MESSAGES, {"a\r\nSet-Cookie: b=北\ud800" + "x" * 9000: 1})
    assert response.status_code == 200
    assert response.headers["X-Gateway-Dropped"].startswith("a%0D%0ASet-Cookie")
    assert "Set-Cookie" not in response.headers


def test_a_gemini_stream_without_alt_sse_is_one_array(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.reply(Turn("a", "b"))
    url = f"{gateway.url}/v1/models/{route.model}:streamGenerateContent?key={route.key}"
    chunks = requests.post(url, json={"contents": [{"parts": [{"text": "Hi"}]}]}).json()
    assert "".join(chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in chunks) == "ab"
    assert chunks[-1]["candidates"][0]["finishReason"] == "STOP"


@pytest.mark.parametrize("stream", [False, True])
def test_a_connection_to_the_upstream_is_used_again(hasty, vendor, stream):
    route = hasty.route(vendor, CHAT)

    def reused():
        route.conversation(GEMINI, stream=stream).say("Hi")
        return len({request.port for request in vendor.requests}) < len(vendor.requests)

    wait_until(reused, 10)


def test_a_large_request_and_a_large_reply_pass_whole(gateway, vendor):
    text = "".join(map(str, range(600_000)))
    vendor.reply(Turn(text))
    assert gateway.route(vendor, CHAT).conversation(MESSAGES).say(text).text == text
    assert vendor.last.json["messages"][0]["content"] == text


def test_a_stream_without_chunked_framing_is_read(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.reply(lambda request: Raw(*request.frames(Turn("a", "b")), chunked=False))
    assert route.conversation(MESSAGES, stream=True).say("Hi").text == "ab"
