"""Web searches that the vendor runs: their sources reach the client, and they are charged and never become calls."""

import json
from decimal import Decimal

import pytest

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Call, Raw, Usage, cost
from tests.support.deployment import PRICES
from tests.support.pipe import pipe, stream_of

from .shapes import candidate, chunk, delta, event, every_client, message, piece, response, said, start, stop

URL, OTHER = "https://example.com/a", "https://example.com/b"
LEAD, CLAIM = "据说 😀 ", "奥斯陆 is cold."  # offsets in bytes and in characters differ
QUERIES = ["oslo weather", "oslo winter"]
SEARCHERS = [RESPONSES, MESSAGES, GEMINI]


def from_messages():
    events = []
    for number, query in enumerate(QUERIES):
        use, found = 2 * number, [{"type": "web_search_result", "url": URL, "title": "A", "encrypted_content": "E"}]
        events += [start(use, "server_tool_use", id=f"srvtoolu_{use}", name="web_search", input={})]
        events += [delta(use, "input_json_delta", partial_json=json.dumps({"query": query})), stop(use)]
        events += [
            start(use + 1, "web_search_tool_result", tool_use_id=f"srvtoolu_{use}", content=found),
            stop(use + 1),
        ]
    events += [start(4, "text", text=""), delta(4, "text_delta", text=LEAD), stop(4), start(5, "text", text="")]
    for url in (URL, OTHER):
        cited = {"type": "web_search_result_location", "url": url, "title": "A", "cited_text": CLAIM}
        events.append(delta(5, "citations_delta", citation=cited | {"encrypted_index": "I"}))
    return message(*events, delta(5, "text_delta", text=CLAIM), stop(5))


def from_responses():
    actions = [{"type": "search", "query": query, "sources": [{"type": "url", "url": URL}]} for query in QUERIES]
    items = [{"type": "web_search_call", "id": f"ws_{n}", "action": action} for n, action in enumerate(actions)]
    span = {"type": "url_citation", "title": "A", "start_index": len(LEAD), "end_index": len(LEAD + CLAIM)}
    items.append(said(LEAD + CLAIM, annotations=[span | {"url": url} for url in (URL, OTHER)]))
    events = [event("output_item.done", index, item=item) for index, item in enumerate(items)]
    events.insert(2, event("output_text.delta", 2, item_id="msg_1", content_index=0, delta=LEAD + CLAIM))
    return response(*events, output=items)


def from_gemini(*after):
    segment = {"startIndex": len(LEAD.encode()), "endIndex": len((LEAD + CLAIM).encode())}
    grounding = {
        "webSearchQueries": ["", *QUERIES],
        "groundingChunks": [{"web": {"uri": url, "title": "A"}} for url in (URL, OTHER)],
        "groundingSupports": [{"segment": segment, "groundingChunkIndices": [0, 1]}],
    }
    counts = {"promptTokenCount": 5, "candidatesTokenCount": 9}
    last = candidate(*after, finishReason="STOP", groundingMetadata=grounding, usage=counts)
    return stream_of(candidate({"text": LEAD}), candidate({"text": CLAIM}), last)


REPLIES = {MESSAGES: from_messages, RESPONSES: from_responses, GEMINI: from_gemini}


@every_client
@pytest.mark.parametrize("upstream", SEARCHERS)
@pytest.mark.parametrize("stream", [True, False])
def test_citations_point_at_the_same_words_in_every_format(upstream, client, stream):
    sent = pipe(upstream, client, REPLIES[upstream](), stream=stream)
    assert sent.seen.citations == [(URL, CLAIM), (OTHER, CLAIM)]
    assert sent.seen.searches == ([] if client == CHAT else QUERIES)
    assert sent.usage.searches == 2
    result = sent.by_sdk()
    assert (result.text, result.calls, result.stop) == (LEAD + CLAIM, [], "end")


@every_client
@pytest.mark.parametrize("stream", [True, False])
def test_citations_that_come_after_a_call_are_kept(client, stream):
    seen = pipe(GEMINI, client, from_gemini({"functionCall": {"name": "ls"}}), stream=stream).seen
    assert (seen.text, seen.calls, seen.citations) == (LEAD + CLAIM, [Call("ls")], [(URL, CLAIM), (OTHER, CLAIM)])


@every_client
def test_chat_annotations_may_come_early_in_pieces_and_out_of_range(client):
    notes = [{"url": URL, "start_index": 0, "end_index": 2}, {"url": OTHER, "start_index": 2, "end_index": 99}]
    chunks = [chunk(annotations=[{"type": "url_citation", "url_citation": note}]) for note in notes]
    sent = pipe(CHAT, client, stream_of(*chunks, chunk(content="abcd"), piece(0, "a", "ls", "{}"), chunk("stop")))
    assert sent.seen.citations == [(URL, "ab"), (OTHER, "cd")]
    assert sent.by_sdk().text == "abcd"


def test_text_that_anthropic_splits_at_citations_is_one_responses_message():
    output = pipe(MESSAGES, RESPONSES, from_messages()).seen.events[-1]["response"]["output"]
    assert [item["type"] for item in output].count("message") == 1


def test_searches_that_fail_or_only_open_a_page_are_not_charged():
    failed = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    blocks = start(0, "web_search_tool_result", tool_use_id="s", content=failed), stop(0)
    assert pipe(MESSAGES, CHAT, message(*blocks)).usage.searches == 0
    items = [{"action": {"type": "open_page", "url": URL}}, {"action": {"type": "search"}, "status": "failed"}]
    output = [{"type": "web_search_call", "id": str(n), **item} for n, item in enumerate(items)]
    assert pipe(RESPONSES, CHAT, response(output=output)).usage.searches == 0


def test_the_vendors_own_count_of_searches_wins():
    assert pipe(MESSAGES, CHAT, message(last={"server_tool_use": {"web_search_requests": 3}})).usage.searches == 3
    assert pipe(RESPONSES, CHAT, response(tool_usage={"web_search": {"num_requests": 3}})).usage.searches == 3


@pytest.mark.parametrize("upstream", SEARCHERS)
def test_each_search_is_charged_and_the_conversation_goes_on(gateway, vendor, upstream):
    route = gateway.route(vendor, upstream, prices=PRICES | {"search": "0.01"})
    asks = {
        RESPONSES: {"tools": [{"type": "web_search"}]},
        MESSAGES: {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        GEMINI: {"tools": [{"google_search": {}}]},
    }
    for client, options in asks.items():
        vendor.reply(Raw(*REPLIES[upstream]()))
        talk = route.conversation(client, stream=True)
        result = talk.say("Is Oslo cold?", **options)
        assert (result.text, result.calls) == (LEAD + CLAIM, [])
        entry = route.log(result)
        assert (entry["searches"], Decimal(entry["cost"])) == (2, cost(Usage(5, 9)) + Decimal("0.02"))
        assert talk.say("Thanks.", **options).text == "Hello."
        assert "gateway" not in vendor.last.body.decode(), "made-up search blocks must not reach a vendor"
