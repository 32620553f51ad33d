"""The gateway, with routes that make a worker's threads and greenlets contend. Each answers only if none is stuck."""

import logging
import threading
import time
from functools import partial

import gevent
import gevent.monkey

from app import app
from gateway.base import tasks

hold_thread = gevent.monkey.get_original("time", "sleep")


def together(work):
    """Forty rounds, each with four callers on threads and two on the loop."""
    for _ in range(40):
        callers = [partial(tasks.offload, work)] * 4 + [work] * 2
        gevent.joinall([gevent.spawn(caller) for caller in callers], raise_error=True)


@app.get("/contend/lock")
def lock():
    shared, done = threading.Lock(), []

    def work():
        with shared:
            done.append(hold_thread(0.0002))

    together(work)
    return {"done": len(done)}


@app.get("/contend/log")
def log():
    logger, done = logging.Logger("contention"), []
    logger.addHandler(handler := logging.Handler())
    handler.emit = lambda _: done.append(hold_thread(0.0002))
    together(lambda: logger.error("The database is away."))
    return {"done": len(done)}


@app.get("/contend/turns")
def turns():
    shared, done = tasks.Turns(), []

    def work():
        with shared:
            done.append(tasks.offload(lambda: hold_thread(0.0002)))

    together(work)
    return {"done": len(done)}


@app.get("/contend/once")
def once():
    runs = []
    result = tasks.once(lambda: runs.append(time.sleep(0.01)) or "made")
    callers = gevent.joinall([gevent.spawn(result) for _ in range(20)], raise_error=True)
    return {"runs": len(runs), "results": [caller.value for caller in callers]}
