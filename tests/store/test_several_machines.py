"""Gateways with a data folder each, on one PostgreSQL."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import pytest
import requests

from gateway import store
from gateway.store import connections, copies, options
from tests.operations.programs import free_ports
from tests.support import CHAT, Gateway, Turn, Usage, cost, events, free_port, postgres, wait_until
from tests.support.traffic import more, steady

pytestmark = pytest.mark.heavy
SECRET = "one-secret-for-every-machine"


@pytest.fixture
def server():
    running = postgres.Postgres(free_ports(1))
    yield running
    running.close()


@pytest.fixture
def pair(server, start_gateway):
    return [start_gateway(GATEWAY_DATABASE_URL=server.url("pair"), GATEWAY_SECRET_KEY=SECRET) for _ in range(2)]


def test_two_gateways_cannot_overdraw_an_account(pair, vendor):
    usage, finish = Usage(0, 1000), threading.Event()
    route = pair[0].route(vendor, CHAT, credit=str(Decimal("10.2") * cost(usage)))
    vendor.always(lambda request: Turn("Hi", usage=usage, before=[finish]))
    routes = [route, replace(route, gateway=pair[1])] * 30
    with ThreadPoolExecutor(len(routes)) as pool:
        calls = [pool.submit(one.post, CHAT, {"max_tokens": 1000}) for one in routes]
        wait_until(lambda: sum(call.done() for call in calls) + len(vendor.requests) == len(calls))
        finish.set()
    statuses = [call.result().status_code for call in calls]
    assert (statuses.count(200), statuses.count(429)) == (10, 50)
    assert (route.balance(), route.held()) == (Decimal("0.2") * cost(usage), 0)


def test_two_gateways_carry_on_after_the_database_restarts(server, pair, vendor):
    route, finish = pair[0].route(vendor, CHAT), threading.Event()
    routes = [route, replace(route, gateway=pair[1])]
    vendor.always(lambda request: Turn("Hel", finish, "lo") if request.stream else Turn("Hello"))
    streams = [one.post(CHAT, stream=True) for one in routes]
    with steady(*routes, clients=2) as statuses:
        server.stop()
        for one in routes:
            assert one.post(CHAT).status_code == 503
            assert requests.get(one.gateway.url + "/readyz").status_code == 503
            assert requests.get(one.gateway.url + "/healthz").ok
        finish.set()
        server.start()
        assert [list(events(stream))[-1].data for stream in streams] == ["[DONE]"] * 2
        more(statuses, 30)
    assert set(statuses) <= {200, 503}
    charged = "SELECT COUNT(*) FROM credit_transactions WHERE kind = 'usage'"
    wait_until(lambda: pair[0].sql("SELECT COUNT(*) FROM request_log WHERE stream AND cost > 0") == [(2,)])
    wait_until(lambda: pair[0].sql(charged) == [(statuses.count(200) + 2,)])
    pair[1].run("ledger", "verify")

    server.stop()  # and with no request in between, nobody notices
    server.start()
    assert [one.post(CHAT).status_code for one in routes * 6] == [200] * 12


def test_a_second_machine_without_the_secret_is_stopped_at_its_start(tmp_path):
    url = postgres.shared().url(tmp_path)
    first, second = (Gateway(tmp_path / name, GATEWAY_DATABASE_URL=url) for name in "ab")
    first.run("deploy", "check")
    assert "copy the `secret` file from the first machine" in second.refusal("deploy", "check")
    (second.data_dir / "secret").write_bytes((first.data_dir / "secret").read_bytes())
    second.run("deploy", "check")


def test_a_sqlite_installation_moves_with_every_row_and_can_come_back(start_gateway, vendor, tmp_path):
    site, url = start_gateway(GATEWAY_DATABASE_URL=""), postgres.shared().url(tmp_path)
    route = site.route(vendor, CHAT, name="模型 \\N")
    assert route.post(CHAT).ok
    assert "running" in site.refusal("database", "move", url)
    site.process.terminate()
    site.process.wait()

    def contents(gateway):
        gateway.open()
        tables = set(copies.tables(connections.current())) - {"versions", "audit_events"}
        return {table: sorted(store.rows(f"SELECT * FROM {table}")) for table in tables}

    before = contents(site)
    assert "2 accounts, 2 ledger entries" in site.run("database", "move", "-", input=f" {url}\r\n")
    site.settings["GATEWAY_DATABASE_URL"] = url.replace("postgresql", "Postgres")
    assert contents(site) == before
    actions = [action for (action,) in store.rows("SELECT action FROM audit_events ORDER BY id")]
    assert actions == ["provider add", "model add", "user add", "key add", "database move"]
    assert "--force" in site.refusal("database", "move")
    site.start()
    assert route.post(CHAT).ok
    assert route.balance() == 100 - 2 * cost(Turn().usage)
    back = Gateway(tmp_path / "back", GATEWAY_DATABASE_URL="")
    back.run("restore", site.run("backup"))
    assert contents(back) == contents(site)


def test_a_job_that_swallows_a_failed_statement_does_not_pass_for_committed(tmp_path):
    Gateway(tmp_path, GATEWAY_DATABASE_URL=postgres.shared().url(tmp_path)).open()

    def careless():
        options.put("paid", True)
        with pytest.raises(store.DB_ERRORS):
            store.rows("SELECT missing FROM users")

    with pytest.raises(store.DB_ERRORS):
        store.write(careless)
    assert options.get("paid") is None


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{port}/db", "Connection refused"),
        ("postgresql://me:hunter2%zz@127.0.0.1:{port}/db", "Percent-encode"),
        ("postgresql://me:x@hunter2@127.0.0.1:{port}/db", "Percent-encode"),
        ("mysql://me:hunter2@127.0.0.1:{port}/db", "must be postgresql://"),
    ],
)
def test_a_url_that_does_not_work_is_explained_without_its_password(tmp_path, url, said):
    refused = Gateway(tmp_path, GATEWAY_DATABASE_URL=url.format(port=free_port())).refusal("user", "list")
    assert said in refused and "hunter2" not in refused
