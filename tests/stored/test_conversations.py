"""The Conversations API."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest
import requests

from tests.stored.kit import call, create, sdk, stored, user
from tests.support import CHAT, Turn


def texts(listed):
    return [item.content[0].text for item in listed]


def test_the_sdk_edits_a_conversation_and_the_next_turn_sees_it(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    client = sdk(route).conversations
    talk = client.create(items=[user("One"), {"role": "assistant", "content": "Two"}], metadata={"a": "b"}).id
    assert client.update(talk, metadata={"c": "d"}).metadata == client.retrieve(talk).metadata == {"c": "d"}
    (added,) = client.items.create(talk, items=[user("Oops")]).data
    assert texts([client.items.retrieve(added.id, conversation_id=talk)]) == ["Oops"]
    assert client.items.delete(added.id, conversation_id=talk).id == talk
    vendor.reply(Turn("Four"))
    made = create(route, input="Three", conversation=talk)

    assert [message["content"] for message in vendor.last.json["messages"]] == ["One", "Two", "Three"]
    assert texts(client.items.list(talk, limit=3)) == ["Four", "Three", "Two", "One"]
    assert client.delete(talk).deleted
    with pytest.raises(openai.NotFoundError):
        create(route, input="Five", conversation=talk)
    create(route, input="Five", previous_response_id=made.id, store=False)
    assert len(vendor.last.json["messages"]) == 5
    sdk(route).responses.delete(made.id)
    assert stored(route) == (0, 0, 0)


def test_turns_at_the_same_time_each_stay_in_one_piece(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    talk = sdk(route).conversations.create().id
    vendor.always(lambda request: Turn(request.json["messages"][-1]["content"]))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: create(route, input=str(number), conversation=talk), range(6)))
    said = texts(sdk(route).conversations.items.list(talk))
    assert said[::2] == said[1::2]
    assert sorted(said[::2]) == list("012345")
    assert stored(route)[0] == 7


def test_items_with_one_id_are_all_listed(gateway, vendor):
    client = sdk(gateway.route(vendor, CHAT)).conversations
    talk = client.create(items=[{"id": "msg_1", **user(text)} for text in "abc"]).id
    assert texts(client.items.list(talk, limit=1, order="asc")) == list("abc")


def test_what_no_request_could_hold_is_refused_when_it_is_added(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    for body, named in (
        ({"items": [user("Hi")] * 21}, "at most 20"),
        ({"items": [{"role": "king", "content": "Hi"}]}, "items[0].role"),
        ({"items": [user([{"type": "input_file", "file_id": "file-1"}])]}, "file_id"),
        ({"items": "Hi"}, "items"),
        ({"metadata": {"a": 1}}, "metadata"),
    ):
        refused = call(route, "POST", "conversations", body)
        assert refused.status_code == 400
        assert named in refused.json()["error"]["message"]
    assert stored(route) == (0, 0, 0)


def test_adding_needs_a_key_with_credit_and_takes_any_spelling_of_the_base_url(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    assert call(replace(route, key="sk-wrong"), "POST", "conversations").status_code == 401
    assert call(replace(route, key=gateway.customer("0")[1]), "POST", "conversations").status_code == 402
    for path in ("/conversations", "/v1/v1/conversations/"):
        made = requests.post(gateway.url + path, headers={"Authorization": f"Bearer {route.key}"}, timeout=60)
        assert made.json()["object"] == "conversation"
