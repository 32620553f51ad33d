"""A request that a vendor refuses for an optional hint is sent again without it, and the target is remembered."""

import pytest

from gateway.protocol import failures, hints, wire
from gateway.protocol.types import CONVERSE
from tests.media.kit import sdk, sell
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, WEATHER, Call, Error, Raw, Tool, Turn, cost
from tests.translation.kit import destination, each_client, each_pair, prepare, write
from tests.translation.test_structured_output import typed

UNVERIFIED = "Your organization must be verified to generate reasoning summaries."
EFFORT = {
    CHAT: {"reasoning_effort": "high"},
    RESPONSES: {"reasoning": {"effort": "high", "summary": "auto"}},
    MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": 9000}},
    GEMINI: {"thinkingConfig": {"thinkingLevel": "HIGH", "includeThoughts": True}},
}


def refuse(vendor, *names, wording="Unsupported parameter: '{}'.", answer=None):
    """The vendor names the first of these fields that a request has."""

    def reply(request):
        found = [name for name in names if f'"{name}":'.encode() in request.body]
        return Error(400, wording.format(found[0])) if found else answer or Turn("Hi")

    vendor.always(reply)


def remembered(route):
    return [row["hint"] for row in route.gateway.json("provider", "hint", "list", route.provider)]


@each_pair
def test_a_refused_hint_is_left_out_charged_once_named_and_remembered(gateway, vendor, client, upstream):
    route = gateway.route(vendor, upstream, "plain-model")
    refuse(vendor, "temperature")
    first, second = (route.post(client, write(client, temperature=0.5), stream=stream) for stream in (True, False))
    assert [b"temperature" in request.body for request in vendor.requests] == [True, False, False]
    assert all(reply.ok and "temperature" in reply.headers["X-Gateway-Dropped"] for reply in (first, second))
    assert (route.balance(), route.held()) == (100 - 2 * cost(Turn().usage), 0)
    assert gateway.json("provider", "show", route.provider)["refused_hints"] == [
        {"model": "plain-model", "format": upstream, "hint": "temperature", "request_id": first.headers["X-Request-Id"]}
    ]


def test_what_is_remembered_holds_for_one_target_until_it_is_cleared(gateway, vendor):
    route = gateway.route(vendor, CHAT, "one")
    gateway.run("model", "add", f"{route.model}-2", "--provider", route.provider, "--upstream-model", "two")
    refuse(vendor, "seed", "user")
    assert route.post(CHAT, {"seed": 1, "user": "u"}).ok and len(vendor.requests) == 3
    shown = [gateway.json("route", name)["refused_hints"] for name in (route.model, f"{route.model}-2")]
    assert shown == [["seed", "user"], []]
    assert "No such hint" in gateway.refusal("provider", "hint", "clear", route.provider, "--model", "two")
    gateway.run("provider", "hint", "clear", route.provider, "--model", " ONE ", "--hint", "Seed")
    vendor.always(Turn("Hi"))
    assert route.post(CHAT, {"seed": 1, "user": "u"}).headers["X-Gateway-Dropped"] == "user"
    assert vendor.last.json["seed"] == 1
    gateway.run("provider", "set", route.provider, "--base-url", "http://127.0.0.1:9/v1")
    assert remembered(route) == []


@each_client
def test_an_unverified_organisation_is_not_asked_for_summaries(gateway, vendor, client):
    route = gateway.route(vendor, RESPONSES, "gpt-5.2")
    refuse(vendor, "summary", wording=UNVERIFIED)
    reply = route.post(client, write(client, **EFFORT[client]))
    assert "reasoning.summary" in reply.headers["X-Gateway-Dropped"] and remembered(route) == ["reasoning.summary"]
    assert vendor.last.json["reasoning"] == {"effort": "high"}


@each_client
def test_an_unknown_host_that_takes_no_output_format_still_gives_a_typed_answer(gateway, vendor, client):
    route = gateway.route(vendor, CHAT, "plain-model")
    refuse(vendor, "response_format", answer=Turn(Call("final_answer", {"city": "Oslo"})))
    reply = route.post(client, write(client, **typed(client)))
    assert r"{\"city\":\"Oslo\"}" in reply.text.replace(" ", "") and "final_answer" not in reply.text
    assert "json_schema" in reply.headers["X-Gateway-Dropped"] and remembered(route) == ["json_object", "json_schema"]


def test_an_unknown_dialect_gets_a_plain_schema(gateway, vendor):
    route = gateway.route(vendor, CHAT, "plain-model")
    refuse(vendor, "minLength", wording="Invalid schema for function 'f': '{}' is not permitted.")
    schema = {**WEATHER.parameters, "properties": {"city": {"type": "string", "minLength": 2}}}
    assert route.post(CHAT, write(CHAT, tools=[Tool("f", schema)])).ok
    assert b"{minLength: 2}" in vendor.last.body and remembered(route) == []


def test_a_refused_stop_and_limit_keep_their_meaning(gateway, vendor):
    route = gateway.route(vendor, CHAT, "plain-model")
    refuse(vendor, "stop", "max_tokens", answer=Turn("yes</v> and more"))
    reply = route.post(CHAT, {"stop": "</v>", "max_tokens": 77})
    assert reply.json()["choices"][0]["message"]["content"] == "yes" and vendor.last.json["max_completion_tokens"] == 77


@pytest.mark.parametrize("name", ["tools", "tool_choice", "logit_bias", "logprobs", "n", "messages"])
def test_what_changes_the_meaning_is_never_left_out(gateway, vendor, name):
    route = gateway.route(vendor, CHAT, "plain-model")
    refuse(vendor, name)
    body = write(CHAT, tools=["read"], force="read", logit_bias={"1": 5}, logprobs=True, n=2, temperature=0.5)
    reply = route.post(CHAT, body)
    assert (reply.status_code, len(vendor.requests), route.balance()) == (400, 1, 100) and name in reply.text


def test_a_retry_that_fails_too_is_free_and_teaches_nothing(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.always(Error(400, "Unsupported parameter: 'seed'."))
    assert route.post(CHAT, {"seed": 1}).status_code == 400
    assert (len(vendor.requests), route.balance(), remembered(route)) == (2, 100, [])


def test_one_request_makes_few_retries(gateway, vendor):
    fields = {"seed": 1, "user": "u", "top_p": 0.5, "temperature": 0.5, "presence_penalty": 1}
    refuse(vendor, *fields)
    assert gateway.route(vendor, CHAT, "plain-model").post(CHAT, fields).status_code == 400
    assert len(vendor.requests) == 4


def test_a_client_cannot_switch_off_the_usage_of_streams(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.overlook("fields")
    refuse(vendor, "odd", "include_obfuscation", wording="Unknown parameter: 'stream_options.{}'.")
    assert route.post(CHAT, {"stream_options": {"odd": 1}}, stream=True).status_code == 400
    assert route.post(CHAT, {"stream_options": {"include_obfuscation": False}}, stream=True).ok
    assert vendor.last.json["stream_options"] == {"include_usage": True} and "stream_options" not in remembered(route)


@pytest.mark.parametrize("wording", ["Invalid value: '{}' for verbosity.", "verbosity: unknown option `{}`."])
@pytest.mark.parametrize("word", ["include_usage", "top_p", "response_format"])
def test_a_value_that_a_vendor_quotes_costs_no_usage_and_no_later_request_a_hint(gateway, vendor, wording, word):
    route = gateway.route(vendor, CHAT, "plain-model")
    vendor.overlook("fields")
    vendor.always(lambda request: Error(400, wording.format(word)) if "verbosity" in request.json else Turn("{}"))
    body = write(CHAT, verbosity=word, top_p=0.5, **typed(CHAT))
    assert "[DONE]" in route.post(CHAT, body, stream=True).text
    assert vendor.last.json["stream_options"] == {"include_usage": True} and remembered(route) == []


def test_a_key_that_looks_like_a_hint_is_not_remembered_as_one(gateway, vendor):
    route = gateway.route(vendor, CHAT, "plain-model")
    vendor.overlook("fields")
    refuse(vendor, "prediction", wording="Unknown field `top_p `. Unknown field `prediction `.")
    assert route.post(CHAT, {"top_p": 0.5, "prediction": {"top_p ": 1, "prediction ": 1}}).ok
    assert remembered(route) == []


def test_usage_that_is_refused_only_beside_another_field_is_still_asked_for_later(gateway, vendor):
    route = gateway.route(vendor, CHAT, "plain-model")
    refuse(vendor, "stream_options", wording="{} cannot be used together with logprobs.")
    assert route.post(CHAT, {"logprobs": True}, stream=True).ok and remembered(route) == []


def test_a_422_that_quotes_the_request_costs_only_the_field_that_it_refuses(gateway, vendor):
    def reply(request):
        detail = [{"type": "extra_forbidden", "loc": ["body", "seed"], "input": request.json}]
        return Raw({"detail": detail}, status=422) if "seed" in request.json else Turn("Hi")

    vendor.always(reply)
    answer = gateway.route(vendor, CHAT, "plain-model").post(CHAT, {"seed": 1, "temperature": 0.5})
    assert answer.headers["X-Gateway-Dropped"] == "seed" and vendor.last.json["temperature"] == 0.5


@pytest.mark.parametrize(
    ("message", "named", "lasting"),
    [
        ("Unrecognized request argument supplied: top_p", ["top_p"], True),
        ("Unrecognized request arguments supplied: seed, top_p", ["seed", "top_p"], True),
        ("top_p: Extra inputs are not permitted", ["top_p"], True),
        ("property 'seed' is unsupported", ["seed"], True),
        ("Model m does not support parameter top_p.", ["top_p"], True),
        ("`top_p` is deprecated for this model.", ["top_p"], True),
        ("Invalid 'top_p': decimal below minimum value.", ["top_p"], False),
        ("top_p is not supported when thinking is enabled", ["top_p"], False),
        ("Unknown parameter: 'seed.inner'.", ["seed"], False),
        ("Invalid role: unknown parameter seed", ["seed"], False),  # the client's own words
        ("max_tokens is too large: 900000.", [], False),
        ("The last message must be from the user.", [], False),
        ("Unsupported parameter: 'temperature'.", [], False),  # it was not sent
    ],
)
def test_only_a_refusal_of_the_field_itself_is_remembered(message, named, lasting):
    body = write(CHAT, system="unknown parameter seed", seed=1, top_p=0.5, user="u", limit=9)
    prepared = prepare(CHAT, body, destination(CHAT, "plain-model"))
    error = failures.read_error(400, wire.dumps({"error": {"message": message}}), sent=wire.dumps(prepared.body))
    assert hints.named_in(error, prepared.hints) == named
    assert all(hints.is_lasting(error, name) == lasting for name in named)


@pytest.mark.parametrize("upstream", FORMATS)
def test_a_request_can_be_made_without_any_one_hint(upstream):
    body = write(CHAT, tools=["read"], limit=99, stop="x", top_p=0.5, stream=True, **typed(CHAT), **EFFORT[CHAT])
    for name in prepare(CHAT, body, destination(upstream, "plain-model")).hints:
        again = prepare(CHAT, body, destination(upstream, "plain-model", refused_hints=frozenset([name])))
        assert name not in again.hints and b"read" in wire.dumps(again.body) and b"99" in wire.dumps(again.body)


def test_geminis_hints_are_found_in_either_spelling():
    body = write(GEMINI) | {"generation_config": {"top_k": 3, "thinking_config": {"include_thoughts": True}}}
    prepared = prepare(GEMINI, body, destination(GEMINI, "new", refused_hints=frozenset(["top_k", "thinkingConfig"])))
    assert "generation_config" not in prepared.body and sorted(prepared.dropped) == ["thinkingConfig", "top_k"]


@pytest.mark.parametrize(
    ("field", "hint"),
    [("temperature", "temperature"), ("topP", "top_p"), ("stopSequences", "stop"), ("outputConfig", "json_schema")],
)
def test_converse_does_without_a_field_that_its_model_refuses(field, hint):
    body, flags = write(CHAT, temperature=0.5, top_p=0.5, stop="x", **typed(CHAT)), {"output_schema": True}
    first = prepare(CHAT, body, destination(CONVERSE, "plain-model", flags=flags))
    refusal = {"message": f"This model doesn't support the {field} field. Remove {field} and try again."}
    error = failures.read_error(400, wire.dumps(refusal), sent=wire.dumps(first.body))
    assert hints.named_in(error, first.hints) == [hint] and hints.is_lasting(error, hint)
    again = prepare(CHAT, body, destination(CONVERSE, "plain-model", flags=flags, refused_hints=frozenset([hint])))
    assert field.encode() not in wire.dumps(again.body) and hint in " ".join(again.dropped)


def test_embeddings_are_packed_for_a_host_that_refuses_the_sdks_encoding(gateway, vendor):
    route = sell(gateway, vendor, "embedding", input=2)
    refuse(vendor, "encoding_format", answer=Raw({"data": [{"index": 0, "embedding": [0.5, -2]}]}))
    for _ in range(2):
        assert sdk(route).embeddings.create(model=route.model, input="a").data[0].embedding == [0.5, -2]
    assert len(vendor.requests) == 3 and remembered(route) == ["encoding_format"]


def test_a_schema_that_is_too_complex_to_enforce_is_substituted_for_that_request_alone(gateway, vendor):
    route = gateway.route(vendor, MESSAGES)
    answer = Turn(Call("final_answer", {"city": "Oslo"}))
    refuse(vendor, "format", wording="Schema is too complex for compilation.", answer=answer)
    assert "Oslo" in route.post(CHAT, typed(CHAT)).json()["choices"][0]["message"]["content"] and not remembered(route)
