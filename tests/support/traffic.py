"""Requests that go on in the background."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from .deployment import wait_until
from .script import CHAT


@contextlib.contextmanager
def steady(*routes, clients=4):
    """Calls without pause until the block ends. Gives the list of statuses, which keeps growing."""
    statuses, done = [], threading.Event()

    def call(route):
        while not done.is_set():
            statuses.append(route.post(CHAT).status_code)

    with ThreadPoolExecutor(clients * len(routes)) as pool:
        running = [pool.submit(call, route) for route in routes * clients]
        try:
            more(statuses)
            yield statuses
        finally:
            done.set()
        for client in running:
            client.result()


def more(statuses, count=10):
    """Waits for this many further successes."""
    goal = statuses.count(200) + count
    wait_until(lambda: statuses.count(200) >= goal, 60)
