"""The clouds' real traffic, read in place from ../shared/recordings-clouds-media, through gunicorn to each SDK."""

import base64
import json
import re
from decimal import Decimal
from urllib.parse import unquote, urlsplit

import pytest

from tests import test_recordings as chat_recordings
from tests.clouds.hosts import Azure, Bedrock, Mantle, Verbatim, Vertex, add_route
from tests.clouds.test_calls import WAYS
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, ROOT, Call, Tool, Usage, cost
from tests.support.clients import STOPS

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

FOLDER = ROOT.parent / "shared/recordings-clouds-media"
CLOUDS = {"azure": Azure, "bedrock_anthropic": Bedrock, "bedrock_converse": Bedrock, "bedrock_openai": Mantle}
CLOUDS |= {"vertex": Vertex}
ALL = sorted(f"{folder}/{path.stem}" for folder in CLOUDS for path in (FOLDER / folder).glob("*.json"))
# The four chat formats' recordings have some from the clouds too.
OTHERS = [name for name in chat_recordings.NAMES if re.search("/(azure|bedrock|vertex)-", name)]
COUNTS = [name for name in ALL if "count-tokens" in name]
# What the customer is told of each error: its status, and how the attempt is classed.
ERRORS = {
    "azure/azure-error-401": (503, "bad_key"),
    "bedrock_converse/bedrock-error-400-bad-model-stream": (404, "no_model"),
    "bedrock_converse/bedrock-error-400-context-overflow": (400, "overflow"),
    "bedrock_converse/bedrock-error-400-needs-profile": (404, "no_model"),
    "bedrock_converse/bedrock-error-403-bad-credentials": (503, "bad_key"),
    "bedrock_converse/bedrock-error-404-retired-model": (404, "no_model"),
    "vertex/vertex-gemini-error-400-role": (400, "bad_request"),
    "vertex/vertex-gemini-error-404-model": (404, "no_model"),
}


@pytest.fixture
def replay(shared, gateway, new_cloud):
    """Gives a recording, and a route on which a cloud answers with it, at the path where it was recorded."""

    def replay(name, *options):
        folder = chat_recordings.FOLDER if name in OTHERS else FOLDER
        recording = json.loads((folder / f"{name}.json").read_bytes())
        by_vendor = {"azure": Azure, "bedrock": Bedrock, "vertex": Vertex}[recording["vendor"]]
        cloud = new_cloud(CLOUDS.get(name.partition("/")[0], by_vendor))
        body = base64.b64decode(recording["body_base64"]) if recording["body"] is None else recording["body"]
        shape = {"status": recording["status"], "content_type": recording["content_type"]}
        reply = Verbatim(body, headers=recording.get("headers"), **shape)
        cloud.reply(*[reply] * 8)
        path = urlsplit(recording["path"]).path
        if "/model/" in path:
            model = unquote(path.split("/")[2])
        elif "/publishers/" in path:
            model = path.rpartition("/")[2].partition(":")[0]
        else:
            model = (recording["request"] or {}).get("model", "my-deployment")
        wire_format = recording["format"].replace("bedrock_anthropic", MESSAGES)
        base = recording["path"] if isinstance(cloud, Azure) else ""
        return recording, cloud, add_route(gateway, cloud, model, *(options or ["--format", wire_format]), path=base)

    return replay


def assert_same_path(cloud, recording):
    sent, recorded = (unquote(path).rpartition("/publishers/")[2] for path in (cloud.calls[-1].path, recording["path"]))
    assert sent == recorded


@pytest.mark.parametrize("name", [name for name in ALL if name not in (*COUNTS, *ERRORS)] or ["absent"])
@pytest.mark.heavy
def test_a_reply_reaches_every_sdk_with_its_exact_charge(replay, name):
    recording, cloud, route = replay(name)
    expect, flags = recording["expect"], recording["flags"]
    calls = [Call(call["name"], call["arguments"]) for call in expect["tool_calls"]]
    tools = [Tool(name, {"type": "object", "properties": {}}) for name in {call.name for call in calls}]
    is_refusal = expect["stop"] == "guardrail_intervened" or "filtered_after_stop" in flags
    stop = "refusal" if is_refusal else "tool" if calls else STOPS[expect["stop"]]
    for client in FORMATS:
        result = route.conversation(client, tools=tools, stream=recording["stream"]).say("Go on.")
        assert (result.text, result.calls, result.stop) == (expect["text"], calls, stop), client
        if expect.get("reasoning") and client in (CHAT, RESPONSES):
            assert result.reasoning == expect["reasoning"], client
    assert_same_path(cloud, recording)
    entries = route.logs()
    assert [entry["estimated"] for entry in entries] == [expect["usage"] is None or "usage_inconsistent" in flags] * 4
    if used := expect["usage"]:
        cached = 0 if "usage_inconsistent" in flags else used["cache_read"] + used["cache_write"]
        charge = cost(Usage(used["input"] - cached, used["output"], used["cache_read"], used["cache_write"]))
        assert [Decimal(entry["cost"]) for entry in entries] == [charge] * 4
    assert route.balance() == 100 - sum(Decimal(entry["cost"]) for entry in entries) < 100


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_classed_and_costs_nothing(replay, name):
    recording, _, route = replay(name)
    result = route.conversation(CHAT, stream=recording["stream"], check=False).say("Go on.")
    assert (result.status, route.log(result)["attempts"][0]["kind"]) == ERRORS[name]
    assert "example-project" not in result.error
    assert (route.balance(), route.held()) == (100, 0)


@pytest.mark.parametrize("name", COUNTS or ["absent"])
def test_a_count_is_the_cloud_s_or_else_an_estimate(replay, name):
    recording, cloud, route = replay(name)
    if recording["format"] == GEMINI:
        counted = route.conversation(GEMINI).sdk.models.count_tokens(model=route.model, contents="Hi").total_tokens
    else:
        asked = {"model": route.model, "messages": [{"role": "user", "content": "Hi"}]}
        counted = route.conversation(MESSAGES).sdk.messages.count_tokens(**asked).input_tokens
    assert counted == recording["expect"]["total_tokens"] if recording["expect"] else counted > 0
    assert (len(cloud.calls), route.balance()) == (1, 100)


@pytest.mark.parametrize("name", ["bedrock-titan", "vertex-embed-content", "vertex-predict"])
def test_an_embedding_reaches_both_sdks_with_its_exact_charge(replay, name):
    recording, cloud, route = replay(f"embeddings/{name}", "--kind=embedding")
    [ours] = route.conversation(CHAT).sdk.embeddings.create(model=route.model, input="Hi").data
    [theirs] = route.conversation(GEMINI).sdk.models.embed_content(model=route.model, contents="Hi").embeddings
    assert [len(ours.embedding)] == [len(theirs.values)] == recording["expect"]["vectors"]
    assert_same_path(cloud, recording)
    assert cloud.calls[-1].json.keys() <= recording["request"].keys()
    assert route.balance() == 100 - 2 * cost(Usage(recording["expect"]["usage"]["input"]))


@pytest.mark.parametrize("name", OTHERS or ["absent"])
@pytest.mark.heavy
def test_a_recording_of_a_chat_format_passes_through_its_cloud(gateway, replay, name):
    recording, cloud, route = replay(name)
    gateway.run("model", "set", route.model, "--search-price", chat_recordings.SEARCH_PRICE)
    for client in FORMATS:
        result = chat_recordings.read(route, client, recording)
        if chat_recordings.fails(recording):
            chat_recordings.check_failure(route, result, client, recording)
            return
        chat_recordings.check_content(result, client, recording)
        chat_recordings.check_usage(result, route.log(result), client, recording)
    assert_same_path(
        cloud, recording | {"path": recording["path"] + "?api-version=2024-05-01-preview" * ("usage-" in name)}
    )


def test_vertex_s_picture_reaches_both_sdks_with_its_exact_charge(replay):
    recording, cloud, route = replay("images/vertex-gemini-text-and-image", "--kind=image", "--price=output_image=30")
    [ours] = route.conversation(CHAT).sdk.images.generate(model=route.model, prompt="An axolotl").data
    both = {"response_modalities": ["TEXT", "IMAGE"]}
    said, theirs = (
        route.conversation(GEMINI).sdk.models.generate_content(model=route.model, contents="?", config=both).parts
    )
    expect = recording["expect"]
    assert len(base64.b64decode(ours.b64_json)) == len(theirs.inline_data.data) == expect["media"][0]["bytes"]
    assert said.text == expect["text"]
    assert_same_path(cloud, recording)
    assert route.balance() == 100 - 2 * (cost(Usage(9, 5)) + Decimal(1290 * 30) / 10**6)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "way", ["invoke", "converse", "converse claude", "mantle claude", "vertex claude", "vertex gemini"]
)
def test_every_recorded_request_suits_a_strict_cloud_or_is_refused_before_it(shared, gateway, new_cloud, subtests, way):
    kind, model, options, _ = WAYS[way]
    cloud = new_cloud(kind)
    route = add_route(gateway, cloud, model, *options)
    cloud.overlook("foreign-state")  # a passthrough keeps the signatures that the recorded vendor issued
    served = 0
    for name in chat_recordings.NAMES:
        recording = chat_recordings.load(name)
        client = recording["format"]
        if chat_recordings.fails(recording):
            continue
        body = json.dumps(recording["request"] | ({} if client == GEMINI else {"model": route.model}))
        cloud.calls.clear()
        response = route.post(client, body.encode(), stream=recording["stream"])
        refusals, cloud.refusals[:] = list(cloud.refusals), []
        with subtests.test(name):
            assert not refusals
            assert response.ok or (response.status_code, cloud.calls) == (400, []), response.text
        served += response.ok
    assert served > len(chat_recordings.NAMES) / 2
