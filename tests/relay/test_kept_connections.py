"""Connections to an upstream that are kept between requests."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support import ABORT, CHAT, Turn, cost, wait_until
from tests.support.script import USAGE


def test_kept_connections_that_the_host_has_dropped_fail_no_request(start_gateway, vendor):
    route, release = start_gateway(GATEWAY_WORKERS=1).route(vendor, CHAT), threading.Event()
    vendor.reply(Turn(before=[ABORT]))
    assert (route.post(CHAT).status_code, len(vendor.requests)) == (503, 1)  # a new connection is not tried again

    vendor.always(Turn("Hi", before=[release]))
    with ThreadPoolExecutor() as threads:
        replies = threads.map(route.post, [CHAT] * 3)
        wait_until(lambda: len(vendor.requests) == 4)
        release.set()
    assert all(reply.ok for reply in replies)
    stale = {request.port for request in vendor.requests}
    vendor.always(lambda request: Turn("Hi", before=[ABORT] if request.port in stale else []))
    assert route.post(CHAT, {"messages": [{"role": "user", "content": "long " * 300_000}]}).ok
    assert (len(vendor.requests), vendor.last.body) == (6, vendor.requests[-2].body)
    assert route.balance() == 100 - 4 * cost(USAGE)
