"""Who asked for what, what served it, and how it ended. Never a prompt or an answer."""

import secrets
import time

from msgspec import Struct
from msgspec.structs import astuple

from gateway import store
from gateway.billing.ledger import COUNTS, Charge
from gateway.protocol.types import Usage


class Entry(Struct, frozen=True):
    """The fields are the log's columns."""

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


_COLUMNS = (*Entry.__struct_fields__, "cost", "estimated", *COUNTS)
_INSERT = f"""INSERT INTO request_log ({", ".join(_COLUMNS)})
              VALUES ({", ".join("?" * len(_COLUMNS))}) ON CONFLICT (id) DO NOTHING"""


def new_id() -> str:
    """Sorts by time, which keeps the indexes compact and lets the log be paged by id."""
    return id_at(time.time()) + secrets.token_hex(7)


def id_at(moment: float) -> str:
    return f"req_{int(moment * 1_000_000):014x}"


def record(entry: Entry, charge: Charge | None = None, *, replace: bool = False) -> None:
    """Call inside a write."""
    if replace:
        store.execute("DELETE FROM request_log WHERE id = ?", (entry.id,))
    usage = charge.usage if charge else Usage()
    billed = (charge.cost, charge.estimated) if charge else (0, False)
    store.execute(_INSERT, (*astuple(entry), *billed, *(getattr(usage, name) for name in COUNTS)))
