"""Limits on how often something may be tried, shared by all workers."""

import time

from gateway.base import tasks
from gateway.store.connections import execute, rows
from gateway.store.writer import write

_COUNT = """INSERT INTO throttles (name, count, until) VALUES (?, 1, ?)
            ON CONFLICT (name) DO UPDATE SET count = throttles.count + 1 RETURNING count, until"""


def take(name: str, most: int, seconds: float) -> float:
    """Count one try in a window that opens with the first. Returns 0 if it is allowed, else the seconds to wait."""

    def job() -> float:
        now = time.time()
        execute("DELETE FROM throttles WHERE until <= ?", (now,))
        # A window that ends too far ahead was opened before the clock was set back.
        execute("DELETE FROM throttles WHERE name = ? AND until > ?", (name, now + seconds + tasks.CLOCK_SKEW))
        count, until = rows(_COUNT, (name, now + seconds))[0]
        return until - now if count > most else 0

    return write(job, durable=False)


def clear(name: str) -> None:
    write(lambda: execute("DELETE FROM throttles WHERE name = ?", (name,)), durable=False)
