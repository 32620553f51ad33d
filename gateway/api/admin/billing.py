"""Credit, the ledger, usage and the request log."""

from flask import Blueprint, Response

from gateway.api import arguments, replies
from gateway.api.admin import common
from gateway.api.arguments import figure, text
from gateway.base import parsing
from gateway.base.messages import term
from gateway.billing import ledger, money
from gateway.services import credit, log_retention
from gateway.services.actors import ADMIN_API
from gateway.usage import reports, rollups

routes = Blueprint("billing", __name__)
_FILTERS = {"user": text, "key_id": common.row_id, "model": text, "since": text, "until": text}


@routes.post("/credit")
def add_credit() -> Response:
    return _adjust(1)


@routes.post("/debit")
def remove_credit() -> Response:
    return _adjust(-1)


@routes.get("/ledger")
def list_entries() -> Response:
    given = arguments.query({"user": text, "before": arguments.whole(2**63 - 1), "limit": common.page_size})
    return common.paged(reports.entries, **common.with_user_id(given))


@routes.get("/ledger/verify")
def verify() -> Response:
    return common.shown(lambda: {"ok": not (wrong := ledger.verify()), "mismatches": wrong})


@routes.get("/usage")
def usage() -> Response:
    asked = arguments.query({"by": arguments.names, **_FILTERS, "provider": text, "upstream_key": common.row_id})
    given = common.with_user_id(arguments.with_period(asked))
    return common.listed(lambda: rollups.totals(**given))


@routes.get("/requests")
def list_requests() -> Response:
    more = dict.fromkeys(("provider", "outcome", "request_id", "before"), text)
    given = arguments.query({**_FILTERS, **more, "limit": common.page_size})
    return common.paged(reports.requests, **common.with_user_id(arguments.with_period(given)))


@routes.post("/requests/prune")
def prune_requests() -> Response:
    given = arguments.body(
        {"days": arguments.parsed(lambda days: parsing.number(days, term("number of days")))}, "days"
    )
    return replies.json({"removed": log_retention.prune(ADMIN_API, given["days"])})


@routes.get("/requests/<request_id>")
def show_request(request_id: str) -> Response:
    return common.shown(lambda: reports.request(request_id))


@routes.post("/requests/<request_id>/refund")
def refund_request(request_id: str) -> Response:
    credit.refund_request(ADMIN_API, request_id, **arguments.body({"note": text}))
    return show_request(request_id)


def _adjust(sign: int) -> Response:
    given = arguments.body(
        {"user": text, "amount": arguments.dollars, "note": text, "reference": figure}, "user", "amount"
    )
    result = credit.adjust(ADMIN_API, given.pop("user"), sign * given.pop("amount"), **given)
    reply = {"user": result.user.name, "posted": result.posted, "balance": money.show(result.user.balance)}
    return replies.json(reply, 201 if result.posted else 200)
