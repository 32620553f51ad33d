"""Requests that a target is known to refuse are repaired, in a translation and in a passthrough alike."""

import json

import pytest

from tests.relay.test_refused_hints import EFFORT
from tests.routing.conftest import entry, listed, load_catalog
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Call, Gateway, Tool, Turn

from .kit import PNG, Answered, Asked, Said, User, but, destination, each_client, each_pair, prepare, send, write
from .test_structured_output import typed

NESTINGS = {
    "property": lambda leaf: leaf,
    "items": lambda leaf: {"type": "array", "items": leaf},
    "alternative": lambda leaf: {"anyOf": [{"type": "null"}, leaf]},
    "object": lambda leaf: holding({"type": "array", "items": holding(leaf)}),
}
at_every_depth = pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
ELSEWHERE = ("fields",)  # the scripted vendor knows OpenAI's fields, not every host's


def holding(schema, name="a"):
    return {"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": False}


@each_client
@at_every_depth
@pytest.mark.parametrize("upstream", [CHAT, RESPONSES])
def test_a_pattern_that_openai_cannot_compile_becomes_a_description(client, upstream, nest):
    body = write(client, tools=[Tool("f", holding(nest({"type": "string", "pattern": r"^\p{L}+$"})))])
    sent = send(client, upstream, body, "gpt-5.2")
    assert sent.schema("f") == holding(nest({"type": "string", "description": r"{pattern: ^\p{L}+$}"}))
    assert sent.dropped == ["tools.pattern (sent as a description)"]


@each_pair
def test_a_plain_pattern_and_a_property_named_like_a_keyword_stay(client, upstream):
    schema = holding(holding({"type": "string", "pattern": r"^\w+\\p$", "default": None}, "pattern"), "minimum")
    assert send(client, upstream, write(client, tools=[Tool("f", schema)])).schema("f") == schema


@each_client
@at_every_depth
def test_claude_gets_an_output_schemas_bounds_in_the_description(client, nest):
    def schema(leaf):
        return holding(nest(leaf)) | {"$defs": {"other": leaf}}

    sent = send(client, MESSAGES, write(client, **typed(client, schema({"description": "Age.", "minimum": 1}))))
    assert sent.json["output_config"]["format"]["schema"] == schema({"description": "Age.\n\n{minimum: 1}"})
    assert sent.dropped == ["output schema.minimum (sent as a description)"]


@each_pair
def test_half_a_surrogate_pair_is_replaced_in_arguments_too(client, upstream):
    turns = User("cut \ud83d"), Asked(("a", "read", {"p": "cut \ud83d"})), Answered(("a", "\ude00 and \U0001f600"))
    sent = send(client, upstream, write(client, *turns, tools=["read"]))
    assert (sent.only("user"), sent.only("result")[0][1]) == ([("cut \ufffd",)], "\ufffd and \U0001f600")
    assert sent.only("call")[0][2] == {"p": "cut \ufffd"}


@each_pair
def test_an_image_gets_the_type_that_its_bytes_have(client, upstream):
    link = f"data:image/jpeg;base64,{PNG}"
    part = {
        CHAT: {"type": "image_url", "image_url": {"url": link}},
        RESPONSES: {"type": "input_image", "image_url": link, "detail": "auto"},
        MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": PNG}},
        GEMINI: {"inlineData": {"mimeType": "image/jpeg", "data": PNG}},
    }[client]
    sent = send(client, upstream, write(client, {"role": "user", "parts" if client == GEMINI else "content": [part]}))
    assert b"image/png" in sent.body and b"image/jpeg" not in sent.body


@pytest.mark.parametrize(("model", "kept"), [("gpt-5.5", False), ("gpt-oss-120b", True)])
def test_plain_reasoning_goes_only_to_a_host_that_reads_it(model, kept):
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Hmm."}]}
    prepared = prepare(
        RESPONSES, write(RESPONSES, User("Hi"), item, Said("Yes"), User("So?")), destination(RESPONSES, model)
    )
    assert ("Hmm." in json.dumps(prepared.body)) == kept != bool(prepared.dropped)


@pytest.mark.parametrize("upstream", FORMATS)
def test_an_output_with_no_call_id_becomes_text(upstream):
    body = write(RESPONSES, User("Hi"), {"type": "function_call_output", "output": "It is noon."})
    sent = send(RESPONSES, upstream, body, *(["deepseek-v4-pro", "deepseek"] if upstream == RESPONSES else []))
    assert ("It is noon.",) in sent.only("user") and not sent.only("result")


@each_pair
def test_calls_and_results_are_paired(client, upstream):
    turns = User("Hi"), Asked(("a", "list"), ("b", "read")), Answered(("b", "late"), ("z", "stray")), User("So?")
    sent = send(client, upstream, write(client, *turns, tools=["list", "read"]))
    assert sorted(text for _, text in sent.only("result")) == ["No result was recorded for this call.", "late"]
    assert ("stray",) in sent.only("user")


@pytest.mark.parametrize("client", but(MESSAGES))
def test_the_limit_that_the_gateway_fills_in_fits_the_window(client):
    flags = {"context_window": 20_000, "output_limit": 13_000}
    long, short = (send(client, MESSAGES, write(client, User(text)), flags=flags) for text in ("word" * 8000, "Hi"))
    assert 6000 <= long.json["max_tokens"] <= 12_000 and short.json["max_tokens"] == 13_000


@each_client
def test_an_open_qwen_thinks_only_in_a_stream(client):
    whole, streamed = (send(client, CHAT, write(client) | {"stream": s}, "qwen3-32b", "alibaba") for s in (False, True))
    assert whole.json["enable_thinking"] is False and "enable_thinking" not in streamed.json


@each_client
def test_mistral_gets_only_its_own_fields(client):
    extra = {CHAT: {"seed": 7, "store": True, "user": "u"}, GEMINI: {"seed": 7}}.get(client, {})
    body = write(client, User("Hi"), Said("Well,"), **extra)
    sent = send(client, CHAT, body, "mistral-large-latest", "mistral", overlook=ELSEWHERE)
    assert not {"seed", "store", "user"} & set(sent.json) and sent.json.get("random_seed") == extra.get("seed")
    assert sent.json["messages"][-1] == {"role": "assistant", "content": "Well,", "prefix": True}
    assert sorted(sent.dropped) == (["store", "user"] if client == CHAT else [])


def test_kimis_built_in_search_keeps_its_name(gateway, vendor):
    vendor.overlook("fields", "names")
    route = gateway.route(vendor, CHAT, "kimi-k3", credit=None, provider=["--preset", "moonshot"])
    vendor.reply(Turn(Call("$web_search", {"q": "news"})))
    talk = route.conversation(
        CHAT, extra_body={"tools": [{"type": "builtin_function", "function": {"name": "$web_search"}}]}
    )
    assert talk.say("News?").calls == [Call("$web_search", {"q": "news"})]
    talk.answer('{"q":"news"}')
    assert vendor.last.body.count(b'"name":"$web_search"') == 2


@each_client
def test_kimi_k3_can_be_made_to_call_a_tool(client):
    choice = {
        MESSAGES: {"tool_choice": {"type": "any"}},
        GEMINI: {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}},
    }.get(client, {"tool_choice": "required"})
    sent = send(client, CHAT, write(client, tools=["read"]) | choice, "kimi-k3", "moonshot")
    assert sent.json["tool_choice"] == "required"


@each_client
def test_nothing_is_added_that_the_anthropic_version_sent_forbids(gateway, vendor, client):
    route = gateway.route(vendor, MESSAGES)
    turns = User("Hi"), Asked(("a", "read")), Answered(("z", "stray"))
    body = write(client, *turns, tools=["read"], **({} if client == MESSAGES else {"temperature": 0.5}))
    assert route.post(client, body, headers={"anthropic-version": "2026-10-21"}).ok
    sent = vendor.last
    assert sent.headers["anthropic-version"] == ("2026-10-21" if client == MESSAGES else "2023-06-01")
    assert ("temperature" in sent.json) == (client != MESSAGES) and b"citations" not in sent.body


@pytest.mark.parametrize("client", FORMATS)
@pytest.mark.parametrize(
    ("preset", "upstream", "controls"),
    [("xai", CHAT, []), ("xai", RESPONSES, []), ("siliconflow", CHAT, []), ("siliconflow", CHAT, ["budget_tokens"])],
)
def test_a_thinking_control_that_the_catalog_does_not_list_is_left_out(tmp_path, client, preset, upstream, controls):
    site = Gateway(tmp_path)
    model = listed(reasoning=True, reasoning_options=[{"type": control} for control in controls])
    load_catalog(site, **{preset: entry("http://127.0.0.1:9/v1", {"thinker": model})})
    options = "--preset", preset, "--catalog-entry", preset, "--format", upstream, "--key", "k"
    site.run("provider", "add", "host", "--base-url", "http://127.0.0.1:9/v1", *options)
    site.run("model", "add", "thinker", "--provider", "host")
    asked = {"enable_thinking": True} if (client, preset) == (CHAT, "siliconflow") else EFFORT[client]
    flags = site.json("route", "thinker")["profile"]
    prepared = prepare(client, write(client, **asked), destination(upstream, "thinker", flags=flags))
    assert not {"enable_thinking", "reasoning_effort", "reasoning"} & set(prepared.body)
    assert ("thinking_budget" in prepared.body) == bool(controls)
    assert bool(prepared.dropped) == (client == CHAT or not controls)
    assert upstream == CHAT or prepared.body["include"] == ["reasoning.encrypted_content"]


TEXT = {"type": "string"}
NO_GRAMMAR = {
    "a map": holding({"type": "object", "additionalProperties": TEXT}),
    "any object": holding({"type": "array", "items": {"type": ["object", "null"]}}),
    "itself": holding({"type": "array", "items": {"$ref": "#"}}),
    "a cycle": holding({"$ref": "#/$defs/a"})
    | {"$defs": {"a": holding({"$ref": "#/$defs/b"}), "b": {"type": "array", "items": {"$ref": "#/$defs/a"}}}},
    "25 optional": holding({"type": "object", "properties": {f"p{n}": TEXT for n in range(25)}}),
    "17 unions": holding({"type": "object", "properties": {f"p{n}": {"type": ["string", "null"]} for n in range(17)}}),
}
without_grammar = pytest.mark.parametrize("schema", NO_GRAMMAR.values(), ids=NO_GRAMMAR)


def with_strict_tools(client, *schemas):
    body = write(client, tools=[Tool(f"f{n}", schema) for n, schema in enumerate(schemas)])
    for tool in body["tools"]:
        tool.get("function", tool)["strict"] = True
    return body


@each_client
@without_grammar
def test_an_output_schema_that_claude_cannot_enforce_goes_whole_as_a_tool(client, schema):
    sent = send(client, MESSAGES, write(client, **typed(client, schema)))
    assert sent.schema("final_answer") == schema and b"json_schema" not in sent.body
    assert sent.dropped == ["json_schema (sent as a tool)"]


@pytest.mark.parametrize("client", but(GEMINI))
@without_grammar
def test_a_tool_that_claude_cannot_enforce_goes_whole_and_not_strict(client, schema):
    shared = holding({"anyOf": [{"$ref": "#/$defs/a"}, holding({"$ref": "#/$defs/a"})]}) | {"$defs": {"a": TEXT}}
    sent = send(client, MESSAGES, with_strict_tools(client, schema, shared))
    assert [tool["strict"] for tool in sent.tools.values()] == [False, True]
    assert (sent.schema("f0"), sent.dropped) == (schema, ["tools.strict"])


@pytest.mark.parametrize(("count", "strict"), [(2, True), (3, False)])
def test_claudes_bounds_count_all_strict_tools_together(count, strict):
    twelve = {"type": "object", "properties": {f"p{n}": TEXT for n in range(12)}}
    sent = send(CHAT, MESSAGES, with_strict_tools(CHAT, *[twelve] * count))
    assert [tool["strict"] for tool in sent.tools.values()] == [strict] * count


@pytest.mark.parametrize("client", but(GEMINI))
@pytest.mark.parametrize("upstream", [CHAT, RESPONSES])
def test_openai_gets_a_strict_reference_alone_and_no_all_of(client, upstream):
    def schema(leaf):
        return holding(NESTINGS["object"](leaf)) | {"$defs": {"a": TEXT}}

    ref, said = {"$ref": "#/$defs/a"}, {"description": "A."}
    leaves = ref | said, {"allOf": [ref]} | said, {"allOf": [ref, TEXT]}
    sent = send(client, upstream, with_strict_tools(client, *map(schema, leaves)), "gpt-5.2")
    assert sent.schema("f0") == sent.schema("f1") == schema({"anyOf": [ref]} | said)
    assert [tool["strict"] for tool in sent.tools.values()] == [True, True, False]
