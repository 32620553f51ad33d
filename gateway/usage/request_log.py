"""The request log: who asked for what, what served it, and how it ended. Never a prompt or an answer."""

import json
import secrets
import time
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from gateway import store
from gateway.base import parsing
from gateway.billing.ledger import COUNTS, Charge, counts_of
from gateway.protocol.types import Usage
from gateway.usage import rollups


class Entry(Struct, frozen=True):
    """One request in the log. The fields are the table's columns."""

    id: str
    created_at: float
    user_id: int
    key_id: int
    model: str
    outcome: str
    status: int | None = None
    error: str | None = None
    served_model: str | None = None
    provider: str | None = None
    route: str | None = None
    client_format: str | None = None
    upstream_format: str | None = None
    stream: bool = False
    context_window: int | None = None
    first_token_ms: int | None = None
    duration_ms: int | None = None
    dropped: str = "[]"
    attempts: str = "[]"
    billed_model: str = ""
    error_message: str | None = None  # JSON: the code and parameters of `error`
    output_limit: int | None = None
    unpriced: str | None = None  # JSON: the `units` denied, the `subject` that lacks their price, and the `remedy`
    client_address: str | None = None
    user_agent: str | None = None
    client_request_id: str | None = None
    reply_id: str | None = None  # the upstream's, where the client was given that


_COLUMNS = (*Entry.__struct_fields__, "estimated", "cost", "upstream_cost", *COUNTS)
_PRUNE_BATCH = 500
_INSERT = f"""INSERT INTO request_log ({", ".join(_COLUMNS)})
              VALUES ({", ".join("?" * len(_COLUMNS))}) ON CONFLICT (id) DO NOTHING"""


def new_id() -> str:
    """A new request's id. Ids sort by time, which keeps the indexes compact and lets the log be paged by id."""
    return id_at(time.time()) + secrets.token_hex(7)


def id_at(moment: float) -> str:
    return f"req_{int(moment * 1_000_000):014x}"


def record(entry: Entry, charge: Charge | None = None, *, replace: bool = False) -> None:
    """Log a request and add it to the totals, once. Call inside a write. `replace` corrects an uncharged entry."""
    if replace:
        columns = ", ".join(Entry.__struct_fields__)
        for old in store.rows(f"DELETE FROM request_log WHERE id = ? RETURNING {columns}", (entry.id,)):
            _add_up(Entry(*old), None, _billed(None), -1)
    billed = _billed(charge)
    if store.execute(_INSERT, (*astuple(entry), bool(charge and charge.estimated), *billed)):
        _add_up(entry, charge, billed, 1)


def prune(days: float) -> int:
    """Delete requests older than this, and return how many. Their charges and totals stay."""
    cutoff, total = id_at(max(0, time.time() - days * parsing.DAY)), 0
    oldest = "SELECT id FROM request_log WHERE id < ? ORDER BY id LIMIT ?"
    while store.rows(oldest, (cutoff, 1)):
        began = time.monotonic()
        total += store.write(
            lambda: store.execute(f"DELETE FROM request_log WHERE id IN ({oldest})", (cutoff, _PRUNE_BATCH))
        )
        time.sleep(time.monotonic() - began)  # leaves the write lock to settlements for half of the time
    return total


def tallies(outcome: str, first_token_ms: int | None) -> tuple[int, ...]:
    """What one request adds to the totals beside its bill."""
    return 1, outcome == "failed", outcome == "refused", first_token_ms is not None, first_token_ms or 0


def last_key(attempts: list[dict[str, Any]]) -> int:
    """The upstream key that a request ended at."""
    return attempts[-1].get("key", 0) if attempts else 0


def _billed(charge: Charge | None) -> tuple[int, ...]:
    usage = charge.usage if charge else Usage()
    costs = (charge.cost, charge.upstream_cost) if charge else (0, 0)
    return (*costs, *counts_of(usage))


def _add_up(entry: Entry, charge: Charge | None, billed: tuple[int, ...], sign: int) -> None:
    sums = [sign * value for value in (*tallies(entry.outcome, entry.first_token_ms), *billed)]
    own_use, plan_use = (charge.own_use, charge.allowance) if charge else (False, 0)
    rollups.add(
        entry.user_id, entry.key_id, entry.billed_model, entry.created_at, sums, own_use=own_use, plan_use=plan_use
    )
    if entry.provider:
        served = (entry.provider, last_key(json.loads(entry.attempts)), entry.billed_model, entry.served_model or "")
        cost_is_known = bool(charge and charge.cost_is_known)
        rollups.add_upstream(
            served, entry.created_at, sums, own_use=own_use, cost_is_known=cost_is_known, plan_use=plan_use
        )
