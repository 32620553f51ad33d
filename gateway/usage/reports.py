"""Reading accounts, the ledger and the request log. To page a list, pass the id of its last row."""

import json
import time
from typing import Any, cast

from peewee import JOIN, chunked, fn

from gateway import store
from gateway.accounts import addresses, key_spellings, keys
from gateway.accounts.group_access import UNGROUPED, Groups
from gateway.base import inputs
from gateway.base.errors import NotFoundError
from gateway.base.messages import as_message, term
from gateway.base.parsing import timestamp
from gateway.billing import limits, money
from gateway.billing.ledger import COUNTS, OPENING_NOTE
from gateway.billing.payments import codes
from gateway.protocol import wire
from gateway.usage import captures, model_filter, request_ids, request_log, stored_bills
from gateway.usage.report_rows import AccountRow, EntryRow, KeyRow, RequestRow, RequestWithBill
from models import ApiKey, CreditTransaction, Group, Hold, RequestLog, User

OUTCOMES = ("ok", "failed", "cancelled", "refused")
_OPERATORS_ONLY = ("upstream_cost", "provider", "upstream_format", "unpriced", "remedy")
_PUBLIC_IN_ATTEMPT = ("model", "ms", "status", "kind")
_NEAR_LIMIT = 0.9  # vendors stop a little short of a limit, and some leave reasoning out of their count

Row = dict[str, Any]  # as the database gives it


def accounts(
    user_id: int | None = None, *, search: str = "", after: int = 0, limit: int | None = None
) -> list[AccountRow]:
    """Accounts, oldest first. `search` finds part of a name."""
    held = Hold.select(fn.COALESCE(fn.SUM(Hold.amount), 0)).where(Hold.user == User.id)
    query = User.select(User, held.alias("held"), Group.name.alias("group_name"))
    query = query.join(Group, JOIN.LEFT_OUTER).where(User.id > after if user_id is None else User.id == user_id)
    if search.strip():
        query = query.where(User.folded.contains(inputs.fold(search)))
    groups = Groups()
    return [
        {
            "id": row["id"],
            "name": row["name"],
            "balance": money.show(row["balance"]),
            "held": money.show(int(row["held"])),
            "unlimited": row["unlimited"],
            "enabled": row["enabled"],
            "is_admin": row["is_admin"],
            "group": row["group_name"],
            "multiplier": money.show_factor(
                (groups.of_key(row["id"], row["group"], row["plans_until"], None) or UNGROUPED)[0].multiplier
            ),
            **limits.show(row),
            "created_at": timestamp(row["created_at"]),
        }
        for row in store.dicts(query.order_by(User.id).limit(limit))
    ]


def api_keys(
    *, user_id: int | None = None, key_id: int | None = None, search: str = "", after: int = 0, limit: int | None = None
) -> list[KeyRow]:
    """Keys, oldest first. `search` finds a whole key, or part of its hint, its label or its user's name."""
    groups, query = Groups(), _named(ApiKey).select_extend(User.group.alias("user_group"), User.plans_until)
    query = query.where(ApiKey.id > after, *_equal((ApiKey.user, user_id), (ApiKey.id, key_id)))
    if text := _text(search):
        by_name = ApiKey.name.contains(text) | User.folded.contains(inputs.fold(text))
        digests = list(map(keys.digest, key_spellings.spellings(text)))
        query = query.where(by_name | ApiKey.hint.contains(text) | ApiKey.digest.in_(digests))
    return [
        {
            "id": row["id"],
            "user": row["user_name"],
            "user_id": row["user"],
            "name": row["name"],
            "hint": row["hint"],
            "state": _key_state(row, groups),
            "group": groups.name_of(row["group"]),
            "addresses": addresses.from_stored(row["addresses"]),
            "capture_until": timestamp(row["capture_until"]) if (row["capture_until"] or 0) > time.time() else None,
            **limits.show(row),
            "created_at": timestamp(row["created_at"]),
        }
        for row in store.dicts(query.order_by(ApiKey.id).limit(limit))
    ]


def entries(
    user_id: int | None, limit: int = 50, *, before: int | None = None, charges: bool = True, for_customer: bool = False
) -> list[EntryRow]:
    """An account's ledger or everyone's, newest first. Without `charges`, only payments and the operator's entries."""
    ledger = CreditTransaction
    page = ledger.select(ledger.id).order_by(ledger.id.desc()).limit(limit)
    if user_id is not None:
        page = page.where(ledger.user == user_id)
    if before is not None:
        page = page.where(ledger.id < before)
    if not charges:
        page = page.where(ledger.kind != "usage")
    found = store.dicts(_named(ledger).where(ledger.id.in_(page)).order_by(ledger.id.desc()))
    return [_entry(row, for_customer) for row in found]


def requests(
    user_id: int | None = None,
    limit: int = 50,
    *,
    before: str | None = None,
    request_id: str | None = None,
    key_id: int | None = None,
    model: str | None = None,
    provider: str | None = None,
    outcome: str | None = None,
    since: float | None = None,
    until: float | None = None,
    for_customer: bool = False,
) -> list[RequestRow]:
    """The request log, newest first. `model` may be an alias or part of a name. A blank filter is no filter."""
    log = RequestLog
    if key_id is not None and user_id is None:  # only the index by user holds keys
        user_id = ApiKey.select(ApiKey.user).where(ApiKey.id == key_id).scalar() or 0
    tests = _equal(
        (log.user, user_id),
        (log.key_id, key_id),
        (log.provider, None if for_customer else _text(provider)),
        (log.outcome, _text(outcome) and inputs.choice(outcome or "", OUTCOMES, term("outcome"))),
    )
    if model := _text(model):
        tests.append(log.billed_model.in_(model_filter.billed_names(model)))
    if request_id := _text(request_id):
        tests.append(log.id.in_(request_ids.find(request_id, user_id)))
    ends = [end for end in (_text(before), None if until is None else request_log.id_at(until)) if end]
    tests += [log.id < min(ends)] if ends else []
    page = log.select(log.id).where(log.id >= request_log.id_at(since or 0), *tests).order_by(log.id.desc())
    found = store.dicts(_named(log).where(log.id.in_(page.limit(limit))).order_by(log.id.desc()))
    return _requests(found, for_customer)


def request(request_id: str, user_id: int | None = None, *, for_customer: bool = False) -> RequestWithBill:
    """One request with its bill, by any of its ids. Once the log is pruned, it is what the ledger knows."""
    request_id, ledger = next(iter(request_ids.find(request_id, user_id)), ""), CreditTransaction
    logged = store.dicts(_named(RequestLog).where(RequestLog.id == request_id, *_equal((RequestLog.user, user_id))))
    query = _named(ledger).where(ledger.reference == f"request:{request_id}", *_equal((ledger.user, user_id)))
    charges = store.dicts(query)
    if not logged and not charges:
        raise NotFoundError("No request has that id.", code="request_not_found")
    row = logged[0] if logged else _from_charge(request_id, charges[0])
    bill = stored_bills.of_entry(charges[0] if charges else None)
    return {**_requests([row], for_customer)[0], "pruned": not logged, "captured": captures.exists(request_id), **bill}


def has_pruned(user_id: int | None) -> bool:
    """Whether requests have left the log. The oldest go first, so the first charge tells."""
    ledger = CreditTransaction
    first = ledger.select(ledger.reference).where(ledger.kind == "usage", *_equal((ledger.user, user_id)))
    reference = first.order_by(ledger.id).limit(1).scalar()
    return bool(reference) and not RequestLog.select().where(RequestLog.id == reference.partition(":")[2]).exists()


def _equal(*pairs: tuple[Any, Any]) -> list[Any]:
    return [column == value for column, value in pairs if value is not None]


def _text(typed: str | None) -> str | None:
    return wire.storable((typed or "").strip()) or None


def _key_state(row: Row, groups: Groups) -> str:
    if not row["enabled"]:
        return "revoked" if row["revoked"] else "disabled"
    if row["expires_at"] is not None and row["expires_at"] <= time.time():
        return "expired"
    is_allowed = groups.of_key(row["user"], row["user_group"], row["plans_until"], row["group"])
    return "enabled" if is_allowed else "group_not_allowed"


def _named(table: type[ApiKey | CreditTransaction | RequestLog]) -> Any:
    """A query for a table's rows, each with its user's name."""
    return table.select(table, User.name.alias("user_name")).join(User)


def _from_charge(request_id: str, charge: Row) -> Row:
    row = {name: charge.get(name) for name in ("user_name", *RequestLog._meta.sorted_field_names)}
    billed = {"id": request_id, "billed_model": charge["model"], "cost": charge["allowance"] - charge["amount"]}
    return row | billed | {"dropped": "[]", "attempts": "[]"}


def _entry(row: Row, for_customer: bool) -> EntryRow:
    row["user"] = row.pop("user_name")
    shown = row | {
        "amount": money.show(row["amount"]),
        "upstream_cost": money.show(row["upstream_cost"]),
        "created_at": timestamp(row["created_at"]),
        "note": _note(row),
        **stored_bills.of_entry(row),
        "request_id": row["reference"].partition(":")[2] if row["kind"] in ("usage", "refund") else None,
    }
    del shown["lines"]
    return cast(EntryRow, _public(shown) if for_customer else shown)


def _note(entry: Row) -> str | None:
    """An entry's note, as a Message where the gateway wrote it."""
    if entry["kind"] == "code":
        return codes.note_as_message(entry["note"])
    return OPENING_NOTE if entry["note"] == OPENING_NOTE else entry["note"]


def _requests(rows: list[Row], for_customer: bool) -> list[RequestRow]:
    ledger = CreditTransaction
    refunds: dict[str, str | None] = {}
    for some in chunked((f"refund:{row['id']}" for row in rows), 500):
        query = ledger.select(ledger.reference, ledger.created_at).where(ledger.reference.in_(some))
        refunds |= {entry["reference"]: timestamp(entry["created_at"]) for entry in store.dicts(query)}
    return [_request(row | {"refunded_at": refunds.get(f"refund:{row['id']}")}, for_customer) for row in rows]


def _request(row: Row, for_customer: bool) -> RequestRow:
    row["user"] = row.pop("user_name")
    error_message = json.loads(row.pop("error_message", None) or "null")
    unpriced, limit = json.loads(row["unpriced"] or "{}"), row["output_limit"]
    shown: Row = row | {
        "may_be_cut": limit is not None and row["output"] >= _NEAR_LIMIT * limit,
        "unpriced": unpriced.get("units", []),
        "remedy": unpriced.get("remedy"),
        "error": as_message(row["error"], error_message),
        "created_at": timestamp(row["created_at"]),
        "cost": money.show(row["cost"]),
        "upstream_cost": money.show(row["upstream_cost"]),
        "context_used": sum(row[name] for name in COUNTS if name != "searches"),
        "dropped": json.loads(row["dropped"]),
        "attempts": [_attempt(stored) for stored in json.loads(row["attempts"])],
    }
    if not for_customer:
        return cast(RequestRow, shown)
    attempts = [{name: tried.get(name) for name in _PUBLIC_IN_ATTEMPT} for tried in shown["attempts"]]
    return cast(RequestRow, _public(shown) | {"attempts": attempts})


def _attempt(stored: Row) -> Row:
    if error_message := stored.pop("error_message", None):
        stored["error"] = as_message(stored.get("error"), error_message)
    return stored


def _public(row: Row) -> Row:
    return {name: value for name, value in row.items() if name not in _OPERATORS_ONLY}
