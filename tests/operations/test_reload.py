import signal
import threading

import pytest
import requests

from tests.operations.programs import listens
from tests.operations.test_monitoring import total
from tests.support import CHAT, Turn, cost, events, wait_until
from tests.support.traffic import more, steady

pytestmark = pytest.mark.heavy
ONCE = {"Connection": "close"}  # an idle connection would keep its worker for ten seconds more


def text_of(stream):
    *chunks, last = events(stream)
    assert last.data == "[DONE]"
    choices = [choice for chunk in chunks if chunk.name is None for choice in chunk.data["choices"]]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def test_a_reload_during_200_open_streams_loses_none_and_charges_each_once(start_gateway, vendor):
    site, finish = start_gateway(), threading.Event()
    route, other = site.route(vendor, CHAT), site.route(vendor, CHAT)
    vendor.always(lambda request: Turn("Hel", finish, "lo") if request.stream else Turn("Hello"))
    streams = [route.post(CHAT, {"max_tokens": 100}, stream=True, headers=ONCE) for _ in range(200)]
    wait_until(lambda: len(site.workers()) == 2)
    old = site.workers()
    with steady(other, clients=2) as statuses:
        site.process.send_signal(signal.SIGHUP)
        wait_until(
            lambda: any((site.data_dir / f"metrics/histogram_{pid}.db").exists() for pid in site.workers() - old)
        )
        more(statuses)
        assert site.sql("SELECT COUNT(*) FROM holds WHERE model = ?", route.model) == [(200,)]
        finish.set()
        assert [text_of(stream) for stream in streams] == ["Hello"] * 200
        wait_until(lambda: not site.workers() & old)
    assert set(statuses) == {200}
    charges = site.sql("SELECT reference FROM credit_transactions WHERE model = ?", route.model)
    assert sorted(charges) == sorted((f"request:{stream.headers['X-Request-Id']}",) for stream in streams)
    assert (route.balance(), route.held()) == (100 - 200 * cost(Turn().usage), 0)
    metrics = requests.get(site.url + "/metrics", headers={"Authorization": f"Bearer {site.run('admin', 'token')}"})
    assert total(metrics.text, "gateway_requests_total", outcome="ok") == 200 + len(statuses)


def test_a_stop_lets_an_open_stream_finish_and_settle(start_gateway, vendor):
    site, finish = start_gateway(GATEWAY_WORKERS=1), threading.Event()
    route = site.route(vendor, CHAT)
    vendor.reply(Turn("Hel", finish, "lo"))
    with route.post(CHAT, stream=True, headers=ONCE) as stream:
        site.process.terminate()
        wait_until(lambda: not listens(int(site.url.rpartition(":")[2])))
        finish.set()
        assert text_of(stream) == "Hello"
    assert site.process.wait(60) == 0
    assert route.balance() == 100 - cost(Turn().usage)
