"""Finding requests by whichever id a person has: the gateway's, the one in a reply's body, or the client's own."""

import re

from gateway import store
from gateway.protocol import wire

MAX_LENGTH = 200  # of an id that the log keeps
_MAX_FOUND = 100
# The ids that the gateway writes into a reply hold the request's, as chatcmpl-ID, msg_ID and resp_ID do.
_OURS = re.compile(r"[0-9a-f]{28}")
# A charge outlasts its entry in the log.
_EXISTS = """SELECT 1 FROM request_log WHERE id = ? {whose}
             UNION ALL SELECT 1 FROM credit_transactions WHERE reference = ? {whose}"""
_BY_COLUMN = "SELECT id FROM request_log WHERE {column} = ? {whose} ORDER BY id DESC LIMIT {most}"


def kept(text: object) -> str | None:
    """An id or a name that a client or a vendor chose, as the log keeps it."""
    return (wire.storable(text.strip()[:MAX_LENGTH]) or None) if isinstance(text, str) else None


def find(typed: str, user_id: int | None = None) -> list[str]:
    """The requests with this id, newest first. A client may give several the same one.

    The client's own id is tried last, so that nobody can hide another's request by copying its id.
    """
    text = kept(typed.strip().strip("\"',")) or ""
    # The sum keeps the planner from going through all of the account's requests by their index.
    whose, user = ("", ()) if user_id is None else ("AND user_id + 0 = ?", (user_id,))
    own = f"req_{found[0]}" if (found := _OURS.search(text.lower())) else text.lower()
    if store.rows(_EXISTS.format(whose=whose), (own, *user, f"request:{own}", *user)):
        return [own]
    for column in ("reply_id", "client_request_id"):
        if rows := store.rows(_BY_COLUMN.format(column=column, whose=whose, most=_MAX_FOUND), (text, *user)):
            return [request_id for (request_id,) in rows]
    return []
