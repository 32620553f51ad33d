"""Nothing that can cost money reaches a vendor without a price."""

import json
import typing

import pytest
import typing_extensions
from anthropic.types import message_create_params
from anthropic.types.beta import message_create_params as beta_create_params
from google.genai import types as genai
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

from gateway.protocol import extras, paid_features, tool_names, translate, usage
from gateway.protocol.errors import GatewayError, UnpricedError
from gateway.protocol.gemini.decode import camel_key
from gateway.routing import flags
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES

from .kit import User, destination, prepare, write

HOSTED_SHELL = {"type": "shell", "environment": {"type": "container_auto"}}
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-fable-5-1"}
CODE = {"type": "code_execution_20250825", "name": "code_execution"}
SOUND = {"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}}


def metered(format, *units, **terms):
    return destination(format, priced=frozenset(units), may_search="search" in units, **terms)


def asking(format, *tools, **fields):
    body = write(format, User("Hi"), tools=["read"])
    return body | {"tools": [*body["tools"], *tools]} | fields


def with_item(item):
    body = asking(RESPONSES)
    return body | {"input": [item, *body["input"]]}


def showing(format, *parts):
    return write(format, {"role": "user", "parts" if format == GEMINI else "content": list(parts)}, tools=["read"])


def ordered(client, body, to):
    return paid_features.units_ordered(translate.parse(client, {"model": "asked", **body}), to)


def defining(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


NEW = {"type": "teleport"}
# The format, the body, the word that must not go upstream, and the unit.
OPTIONAL = [
    (RESPONSES, asking(RESPONSES, {"type": "image_generation"}), "image_generation", "tool.image_generation"),
    (RESPONSES, asking(RESPONSES, HOSTED_SHELL), "shell", "tool.shell"),
    (RESPONSES, asking(RESPONSES, NEW | {"execution": "client"}), "teleport", "tool.teleport"),
    (RESPONSES, asking(RESPONSES, {"type": "namespace", "name": "n", "tools": [NEW]}), "namespace", "tool.teleport"),
    (RESPONSES, with_item({"type": "additional_tools", "tools": [NEW]}), "teleport", "tool.teleport"),
    (RESPONSES, with_item({"type": "tool_search_output", "call_id": "a", "tools": [NEW]}), "teleport", "tool.teleport"),
    (RESPONSES, with_item({"type": "configuration_update", "tools": [NEW]}), "teleport", "tool.teleport"),
    (
        RESPONSES,
        asking(
            RESPONSES, NEW, tool_choice={"type": "allowed_tools", "tools": [NEW, {"type": "function", "name": "r"}]}
        ),
        "teleport",
        "tool.teleport",
    ),
    (MESSAGES, asking(MESSAGES, CODE), "code_execution", "tool.code_execution"),
    (MESSAGES, showing(MESSAGES, defining(CODE)), "code_execution", "tool.code_execution"),
    (MESSAGES, showing(MESSAGES, defining({"type": "web_search_20250305"})), "web_search", "search"),
    (MESSAGES, asking(MESSAGES, {"type": "mcp_toolset"}, mcp_servers=[{"name": "a"}]), "mcp", "tool.mcp"),
    (GEMINI, asking(GEMINI, {"googleMaps": {}}), "googleMaps", "tool.google_maps"),
    (GEMINI, asking(GEMINI, {"code_execution": {}, "urlContext": {}}), "code_execution", "tool.code_execution"),
    (CHAT, asking(CHAT, {"type": "x_search"}), "x_search", "tool.x_search"),
    (CHAT, asking(CHAT, {"type": "openrouter:fusion"}), "fusion", "tool.openrouter:fusion"),
    (CHAT, asking(CHAT, {"type": "builtin_function", "function": {"name": "$web_search"}}), "builtin", "search"),
    (CHAT, asking(CHAT, plugins=[{"id": "web"}]), "plugins", "tool.plugins"),
    (CHAT, asking(CHAT, provider={"order": ["dear-host"]}), "dear-host", "tool.provider"),
    (RESPONSES, asking(RESPONSES, provider={"sort": "throughput"}), "throughput", "tool.provider"),
    (MESSAGES, asking(MESSAGES, provider={"ignore": ["cheap-host"]}), "cheap-host", "tool.provider"),
    (CHAT, asking(CHAT, providerOptions={"gateway": {"only": ["dear-host"]}}), "dear-host", "tool.provider"),
    (CHAT, write(CHAT, {"role": "user", "content": "Hi", "tools": [NEW]}, tools=["read"]), "teleport", "tool.teleport"),
    (CHAT, asking(CHAT, enable_ſearch=True), "earch", "search"),  # Go reads a long s as an s
    (CHAT, asking(CHAT, enable_search=True), "enable_search", "search"),
    (CHAT, asking(CHAT, enableSearch=True), "enableSearch", "search"),
    (CHAT, asking(CHAT, search_parameters={}), "search_parameters", "search"),
    (CHAT, asking(CHAT, extra_body={"enable_search": True}), "enable_search", "search"),
    (CHAT, asking(CHAT, extra_body={"google": {"tools": [{"googleMaps": {}}]}}), "googleMaps", "tool.google_maps"),
]


@pytest.mark.parametrize(("format", "body", "word", "unit"), OPTIONAL)
def test_a_paid_feature_is_left_out_and_named_until_it_has_a_price(format, body, word, unit):
    closed = prepare(format, body, metered(format))
    assert word not in json.dumps(closed.body)
    assert (closed.unpriced, bool(closed.dropped), ordered(format, body, metered(format))) == ((unit,), True, {})
    for to in (metered(format, unit), destination(format)):
        opened = prepare(format, body, to)
        assert word in json.dumps(opened.body)
        assert (opened.unpriced, opened.dropped, list(ordered(format, body, to))) == ((), {}, [unit])


@pytest.mark.parametrize(
    ("client", "upstream", "body", "unit"),
    [
        (RESPONSES, RESPONSES, write(RESPONSES) | {"tools": [NEW]}, "tool.teleport"),
        (RESPONSES, RESPONSES, asking(RESPONSES, NEW, tool_choice=NEW), "tool.teleport"),
        (RESPONSES, RESPONSES, asking(RESPONSES, tool_choice=NEW), "tool.teleport"),
        (RESPONSES, GEMINI, write(RESPONSES) | {"tools": [{"type": "web_search"}]}, "search"),
        (
            MESSAGES,
            MESSAGES,
            asking(MESSAGES, CODE, tool_choice={"type": "tool", "name": "code_execution"}),
            "tool.code_execution",
        ),
        (MESSAGES, MESSAGES, asking(MESSAGES, inference_geo="us"), "tool.inference_geo"),
        (MESSAGES, MESSAGES, asking(MESSAGES, service_tier="priority"), "tier.priority"),
        (CHAT, CHAT, asking(CHAT, extra_body={"serviceTier": " Priority"}), "tier.priority"),
        (GEMINI, GEMINI, asking(GEMINI, generation_config={"service_tier": "PRIORITY"}), "tier.priority"),
        (CHAT, CHAT, asking(CHAT, additionalModelRequestFields={"service_tier": "ultrafast"}), "tier.ultrafast"),
        (CHAT, CHAT, asking(CHAT, provider={"data_collection": "deny"}), "tool.provider"),
        (CHAT, CHAT, asking(CHAT, search_parameters={"mode": "on"}), "search"),
        (CHAT, CHAT, asking(CHAT, modalities=["text", "audio"]), "output_audio"),
        (CHAT, GEMINI, asking(CHAT, modalities=["image"]), "output_image"),
        (GEMINI, GEMINI, asking(GEMINI, generation_config={"response_modalities": ["Image"]}), "output_image"),
        (GEMINI, GEMINI, asking(GEMINI, generationConfig={"responseFormat": {"audio": {}}}), "output_audio"),
        (CHAT, CHAT, showing(CHAT, SOUND), "input_audio"),
        (CHAT, CHAT, showing(CHAT, {"type": "audio_url", "audio_url": {"url": "https://a.example/a"}}), "input_audio"),
        (CHAT, GEMINI, showing(CHAT, SOUND), "input_audio"),
    ],
)
def test_what_cannot_be_left_out_is_refused_until_it_has_a_price(client, upstream, body, unit):
    with pytest.raises(UnpricedError) as caught:
        prepare(client, body, metered(upstream))
    assert (caught.value.status, caught.value.units) == (400, (unit,))
    assert prepare(client, body, metered(upstream, unit)).unpriced == ()


@pytest.mark.parametrize(
    ("format", "body"),
    [
        (RESPONSES, asking(RESPONSES, {"type": "shell"}, {"type": "shell", "environment": {"type": "local"}})),
        (MESSAGES, asking(MESSAGES, {"type": "bash_20990101", "name": "bash"}, inference_geo="global")),
        (CHAT, asking(CHAT, enable_search=False, plugins=[], search_parameters={"mode": "off"}, novelty=1)),
        (CHAT, asking(CHAT, provider={"sort": "price", "allow_fallbacks": False}, order="any", max_tokens=9, n=2)),
        (GEMINI, asking(GEMINI, generation_config={"max_output_tokens": 9, "candidateCount": 2}, serviceTier="flex")),
        (CHAT, asking(CHAT, prediction={"type": "content", "content": "a"}, service_tier="flex")),
    ],
)
def test_what_costs_only_tokens_passes_through(format, body):
    sent = prepare(format, body, metered(format))
    assert (sent.body.items() >= body.items(), sent.dropped) == (True, {})


def test_a_search_without_a_price_is_left_out_beside_a_tool_that_the_client_runs():
    bash = {"type": "bash_20250124", "name": "bash"}
    body = write(MESSAGES) | {"tools": [bash, {"type": "web_search_20250305", "name": "web_search"}]}
    assert prepare(MESSAGES, body, metered(MESSAGES)).body["tools"] == [bash]


@pytest.mark.parametrize(
    ("format", "body", "unit"),
    [
        (CHAT, asking(CHAT, plugins=[{"id": "fusion"}]), "tool.plugins"),
        (RESPONSES, asking(RESPONSES, {"type": "image_generation", "svg": {"model": "x"}}), "tool.image_generation"),
        (MESSAGES, asking(MESSAGES, ADVISOR), "tool.advisor"),
    ],
)
def test_a_caller_with_limited_models_cannot_run_another(format, body, unit):
    for to in (metered(format, unit, other_models=False), destination(format, other_models=False)):
        sent = prepare(format, body, to)
        assert (len(sent.body["tools"]), "plugins" in sent.body, len(sent.dropped), sent.unpriced) == (1, False, 1, ())


def test_the_advisor_is_only_for_unlimited_accounts():
    body = asking(MESSAGES, ADVISOR)
    assert list(prepare(MESSAGES, body, metered(MESSAGES, "tool.advisor")).dropped) == ["tools.advisor_20260301"]
    assert prepare(MESSAGES, body, destination(MESSAGES)).body["tools"][1] == ADVISOR


def test_the_operator_can_list_more_fields():
    listed = dict(flags.parse(["paid_fields=deepScan, other", "model_fields=judge"]))
    body = asking(CHAT, deep_scan=True, judge="dear-model")
    closed = prepare(CHAT, body, metered(CHAT, flags=listed))
    assert (list(closed.dropped), closed.unpriced) == (["deep_scan", "judge"], ("tool.deep_scan",))
    to = metered(CHAT, "tool.deep_scan", flags=listed)
    assert (list(prepare(CHAT, body, to).dropped), ordered(CHAT, body, to)) == (["judge"], {"tool.deep_scan": 1})


def test_a_second_tier_that_differs_is_left_out():
    body = asking(CHAT, service_tier="flex", extra_body={"service_tier": "priority"})
    assert prepare(CHAT, body, metered(CHAT, "tier.priority")).body["extra_body"] == {}


@pytest.mark.parametrize(
    ("format", "fields", "name"),
    [
        (CHAT, {"n_predict": -1}, "n_predict"),
        (CHAT, {"best_of": 20}, "best_of"),
        (CHAT, {"Max_Tokens": 10**6}, "Max_Tokens"),
        (CHAT, {"Stream_Options": {"include_usage": False}}, "Stream_Options"),
        (CHAT, {"MESSAGES": [{"role": "user", "content": "Hi"}]}, "MESSAGES"),
        (CHAT, {"extra_body": {"n": 100}}, "extra_body.n"),
        (CHAT, {"custom_llm_provider": "dear-host"}, "custom_llm_provider"),
        (RESPONSES, {"max_tokens": 10**6}, "max_tokens"),
        (MESSAGES, {"n": 8}, "n"),
        (GEMINI, {"GenerationConfig": {"maxOutputTokens": 10**6}}, "GenerationConfig.maxOutputTokens"),
    ],
)
def test_a_field_that_would_override_what_was_held_for_is_only_for_unlimited_accounts(format, fields, name):
    key = f'"{name.rpartition(".")[2]}"'
    closed = prepare(format, asking(format, **fields), metered(format))
    assert (list(closed.dropped), key in json.dumps(closed.body)) == ([name], False)
    assert key in json.dumps(prepare(format, asking(format, **fields), destination(format)).body)


def test_a_large_unknown_field_counts_as_part_of_the_prompt():
    def tokens(**fields):
        return usage.estimate_prompt(translate.parse(CHAT, {"model": "m", **asking(CHAT, **fields)})).prompt

    assert tokens(metadata={"team": "red"}) == tokens()
    assert tokens(documents=["word " * 80_000]) == pytest.approx(100_000, rel=0.01)


def test_a_search_in_the_models_name_needs_a_price():
    with pytest.raises(UnpricedError):
        prepare(CHAT, asking(CHAT, model="a/b:online"), metered(CHAT, model="a/b:online"))


@pytest.mark.parametrize("client", FORMATS)
@pytest.mark.parametrize("upstream", [CHAT, RESPONSES])
def test_openai_is_asked_for_the_standard_tier_by_name(client, upstream):
    assert prepare(client, write(client), metered(upstream, vendor="openai")).body["service_tier"] == "default"
    for to in (metered(upstream), destination(upstream, vendor="openai")):
        assert "service_tier" not in prepare(client, write(client), to).body


def test_the_stated_maximum_of_calls_is_what_is_ordered():
    body = asking(RESPONSES, {"type": "web_search"}, NEW, max_tool_calls=3)
    assert ordered(RESPONSES, body, destination(RESPONSES)) == {"search": 3, "tool.teleport": 3}
    assert ordered(RESPONSES, body, destination(GEMINI)) == {"search": None}


@pytest.mark.parametrize(
    ("part", "unknown", "audio"),
    [
        ({"fileData": {"fileUri": "https://a.example/a", "mimeType": "image/png"}}, False, False),
        ({"fileData": {"fileUri": "https://a.example/a", "mimeType": "application/pdf"}}, True, False),
        ({"fileData": {"fileUri": "https://a.example/a", "mimeType": "audio/wav"}}, True, True),
        ({"inlineData": {"data": "QUJD", "mimeType": "video/mp4"}}, True, False),
        ({"inlineData": {"data": "QUJD", "mimeType": "audio/wav"}}, False, True),
    ],
)
def test_an_estimate_says_what_it_cannot_size(part, unknown, audio):
    estimate = usage.estimate_prompt(translate.parse(GEMINI, {"model": "m", **showing(GEMINI, part)}))
    assert (estimate.unknown_size, estimate.audio > 0) == (unknown, audio)


# Every tool type and top-level field of the installed SDKs, by what the gateway does with it for a metered account.
# When an upgrade adds one, decide what it costs, put it in paid_tables.py if need be, and list it here.
TOOLS = {
    CHAT: {"free": "function custom"},
    RESPONSES: {
        "free": """function custom namespace computer computer_use_preview local_shell shell apply_patch tool_search
            clock""",
        "priced": """web_search web_search_preview file_search mcp code_interpreter programmatic_tool_calling
            image_generation video_read""",
    },
    MESSAGES: {
        "free": """custom bash text_editor computer computer_toolset browser_toolset memory wait web_fetch
            tool_search_tool_bm25 tool_search_tool_regex""",
        "priced": "web_search code_execution advisor mcp",
    },
    GEMINI: {
        "free": "function_declarations computer_use url_context",
        "priced": """google_search google_search_retrieval enterprise_web_search parallel_ai_search exa_ai_search
            google_maps code_execution mcp""",
        "refused": "retrieval file_search",
    },
}
BOTH_OPENAI = """model stream stream_options tools tool_choice parallel_tool_calls temperature top_p top_logprobs store
    metadata moderation prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier user"""
FIELDS = {
    CHAT: {
        "free": f"""{BOTH_OPENAI} messages audio frequency_penalty presence_penalty function_call functions logit_bias
            logprobs max_completion_tokens max_tokens n prediction reasoning_effort response_format seed stop
            verbosity""",
        "priced": "modalities service_tier web_search_options",
    },
    RESPONSES: {
        "free": f"""{BOTH_OPENAI} input instructions access_programs background_options context_management image include
            max_output_tokens max_tool_calls reasoning text truncation""",
        "priced": "service_tier",
        "refused": "background conversation previous_response_id prompt storage_routing",
    },
    MESSAGES: {
        "free": """model messages max_tokens stream system tools tool_choice thinking stop_sequences cache_control
            metadata output_config diagnostics billing_policy compaction context_management fallback_credit_token
            server_timeout_minutes betas user_profile_id workspace_id""",
        "priced": "inference_geo service_tier speed mcp_servers fallbacks",
        "refused": "container thread resumption",
    },
    GEMINI: {
        "free": """http_options should_return_http_response automatic_function_calling automatic_continuation
            system_instruction temperature top_p top_k candidate_count max_output_tokens stop_sequences
            response_logprobs logprobs presence_penalty frequency_penalty seed response_mime_type response_schema
            response_json_schema safety_settings tools tool_config labels media_resolution speech_config
            audio_timestamp thinking_config image_config enable_enhanced_civic_answers audio_transcription_config
            continuation_token store cache_control""",
        "priced": "routing_config model_selection_config response_modalities model_armor_config service_tier",
        "refused": "cached_content generation_output_config",
    },
}
SDK_REQUESTS = {
    CHAT: [completion_create_params.CompletionCreateParamsStreaming],
    RESPONSES: [response_create_params.ResponseCreateParamsStreaming],
    MESSAGES: [message_create_params.MessageCreateParamsStreaming, beta_create_params.MessageCreateParamsStreaming],
}


def leaves(hint):
    return [leaf for inner in typing.get_args(hint) for leaf in leaves(inner)] or [hint]


def in_the_sdk(format):
    """Its tool types and its top-level fields."""
    if format == GEMINI:
        return set(genai.Tool.model_fields), set(genai.GenerateContentConfig.model_fields)
    requests = [typing_extensions.get_type_hints(request) for request in SDK_REQUESTS[format]]
    tools = [typing_extensions.get_type_hints(tool) for request in requests for tool in leaves(request["tools"])]
    kinds = {kind for tool in tools for kind in leaves(tool["type"]) if isinstance(kind, str)}
    return kinds, {name for request in requests for name in request}


def class_of(format, fields):
    body = {"model": "m", **write(format)} | fields
    verdict = "priced" if any(extra.unit or extra.runs_model for extra, _ in extras.find(format, body)) else "free"
    try:
        translate.parse(format, body)
    except GatewayError as error:
        return "refused" if "stored at a vendor" in error.message else verdict
    return verdict


def listed(table):
    return {name: verdict for verdict, names in table.items() for name in names.split()}


@pytest.mark.parametrize("format", FORMATS)
def test_every_tool_type_of_the_sdks_is_classed(format):
    for kind in in_the_sdk(format)[0]:
        tool = {camel_key(kind): {}} if format == GEMINI else {"type": kind}
        assert class_of(format, {"tools": [tool]}) == listed(TOOLS[format]).get(tool_names.base_name(kind)), kind


@pytest.mark.parametrize("format", FORMATS)
def test_every_request_field_of_the_sdks_is_classed(format):
    for name in in_the_sdk(format)[1]:
        on_the_wire = "outputConfig" if name == "generation_output_config" else name
        assert class_of(format, {on_the_wire: "fast"}) == listed(FIELDS[format]).get(name), name
