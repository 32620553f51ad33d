"""A gevent worker also has real threads, for writes, pages and heavy work. None of them may get stuck."""

import pytest
import requests

from tests.support import Gateway


@pytest.fixture(scope="module")
def contending(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("threads"), GATEWAY_WORKERS=1).start("tests.operations.contention:app")
    yield lambda what: requests.get(f"{gateway.url}/contend/{what}", timeout=30).json()
    gateway.kill()


@pytest.mark.parametrize("what", ["lock", "log", "turns"])
def test_every_thread_and_greenlet_that_waits_gets_its_turn(contending, what):
    assert contending(what) == {"done": 240}


def test_work_that_twenty_requests_want_at_once_is_done_once(contending):
    assert contending("once") == {"runs": 1, "results": ["made"] * 20}
