"""Every way into each cloud, from the official SDKs through gunicorn."""

import json
from decimal import Decimal
from functools import partial

import pytest
import requests

from tests.clouds.hosts import (
    API_KEY,
    EVENT_STREAM,
    Azure,
    Bedrock,
    Mantle,
    Verbatim,
    Vertex,
    add_provider,
    add_route,
    chunk,
    frame,
)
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
    Thought,
    Turn,
    Usage,
    cost,
    hello,
    post,
    sse,
)
from tests.support.deployment import PRICES

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "us.amazon.nova-pro-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
IN_PROJECT = "/v1/projects/example-project/locations/us-east5"
# The cloud, the upstream model, options for the model, and the path of a streamed call.
WAYS = {
    "azure chat": (Azure, "my-deployment", [], "/openai/v1/chat/completions"),
    "azure responses": (Azure, "prod", ["--like", "gpt-5.5"], "/openai/v1/responses"),
    "azure claude": (Azure, "claude-sonnet-4-5", [], "/anthropic/v1/messages"),
    "invoke": (Bedrock, CLAUDE, [], f"/model/{CLAUDE.replace(':', '%3A')}/invoke-with-response-stream"),
    "invoke by arn": (
        Bedrock,
        ARN,
        ["--like", "claude-sonnet-4-5"],
        f"/model/{ARN.replace(':', '%3A').replace('/', '%2F')}/invoke-with-response-stream",
    ),
    "converse": (Bedrock, NOVA, [], "/model/us.amazon.nova-pro-v1%3A0/converse-stream"),
    "converse claude": (Bedrock, CLAUDE, ["--format=bedrock_converse"], "/converse-stream"),
    "mantle claude": (Mantle, "anthropic.claude-haiku-4-5", [], "/anthropic/v1/messages"),
    "mantle responses": (Bedrock, "openai.gpt-5.5", [], "/openai/v1/responses"),
    "mantle chat": (Mantle, "zai.glm-5", [], "/v1/chat/completions"),
    "vertex gemini": (Vertex, "gemini-3-flash", [], "/google/models/gemini-3-flash:streamGenerateContent?alt=sse"),
    "vertex claude": (Vertex, "claude-sonnet-4-5@20250929", [], "/claude-sonnet-4-5@20250929:streamRawPredict"),
    "vertex open": (Vertex, "openai/gpt-oss-120b-maas", [], f"{IN_PROJECT}/endpoints/openapi/chat/completions"),
    "vertex mistral": (
        Vertex,
        "mistral-medium-3",
        [],
        "/publishers/mistralai/models/mistral-medium-3:streamRawPredict",
    ),
}
USED = Usage(100, 20, cache_read=400)


@pytest.mark.parametrize("way", WAYS)
def test_every_client_finishes_a_tool_loop_and_pays_exactly(gateway, new_cloud, way):
    kind, model, options, path = WAYS[way]
    cloud = new_cloud(kind)
    route = add_route(gateway, cloud, model, *options)
    thinks = not path.endswith("completions") and "mistral" not in way
    for client in FORMATS:
        thought = [Thought("Hmm.")] * thinks
        cloud.reply(
            Turn(*thought, "Looking.", Call("weather", {"city": "Oslo"}), usage=USED), Turn("Cold.", usage=USED)
        )
        talk = route.conversation(client, system="Be brief.", tools=[WEATHER])
        assert talk.say("Weather?").calls == [Call("weather", {"city": "Oslo"})]
        talk.stream = True
        result = talk.answer("-3")
        assert (result.text, result.stop, result.usage) == ("Cold.", "end", USED)
        assert cloud.calls[-1].path.endswith(path)
    assert route.balance() == 100 - 8 * cost(USED)


@pytest.mark.parametrize("way", ["azure chat", "azure claude", "invoke", "converse", "mantle claude", "vertex gemini"])
def test_an_api_key_serves_too(gateway, new_cloud, way):
    kind, model, options, _ = WAYS[way]
    cloud = new_cloud(kind)
    assert add_route(gateway, cloud, model, *options, key=API_KEY).conversation(CHAT).say("Hi").text == "Hello."
    assert not cloud.issuer.issued


@pytest.mark.parametrize("client", FORMATS)
def test_a_tool_loop_fails_over_from_anthropic_to_bedrock_to_vertex_and_back(gateway, vendor, bedrock, vertex, client):
    route = gateway.route(vendor, MESSAGES)
    priced = [f"--{bucket}-price={price}" for bucket, price in PRICES.items()]
    for priority, (cloud, model) in enumerate([(bedrock, CLAUDE), (vertex, "claude-sonnet-4-5@20250929")], 2):
        target = ["--provider", add_provider(gateway, cloud), "--upstream-model", model, "--priority", priority]
        gateway.run("model", "target", "add", route.model, *target, *priced)
    thinking = {
        CHAT: {"reasoning_effort": "low"},
        RESPONSES: {"reasoning": {"effort": "low"}},
        MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        GEMINI: {"thinking_config": {"thinking_budget": 1024}},
    }[client]
    talk = route.conversation(client, tools=[WEATHER], stream=True, **thinking)

    def step(city):
        return Turn(Thought(f"Next is {city}."), Call("weather", {"city": city}))

    vendor.reply(step("Oslo"))
    vendor.always(Error(529))
    bedrock.reply(step("Bergen"))
    bedrock.always(Turn(Error(500)))
    vertex.reply(step("Bodø"))
    vertex.always(Error(503))
    assert talk.say("Weather?").calls[0].arguments == {"city": "Oslo"}
    assert talk.answer("-3").calls[0].arguments == {"city": "Bergen"}
    assert talk.answer("2").calls[0].arguments == {"city": "Bodø"}
    vendor.always(Turn("All cold."))
    gateway.run("provider", "set", route.provider, "--enable")  # which closes its breaker
    assert talk.answer("-9").text == "All cold."
    assert vendor.last.body.count(b'"tool_result"') == 3
    assert route.balance() == 100 - 4 * cost(Turn().usage)


CLAUDE_CODE_BETAS = (
    "claude-code-20250219,interleaved-thinking-2025-05-14, context-management-2025-06-27,effort-2025-11-24,"
    "advanced-tool-use-2025-11-20,prompt-caching-scope-2026-01-05,dangerous-tool-use-2026-09-03,x-new-2027-01-01"
)
CLAUDE_CODE_BODY = {
    "system": [{"type": "text", "text": "Work.", "cache_control": {"type": "ephemeral", "scope": "global"}}],
    "tools": [
        {"name": "Read", "input_schema": {"type": "object"}, "eager_input_streaming": True},
        {"name": "Edit", "input_schema": {"type": "object"}, "defer_loading": True},
    ],
    "thinking": {"type": "adaptive", "display": "updates"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "output_config": {"effort": "high"},
    "safeguards": [],
    "next_years_field": 1,
}


def test_only_listed_betas_and_their_fields_reach_bedrock(gateway, bedrock):
    route = add_route(gateway, bedrock, "global.anthropic.claude-sonnet-5-5")
    response = route.post(MESSAGES, CLAUDE_CODE_BODY, stream=True, headers={"anthropic-beta": CLAUDE_CODE_BETAS})
    assert "message_stop" in response.text
    assert "bedrock" not in response.text
    sent = bedrock.calls[-1]
    assert sent.json["anthropic_beta"] == [
        "context-management-2025-06-27",
        "effort-2025-11-24",
        "tool-search-tool-2025-10-19",
    ]
    assert "anthropic-beta" not in sent.headers
    assert (sent.json["output_config"], sent.json["tools"][1]["defer_loading"]) == ({"effort": "high"}, True)
    assert sent.json["system"][0]["cache_control"] == {"type": "ephemeral"}
    dropped = response.headers["X-Gateway-Dropped"]
    assert all(name in dropped for name in ("x-new-2027-01-01", "next_years_field", "safeguards", "eager_input"))


def test_the_operator_edits_the_lists_of_betas_and_fields(gateway, vertex):
    route = add_route(gateway, vertex, "claude-sonnet-5-5")
    post = partial(route.post, MESSAGES, CLAUDE_CODE_BODY, headers={"anthropic-beta": CLAUDE_CODE_BETAS})
    assert post().status_code == 200
    assert "context_management" in vertex.calls[-1].json
    gateway.run("provider", "set", route.provider, "--flag", "betas=interleaved-thinking")
    assert post().status_code == 200
    assert vertex.calls[-1].headers["anthropic-beta"] == "interleaved-thinking-2025-05-14"
    assert "context_management" not in vertex.calls[-1].json
    gateway.run("provider", "set", route.provider, "--flag", "betas=x-new", "--body", '{"ours": 1}')
    assert post().status_code == 400
    assert (vertex.calls[-1].headers["anthropic-beta"], vertex.calls[-1].json["ours"]) == ("x-new-2027-01-01", 1)
    assert "invalid beta flag" in vertex.refusals.pop()


def test_a_schema_that_the_host_refuses_is_still_answered(gateway, vertex):
    route = add_route(gateway, vertex, "claude-sonnet-4-5@20250929")
    vertex.reply(lambda request: Turn(Call(next(iter(request.tools)), {"city": "Oslo"})))
    wanted = {"type": "json_schema", "json_schema": {"name": "place", "schema": WEATHER.parameters, "strict": True}}
    assert json.loads(route.conversation(CHAT).say("Where?", response_format=wanted).text) == {"city": "Oslo"}


def test_claude_code_is_told_to_do_without_auto_mode_where_its_field_is_dropped(gateway, bedrock):
    route = add_route(gateway, bedrock, CLAUDE)
    assert "--permission-mode" in gateway.json("connect", "claude-code", "--model", route.model)["command"]


@pytest.mark.parametrize("model", [CLAUDE, NOVA])
def test_an_image_by_url_is_refused_by_name(gateway, bedrock, model):
    image = {"type": "image_url", "image_url": {"url": "https://files.example/a.png"}}
    response = add_route(gateway, bedrock, model).post(CHAT, {"messages": [{"role": "user", "content": [image]}]})
    assert (response.status_code, bedrock.calls) == (400, [])
    assert "image by URL" in response.text


def test_converse_takes_a_history_that_needs_repair(gateway, bedrock):
    call = {"id": "call:1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    pdf = {"type": "file", "file": {"filename": "a_b.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}}
    history = [
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": [pdf, pdf]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call:1", "content": ""},
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "And?"},
    ]
    tools = [{"type": "function", "function": {"name": "weather", "description": ""}}]
    for model in ("us.meta.llama4-scout-17b-instruct-v1:0", NOVA, "mistral.mistral-large-3-675b-instruct"):
        route = add_route(gateway, bedrock, model)
        for more in ({}, {"tools": tools}, {"tools": tools, "tool_choice": "none"}):
            assert route.post(CHAT, {"messages": history, "temperature": 1.5, **more}).status_code == 200


def test_converse_does_without_the_settings_that_a_model_refuses(gateway, bedrock):
    def answer(_request):
        for name in bedrock.calls[-1].json.get("inferenceConfig", {}).keys() & {"temperature", "stopSequences"}:
            return Error(400, f"This model doesn't support the {name} field. Remove {name} and try again.")
        return Turn("One. Two.")

    bedrock.always(answer)
    route = add_route(gateway, bedrock, "us.meta.llama4-scout-17b-instruct-v1:0")
    assert route.conversation(CHAT).say("Count.", temperature=0.5, stop=" Two").text == "One."
    assert route.balance() == 100 - cost(Turn().usage)


def test_claude_s_thinking_budget_fits_in_its_converse_limit(gateway, bedrock):
    talk = add_route(gateway, bedrock, CLAUDE, "--format=bedrock_converse").conversation(CHAT, reasoning_effort="high")
    for limit in ({}, {"max_tokens": 3000}):
        talk.say("Hi", **limit)
        sent = bedrock.calls[-1].json
        assert sent["additionalModelRequestFields"]["thinking"]["budget_tokens"] < sent["inferenceConfig"]["maxTokens"]


START = chunk({"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 100, "output_tokens": 1}}})
TEXT = chunk({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}) + chunk(
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Half"}}
)
END = chunk({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}})
SAID = frame({"contentBlockIndex": 0, "delta": {"text": "Half"}}, event_type="contentBlockDelta")
STOPPED = frame({"stopReason": "end_turn"}, event_type="messageStop")
COUNTED = frame({"usage": {"inputTokens": 5, "outputTokens": 1}}, event_type="metadata")


def failure(name, message="It failed."):
    return frame({"message": message}, message_type="exception", exception_type=name)


@pytest.mark.parametrize(
    ("model", "stream"),
    [
        (CLAUDE, START + TEXT + failure("modelStreamErrorException")),
        (CLAUDE, START + TEXT + frame(None, message_type="error", error_code="InternalFailure", error_message="No.")),
        (CLAUDE, START + TEXT + END + chunk({"type": "message_stop"})[:-3]),
        (CLAUDE, START + TEXT + END[:-1] + b"?" + END),
        (NOVA, SAID + failure("throttlingException")),
        (NOVA, SAID + STOPPED + COUNTED[:-3]),
        (NOVA, SAID),
    ],
    ids=["exception", "error", "cut", "corrupt", "converse exception", "converse cut", "converse unfinished"],
)
def test_a_stream_that_fails_under_status_200_is_an_error(gateway, bedrock, model, stream):
    route = add_route(gateway, bedrock, model)
    bedrock.always(Verbatim(stream, content_type=EVENT_STREAM))
    result = route.conversation(MESSAGES, stream=True, check=False).say("Hi")
    assert (bool(result.error), result.stop) == (True, None)
    assert (route.log(result)["outcome"], route.held()) == ("failed", 0)


@pytest.mark.parametrize(
    ("name", "message", "status"),
    [
        ("throttlingException", "Too many tokens, please wait before trying again.", 429),
        ("validationException", "Input is too long for requested model.", 400),
        ("modelTimeoutException", "The model timed out.", 503),
    ],
)
def test_a_failure_in_the_first_frame_has_its_own_status_and_is_free(gateway, bedrock, name, message, status):
    route = add_route(gateway, bedrock, CLAUDE)
    bedrock.always(Verbatim(failure(name, message), content_type=EVENT_STREAM))
    assert route.post(CHAT, stream=True).status_code == status
    assert route.balance() == 100


def test_azure_s_filter_refuses_a_prompt_or_stops_an_answer(gateway, azure):
    route = add_route(gateway, azure, "my-deployment")
    inner = {"code": "ResponsibleAIPolicyViolation"}
    blocked = {"code": "content_filter", "param": "prompt", "message": "The prompt was filtered.", "innererror": inner}
    azure.reply(Raw({"error": blocked}, status=400))
    result = route.conversation(CHAT, check=False).say("Hi")
    assert (result.status, result.code, route.balance()) == (400, "content_filter", 100)
    opening = {"id": "", "model": "", "object": "", "created": 0, "choices": [], "prompt_filter_results": []}
    said, stopped = (
        {"choices": [{"index": 0, **one}]}
        for one in ({"delta": {"content": "So"}}, {"finish_reason": "content_filter"})
    )
    azure.always(Raw(sse(opening), sse(said), sse(stopped), sse("[DONE]")))
    for client in FORMATS:
        result = route.conversation(client, stream=True).say("Hi")
        assert (result.text, result.stop, route.log(result)["estimated"]) == ("So", "refusal", True)


def test_azure_s_wait_of_zero_milliseconds_yields_to_its_seconds(gateway, azure):
    azure.always(Error(429, code="RateLimitReached", headers={"retry-after": "9", "retry-after-ms": "0"}))
    assert add_route(gateway, azure, "my-deployment").post(CHAT).headers["Retry-After"] in ("8", "9")


@pytest.mark.parametrize("base", ["", "/openai/deployments"])
def test_azure_serves_every_kind_of_model(gateway, azure, base):
    provider = add_provider(gateway, azure, path=base)
    _, key = gateway.customer(None)
    sound = {"files": {"file": ("a.mp3", b"ID3" + bytes(64), "audio/mpeg")}}
    picture = {"files": {"image": ("a.png", b"\x89PNG\r\n\x1a\n" + bytes(64), "image/png")}, "data": {"prompt": "Cat"}}
    drawn, stable, preview = {"data": [{"b64_json": "AAAA"}]}, "2024-10-21", "2025-04-01-preview"
    for number, (kind, path, sent, reply, version) in enumerate(
        [
            ("embedding", "embeddings", {"json": {"input": "Hi"}}, {"data": [{"embedding": [0.5]}]}, stable),
            (
                "chat",
                "completions",
                {"json": {"prompt": "Hi"}},
                {"choices": [{"text": "a", "finish_reason": "stop"}]},
                stable,
            ),
            ("image", "images/generations", {"json": {"prompt": "Cat"}}, drawn, preview),
            ("image", "images/edits", picture, drawn, preview),
            ("speech", "audio/speech", {"json": {"input": "Hi", "voice": "alloy"}}, b"ID3sound", preview),
            ("transcription", "audio/transcriptions", sound, {"text": "Hi"}, preview),
            ("transcription", "audio/translations", sound, {"text": "Hi"}, preview),
        ]
    ):
        name, field = f"{provider}-{number}", "json" if "json" in sent else "data"
        gateway.run("model", "add", name, "--provider", provider, "--upstream-model", "my dep", "--kind", kind)
        azure.reply(Raw(reply))
        sent = sent | {field: {**sent.get(field, {}), "model": name}}
        response = requests.post(f"{gateway.url}/v1/{path}", headers={"Authorization": f"Bearer {key}"}, **sent)
        assert response.status_code == 200, response.text
        dated = f"/openai/deployments/my%20dep/{path}?api-version={version}"
        assert azure.calls[-1].path == ("/openai/v1/embeddings" if (kind, base) == ("embedding", "") else dated)


@pytest.mark.parametrize(
    ("way", "client"), [("invoke", MESSAGES), ("vertex claude", MESSAGES), ("vertex gemini", GEMINI)]
)
def test_the_cloud_counts_tokens(gateway, new_cloud, way, client):
    kind, model, *_ = WAYS[way]
    route = add_route(gateway, new_cloud(kind), model)
    sdk = route.conversation(client).sdk
    if client == GEMINI:
        assert sdk.models.count_tokens(model=route.model, contents="Hi").total_tokens == 42
    else:
        assert (
            sdk.messages.count_tokens(model=route.model, messages=[{"role": "user", "content": "Hi"}]).input_tokens
            == 42
        )


def test_a_batch_for_a_model_that_takes_one_input_is_refused_for_free(gateway, bedrock):
    route = add_route(gateway, bedrock, "amazon.titan-embed-text-v2:0", "--kind=embedding")
    headers, body = {"Authorization": f"Bearer {route.key}"}, {"model": route.model, "input": ["a", "b"]}
    response = requests.post(f"{gateway.url}/v1/embeddings", json=body, headers=headers)
    assert (response.status_code, route.balance(), route.held(), bedrock.calls) == (400, 100, 0, [])
    assert "one input in each request" in response.text


@pytest.mark.filterwarnings("ignore:deprecated")
def test_codestral_on_vertex_fills_in_the_middle(gateway, vertex):
    route = add_route(gateway, vertex, "codestral-2")
    choice = {"index": 0, "message": {"content": "a + b"}, "finish_reason": "stop"}
    vertex.reply(Raw({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}))
    reply = route.conversation(CHAT).sdk.completions.create(model=route.model, prompt="return ", suffix="\n")
    assert (reply.choices[0].text, route.balance()) == ("a + b", 100 - cost(Usage(9, 3)))
    assert vertex.calls[-1].path.endswith("/mistralai/models/codestral-2:rawPredict")


def test_a_patch_cannot_lift_the_converse_limit_that_the_credit_set(gateway, bedrock):
    route = add_route(gateway, bedrock, NOVA, "--body", '{"inferenceConfig": {"maxTokens": 9000}}')
    _, key = gateway.customer("0.03")
    assert post(CHAT, gateway.url, key, route.model).ok
    assert cost(Usage(0, bedrock.calls[-1].json["inferenceConfig"]["maxTokens"])) < Decimal("0.03")


@pytest.mark.parametrize("way", ["azure chat", "invoke", "mantle chat", "vertex gemini"])
def test_translate_shows_the_request_and_asks_for_no_token(gateway, new_cloud, way):
    kind, model, options, _ = WAYS[way]
    cloud = new_cloud(kind)
    route = add_route(gateway, cloud, model, *options)
    shown = gateway.run("translate", route.model, "--from", CHAT, input=json.dumps(hello(CHAT)))
    assert (cloud.calls, cloud.issuer.issued) == ([], [])
    assert route.post(CHAT).ok and cloud.origin + cloud.calls[-1].path in shown


def test_a_refusal_keeps_the_operators_account_number_to_itself(gateway, bedrock):
    route = add_route(gateway, bedrock, ARN, "--like", "claude-sonnet-4-5")
    refused = route.post(CHAT, hello(CHAT) | {"n": 2})
    assert (refused.status_code, "abc123" in refused.text, "123456789012" in refused.text) == (400, True, False)
