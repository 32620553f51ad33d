"""The request log and each request's bill: a customer's own, and under /admin everyone's."""

from decimal import Decimal
from functools import partial
from typing import Any

from flask import Blueprint, Response, flash, g
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from werkzeug.exceptions import NotFound

from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.billing.ledger import COUNTS
from gateway.console import display, downloads, pages
from gateway.console.pages import action, argument, field
from gateway.services import credit
from gateway.store import site_zone
from gateway.usage import captures, reports, request_ids, rollups
from gateway.usage.report_rows import RequestWithBill
from models import ApiKey

routes = Blueprint("log", __name__)
_COLUMNS = ("created_at", "id", "user", "key_id", "model", "billed_model", "outcome", "status", *COUNTS, "cost")
_MORE_COLUMNS = ("estimated", "first_token_ms", "duration_ms", "error", "refunded_at")
_CLIENT_COLUMNS = ("client_address", "user_agent", "client_request_id")


@routes.get("/requests")
def index() -> ResponseReturnValue:
    if argument("id"):
        try:
            if len(request_ids.find(argument("id"), pages.scope())) <= 1:
                return pages.go(".show", request_id=_request(argument("id"))["id"])
        except InputError as error:
            pages.refuse(error)
    page = pages.by_id(lambda limit: reports.requests(limit=limit, before=argument("before"), **_filters()))
    table, keys = pages.routing_table(), [] if g.operating else reports.api_keys(user_id=g.user.id, limit=200)
    return pages.render(
        "log.html",
        page=page,
        pruned=not page.older and "problem" not in g and reports.has_pruned(pages.scope()),
        outcomes=reports.OUTCOMES,
        keys=[(key["id"], key["name"] or key["hint"]) for key in keys],
        providers=[upstream.name for upstream in table.upstreams.values()] if g.operating else [],
        models=list(table.mappings) if g.operating else [row["model"] for row in rollups.totals(["model"], g.user.id)],
    )


@routes.get("/requests.csv")
def export() -> Response:
    columns = (*_COLUMNS, *(("upstream_cost", "provider") if g.operating else ()), *_MORE_COLUMNS, *_CLIENT_COLUMNS)
    return downloads.csv_file("requests", columns, partial(reports.requests, **_filters()))


@routes.get("/requests/<request_id>")
def show(request_id: str) -> str:
    found = _request(request_id)
    key = ApiKey.get_or_none(ApiKey.id == found["key_id"])
    capture = captures.read(found["id"]) if g.operating and found["captured"] else []
    from_balance = str(Decimal(found["cost"]) - Decimal(found["allowance"]))
    return pages.render("request.html", found=found, key=key, capture=capture, from_balance=from_balance)


@action(routes, "/requests/<request_id>/refund", show)
def refund(request_id: str) -> None:
    if not g.operating:
        raise NotFound
    amount = credit.refund_request(pages.actor(), request_id, field("note"))
    flash(_("%(amount)s was refunded to the balance.", amount=display.dollars(amount)))


def _request(request_id: str) -> RequestWithBill:
    return reports.request(request_id, pages.scope(), for_customer=not g.operating)


def _filters() -> dict[str, Any]:
    since, until = parsing.period(argument("since"), argument("until"), site_zone.get())
    return {
        "user_id": pages.scope(),
        "key_id": pages.number_argument("key_id"),
        "request_id": argument("id"),
        "since": since,
        "until": until,
        "for_customer": not g.operating,
        **{name: argument(name) for name in ("model", "provider", "outcome")},
    }
