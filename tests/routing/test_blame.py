"""Whose fault each vendor's error is, and what then happens to the request, the key and the operator's alerts."""

import json

import pytest
import requests

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Error, Raw, Route, Turn, sse

from .fallbacks import KEYS, alerts, states, with_fallback

XAI = "Your team 7c1e-44 has either used all available credits or reached its monthly spending limit. Buy more."
TOO_LARGE = "Request too large for m in organization org-4fT9x2LmQ7 on tokens per minute: Limit 6000, Requested 9000."
THROTTLED = "You exceeded your current quota. See https://help.aliyun.com/zh/model-studio/error-code#token-limit"


def error(status, message, /, **more):
    return Raw({"error": {"message": message, **more}}, status=status)


def cooldowns(route):
    keys = route.gateway.json("provider", "key", "list", route.provider)
    return [(one["reason"], one["model"]) for key in keys for one in key["rests"]]


@pytest.mark.parametrize(
    ("answer", "cooldown"),
    [
        (error(400, "Blocked.", type="invalid_request_error", code="blocked_api_access"), ("no_quota", None)),
        (Raw({"code": "Some resource has been exhausted", "error": XAI}, status=429), ("no_quota", None)),
        (Raw({"code": "The caller does not have permission", "error": XAI}, status=403), ("no_quota", None)),
        (error(429, "请充值。", code="1113"), ("no_quota", None)),
        (Raw({"base_resp": {"status_code": 1008, "status_msg": "No money."}}), ("no_quota", None)),
        (error(429, "Locked.", code="1112"), ("bad_key", None)),
        (
            error(400, "User location is not supported for the API use.", status="FAILED_PRECONDITION"),
            ("bad_key", None),
        ),
        (error(400, "模型不存在。", code="1211"), ("no_model", f"m as {CHAT}")),
        (error(403, "Not on your plan."), ("bad_key", "m")),
    ],
)
def test_the_operators_trouble_fails_over_and_alerts(gateway, new_vendor, answer, cooldown):
    route, first, second = with_fallback(gateway, new_vendor)
    first.always(answer)
    assert route.post(CHAT).ok and route.post(MESSAGES).ok
    assert (len(first.requests), len(second.requests)) == (1, 2)
    assert (cooldowns(route), alerts(route)) == ([cooldown], ["key_set_aside"])


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (error(413, TOO_LARGE, code="rate_limit_exceeded"), 413),
        (error(429, TOO_LARGE, code="rate_limit_exceeded"), 413),
        (error(402, "This request requires more credits, or fewer max_tokens. You can only afford 77.", code=402), 503),
    ],
)
def test_a_request_that_is_too_much_for_a_key_goes_to_the_next_target(gateway, new_vendor, answer, status):
    route, first, second = with_fallback(gateway, new_vendor, keys=KEYS)
    first.always(answer)
    assert route.post(CHAT).ok and len(first.requests) == 1
    second.always(answer)
    reply = route.post(CHAT)
    assert reply.status_code == status and "77" not in reply.json()["error"]["message"]
    assert (cooldowns(route), alerts(route)) == ([], [])


def test_an_overflow_goes_only_to_a_larger_window_and_else_makes_the_client_compact(gateway, vendor):
    route = gateway.route(vendor, CHAT, "first", keys=KEYS, model=["--context-window=20000"])
    for name, window in (("smaller", 10_000), ("same", 20_000), ("larger", 90_000), ("unknown", 0)):
        target = ["--provider", route.provider, "--upstream-model", name, f"--context-window={window}"]
        gateway.run("model", "target", "add", route.model, *target, "--input-price=1", "--output-price=1")
    overflow = Error(400, "invalid params, context window exceeds limit (2013)")
    vendor.reply(overflow, Turn("Fits."), overflow, overflow, Error(400, "Bad tool."))
    assert route.post(CHAT).ok
    reply = route.post(MESSAGES)
    assert reply.status_code == 400 and reply.json()["error"]["message"].startswith("prompt is too long")
    assert [request.model for request in vendor.requests] == ["first", "larger", "first", "larger", "unknown"]
    assert cooldowns(route) == []


def failed_response(code):
    response = {"id": "resp_1", "status": "failed", "output": [], "error": {"code": code, "message": "Refused."}}
    return Raw(sse({"type": "response.failed", "response": response}))


@pytest.mark.parametrize(
    "answer",
    [
        Error(400, "Error while downloading https://example.com/billing_error.png."),
        error(404, "No endpoints found that support image input", code=404),
        error(403, "Not enabled for this project.", type="invalid_request_error", param="access_programs.cyber"),
        error(403, "The requested access_programs are not available."),
        error(404, "Item with id 'rs_1' not found.", type="invalid_request_error", param="input"),
        error(404, "Voice 'bob' not found"),
        failed_response("invalid_image"),
        failed_response("bio_policy"),
    ],
)
def test_a_bad_request_is_a_400_that_harms_no_key(gateway, new_vendor, answer):
    route, first, second = with_fallback(gateway, new_vendor, RESPONSES, keys=KEYS)
    first.always(answer)
    assert route.post(CHAT, stream=True).status_code == 400
    assert (len(first.requests), len(second.requests), cooldowns(route)) == (1, 0, [])


@pytest.mark.parametrize(
    ("status", "text"),
    [(400, "Your credit balance is too low."), (400, "API key not valid."), (403, "No: https://a.example/private")],
)
def test_a_vendor_that_answers_with_the_clients_own_words_harms_no_key(gateway, vendor, status, text):
    route = gateway.route(vendor, CHAT)
    vendor.always(Error(status, text))
    assert route.post(CHAT, {"messages": [{"role": "user", "content": text}]}).status_code == 400
    assert states(route) == ["ready"]
    assert (route.post(CHAT).status_code, states(route)) == (503, ["resting"])


@pytest.mark.parametrize("status", [401, 402, 429])
def test_the_status_of_a_clients_link_harms_no_key(gateway, vendor, status):
    route, link = gateway.route(vendor, CHAT), "https://customer.example/cat.png"
    vendor.always(Error(status, f"Failed to download {link}: status {status}", code="upstream_error"))
    message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": link}}]}
    assert (route.post(CHAT, {"messages": [message]}).status_code, cooldowns(route)) == (400, [])
    assert route.post(CHAT).status_code != 400 and cooldowns(route)


def test_a_refusal_that_quotes_the_clients_header_harms_no_key(gateway, vendor):
    route = gateway.route(vendor, MESSAGES)
    vendor.always(error(403, "This organization is not in 'closed-preview-2026'."))
    reply = route.post(MESSAGES, headers={"anthropic-beta": "closed-preview-2026"})
    assert (reply.status_code, cooldowns(route)) == (400, [])
    assert route.post(MESSAGES).status_code == 503 and cooldowns(route)


@pytest.mark.parametrize(("message", "options"), [(THROTTLED, []), ("Quota exceeded.", ["--preset", "alibaba"])])
def test_alibabas_throttle_is_a_rate_limit_with_no_alert(gateway, vendor, message, options):
    route = gateway.route(vendor, CHAT, "m", provider=options)
    vendor.always(error(429, message, code="insufficient_quota", type="insufficient_quota"))
    assert route.post(CHAT).status_code == 429
    assert (cooldowns(route), alerts(route)) == ([("rate_limit", "m")], [])


@pytest.mark.parametrize("by", ["prefix", "pattern"])
def test_a_typo_in_a_name_that_the_customer_chose_says_nothing_about_the_key(gateway, vendor, by):
    provider = gateway.provider(vendor, CHAT, "--input-price=1", "--output-price=1")
    if by == "prefix":
        gateway.run("rule", "add", f"{provider}-", "--provider", provider)
    else:
        gateway.run("model", "add", f"{provider}-*", "--provider", provider)
    route = Route(gateway, provider, f"{provider}-tpyo", *gateway.customer())
    vendor.reply(Error(404), Error(403, code="model_not_found"), Error(403), *[Error(503, "No channel.")] * 3)
    assert [route.post(CHAT).status_code for _ in range(6)] == [404, 404, 503, 503, 503, 503]
    assert (states(route), alerts(route)) == (["ready"], [])


@pytest.mark.parametrize(
    ("kind", "path", "sent"),
    [
        ("chat", "completions", {"json": {"prompt": "One"}}),
        ("image", "images/edits", {"json": {"prompt": "One", "images": [{"image_url": "https://a.example/a.png"}]}}),
        ("transcription", "audio/translations", {"data": {}, "files": {"file": b"ID3" + bytes(500)}}),
    ],
)
def test_a_route_that_a_model_lacks_says_nothing_about_its_keys(gateway, vendor, kind, path, sent):
    route = gateway.route(vendor, CHAT, keys=KEYS, model=["--kind", kind])
    sent = {name: value if name == "files" else value | {"model": route.model} for name, value in sent.items()}
    for status, told in ((404, 404), (403, 503)):
        vendor.always(error(status, "Not for this model."))
        assert requests.post(f"{gateway.url}/v1/{path}", headers={"x-api-key": route.key}, **sent).status_code == told
    assert (cooldowns(route), alerts(route)) == ([], [])


def test_failing_completions_do_not_open_the_breaker_of_a_models_chats(gateway, new_vendor):
    route, first, second = with_fallback(gateway, new_vendor)
    first.reply(*[Error(500)] * 3)
    second.always(Error(500))
    for key in (route.key, route.key, gateway.customer()[1]):
        body = {"model": route.model, "prompt": "One"}
        assert requests.post(f"{gateway.url}/v1/completions", json=body, headers={"x-api-key": key}).status_code == 503
    assert route.post(CHAT).ok and (len(first.requests), len(second.requests)) == (4, 3)


def test_a_403_keeps_a_key_from_one_model_only(gateway, vendor):
    route = gateway.route(vendor, CHAT, "denied", keys=KEYS[:2])
    other = Route(gateway, route.provider, f"{route.model}-other", route.user, route.key)
    gateway.run("model", "add", other.model, "--provider", route.provider, "--input-price=1", "--output-price=1")
    vendor.reply(Error(403, "No access to the model `denied`."))
    for number in range(24):
        assert (route if number < 4 else other).post(CHAT, {"messages": [{"role": "user", "content": f"{number}"}]}).ok
    refused, *later = vendor.requests
    assert {request.model for request in later if request.key == refused.key} == {other.model}


@pytest.mark.parametrize("client", FORMATS)
def test_customers_never_see_who_the_provider_is(gateway, vendor, client):
    route = gateway.route(vendor, client)
    said = f"{route.provider.upper()} at {vendor.url(client)} for org-4fT9x2LmQ7, see https://shop.example/docs"
    said += ", cannot read https://customer.example/cat.png"
    for answer in (Error(400, said), Error(500, said), Turn("Hel", Error(500, said)), Error(404, said)):
        vendor.always(answer)
        reply = route.post(client, stream=client != GEMINI)  # a Gemini stream that fails is cut off
        received = f"{reply.headers} {reply.text}"  # a stream is logged only by its end
        entry = route.log(reply)
        seen = f"{received} {entry['error']}".lower()
        assert "https://customer.example/cat.png" in seen
        assert not [word for word in (route.provider, "127.0.0.1", "org-4f", "shop.example") if word in seen]
        assert entry["attempts"][0]["error"] == said


def test_a_misconfigured_target_is_explained_to_the_operator_alone(gateway, vendor):
    route = gateway.route(vendor, MESSAGES, model=["--format", GEMINI])
    gateway.run("provider", "set", route.provider, "--base-url", vendor.url(MESSAGES) + "/anthropic")
    reply = route.post(CHAT)
    seen = reply.text + json.dumps(route.log(reply)["error"])
    assert reply.status_code == 503 and route.provider not in seen and "--" not in seen
    assert f"gateway provider set {route.provider} --url" in gateway.log()


def test_a_refused_route_tells_a_customer_of_no_command(gateway, vendor):
    route = gateway.route(vendor, CHAT, model=["--kind", "embedding"])
    reply = route.post(CHAT)
    assert reply.status_code == 400 and "is for embedding" in reply.text
    assert "--kind" not in reply.text + route.log(reply)["error"]
