"""Responses that the gateway keeps, and the ways to continue them."""

import json
import threading
from dataclasses import replace

import openai
import pytest

from tests.stored.kit import TOOLS, answer, assert_isolated, call, create, sdk, stored, user
from tests.support import (
    ABORT,
    CHAT,
    FORMATS,
    MESSAGES,
    RESPONSES,
    Call,
    Error,
    Raw,
    Thought,
    Turn,
    Usage,
    cost,
    events,
    wait_until,
)

RECORDINGS = "recordings-clouds-media/stored"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("upstream", FORMATS)
def test_upstream_gets_the_same_bytes_however_the_history_is_named(gateway, vendor, upstream, stream):
    route, settings = gateway.route(vendor, upstream), {"tools": TOOLS, "reasoning": {"effort": "low"}}
    vendor.reply(Turn(Thought("Hmm."), "Looking.", Call("weather", {"city": "Oslo"})))
    talk = sdk(route).conversations.create().id
    first = answer(route, stream, input="Weather?", conversation=talk, **settings)
    result = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"], "output": "-3"}
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    without_state = [{k: v for k, v in item.items() if k != "encrypted_content"} for item in first["output"]]
    for fields in (
        {"input": [user("Weather?"), *first["output"], result]},
        {"input": [result], "previous_response_id": first["id"]},
        {"input": [user("Weather?"), *references, result]},
        {"input": [user("Weather?"), *({"id": item["id"]} for item in references), result]},
        {"input": [user("Weather?"), *without_state, result]},
        {"input": [result], "conversation": {"id": talk}},
    ):
        answer(route, stream, **fields, **settings)

    assert len({request.body for request in vendor.requests[1:]}) == 1
    assert b"_gw" not in vendor.last.body
    assert vendor.last.json.get("store", False) is False


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("upstream", FORMATS)
def test_the_sdk_continues_retrieves_and_deletes_a_response(gateway, vendor, upstream, stream):
    route = gateway.route(vendor, upstream)
    client = sdk(route).responses
    vendor.reply(Turn(Thought("Hmm."), Call("weather", {"city": "Oslo"})), Turn("Cold."), Turn("Bye."))
    first = create(route, stream, input="Weather?", tools=TOOLS, instructions="Be curt.", metadata={"a": "b"})
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "-3"}
    second = create(route, stream, input=[result], tools=TOOLS, previous_response_id=first.id)
    third = create(route, stream, input="Thanks.", tools=TOOLS, previous_response_id=second.id)

    sent = vendor.last.body.decode()
    assert sent.index("Weather?") < sent.index("Oslo") < sent.index("Cold.") < sent.index("Thanks.")
    assert "Be curt." not in sent
    assert (third.output_text, third.previous_response_id, third.store) == ("Bye.", second.id, True)
    kept = client.retrieve(first.id)
    assert (kept.metadata, kept.instructions, kept.usage) == ({"a": "b"}, "Be curt.", first.usage)
    assert [item.id for item in kept.output] == [item.id for item in first.output]
    listed = list(client.input_items.list(third.id, limit=2, order="asc"))
    assert [item.type for item in listed] == [
        *("message", "reasoning", "function_call", "function_call_output", "message", "message")
    ]
    assert client.input_items.list(third.id).data[0].content[0].text == "Thanks."
    assert route.balance() == 100 - 3 * cost(Usage(100, 20))

    client.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        client.retrieve(first.id)
    assert len(list(client.input_items.list(third.id))) == 6
    client.delete(third.id)
    client.delete(second.id)
    assert stored(route) == (0, 0, 0)


def test_a_chain_survives_failover_and_a_change_of_model(gateway, vendor, new_vendor):
    route, other = gateway.route(vendor, RESPONSES, keys=["key-a", "key-b"]), gateway.route(new_vendor(), MESSAGES)
    vendor.reply(Turn(Thought("Hmm."), "One."), Error(429))
    first = create(route, input="Count.")
    second = create(route, input="More.", previous_response_id=first.id)
    assert vendor.requests[1].body == vendor.requests[2].body
    third = create(replace(route, model=other.model), input="More.", previous_response_id=second.id)
    assert third.usage.output_tokens == 20


def test_store_false_stores_nothing_and_may_still_continue(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    unstored = create(route, input="Hi", store=False)
    assert (unstored.store, stored(route)) == (False, (0, 0, 0))
    assert call(route, "GET", f"responses/{unstored.id}").status_code == 404
    first = create(route, input="Hi")
    before = stored(route)
    create(route, input="Again", store=False, previous_response_id=first.id)
    assert (len(vendor.last.json["messages"]), stored(route)) == (3, before)


def test_a_failed_or_abandoned_reply_is_not_stored(gateway, vendor):
    route, go_on = gateway.route(vendor, CHAT), threading.Event()
    vendor.reply(Turn("Hal", ABORT), Turn("Hal", go_on, "f"))
    assert list(events(route.post(RESPONSES, stream=True)))[-1].name == "response.failed"
    route.post(RESPONSES, stream=True).close()
    threading.Timer(0.3, go_on.set).start()
    wait_until(lambda: len(route.logs()) == 2)
    assert stored(route) == (0, 0, 0)


@pytest.mark.parametrize("resent", [False, True])
def test_a_chain_takes_space_in_proportion_to_its_length(gateway, vendor, resent):
    route, history, previous, sizes = gateway.route(vendor, CHAT), [], None, []
    for number in range(12):
        history.append(user(f"{number:02} " + "word " * 400))
        fields = {"input": history} if resent else {"input": history[-1:], "previous_response_id": previous}
        reply = answer(route, **fields)
        history, previous = history + reply["output"], reply["id"]
        sizes.append(stored(route)[2])
    assert stored(route)[:2] == (12, 24)
    assert sizes[11] - sizes[10] == sizes[2] - sizes[1]


def test_no_text_is_readable_in_the_database(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.reply(Turn("marmoset"))
    talk = sdk(route).conversations.create(metadata={"about": "marmoset"})
    create(route, input="marmoset", instructions="marmoset", conversation=talk.id)
    assert stored(route)[:2] == (2, 4)
    assert "marmoset" not in str([gateway.sql(f"SELECT * FROM stored_{table}") for table in ("records", "items")])


@pytest.mark.parametrize("stream", [False, True])
def test_ids_are_unique_although_the_vendor_repeats_its_own(gateway, vendor, stream):
    def same_ids(text):
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
        response = {"id": "resp_1", "status": "completed", "output": [item], "usage": {"input_tokens": 5}}
        ended = {"type": "response.completed", "response": response}
        done = {"type": "response.output_item.done", "output_index": 0, "item": item}
        return Raw(*(f"data: {json.dumps(event)}\n\n" for event in (done, ended))) if stream else Raw(response)

    route = gateway.route(vendor, RESPONSES)
    vendor.reply(same_ids("First."), same_ids("Second."))
    replies = [answer(route, stream, input="Hi") for _ in range(2)]
    assert replies[0]["id"] != replies[1]["id"]
    for reply, text in zip(replies, ("First.", "Second."), strict=True):
        answer(route, input=[user("Hi"), {"id": reply["output"][0]["id"]}, user("And?")])
        item = vendor.last.json["input"][1]
        assert (item["id"], item["content"][0]["text"]) == ("msg_1", text)


def test_a_large_history_is_held_for_counted_and_compacted(gateway, vendor):
    route = gateway.route(vendor, CHAT, credit="0.2")
    vendor.reply(Turn("Read.", usage=Usage(50_000, 10)))
    first = create(route, input="word " * 30_000)
    named = {"model": route.model, "input": "Hi", "previous_response_id": first.id}
    assert sdk(route).responses.input_tokens.count(**named).input_tokens > 25_000
    assert call(route, "POST", "responses", named).status_code == 402
    gateway.run("credit", "add", route.user, "5")
    assert sdk(route).responses.compact(**named).output[-1].type == "compaction"
    assert len(vendor.last.body) > 150_000


def test_references_cannot_multiply_a_request_beyond_the_limit(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    create(route, input=[{"id": "msg_big", **user("word " * 30_000)}])
    refused = route.post(RESPONSES, {"input": [{"id": "msg_big"}] * 1000})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "history_too_large")


def test_no_account_reaches_another_accounts_items_on_two_workers(gateway, vendor):
    owner = gateway.route(vendor, CHAT)
    name, key = gateway.customer()
    assert_isolated(owner, replace(owner, user=name, key=key), vendor)
    second_key = replace(owner, key=gateway.run("key", "add", owner.user))
    assert call(second_key, "GET", f"responses/{create(owner, input='Hi').id}").ok


def test_bad_input_names_its_field(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    made = create(route, input="Hi").id
    for fields, named in (
        ({"previous_response_id": 7}, "previous_response_id"),
        ({"previous_response_id": "resp_\0\ud7ff"}, "not found"),
        ({"previous_response_id": made, "conversation": "conv_1"}, "either"),
        ({"previous_response_id": made, "input": 7}, "input"),
        ({"conversation": {}}, "conversation.id"),
        ({"conversation": ["conv_1"]}, "conversation"),
        ({"store": "yes"}, "store"),
        ({"input": [7]}, "input[0]"),
        ({"input": [{"type": "item_reference"}]}, "input[0].id"),
        ({"input": [{"type": ["reasoning"], "id": {}}]}, "input[0]"),
        ({"background": True}, "background"),
    ):
        refused = route.post(RESPONSES, fields)
        assert refused.status_code == 400, fields
        assert named in refused.json()["error"]["message"]
    for query in ("limit=0", "limit=101", "limit=x", "order=up"):
        assert call(route, "GET", f"responses/{made}/input_items?{query}").json()["error"]["param"] in query
    assert len(vendor.requests) == 1


def test_the_recorded_exchanges_work_through_the_gateway(gateway, vendor, shared):
    def recording(name):
        found = json.loads((shared / RECORDINGS / f"openai-{name}.json").read_text())
        return found, found["body"] if found["stream"] else json.loads(found["body"])

    def replay(name, **ids):
        found, body = recording(name)
        vendor.reply(Raw(body))
        reply = answer(route, **found["request"] | {"model": route.model} | ids)
        assert sdk(route).responses.retrieve(reply["id"]).output_text == found["expect"]["text"]
        assert call(route, "GET", f"responses/{reply['id']}").json() == reply
        assert {name for name in body if name not in reply} == set()
        assert not {"previous_response_id", "conversation"} & vendor.last.json.keys()
        return reply

    route = gateway.route(vendor, RESPONSES, "gpt-4o")
    first = replay("previous-response-t1")
    assert replay("previous-response-t2", previous_response_id=first["id"])["previous_response_id"] == first["id"]
    assert [item["role"] for item in vendor.last.json["input"]] == ["user", "assistant", "user"]

    found, body = recording("error-400-previous-response")
    refused = route.post(RESPONSES, found["request"] | {"model": route.model})
    assert (refused.status_code, refused.json()) == (found["status"], body)

    found, body = recording("conversation-t1-create")
    talk = call(route, "POST", "conversations", found["request"]).json()
    assert talk == body | {"id": talk["id"], "created_at": talk["created_at"]}
    assert replay("conversation-t2-response", conversation=talk["id"])["conversation"] == {"id": talk["id"]}

    query = recording("retrieve-resume-stream")[0]["path"].partition("?")[2]
    assert "background" in call(route, "GET", f"responses/{first['id']}?{query}").json()["error"]["message"]
