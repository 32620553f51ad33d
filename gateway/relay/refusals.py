"""Recording refused requests, with a bound on the writes that a flood of them can cause.

A key's first refusals in each minute are logged like any request. The rest are only counted, and reach the totals in
one write every few seconds.
"""

from collections import Counter

from gateway import store
from gateway.base.quota import MinuteQuota
from gateway.store import local
from gateway.usage import monitoring, rollups
from gateway.usage.request_log import Entry

LOGGED = 30  # a minute, for each key in each worker
SAVE_SECONDS = 5
_QUARTER = 900  # in every time zone, a day begins on a quarter of an hour


class _Logged(MinuteQuota):
    """The refusals of each key that this worker has seen lately."""


class _Unsaved(Counter[tuple[int, int, int]]):
    """Refusals that are not in the totals yet, by account, key and quarter of an hour."""


def count_if_flood(entry: Entry) -> bool:
    """Count a refusal in memory if its key has had many lately. False means that it is still to be logged."""
    if local.instance(_Logged).take(entry.key_id, LOGGED):
        return False
    local.instance(_Unsaved)[entry.user_id, entry.key_id, int(entry.created_at) // _QUARTER] += 1
    monitoring.count_request(entry, None)
    return True


def save_counts() -> None:
    """For a worker's timer."""
    unsaved = local.instance(_Unsaved)
    counts = Counter(unsaved)

    def job() -> None:
        for (user_id, key_id, quarter), count in counts.items():
            if store.rows("SELECT 1 FROM users WHERE id = ?", (user_id,)):
                sums = [count if name in ("requests", "refused") else 0 for name in rollups.SUMS]
                rollups.add(user_id, key_id, "", quarter * _QUARTER, sums)

    if counts:
        store.write(job, durable=False)
        unsaved -= counts
