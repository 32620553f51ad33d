"""Thinking, schemas, limits, sampling and search, as each model takes them."""

import json

import pytest

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, WEATHER, Tool

from .kit import (
    Answered,
    Asked,
    Said,
    User,
    assert_extends,
    but,
    each_client,
    each_pair,
    each_translation,
    each_upstream,
    refusal,
    send,
    write,
)

HIGH = {
    CHAT: {"reasoning_effort": "high"},
    RESPONSES: {"reasoning": {"effort": "high"}},
    MESSAGES: {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
    GEMINI: {"thinkingConfig": {"thinkingLevel": "HIGH", "includeThoughts": True}},
}
OFF = {
    CHAT: {"reasoning_effort": "none"},
    RESPONSES: {"reasoning": {"effort": "none"}},
    MESSAGES: {"thinking": {"type": "disabled"}},
    GEMINI: {"thinkingConfig": {"thinkingBudget": 0}},
}
ENABLED, DISABLED, ADAPTIVE = ({"thinking": {"type": kind}} for kind in ("enabled", "disabled", "adaptive"))
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 8192}}


def effort(level):
    return {"reasoning_effort": level}


def adaptive(level):
    return {**ADAPTIVE, "output_config": {"effort": level}}


def gemini(**config):
    return {"thinkingConfig": config}


# format, model, vendor, what high effort becomes, what "off" becomes
THINKING = [
    (CHAT, "gpt-4.1", "openai", {}, {}),
    (CHAT, "o3", "openai", effort("high"), effort("low")),
    (CHAT, "gpt-5.5", "openai", effort("high"), effort("none")),
    (CHAT, "deepseek-v4-pro", "deepseek", ENABLED | effort("high"), DISABLED),
    (CHAT, "glm-5.1", "zai", ENABLED, DISABLED),
    (CHAT, "glm-5.3", "zai", effort("high"), effort("low")),
    (CHAT, "kimi-k2.6", "moonshot", ENABLED, DISABLED),
    (CHAT, "kimi-k2.7-code", "moonshot", {}, {}),
    (CHAT, "kimi-k3", "moonshot", effort("high"), effort("low")),
    (CHAT, "qwen3.6-plus", "alibaba", {"enable_thinking": True}, {"enable_thinking": False}),
    (CHAT, "Qwen/Qwen3-32B", "siliconflow", {"enable_thinking": True}, {"enable_thinking": False}),
    (CHAT, "z-ai/glm-5.1", "openrouter", {"reasoning": {"effort": "high"}}, {"reasoning": {"enabled": False}}),
    (RESPONSES, "gpt-4.1", "openai", {}, {}),
    (RESPONSES, "gpt-5.5", "openai", {"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "none"}}),
    (RESPONSES, "gpt-6.3-astra", "openai", {"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "low"}}),
    (MESSAGES, "claude-3-5-haiku", "anthropic", {}, {}),
    (MESSAGES, "claude-sonnet-4-5", "anthropic", BUDGET, {}),
    (MESSAGES, "claude-opus-4-7", "anthropic", adaptive("high"), {}),
    (MESSAGES, "claude-sonnet-5", "anthropic", adaptive("high"), DISABLED),
    (MESSAGES, "claude-sonnet-5-5", "anthropic", adaptive("high"), {"thinking": {"type": "between_tools"}}),
    (MESSAGES, "claude-opus-5-6", "anthropic", adaptive("high"), adaptive("low")),
    (GEMINI, "gemini-2.0-flash", "google", {}, {}),
    (GEMINI, "gemini-2.5-flash", "google", gemini(thinkingBudget=8192), gemini(thinkingBudget=0)),
    (GEMINI, "gemini-2.5-pro", "google", gemini(thinkingBudget=8192), gemini(thinkingBudget=128)),
    (GEMINI, "gemini-3-flash", "google", gemini(thinkingLevel="HIGH"), gemini(thinkingLevel="MINIMAL")),
    (GEMINI, "gemini-3.8-flash", "google", gemini(thinkingLevel="HIGH"), gemini(thinkingLevel="LOW")),
]
_FIELDS = {"reasoning_effort", "reasoning", "thinking", "enable_thinking", "thinking_budget"}
_VISIBILITY = ("display", "summary", "includeThoughts")


def thinking_of(sent):
    found = {name: sent.settings[name] for name in sent.settings.keys() & {*_FIELDS, "output_config", "thinkingConfig"}}
    return json.loads(json.dumps(found), object_hook=lambda one: {k: one[k] for k in one if k not in _VISIBILITY})


@pytest.mark.parametrize(("upstream", "model", "vendor", "high", "off"), THINKING, ids=[row[1] for row in THINKING])
def test_each_model_gets_the_one_form_of_thinking_that_it_takes(upstream, model, vendor, high, off):
    for client in HIGH:
        for asked, expected in ((HIGH[client], high), (OFF[client], off), ({}, {})):
            found = thinking_of(send(client, upstream, write(client, **asked), model, vendor))
            # A passthrough leaves alone another way to say the same thing.
            as_written = client == upstream and (vendor == "openrouter" or asked in (DISABLED, effort("high")))
            assert found == expected or (as_written and found == asked and model != "gpt-4.1"), (client, asked)


@pytest.mark.parametrize(
    "dialect",
    [
        {"thinking": {"type": "enabled", "budget_tokens": 3000}},
        {"enable_thinking": True, "thinking_budget": 3000},
        {"reasoning": {"max_tokens": 3000}},
    ],
)
def test_a_chat_clients_own_dialect_is_understood(dialect):
    assert send(CHAT, MESSAGES, write(CHAT, **dialect)).json["thinking"] == {"type": "enabled", "budget_tokens": 3000}


@each_client
def test_a_budget_stays_below_the_limit_or_thinking_is_turned_off(client):
    assert send(client, MESSAGES, write(client, limit=2000, **HIGH[client])).json["thinking"]["budget_tokens"] == 1024
    sent = send(client, MESSAGES, write(client, limit=1024, **HIGH[client]))
    assert (thinking_of(sent), sent.json["max_tokens"], sent.dropped) == ({}, 1024, ["thinking"])


@pytest.mark.parametrize("terms", [{}, {"flags": {"output_limit": 8192}}, {"credit_limit": 5000}])
def test_a_limit_that_the_gateway_chose_leaves_room_after_the_budget(terms):
    sent = send(CHAT, MESSAGES, write(CHAT, reasoning_effort="max"), **terms).json
    assert sent["max_tokens"] >= sent["thinking"]["budget_tokens"] + 1024


@each_client
@pytest.mark.parametrize(("to", "off"), [((MESSAGES,), {}), ((CHAT, "deepseek-v4-pro", "deepseek"), DISABLED)])
def test_a_forced_tool_wins_over_thinking(client, to, off):
    sent = send(client, to[0], write(client, tools=["read"], force="read", **HIGH[client]), *to[1:])
    assert (sent.forced, thinking_of(sent), sent.dropped) == ("read", off, ["thinking"])


def test_a_model_that_can_be_neither_forced_nor_stopped_from_thinking_refuses():
    assert "tool_choice" in refusal(CHAT, MESSAGES, write(CHAT, tools=["read"], force="read"), "claude-opus-5-6")


def test_gemini_never_gets_both_a_level_and_a_budget():
    sent = send(GEMINI, GEMINI, write(GEMINI, **gemini(thinkingLevel="LOW", thinkingBudget=500)))
    assert thinking_of(sent) == gemini(thinkingLevel="LOW")


def test_effort_alone_does_not_make_claude_think():
    body = write(MESSAGES, output_config={"effort": "xhigh"})
    assert thinking_of(send(MESSAGES, MESSAGES, body, "claude-sonnet-4-5")) == {}
    assert thinking_of(send(MESSAGES, MESSAGES, body, "claude-opus-4-6")) == {"output_config": {"effort": "max"}}


def test_the_operators_flags_override_the_built_in_rules():
    sent = send(CHAT, MESSAGES, write(CHAT, **HIGH[CHAT]), "claude-x", flags={"thinking": ["adaptive", "effort"]})
    assert thinking_of(sent) == adaptive("high")


@each_client
def test_an_open_loop_without_claudes_thinking_goes_on_without_a_budget(client):
    turns = User("Go"), Asked(("a", "read")), Answered(("a", "text"))
    sent = send(client, MESSAGES, write(client, *turns, tools=["read"], **HIGH[client]))
    assert (thinking_of(sent), sent.dropped) == ({}, ["thinking"])


RICH = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "const": {"const": "fixed"},
        "size": {"type": "integer", "exclusiveMinimum": 0},
        "note": {"type": ["string", "null"], "enum": ["a", None]},
        "tree": {"$ref": "#/$defs/tree"},
    },
    "$defs": {"tree": {"type": "object", "properties": {"child": {"$ref": "#/$defs/tree"}}}},
    "additionalProperties": False,
}


@each_pair
def test_a_schema_keeps_its_constraints(client, upstream):
    assert send(client, upstream, write(client, tools=[Tool("f", RICH)])).schema("f") == RICH


@each_client
def test_a_host_limited_to_openapi_gets_that_subset(client):
    sent = send(client, GEMINI, write(client, tools=[Tool("f", RICH)]), flags={"schemas": "openapi"})
    properties = sent.tools["f"]["parameters"]["properties"]
    assert properties["const"] == {"type": "string", "enum": ["fixed"]}
    assert properties["note"] == {"type": "string", "enum": ["a"], "nullable": True}
    assert "child" in properties["tree"]["properties"]["child"]["properties"]
    assert b"$" not in sent.body


EITHER = {
    "anyOf": [
        {"type": "object", "properties": {"id": {"type": "string"}, name: {"type": "string"}}, "required": ["id", name]}
        for name in "ab"
    ]
}


@each_client
@pytest.mark.parametrize("upstream", but(GEMINI))
def test_root_alternatives_are_merged(client, upstream):
    assert send(client, upstream, write(client, tools=[Tool("f", EITHER)])).schema("f") == {
        "type": "object",
        "properties": {name: {"type": "string"} for name in ("id", "a", "b")},
        "required": ["id"],
    }


def test_gemini_keeps_root_alternatives():
    schema = {"type": "object", **EITHER}
    assert send(CHAT, GEMINI, write(CHAT, tools=[Tool("f", schema)])).schema("f") == schema


@pytest.mark.parametrize(("client", "upstream"), [(c, u) for u in but(GEMINI) for c in but(u)])
@pytest.mark.parametrize("schema", [None, {"type": "object"}])
def test_a_bare_schema_gets_an_object_root(client, upstream, schema):
    sent = send(client, upstream, write(client, tools=[Tool("f", schema)]))
    assert sent.schema("f") == {"type": "object", "properties": {}}


@pytest.mark.parametrize("upstream", but(GEMINI))
def test_geminis_own_dialect_becomes_json_schema(upstream):
    items = {"type": "ARRAY", "min_items": "1", "items": {"ref": "#/defs/n"}}
    schema = {"type": "OBJECT", "properties": {"ref": items}, "defs": {"n": {"type": "INTEGER", "nullable": True}}}
    body = write(GEMINI) | {"tools": [{"function_declarations": [{"name": "f", "parameters": schema}]}]}
    assert send(GEMINI, upstream, body).schema("f") == {
        "type": "object",
        "properties": {"ref": {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/n"}}},
        "$defs": {"n": {"type": ["integer", "null"]}},
    }


@pytest.mark.parametrize("client", but(RESPONSES))
def test_optional_arguments_stay_optional_on_responses(client):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in "abc"}, "required": ["a"]}
    body = write(client, tools=[Tool("f", schema)])
    tool = send(client, RESPONSES, body).tools["f"]
    assert (tool["strict"], tool["parameters"]) == (False, schema)
    if client != GEMINI:
        body["tools"][0].get("function", body["tools"][0])["strict"] = True
        assert send(client, RESPONSES, body, "unheard-of").tools["f"]["strict"] is True
        at_openai = send(client, RESPONSES, body)  # which cannot enforce optional arguments
        assert (at_openai.tools["f"]["strict"], at_openai.dropped) == (False, ["tools.strict"])


ANSWER = {**WEATHER.parameters, "additionalProperties": False}
NAMED = {"name": "response", "schema": ANSWER, "strict": True}
OUTPUT = {
    CHAT: {"response_format": {"type": "json_schema", "json_schema": NAMED}},
    RESPONSES: {"text": {"format": {"type": "json_schema", **NAMED}}},
    MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": ANSWER}}},
    GEMINI: {"responseMimeType": "application/json", "responseJsonSchema": ANSWER},
}


@each_pair
def test_an_output_schema_arrives_in_the_targets_own_field(client, upstream):
    assert send(client, upstream, write(client, **OUTPUT[client])).settings.items() >= OUTPUT[upstream].items()


@pytest.mark.parametrize("upstream", [CHAT, RESPONSES])
def test_openai_is_given_the_word_json_that_its_json_mode_demands(upstream):
    assert send(GEMINI, upstream, write(GEMINI, responseMimeType="application/json")).steps[0][1] == "Answer in JSON."
    body = write(GEMINI, User("As JSON, please."), responseMimeType="application/json")
    assert send(GEMINI, upstream, body).steps == [("user", "As JSON, please.")]


@each_upstream
def test_json_mode_leaves_the_users_words_and_the_prefix_alone(upstream):
    turns = User("Hi"), Said("{}"), User("More JSON.")
    first, second = (
        send(GEMINI, upstream, write(GEMINI, *turns[:n], responseMimeType="application/json")) for n in (1, 3)
    )
    assert first.only("user") == [("Hi",)]
    assert_extends(first, second)


def test_a_json_schema_without_its_schema_is_named_as_dropped():
    misplaced = {"type": "json_schema", "json_schema": {"name": "r", "type": "object"}}
    assert send(CHAT, GEMINI, write(CHAT, response_format=misplaced)).dropped == ["response_format.json_schema"]


@each_client
@pytest.mark.parametrize(
    ("to", "asked", "field", "expected"),
    [
        ((CHAT, "o3"), 64_000, "max_completion_tokens", 8192),
        ((CHAT, "deepseek-v4-pro", "deepseek"), 500, "max_tokens", 500),
        ((RESPONSES,), 1, "max_output_tokens", 16),
        ((MESSAGES,), 64_000, "max_tokens", 8192),
        ((GEMINI,), 64_000, "maxOutputTokens", 8192),
    ],
)
def test_one_limit_is_sent_in_the_models_field_and_range(client, to, asked, field, expected):
    settings = send(client, to[0], write(client, limit=asked), *to[1:], flags={"output_limit": 8192}).settings
    assert {name: value for name, value in settings.items() if name.startswith("max")} == {field: expected}


@pytest.mark.parametrize("client", but(MESSAGES))
def test_only_messages_gets_a_limit_that_was_not_asked_for(client):
    assert send(client, MESSAGES, write(client)).json["max_tokens"] == 8192
    assert send(client, MESSAGES, write(client), flags={"output_limit": 64_000}).json["max_tokens"] == 64_000
    assert all(b'"max' not in send(client, upstream, write(client)).body for upstream in but(MESSAGES))


@each_client
@pytest.mark.parametrize(
    ("upstream", "model", "thinks", "kept"),
    [
        (CHAT, "o3", False, []),
        (RESPONSES, "gpt-5.2", True, []),
        (RESPONSES, "gpt-5.2", False, [0.2, 0.5]),
        (MESSAGES, "claude-sonnet-4-5", True, []),
        (MESSAGES, "claude-sonnet-4-5", False, [0.2]),
        (MESSAGES, "claude-opus-4-7", False, []),
        (CHAT, "any-model", False, [0.2, 0.5]),
        (GEMINI, "gemini-2.5-flash", True, [0.2, 0.5]),
    ],
)
def test_sampling_that_a_model_refuses_is_left_out_and_named(client, upstream, model, thinks, kept):
    asked = {"temperature": 0.2, "topP" if client == GEMINI else "top_p": 0.5, **(HIGH[client] if thinks else {})}
    sent = send(client, upstream, write(client, **asked), model)
    assert [sent.settings[name] for name in ("temperature", "top_p", "topP") if name in sent.settings] == kept
    assert sent.dropped == ["temperature", "top_p"][len(kept) :]


@each_client
def test_temperature_is_capped_for_messages(client):
    assert send(client, MESSAGES, write(client, temperature=1.6)).json["temperature"] == 1


@each_translation
def test_a_field_of_one_format_is_not_sent_to_another(client, upstream):
    sent = send(client, upstream, write(client) | {"novelty": {"a": 1}})
    assert (b"novelty" in sent.body, sent.dropped) == (False, ["novelty"])


@each_client
def test_a_passthrough_keeps_unknown_fields(client):
    body = write(client, User("Go"), system="Rules.", tools=["read"]) | {"novelty": {"a": 1}}
    body["tools"][0]["novelty"] = 2
    sent = send(client, client, body, overlook=["fields"])
    assert sent.json.items() >= body.items()
    assert sent.dropped == []


SEARCH = {
    RESPONSES: {"type": "web_search"},
    MESSAGES: {"type": "web_search_20250305", "name": "web_search"},
    GEMINI: {"googleSearch": {}},
}
each_searcher = pytest.mark.parametrize("client", SEARCH)
cannot_search = pytest.mark.parametrize(
    ("upstream", "terms"), [(CHAT, {}), *((upstream, {"may_search": False}) for upstream in SEARCH)]
)


def searching(client, *tools):
    body = write(client, tools=tools)
    return body | {"tools": [*body.get("tools", ()), SEARCH[client]]}


@each_searcher
@pytest.mark.parametrize("upstream", SEARCH)
def test_search_becomes_the_vendors_own_tool(client, upstream):
    sent = send(client, upstream, searching(client, "read"))
    default_uses = {"max_uses": 5} if upstream == MESSAGES != client else {}
    assert sent.json["tools"][1:] == [SEARCH[upstream] | default_uses]
    assert sent.dropped == []


@each_searcher
@cannot_search
def test_search_that_cannot_run_is_left_out_beside_other_tools(client, upstream, terms):
    sent = send(client, upstream, searching(client, "read"), **terms)
    assert (len(sent.json["tools"]), list(sent.tools), sent.dropped) == (1, ["read"], ["tools.web_search"])


@each_searcher
@cannot_search
def test_search_that_cannot_run_is_refused_alone_or_forced(client, upstream, terms):
    assert "web_search" in refusal(client, upstream, searching(client), **terms)
    if forced := {RESPONSES: SEARCH[RESPONSES], MESSAGES: {"type": "tool", "name": "web_search"}}.get(client):
        assert "web_search" in refusal(client, upstream, searching(client, "read") | {"tool_choice": forced}, **terms)


@each_searcher
def test_an_older_gemini_searches_only_without_functions(client):
    assert send(client, GEMINI, searching(client, "read"), "gemini-2.5-pro").dropped == ["tools.web_search"]
    assert send(client, GEMINI, searching(client), "gemini-2.5-pro").json["tools"] == [SEARCH[GEMINI]]


@pytest.mark.parametrize("upstream", [MESSAGES, GEMINI])
def test_a_search_of_the_cached_index_never_becomes_a_live_one(upstream):
    cached = {"type": "web_search", "external_web_access": False}
    body = write(RESPONSES, tools=["read"])
    body["tools"].append(cached)
    sent = send(RESPONSES, upstream, body)
    assert (len(sent.json["tools"]), list(sent.tools), sent.dropped) == (1, ["read"], ["tools.web_search"])
    assert "external_web_access" in refusal(RESPONSES, upstream, body | {"tools": [cached]})
    assert send(RESPONSES, RESPONSES, body).json["tools"][1] == cached


def test_search_does_not_go_to_a_host_that_only_copies_claudes_format():
    assert list(send(RESPONSES, MESSAGES, searching(RESPONSES, "read"), "kimi-k2.6").tools) == ["read"]


def test_each_of_geminis_search_tools_needs_a_price():
    body = write(GEMINI, tools=["read"])
    body["tools"].append({"enterprise_web_search": {}})
    assert len(send(GEMINI, GEMINI, body, may_search=False).json["tools"]) == 1


def test_search_options_are_translated():
    place = {"type": "approximate", "city": "Oslo"}
    tool = SEARCH[MESSAGES] | {"allowed_domains": ["a.example"], "user_location": place, "max_uses": 2}
    sent = send(MESSAGES, RESPONSES, write(MESSAGES) | {"tools": [tool]})
    assert sent.dropped == ["tools.web_search.max_uses"]
    assert send(RESPONSES, MESSAGES, {"input": "Hi", "tools": sent.json["tools"]}).json["tools"] == [
        tool | {"max_uses": 5}
    ]


@each_client
@pytest.mark.parametrize("upstream", SEARCH)
def test_the_operator_can_switch_search_on_for_a_model(client, upstream):
    [_, tool] = send(client, upstream, write(client, tools=["read"]), always_search=True).json["tools"]
    assert tool.items() >= SEARCH[upstream].items()


@each_upstream
def test_a_forced_vendor_tool_must_be_declared(upstream):
    body = write(RESPONSES, tools=["read"], tool_choice={"type": "image_generation"})
    if upstream == RESPONSES:
        assert send(RESPONSES, upstream, body).json["tool_choice"] == {"type": "image_generation"}
    else:
        assert "tool_choice" in refusal(RESPONSES, upstream, body)
