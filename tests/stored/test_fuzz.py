"""Whatever is stored can be listed, continued and deleted, and what cannot be gets a 4xx."""

import json

from gateway.api import stored_responses
from gateway.web import create_app
from tests.support import FORMATS, RESPONSES, Gateway, Turn
from tests.support.fuzzing import JUNK, fuzz, mutated
from tests.translation.samples import SAMPLES

from .kit import stored, user

ITEMS = [item for body in SAMPLES[RESPONSES] if isinstance(body["input"], list) for item in body["input"]]
ITEMS += [user("Hi") | {"id": "msg_own"}, {"type": "item_reference", "id": "msg_own"}, {"id": "msg_own"}]
QUERIES = ["", "", "limit=1", "order=asc", "after=msg_own", "after=%00", "limit=%C2%B2", "limit=" + "9" * 5000]


def test_mutated_items_are_stored_and_read_back_or_refused(tmp_path, vendor, monkeypatch):
    monkeypatch.setattr(stored_responses, "MAX_CHANGES", 10**9)  # a long run would reach the limit on their rate
    gateway = Gateway(tmp_path)
    routes = [gateway.route(vendor, upstream) for upstream in FORMATS]
    owner, client = routes[0], create_app(gateway.open(), timed_jobs=False).test_client()
    vendor.overlook()
    vendor.always(Turn("Yes."))

    def call(method, path, body=None):
        data = None if body is None else json.dumps(body)
        sign_in = {"Authorization": f"Bearer {owner.key}"}
        with client.open(f"/v1/{path}", method=method, data=data, headers=sign_in) as reply:
            assert reply.status_code in (200, 400, 404), (path, body, reply.text)
            return reply.status_code == 200 and json.loads(reply.text)

    def case(dice):
        items, model = dice.choices(ITEMS, k=dice.randrange(1, 4)), dice.choice(routes).model
        kind, field, listed, link = dice.choice(
            [
                ("responses", "input", "input_items", "previous_response_id"),
                ("conversations", "items", "items", "conversation"),
            ]
        )
        body = mutated(dice, {field: items, "metadata": {"a": "b"}}, ITEMS, [*JUNK, "\0", "msg_own"])
        if made := call("POST", kind, body | ({"model": model} if kind == "responses" else {})):
            path = f"{kind}/{made['id']}"
            assert call("GET", path)["id"] == made["id"]
            assert call("GET", f"{path}/{listed}")
            call("GET", f"{path}/{listed}?{dice.choice(QUERIES)}")
            later = call("POST", "responses", {"model": model, "input": "Go on.", link: made["id"]})
            assert not later or call("GET", f"responses/{later['id']}/input_items")["data"]
            assert dice.random() < 0.5 or call("DELETE", path)
        return made

    fuzz(case, 40)
    assert stored(owner)[0]  # which also compares the quota's count with the rows
