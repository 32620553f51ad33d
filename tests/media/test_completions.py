"""Text completions and fill-in-the-middle, and embeddings across formats."""

from decimal import Decimal

import pytest
from google import genai

from tests.media.kit import paid, sdk, sell, send
from tests.support import CHAT, GEMINI, MESSAGES, Raw, sse

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
PRICES = {"input": 1, "output": 10}


@pytest.mark.parametrize(
    ("preset", "path", "choice"),
    [
        ("deepseek", "/beta/completions", {"text": "return 1"}),
        ("mistral", "/v1/fim/completions", {"delta": {"content": "return 1"}}),
        ("openai", "/v1/completions", {"text": "return 1"}),
    ],
)
def test_fill_in_the_middle_goes_to_each_vendors_own_route(gateway, vendor, preset, path, choice):
    route = gateway.route(
        vendor, CHAT, "coder", prices=PRICES, provider=["--preset", preset, "--time-prices", "00:00-24:00=1"]
    )
    vendor.reply(Raw(sse({"choices": [{**choice, "finish_reason": "stop"}], "usage": USAGE}), sse("[DONE]")))
    chunks = sdk(route).completions.create(model=route.model, prompt="def f():", suffix="# end", stream=True)
    assert [chunk.choices[0].text for chunk in chunks] == ["return 1"]
    assert (vendor.last.path, vendor.last.json["suffix"]) == (path, "# end")
    assert ("stream_options" in vendor.last.json) == (preset != "mistral")
    assert paid(route) == Decimal("0.0002")


def test_every_prompt_and_candidate_counts_towards_the_limit_that_the_credit_allows(gateway, vendor):
    route = sell(gateway, vendor, "chat", credit="0.06", **PRICES)
    vendor.reply(Raw({"choices": [{"text": "a", "finish_reason": "stop"}], "usage": USAGE}))
    body = {"model": route.model, "prompt": ["a", "b"], "best_of": 3, "max_tokens": 4000, "n_predict": 99_999}
    assert send(route, "/v1/completions", json=body).ok
    assert (vendor.last.json["max_tokens"], "n_predict" in vendor.last.json) == (999, False)


def test_hidden_candidates_are_charged_where_the_host_reports_no_usage(gateway, vendor):
    vendor.always(Raw({"choices": [{"text": "word " * 100, "finish_reason": "stop"}]}))
    one, five = (sell(gateway, vendor, "chat", input=0, output=10) for _ in range(2))
    sdk(one).completions.create(model=one.model, prompt="a", max_tokens=200)
    sdk(five).completions.create(model=five.model, prompt="a", max_tokens=200, best_of=5)
    assert paid(five) == 5 * paid(one) > 0


def test_a_format_with_no_completions_says_so(gateway, vendor):
    route = gateway.route(vendor, MESSAGES)
    reply = send(route, "/v1/completions", json={"model": route.model, "prompt": "a"})
    assert (reply.status_code, "no such route" in reply.text, vendor.requests) == (400, True, [])


def test_a_gemini_client_gets_embeddings_from_an_openai_upstream_in_order(gateway, vendor):
    route = sell(gateway, vendor, "embedding", input=1)
    data = [{"index": 1, "embedding": [0.5, 1]}, {"index": 0, "embedding": [0.25, 2]}]
    vendor.reply(Raw({"data": data, "usage": {"prompt_tokens": 100}}))
    with genai.Client(api_key=route.key, http_options={"base_url": gateway.url}) as google:
        reply = google.models.embed_content(model=route.model, contents=["a", "b"], config={"output_dimensionality": 2})
    assert [found.values for found in reply.embeddings] == [[0.25, 2], [0.5, 1]]
    assert vendor.last.json == {"model": "some-model", "input": ["a", "b"], "dimensions": 2}
    assert paid(route) == Decimal("0.0001")


def test_an_entry_of_a_batch_cannot_name_another_model(gateway, vendor):
    route = sell(gateway, vendor, "embedding", format=GEMINI, input=1)
    vendor.reply(Raw({"embeddings": [{"values": [1]}]}))
    body = {"requests": [{"model": "models/dearer", "content": {"parts": [{"text": "a"}]}}]}
    assert send(route, f"/v1beta/models/{route.model}:batchEmbedContents", json=body).ok
    assert vendor.last.path == "/v1beta/models/some-model:batchEmbedContents"
    assert vendor.last.json["requests"][0]["model"] == "models/some-model"


def test_floats_become_base64_when_that_was_asked_for(gateway, vendor):
    route = sell(gateway, vendor, "embedding", input=2)
    vendor.overlook()
    vendor.reply(Raw({"data": [{"index": 0, "embedding": [0.5, -2]}, {"index": 1, "embedding": "AAAAAA=="}]}))
    reply = send(route, "/v1/embeddings", json={"model": route.model, "input": ["a", "b"], "encoding_format": "base64"})
    assert reply.json()["data"] == [{"index": 0, "embedding": "AAAAPwAAAMA="}, {"index": 1, "embedding": "AAAAAA=="}]
