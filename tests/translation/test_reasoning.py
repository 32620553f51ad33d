"""Reasoning state through a running gateway and the official SDKs.

The scripted vendor refuses a call that comes back without its state, and state that it did not issue.
"""

from itertools import pairwise, permutations

import pytest

from tests.support import (
    CHAT,
    FORMATS,
    GEMINI,
    MESSAGES,
    RESPONSES,
    WEATHER,
    Call,
    Error,
    Raw,
    Text,
    Thought,
    Turn,
    cost,
)

from .kit import assert_extends, but, each_client, each_pair, steps_of
from .test_settings import HIGH

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
KEYS = ["vendor-key-a-0123456789", "vendor-key-b-0123456789"]


def weather(city):
    return Call("weather", {"city": city})


def talk_on(route, client, **options):
    return route.conversation(client, system="Be brief.", tools=[WEATHER], **options)


@each_pair
@both_ways
def test_reasoning_state_returns_unchanged_and_each_turn_extends_the_last(gateway, vendor, client, upstream, stream):
    thoughts = [Thought("First."), Thought("Second."), Thought("Third.")]
    vendor.reply(
        Turn(thoughts[0], "Let me see.", weather("Oslo"), weather("北京")),
        Turn(thoughts[1], weather("Rome")),
        Turn("Mixed."),
        Turn(thoughts[2], weather("Lima")),
        Turn("Warm."),
    )
    talk = talk_on(gateway.route(vendor, upstream), client, stream=stream)
    assert talk.say("Weather?").reasoning == "First."
    talk.answer("-3", "4")
    talk.answer("9")
    talk.say("And Lima?")
    assert talk.answer("20").text == "Warm."

    for earlier, later in pairwise(vendor.requests):
        assert_extends(earlier, later)
    # Google's SDK re-encodes a signature in the URL-safe alphabet, which Google takes.
    last = vendor.last.body.decode().translate(str.maketrans("-_", "+/") if client == upstream == GEMINI else {})
    assert [last.count(thought.text if upstream == CHAT else thought.signature) for thought in thoughts] == [1, 1, 1]
    if upstream == RESPONSES:
        assert (vendor.last.json["store"], vendor.last.json["include"]) == (False, ["reasoning.encrypted_content"])


@each_client
@both_ways
def test_empty_and_redacted_thinking_keep_their_order(gateway, vendor, client, stream):
    hidden, redacted, later = Thought(""), Thought(redacted=True), Thought("More.")
    vendor.reply(Turn(hidden, redacted, "Well.", later, weather("Oslo")))
    talk = talk_on(gateway.route(vendor, MESSAGES), client, stream=stream)
    talk.say("Weather?")
    talk.answer("-3")
    assert vendor.last.json["messages"][1]["content"][:4] == [
        {"type": "thinking", "thinking": "", "signature": hidden.signature},
        {"type": "redacted_thinking", "data": redacted.signature},
        {"type": "text", "text": "Well."},
        {"type": "thinking", "thinking": "More.", "signature": later.signature},
    ]


@pytest.mark.parametrize("client", but(GEMINI))
def test_each_signature_returns_on_its_own_part(gateway, vendor, client):
    thought, answer = Thought("Hmm."), Text("Cold.")
    vendor.reply(Turn(thought, weather("Oslo"), weather("Rome")), Turn(answer))
    talk = talk_on(gateway.route(vendor, GEMINI), client, stream=True)
    talk.say("Weather?")
    talk.answer("-3", "9")
    talk.say("Thanks.")
    _, calls, _, said, _ = vendor.last.json["contents"]
    assert [part.get("thoughtSignature") for part in calls["parts"]] == [thought.signature, None]
    # A Chat turn without a call has no id under which to keep its state, which Gemini does not insist on.
    assert said["parts"][0].get("thoughtSignature") == (None if client == CHAT else answer.signature)


@each_client
def test_a_tool_loop_survives_every_switch_of_model(gateway, vendor, client):
    """The order holds each of the twelve switches, and returns to each issuer with others' state in between."""
    order = [FORMATS[int(n)] for n in "0102031213230"]
    assert set(pairwise(order)) == set(permutations(FORMATS, 2))
    routes = {upstream: gateway.route(vendor, upstream) for upstream in FORMATS}
    talk = talk_on(routes[CHAT], client, stream=True, **({} if client == MESSAGES else HIGH[client]))
    thoughts = [Thought(f"Thought {n}.") for n in range(len(order))]
    for n, upstream in enumerate(order):
        talk.model = routes[upstream].model
        vendor.reply(Turn(thoughts[n], weather(f"City {n}")))
        talk.answer(f"Result {n}") if n else talk.say("Weather?")
        assert [step[2] for step in steps_of(vendor.last) if step[0] == "result"] == [
            f"Result {k + 1}" for k in range(n)
        ]
        sent = vendor.last.body.decode().replace("-", "+").replace("_", "/")
        returned = [issuer for issuer, thought in zip(order, thoughts, strict=True) if thought.signature in sent]
        assert returned == ([] if upstream == CHAT else [upstream] * order[:n].count(upstream))
        assert b"Z3dzZWFs" not in vendor.last.body, "an envelope reached a vendor"
        if upstream == CHAT:
            assert all(m["reasoning_content"] for m in vendor.last.json["messages"] if m["role"] == "assistant")
        if upstream == RESPONSES:
            assert b"gateway" not in vendor.last.body, "an item id of the gateway's making reached a vendor"


@pytest.mark.parametrize("upstream", but(CHAT))
@each_client
def test_reasoning_state_never_goes_to_another_vendor_of_the_same_format(gateway, new_vendor, client, upstream):
    first, second, thought = new_vendor(), new_vendor(), Thought("Hmm.")
    first.reply(Turn(thought, weather("Oslo")))
    talk = talk_on(gateway.route(first, upstream), client)
    talk.say("Weather?")
    talk.model = gateway.route(second, upstream).model
    assert talk.answer("-3").text == "Hello."
    assert len(second.requests) == 1


@pytest.mark.parametrize(
    ("upstream", "refusal"),
    [
        (MESSAGES, Error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")),
        (RESPONSES, Error(400, "The encrypted content could not be verified.", "invalid_encrypted_content")),
        (GEMINI, Error(400, "Corrupted thought signature.")),
    ],
)
@each_client
def test_refused_reasoning_state_is_left_out_on_one_retry(gateway, vendor, client, upstream, refusal):
    thought = Thought("Hmm.", "c2lnbmF0dXJl")
    vendor.overlook("lost-state")
    vendor.reply(Turn(thought, weather("Oslo")), refusal, Turn("Cold."))
    route = gateway.route(vendor, upstream, keys=KEYS)
    talk = talk_on(route, client)
    talk.say("Weather?")
    assert talk.answer("-3").text == "Cold."
    assert [thought.signature.encode() in request.body for request in vendor.requests] == [False, True, False]
    assert len({request.key for request in vendor.requests}) == 1
    assert route.balance() == 100 - 2 * cost(Turn().usage)
    assert {key["state"] for key in gateway.json("provider", "show", route.provider)["keys"]} == {"ready"}


@each_client
def test_a_chat_vendors_own_signatures_return_through_any_client(gateway, vendor, client):
    details = [{"type": "reasoning.encrypted", "data": "E1", "index": 0}]
    extra = {"google": {"thought_signature": "G1"}}
    call = {"id": "call_0", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    message = {"role": "assistant", "reasoning_details": details, "tool_calls": [call | {"extra_content": extra}]}
    vendor.overlook("fields")
    vendor.reply(Raw({"id": "1", "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}))
    talk = talk_on(gateway.route(vendor, CHAT, "any-model"), client)
    talk.say("Weather?")
    talk.answer("-3")
    returned = vendor.last.json["messages"][2]
    assert (returned["reasoning_details"], returned["tool_calls"][0]["extra_content"]) == (details, extra)


@pytest.mark.heavy
def test_reasoning_state_outlives_the_workers_that_saw_it(start_gateway, vendor):
    gateway = start_gateway(GATEWAY_WORKERS="2")
    routes = [gateway.route(vendor, upstream) for upstream in FORMATS]
    talks = [talk_on(route, client) for route in routes for client in FORMATS]
    vendor.always(lambda request: Turn(Thought(f"Step {len(vendor.requests)}."), weather(str(len(vendor.requests)))))
    for talk in talks:
        talk.say("Weather?")
    gateway.kill()
    gateway.start()
    assert [talk.answer("-3").stop for talk in talks] == ["tool"] * 16
    assert len(vendor.requests) == 32


def test_one_customers_call_id_does_not_fetch_anothers_state(gateway, vendor):
    thought = Thought("Private.")
    vendor.overlook("lost-state")
    vendor.reply(Turn(thought, weather("Oslo")))
    talk = talk_on(gateway.route(vendor, MESSAGES), CHAT)
    talk.say("Weather?")
    talk.sdk.api_key = gateway.customer()[1]
    talk.answer("-3")
    assert thought.signature.encode() not in vendor.last.body


@pytest.mark.parametrize("client", but(CHAT))
def test_a_vendor_that_does_not_know_the_reasoning_field_never_gets_it(gateway, new_vendor, client):
    first, second = new_vendor(), new_vendor()
    first.reply(Turn(Thought("Hmm."), weather("Oslo")))
    talk = talk_on(gateway.route(first, CHAT), client)
    talk.say("Weather?")
    talk.model = gateway.route(second, CHAT, "gpt-4.1").model
    talk.answer("-3")
    assert b"reasoning" not in second.last.body
