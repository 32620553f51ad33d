"""The clouds' real traffic, read in place from ../shared/recordings-clouds-media, through gunicorn to each SDK."""

import base64
import json
from decimal import Decimal
from urllib.parse import unquote, urlsplit

import pytest

from tests.clouds.hosts import Azure, Bedrock, Mantle, Verbatim, Vertex, add_route
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, ROOT, Call, Tool, Usage, cost
from tests.support.clients import STOPS

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

FOLDER = ROOT.parent / "shared/recordings-clouds-media"
CLOUDS = {"azure": Azure, "bedrock_anthropic": Bedrock, "bedrock_converse": Bedrock, "bedrock_openai": Mantle}
CLOUDS |= {"vertex": Vertex}
ALL = sorted(f"{folder}/{path.stem}" for folder in CLOUDS for path in (FOLDER / folder).glob("*.json"))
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
        recording = json.loads((FOLDER / f"{name}.json").read_bytes())
        cloud = new_cloud(CLOUDS.get(name.partition("/")[0]) or (Vertex if "vertex" in name else Bedrock))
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
