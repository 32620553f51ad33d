"""Credit, the ledger, usage and the request log."""

from flask import Blueprint, Response

from gateway import store
from gateway.accounts import users
from gateway.api import arguments, replies
from gateway.api.admin import common
from gateway.api.arguments import figure, text
from gateway.billing import holds, ledger, money
from gateway.protocol.wire import Json
from gateway.usage import reports, rollups

routes = Blueprint("books", __name__)
_FILTERS = {"user": text, "key_id": common.row_id, "model": text, "since": text, "until": text}


@routes.post("/credit")
def add_credit() -> Response:
    return _adjust("credit add", 1)


@routes.post("/debit")
def remove_credit() -> Response:
    return _adjust("credit remove", -1)


@routes.get("/ledger")
def list_entries() -> Response:
    given = arguments.query({"user": text, "before": arguments.whole(2**63 - 1), "limit": common.page_size})
    return common.paged(reports.entries, **_with_user_id(given))


@routes.get("/ledger/verify")
def verify() -> Response:
    return common.shown(lambda: {"ok": not (wrong := ledger.verify()), "mismatches": wrong})


@routes.get("/usage")
def usage() -> Response:
    given = _with_user_id(arguments.with_period(arguments.query({"by": arguments.names, **_FILTERS})))
    return common.listed(lambda: rollups.totals(**given))


@routes.get("/requests")
def list_requests() -> Response:
    given = arguments.query({**_FILTERS, "provider": text, "outcome": text, "before": text, "limit": common.page_size})
    return common.paged(reports.requests, **_with_user_id(arguments.with_period(given)))


@routes.get("/requests/<request_id>")
def show_request(request_id: str) -> Response:
    return common.shown(lambda: reports.request(request_id))


def _with_user_id(given: Json) -> Json:
    name = given.pop("user", None)
    return given | {"user_id": users.find(name).id if name else None}


def _adjust(action: str, sign: int) -> Response:
    readers = {"user": text, "amount": figure, "note": text, "reference": figure}
    given = arguments.body(readers, "user", "amount")
    name, amount = given.pop("user"), sign * money.parse(given["amount"])

    def job() -> Json:
        user = users.find(name)
        if posted := ledger.adjust(user.id, amount, given.get("note"), given.get("reference")):
            common.done(action, user.name, given)
        return {"user": user.name, "posted": posted, "balance": money.show(holds.funds(user.id)[0])}

    result = store.write(job)
    return replies.json(result, 201 if result["posted"] else 200)
