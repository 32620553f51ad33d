"""What the tests of stored responses share."""

import requests

from tests.support import RESPONSES, WEATHER, events

TOOLS = [{"type": "function", "strict": False, **WEATHER._asdict()}]


def sdk(route):
    return route.conversation(RESPONSES).sdk


def create(route, stream=False, **fields):
    """A response from the official SDK, on its defaults."""
    if not stream:
        return sdk(route).responses.create(model=route.model, **fields)
    with sdk(route).responses.stream(model=route.model, **fields) as streamed:
        return streamed.get_final_response()


def answer(route, stream=False, **fields):
    """A response as the JSON that was sent."""
    reply = route.post(RESPONSES, fields, stream=stream)
    assert reply.ok, reply.text
    return list(events(reply))[-1].data["response"] if stream else reply.json()


def call(route, method, path, body=None):
    headers = {"Authorization": f"Bearer {route.key}"}
    return requests.request(method, f"{route.gateway.url}/v1/{path}", json=body, headers=headers, timeout=60)


def user(text):
    return {"role": "user", "content": text}


def stored(route):
    """The account's records, its items, and the bytes that count against its quota, which must be their sum."""
    where = "WHERE user_id = (SELECT id FROM users WHERE name = ?)"
    (records, a), (items, b), (_, total) = (
        route.gateway.sql(f"SELECT COUNT(*), COALESCE(SUM(size), 0) FROM stored_{table} {where}", route.user)[0]
        for table in ("records", "items", "totals")
    )
    assert total == a + b
    return records, items, total


def assert_isolated(owner, other, vendor):
    """Two accounts, which may reach different gateways of one database. The second finds nothing of the first's."""
    talk = sdk(owner).conversations.create(items=[user("The secret is walrus.")])
    made = create(owner, input="Walrus again.", conversation=talk.id)
    item_ids = [item.id for item in sdk(owner).conversations.items.list(talk.id)]
    item_ids += [item.id for item in sdk(owner).responses.input_items.list(made.id)]
    own = sdk(other).conversations.create().id
    before, sent = stored(owner), len(vendor.requests)

    paths = [f"responses/{made.id}", f"conversations/{talk.id}"]
    paths += [f"conversations/{within}/items/{item_ids[0]}" for within in (talk.id, own)]
    tries = [(method, path, None) for path in paths for method in ("GET", "DELETE")]
    tries += [
        ("GET", f"responses/{made.id}/input_items", None),
        ("POST", f"responses/{made.id}/cancel", None),
        ("GET", f"conversations/{talk.id}/items", None),
        ("POST", f"conversations/{talk.id}", {"metadata": {}}),
        ("POST", f"conversations/{talk.id}/items", {"items": [user("Hi")]}),
        ("POST", f"conversations/{own}/items", {"items": [{"id": item_ids[0]}]}),
        ("POST", "conversations", {"items": [{"id": item_ids[0]}]}),
    ]
    for path in ("responses", "responses/compact", "responses/input_tokens"):
        named = [{"conversation": talk.id}, *({"input": [{"id": item_id}]} for item_id in set(item_ids))]
        tries += [("POST", path, {"model": other.model, "input": "Hi", **fields}) for fields in named]
        refused = call(other, "POST", path, {"model": other.model, "input": "Hi", "previous_response_id": made.id})
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, "previous_response_not_found")
    for method, path, body in tries:
        refused = call(other, method, path, body)
        assert refused.status_code == 404, (method, path, body)
        assert "not found" in refused.json()["error"]["message"]
    assert (stored(owner), len(vendor.requests)) == (before, sent)

    # An item that borrows an id is the borrower's own, and changes nothing for the first account.
    create(other, input=[{"id": item_ids[-1], **user("Borrowed.")}])
    create(owner, input=[{"id": item_ids[-1]}])
    assert b"walrus" in vendor.last.body
    assert b"Borrowed" not in vendor.last.body
