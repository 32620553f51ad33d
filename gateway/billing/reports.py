"""Reading the ledger and the request log."""

import json
from datetime import UTC, date, datetime, timedelta
from typing import Any

from peewee import fn

from gateway import store
from gateway.billing import money
from gateway.billing.ledger import COUNTS
from gateway.inputs import InputError, NotFoundError
from models import ApiKey, CreditTransaction, Hold, RequestLog, User

DAY = 86_400
END_OF_TIME = 1e12
_GROUPS = {
    "user": "users.name",
    "key": "key_id",
    "model": "model",
    "day": f"CAST(entries.created_at AS BIGINT) / {DAY}",
}
GROUPS = tuple(_GROUPS)


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def day_start(text: str) -> float:
    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        raise InputError("A date must be written as YYYY-MM-DD.") from None
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()


def accounts(user_id: int | None = None) -> list[dict[str, Any]]:
    held = Hold.select(fn.COALESCE(fn.SUM(Hold.amount), 0)).where(Hold.user == User.id)
    query = User.select(User, held.alias("held")).order_by(User.id)
    return [
        {
            "name": row["name"],
            "balance": money.show(row["balance"]),
            "held": money.show(int(row["held"])),
            "unlimited": row["unlimited"],
            "enabled": row["enabled"],
            "created_at": timestamp(row["created_at"]),
        }
        for row in store.dicts(query if user_id is None else query.where(User.id == user_id))
    ]


def api_keys(*, user_id: int | None = None, key_id: int | None = None) -> list[dict[str, Any]]:
    query = ApiKey.select(ApiKey, User).join(User).order_by(ApiKey.id)
    query = query if user_id is None else query.where(ApiKey.user == user_id)
    return [
        {
            "id": key.id,
            "user": key.user.name,
            "name": key.name,
            "hint": key.hint,
            "state": "revoked" if key.revoked else "enabled" if key.enabled else "disabled",
            "created_at": timestamp(key.created_at),
        }
        for key in (query if key_id is None else query.where(ApiKey.id == key_id))
    ]


def usage(
    by: tuple[str, ...], user_id: int | None = None, since: float = 0, until: float = END_OF_TIME
) -> list[dict[str, Any]]:
    """Totals from the ledger, which is never pruned. Days are UTC."""
    groups = ", ".join(_GROUPS[name] for name in by)
    found = store.rows(
        f"""SELECT {groups}, COUNT(*), {", ".join(f"SUM({name})" for name in COUNTS)}, -SUM(amount)
            FROM credit_transactions AS entries JOIN users ON users.id = user_id
            WHERE kind = 'usage' AND entries.created_at >= ? AND entries.created_at < ?
            {"" if user_id is None else "AND user_id = ?"} GROUP BY {groups} ORDER BY {groups}""",
        (since, until) if user_id is None else (since, until, user_id),
    )
    totals = []
    for row in found:
        total = dict(zip((*by, "requests", *COUNTS), (*row[: len(by)], *map(int, row[len(by) : -1])), strict=True))
        if "day" in total:
            total["day"] = (date(1970, 1, 1) + timedelta(days=total["day"])).isoformat()
        totals.append(total | {"cost": money.show(int(row[-1]))})
    return totals


def entries(user_id: int, limit: int) -> list[dict[str, Any]]:
    query = CreditTransaction.select().where(CreditTransaction.user == user_id)
    newest = query.order_by(CreditTransaction.created_at.desc(), CreditTransaction.id.desc()).limit(limit)
    return [_entry(row) for row in store.dicts(newest)]


def requests(user_id: int | None, limit: int) -> list[dict[str, Any]]:
    query = _logged() if user_id is None else _logged().where(RequestLog.user == user_id)
    return [_request(row) for row in query.order_by(RequestLog.id.desc()).limit(limit).dicts()]


def request(request_id: str) -> dict[str, Any]:
    row = _logged().where(RequestLog.id == request_id.strip()).dicts().first()
    if row is None:
        raise NotFoundError("No request has that id.")
    charge = CreditTransaction.get_or_none(CreditTransaction.reference == f"request:{row['id']}")
    return _request(row) | {"prices": json.loads(charge.prices) if charge and charge.prices else None}


def _logged() -> Any:
    return RequestLog.select(RequestLog, User.name.alias("user_name")).join(User)


def _entry(row: dict[str, Any]) -> dict[str, Any]:
    del row["user"]
    shown = {"amount": money.show(row["amount"]), "created_at": timestamp(row["created_at"])}
    return row | shown | {"prices": json.loads(row["prices"]) if row["prices"] else None}


def _request(row: dict[str, Any]) -> dict[str, Any]:
    row["user"] = row.pop("user_name")
    return row | {
        "created_at": timestamp(row["created_at"]),
        "cost": money.show(row["cost"]),
        "context_used": sum(row[name] for name in COUNTS if name != "searches"),
        "dropped": json.loads(row["dropped"]),
        "attempts": json.loads(row["attempts"]),
    }
