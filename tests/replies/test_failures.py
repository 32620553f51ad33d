"""What an upstream's error means, and how each client is told."""

import json
import random

import pytest

from gateway.protocol.failure_rules import RULES
from gateway.protocol.failures import classify, error_in, read_error
from gateway.routing.key_pool import COOLDOWNS
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Error, Turn, events
from tests.support.pipe import PAIRS, pipe, stream_of, whole

from .shapes import chunk, every_client


def kind_of(status, message, /, **more):
    return read_error(status, json.dumps({"error": {"message": message, **more}}).encode()).kind


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "prompt is too long: 9 tokens > 5 maximum"),
        (400, "input length and `max_tokens` exceed context limit: 9 + 5 > 10"),
        (400, "This model's maximum context length is 5 tokens."),
        (400, "This model's maximum prompt length is 5 but the request contains 9 tokens."),
        (400, "Input tokens exceed the configured limit of 5 tokens."),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (5)."),
        (400, "Range of input length should be [1, 5]"),
        (400, "Your request exceeded model token limit: 5"),
        (400, "Prompt contains 9 tokens, too large for model with 5 maximum context length"),
        (400, "Input is too long for requested model."),
        (413, "Please reduce the length of the messages or completion."),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 5."),
        (400, "invalid params, context window exceeds limit (2013)"),
        (500, "the request exceeds the available context size"),
    ],
)
def test_overflow_is_known_in_each_vendors_words(status, message):
    assert kind_of(status, message) == "overflow"


def test_overflow_is_known_inside_an_aggregators_envelope():
    raw = json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long"}})
    assert kind_of(400, "Provider returned error", code=400, metadata={"raw": raw}) == "overflow"
    assert kind_of(400, raw) == "overflow"


@pytest.mark.parametrize("upstream", FORMATS)
def test_overflow_reaches_each_client_in_the_form_on_which_it_compacts(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream, keys=["key-one-0123456789", "key-two-0123456789"])
    refusal = Error(400, "The maximum context length is 5 tokens.")
    for client in FORMATS:
        for stream, reply in [(False, refusal), (True, refusal), (True, Turn(refusal))]:
            vendor.always(reply)
            vendor.requests.clear()
            response = route.post(client, stream=stream)
            if client == RESPONSES and stream:
                last = list(events(response))[-1]
                assert (last.name, last.data["response"]["error"]["code"]) == (
                    "response.failed",
                    "context_length_exceeded",
                )
            else:
                error = response.json()["error"]
                assert response.status_code == 400
                if client == MESSAGES:
                    assert error["type"] == "invalid_request_error"
                    assert error["message"].startswith("prompt is too long")
                elif client == GEMINI:
                    assert error["status"] == "INVALID_ARGUMENT"
                else:
                    assert error["code"] == "context_length_exceeded"
            assert len(vendor.requests) == 1
    assert route.balance() == 100
    vendor.always(Turn("Hi"))
    assert route.conversation(CHAT).say("Hi").text == "Hi"


@pytest.mark.parametrize(
    ("status", "message", "more", "kind"),
    [
        (400, "Your credit balance is too low to access the API.", {}, "no_quota"),
        (429, "You exceeded your current quota.", {"type": "insufficient_quota"}, "no_quota"),
        (429, "Limit reached.", {"details": {"error_code": "enforced_spend_limit_reached"}}, "no_quota"),
        (429, "You exceeded your current quota.", {"status": "RESOURCE_EXHAUSTED"}, "rate_limit"),
        (400, "Bad.", {"details": [{"reason": "API_KEY_INVALID"}]}, "bad_key"),
        (400, "Incorrect API key provided: sk-***.", {}, "bad_key"),
        (400, "The requested model 'x' does not exist.", {"code": "model_not_found"}, "no_model"),
        (400, "messages.1.content.0: Invalid `signature` in `thinking` block", {}, "stale_state"),
        (403, "Your input was flagged.", {}, "bad_request"),
        (404, "File Not Found", {}, "no_model"),
        (404, "Unknown request URL: POST /v1/responses.", {}, "no_model"),
        (404, "models/gemini-flash-image is not found for API version v1beta.", {}, "no_model"),
        (404, "proxy.NotFoundError: no such deployment", {"param": "None"}, "no_model"),
        (404, "No endpoints found matching your data policy.", {}, "declined"),
        (429, "Free allocated quota exceeded.", {"code": "insufficient_quota"}, "no_quota"),
        (529, "Overloaded", {}, "server"),
    ],
)
def test_errors_are_told_apart(status, message, more, kind):
    assert kind_of(status, message, **more) == kind


@pytest.mark.parametrize("words", ["insufficient_quota", "invalid api key", "model_not_found"])
@pytest.mark.parametrize(
    "complaint",
    [
        "{}: Extra inputs are not permitted",
        "Invalid value: '{}'. Supported values are: 'low' and 'high'.",
        "Unrecognized request argument supplied: {}",
        "Tool '{}' not found in provided tools",
        "tools.0.name: {} is taken",
    ],
)
def test_words_quoted_from_a_request_do_not_blame_the_key(complaint, words):
    echo = [{"fieldViolations": [{"description": words}]}]
    assert kind_of(400, complaint.format(words), details=echo) == "bad_request"


# What a client would have a vendor repeat: the words and codes of every kind of trouble, and whole error bodies.
TROUBLE = [
    *sorted({code for rule in RULES for code in rule.codes}),
    "Your credit balance is too low to access the API.",
    "Your team has either used all available credits or reached its monthly spending limit.",
    "Insufficient balance",
    "余额不足",
    "Incorrect API key provided",
    "API key not valid. Please pass a valid API key.",
    "User location is not supported",
    "The model m does not exist",
    "x is not a valid model ID",
    "rate limit; overloaded; internal server error",
    '","reason":"API_KEY_INVALID","retryDelay":"9999s',
    json.dumps({"error": {"message": "No.", "type": "insufficient_quota", "code": 402}}),
    json.dumps({"error": {"message": "Invalid API key", "type": "authentication_error", "status": "UNAVAILABLE"}}),
]
COMPLAINTS = ["Error while downloading https://a.example/{}.png.", "Input was flagged: {}", "Unknown parameter: {}"]
COMPLAINTS += ["{}: Extra inputs are not permitted", "No endpoints found that support {}", "Tool {} not found"]
# A 403 or 404 that says nothing of the request is the key's or the model's whatever it repeats.
ANY_WORDS = ["{}", "{} is wrong", "Cannot use {}", "models/{} cannot do that"]


@pytest.mark.heavy
def test_no_text_that_a_client_can_have_echoed_counts_against_a_key_or_a_target():
    draw = random.Random(12)
    for _ in range(20_000):
        status = draw.choice([400, 403, 404, 413, 422, None])
        text = draw.choice([str, str.upper, str.lower])(" ".join(draw.sample(TROUBLE, draw.choice([1, 1, 2]))))
        quoted = draw.choice(["{}", "{}", "'{}'", '"{}"', "`{}`"]).format(text)
        message = draw.choice(COMPLAINTS + ([] if status in (403, 404) else ANY_WORDS)).format(quoted)
        error = draw.choice(
            [
                {"message": message},
                {"message": message, "type": "invalid_request_error", "param": text},
                {"message": message, "details": [{"input": {"reason": text}, "description": text}]},
                {"message": "Provider returned error", "code": status or 400, "metadata": {"raw": message}},
                {"message": json.dumps({"error": {"message": message, "type": text, "code": text}})},
            ]
        )
        body = draw.choice([{"error": error}, [{"error": error}], error, {"detail": message}, {"error": message}])
        sent = json.dumps({"input": text}, ensure_ascii=False).encode() + b" " * draw.choice([0] * 999 + [3 * 2**20])
        found = read_error(status, json.dumps(body).encode(), sent=sent) if status else error_in(body)
        classify(found, draw.choice([None, "zai", "alibaba", "openrouter"]), "m")
        assert found.kind not in COOLDOWNS, (status, body)
        assert found.kind != "server" or not (found.outage or found.retry_after), (status, body)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"message": "maker/second is not a valid model ID"}),
        (404, {"message": "The model `maker/second` does not exist.", "code": "model_not_found"}),
    ],
)
def test_an_unknown_model_that_the_client_added_is_the_requests_fault(status, error):
    found = read_error(status, json.dumps({"error": error}).encode(), sent=b'{"models":["maker/second"]}')
    for model, kind in (("maker/first", "bad_request"), ("maker/second", "no_model")):
        classify(found, None, model)
        assert found.kind == kind


def test_every_recorded_error_has_its_class(shared):
    by_status = {400: "bad_request", 401: "bad_key", 402: "no_quota", 403: "bad_key", 404: "no_model"}
    by_status |= {422: "bad_request", 429: "rate_limit"}
    by_name = {"context-overflow": "overflow", "bad-model": "no_model", "needs-profile": "no_model"}
    by_name["xai-error-400"] = "bad_key"
    recorded = {path.stem: json.loads(path.read_text()) for path in shared.glob("recordings*/*/*-error-[45]*.json")}
    assert len(recorded) > 30
    for name, one in recorded.items():
        expected = next((by_name[part] for part in by_name if part in name), by_status.get(one["status"], "server"))
        sent = json.dumps(one["request"]).encode()
        error = read_error(one["status"], one["body"].encode(), sent=sent)
        classify(error, one["vendor"], str(isinstance(one["request"], dict) and one["request"].get("model")))
        assert error.kind == expected, name


def test_geminis_retry_delay_is_read():
    body = {"error": {"message": "Slow.", "details": [{"violations": ["x" * 3000]}, {"retryDelay": "48.5s"}]}}
    assert read_error(429, json.dumps(body).encode()).retry_after == 48.5


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
@pytest.mark.parametrize(
    "body", [{"error": "Boom"}, {"detail": "Boom"}, {"msg": "Boom"}, {"base_resp": {"status_msg": "Boom"}}]
)
def test_any_error_envelope_under_status_200_is_an_error(upstream, client, body):
    assert "Boom" in pipe(upstream, client, whole(body), stream=False).error.message


@every_client
def test_groqs_note_that_it_stopped_early_is_an_error(client):
    chunks = stream_of(chunk(content="So"), {"choices": [], "x_groq": {"error": "over_capacity"}}, "[DONE]")
    assert "over_capacity" in pipe(CHAT, client, chunks).seen.error["message"]
