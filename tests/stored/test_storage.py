"""The operator's side of stored responses: the setting, the quota, expiry, backups and several machines."""

import time
from dataclasses import replace

import pytest

from gateway import store
from gateway.conversations import records
from gateway.web import create_app
from tests.release import installation
from tests.stored.kit import assert_isolated, call, create, sdk, stored, user
from tests.support import CHAT, RESPONSES, Gateway, Turn, postgres, wait_until


class Site:
    """An installation that is served in this process."""

    def __init__(self, gateway, vendor):
        self.gateway, self.route = gateway, gateway.route(vendor, CHAT)
        self.client = create_app(gateway.open(), timed_jobs=False).test_client()
        self.client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {self.route.key}"

    def post(self, **fields):
        return self.client.post("/v1/responses", json={"model": self.route.model, "input": "Hi", **fields})

    def expire(self, record_id):
        self.gateway.sql("UPDATE stored_records SET expires_at = ? WHERE id = ?", time.time() - 1, record_id)


@pytest.fixture
def site(tmp_path, vendor):
    return Site(Gateway(tmp_path / "site"), vendor)


def test_a_new_installation_stores_for_a_week(site):
    assert site.gateway.json("stored-responses", "show") == {
        "enabled": True,
        "days": 7,
        "quota_mb": 200,
        "stored_bytes": 0,
    }
    site.post()
    assert site.gateway.sql("SELECT expires_at FROM stored_records")[0][0] == pytest.approx(time.time() + 604_800, 1e-7)


@pytest.mark.parametrize("upgrade", [installation.open_folder, installation.restore_backup])
def test_an_upgraded_installation_stores_nothing_until_its_operator_says_so(tmp_path, vendor, upgrade):
    site = Site(upgrade(tmp_path), vendor)
    first, insistent = site.post(), site.post(store=True)
    assert [first.json["store"], insistent.json["store"], stored(site.route)] == [False, False, (0, 0, 0)]
    assert [reply.headers.get("X-Gateway-Dropped") for reply in (first, insistent)] == [None, "store"]
    for refused in (
        site.post(previous_response_id=first.json["id"]),
        site.post(input=[{"id": first.json["output"][0]["id"]}]),
        site.post(conversation="conv_1"),
        site.client.post("/v1/conversations"),
        site.client.get(f"/v1/responses/{first.json['id']}"),
    ):
        assert refused.status_code in (400, 404)
        assert "gateway stored-responses set --enable" in refused.json["error"]["message"]

    site.gateway.run("stored-responses", "set", "--enable")
    assert site.post(previous_response_id=site.post().json["id"]).status_code == 200


def test_what_was_stored_can_be_deleted_after_storing_is_turned_off(site):
    made = site.post().json["id"]
    site.gateway.run("stored-responses", "set", "--disable")
    assert site.post(previous_response_id=made).status_code == 400
    assert site.client.delete(f"/v1/responses/{made}").json["deleted"]
    assert stored(site.route) == (0, 0, 0)


def test_a_full_quota_refuses_only_what_relies_on_storing(site, vendor):
    site.gateway.run("stored-responses", "set", "--quota-mb", "1")
    made = [site.post(input=letter * 600_000).json["id"] for letter in "ab"]
    before = stored(site.route)
    for refused in (
        site.post(store=True),
        site.post(previous_response_id=made[0]),
        site.client.post("/v1/conversations"),
    ):
        assert (refused.status_code, refused.json["error"]["code"]) == (400, "storage_quota_exceeded")
    served = site.post()
    assert (served.json["store"], served.headers["X-Gateway-Dropped"], stored(site.route)) == (False, "store", before)
    assert Site(site.gateway, vendor).post(store=True).json["store"]
    site.client.delete(f"/v1/responses/{made[0]}")
    assert site.post(store=True).json["store"]


def test_references_count_against_the_quota_at_the_size_of_their_items(site):
    site.gateway.run("stored-responses", "set", "--quota-mb", "1")
    site.post(input=[{"id": "msg_a", **user("a" * 100_000)}])
    before, many = stored(site.route), [{"id": "msg_a"}] * 30
    assert site.post(input=many, store=True).json["error"]["code"] == "storage_quota_exceeded"
    assert (site.post(input=many).json["store"], stored(site.route)) == (False, before)


def test_with_a_full_quota_metadata_can_shrink_but_not_grow(site):
    site.gateway.run("stored-responses", "set", "--quota-mb", "1")
    path = "/v1/conversations/" + site.client.post("/v1/conversations", json={"metadata": {"a": "bb"}}).json["id"]
    for letter in "ab":
        site.post(input=letter * 600_000)
    assert site.client.post(path, json={"metadata": {"a": "bbb"}}).json["error"]["code"] == "storage_quota_exceeded"
    assert site.client.post(path, json={"metadata": {"a": "b"}}).json["metadata"] == {"a": "b"}


def test_a_history_lasts_as_long_as_the_last_response_that_continues_it(site, vendor):
    first = site.post(input=[user(str(number)) for number in range(250)]).json
    second = site.post(previous_response_id=first["id"]).json
    site.expire(first["id"])
    assert site.post(previous_response_id=first["id"]).json["error"]["code"] == "previous_response_not_found"
    records.prune()
    site.post(previous_response_id=second["id"], store=False)
    assert b"249" in vendor.last.body
    assert stored(site.route)[:2] == (1, 253)
    site.expire(second["id"])
    site.expire(site.client.post("/v1/conversations", json={"items": [user("Hi")]}).json["id"])
    records.prune()
    assert stored(site.route) == (0, 0, 0)
    assert site.post(input=[{"id": first["output"][0]["id"]}]).status_code == 404


def test_a_response_whose_history_is_deleted_meanwhile_is_charged_and_cannot_be_continued(site, vendor):
    first = site.post().json["id"]

    def delete_then_answer(request):
        records.delete(records.get(site.gateway.json("user", "show", site.route.user)["id"], records.RESPONSE, first))
        return Turn("Late.")

    vendor.reply(delete_then_answer)
    second = site.post(previous_response_id=first).json["id"]
    assert site.post(previous_response_id=second).json["error"]["code"] == "previous_response_not_found"
    site.client.delete(f"/v1/responses/{second}")
    assert stored(site.route) == (0, 0, 0)


def test_a_worker_erases_what_has_expired(site):
    site.expire(site.post().json["id"])
    site.gateway.settings["GATEWAY_WORKERS"] = "1"
    site.gateway.start()
    try:
        wait_until(lambda: site.gateway.sql("SELECT COUNT(*) FROM stored_records") == [(0,)])
    finally:
        site.gateway.kill()
    assert stored(site.route) == (0, 0, 0)


def test_store_false_makes_the_queries_of_a_chat_request_and_no_more(site, monkeypatch):
    def queries(send):
        send()
        asked, database = [], store.connections.current()
        with monkeypatch.context() as patch:
            for module, name in ((store, "rows"), (store, "execute"), (database, "execute_sql")):
                real = getattr(module, name)
                patch.setattr(module, name, lambda sql, *a, real=real, **k: asked.append(sql) or real(sql, *a, **k))
            assert send().status_code == 200
        return asked

    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    chat = {"model": site.route.model, "messages": [user("Hi")]}
    usual = queries(lambda: site.client.post("/v1/chat/completions", json=chat))
    assert queries(lambda: site.post(store=False, input=[user("Hi"), thought, user("Hi")])) == usual
    assert len(queries(site.post)) > len(usual)


def test_a_backup_carries_them_and_a_lost_secret_takes_them_along(site, vendor, tmp_path):
    made, restored = site.post(input="Remember this.").json["id"], Gateway(tmp_path / "restored")
    restored.run("restore", site.gateway.run("backup"))
    site.client.application = create_app(restored.open(), timed_jobs=False)
    assert site.post(previous_response_id=made).status_code == 200
    assert b"Remember this." in vendor.last.body

    (restored.data_dir / "secret").write_text("another-secret-of-enough-length")
    restored.run("secret", "reset", "--yes")
    assert stored(replace(site.route, gateway=restored)) == (0, 0, 0)


@pytest.mark.heavy
def test_two_machines_share_an_accounts_items_and_no_others(start_gateway, vendor, tmp_path):
    settings = {"GATEWAY_DATABASE_URL": postgres.shared().url(tmp_path), "GATEWAY_SECRET_KEY": "one-secret-for-both"}
    here = start_gateway(**settings, GATEWAY_WORKERS=1).route(vendor, RESPONSES)
    there = replace(here, gateway=start_gateway(**settings, GATEWAY_WORKERS=1))
    made = [create(here, input="Hi").id]
    for route in (there, here, there):
        made.append(create(route, stream=True, input="More", previous_response_id=made[-1]).id)
    assert len(vendor.last.json["input"]) == 7
    for response_id in made:
        sdk(here).responses.delete(response_id)
        assert call(there, "GET", f"responses/{response_id}").status_code == 404
    assert stored(here) == (0, 0, 0)
    name, key = there.gateway.customer()
    assert_isolated(here, replace(there, user=name, key=key), vendor)
