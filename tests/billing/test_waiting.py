"""A request that its balance can pay for is served whole, and parallel requests cannot overdraw."""

import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.relay.sockets import open_request
from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Error, Gateway, Pause, Turn, Usage, wait_until

from .kit import OUTPUT_ONLY, limited, refusal

OPUS = {"input": "5", "output": "25", "cache-read": "0.5", "cache-write": "6.25"}
PDF = {"type": "document", "source": {"type": "url", "url": "https://files.example/long.pdf"}}


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    """A gateway that waits for credit as long as a real one does."""
    running = Gateway(tmp_path_factory.mktemp("patient"), GATEWAY_CREDIT_WAIT_SECONDS="").start()
    yield running
    running.kill()


def agent_request(kilobytes, *later):
    turns = [("user", "Begin."), ("assistant", "Yes."), ("user", "word " * 200 * kilobytes), *later]
    return {"max_tokens": 64_000, "messages": [{"role": role, "content": text} for role, text in turns]}


def at_once(route, count, format, body):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: route.post(format, body), range(count)))


def test_a_long_answer_that_the_balance_can_pay_for_is_not_cut(patient, vendor):
    route = patient.route(vendor, MESSAGES, prices=OPUS, credit="2")
    reply = route.post(MESSAGES, agent_request(100))
    assert 37_000 < vendor.last.json["max_tokens"] < 38_000
    assert route.log(reply)["output_limit"] == int(reply.headers["X-Gateway-Output-Limit"])


def test_requests_that_fit_one_after_another_wait_their_turn(patient, vendor):
    route = patient.route(vendor, MESSAGES, prices=OPUS, credit="0.5")
    vendor.always(Turn("Hi", usage=Usage(500, 800, cache_read=24_500)))
    assert [reply.status_code for reply in at_once(route, 3, MESSAGES, agent_request(100))] == [200] * 3
    assert min(sent.json["max_tokens"] for sent in vendor.requests) > 12_000
    assert route.balance() == Decimal("0.5") - 3 * Decimal("0.03475")


def test_six_agents_that_ask_for_128000_tokens_are_all_served_on_a_dollar(patient, vendor):
    route = patient.route(vendor, CHAT, credit="1")
    vendor.always(Turn("Hi", before=[Pause(0.2)]))
    assert [reply.status_code for reply in at_once(route, 6, CHAT, {"max_tokens": 128_000})] == [200] * 6
    assert min(sent.json["max_tokens"] for sent in vendor.requests) >= 16_384


def test_a_lone_request_counts_on_the_cache_only_if_its_conversation_was_cached(patient, vendor):
    route = patient.route(vendor, MESSAGES, prices=OPUS, credit="0.5")
    follow_up = agent_request(400, ("assistant", "Done."), ("user", "More."))
    assert "Add credit" in refusal(MESSAGES, route.post(MESSAGES, follow_up), 402)
    patient.run("credit", "add", route.user, "5")
    vendor.always(Turn("Hi", usage=Usage(2000, 10, cache_read=98_000)))
    assert route.post(MESSAGES, agent_request(400)).ok
    patient.run("credit", "remove", route.user, route.balance() - Decimal("0.5"))
    assert route.post(MESSAGES, follow_up).ok
    follow_up["messages"][0]["content"] = "Another conversation."
    assert route.post(MESSAGES, follow_up).status_code == 402


def test_a_dear_fallback_is_passed_over_and_blocks_nothing(patient, new_vendor):
    cheap, dear = new_vendor(), new_vendor()
    route = patient.route(cheap, CHAT, prices={"input": "1.2", "output": "5"}, credit="0.4")
    options = ["--provider", patient.provider(dear, CHAT), "--input-price", "30", "--output-price", "150"]
    patient.run("model", "target", "add", route.model, *options)
    assert route.post(CHAT, agent_request(100)).ok
    cheap.always(Error(500))
    assert (route.post(CHAT, agent_request(100)).status_code, dear.requests) == (503, [])
    assert route.post(CHAT, agent_request(1)).ok and dear.last.json["max_tokens"] == 2612
    assert route.held() == 0


@pytest.mark.parametrize("window", [[], ["--context-window", "200000"]])
def test_input_of_unknown_size_overdraws_by_one_request_at_most(patient, vendor, window):
    route = patient.route(vendor, MESSAGES, credit="0.3", model=window)
    vendor.always(Turn("Hi", usage=Usage(150_000, 10)))
    replies = at_once(route, 20, MESSAGES, {"max_tokens": 100, "messages": [{"role": "user", "content": [PDF]}]})
    assert sorted(reply.status_code for reply in replies) == [200] + [402] * 19
    assert route.balance() == Decimal("0.3") - Decimal("0.45015")


def showing(part, key="messages"):
    return {key: [{"role": "user", "content": [part]}]}


UNSIZED = {
    "web_fetch": (MESSAGES, {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
    "url_context": (GEMINI, {"tools": [{"urlContext": {}}]}),
    "a host's own link": (CHAT, showing({"type": "document_url", "document_url": "https://files.example/a"})),
    "a file named as an image": (
        RESPONSES,
        showing({"type": "input_file", "file_url": "https://files.example/a.pdf#.png"}, "input"),
    ),
    "a long unknown part": (CHAT, showing({"type": "notes", "notes": "word " * 10_000})),
}


@pytest.mark.parametrize("case", UNSIZED)
def test_whatever_can_swell_a_prompt_overdraws_by_one_request_at_most(patient, vendor, case):
    format, body = UNSIZED[case]
    route = patient.route(vendor, format, credit="0.3")
    vendor.overlook()
    vendor.always(Turn("Hi", usage=Usage(150_000, 10), before=[Pause(0.2)]))
    replies = at_once(route, 4, format, body | limited(format, 100))
    assert sorted(reply.status_code for reply in replies) == [200, 402, 402, 402]


def test_an_unknown_output_limit_is_capped_unless_the_credit_pays_for_128000_tokens(patient, vendor):
    route = patient.route(vendor, CHAT, "plain", credit="1")
    vendor.always(lambda sent: Turn("Hi", usage=Usage(2, sent.json.get("max_tokens", 100_000))))
    assert any(reply.ok for reply in at_once(route, 30, CHAT, {}))
    assert 0 <= route.balance() < Decimal("0.01")
    patient.run("credit", "add", route.user, "2")
    assert route.post(CHAT).ok and "max_tokens" not in vendor.last.json


def test_a_cap_that_the_model_refuses_is_tried_again_smaller(patient, vendor):
    route = patient.route(vendor, CHAT, "plain", credit="1")
    vendor.reply(Error(400, "max_tokens must be at most 8192"))
    assert route.post(CHAT).headers["X-Gateway-Output-Limit"] == "4096"
    assert [sent.json["max_tokens"] > 8192 for sent in vendor.requests] == [True, False]


def test_a_client_that_leaves_while_it_waits_reaches_no_vendor_and_uses_no_rate(patient, vendor):
    route, may_end = patient.route(vendor, CHAT, prices=OUTPUT_ONLY, credit="1"), threading.Event()
    patient.run("user", "set", route.user, "--rpm", "2")
    vendor.reply(Turn("Hi", before=[may_end]))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(route.post, CHAT, {"max_tokens": 1000})
        wait_until(lambda: vendor.requests)
        open_request(route, {"max_tokens": 500}).close()
        assert [entry["outcome"] for entry in wait_until(route.logs)] == ["cancelled"]
        may_end.set()
    assert first.result().ok and len(vendor.requests) == 1
    assert route.post(CHAT, {"max_tokens": 500}).ok
