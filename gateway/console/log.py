"""The request log and each request's bill: a customer's own, and under /admin everyone's."""

import csv
import io
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from flask import Blueprint, Response, g
from flask.typing import ResponseReturnValue

from gateway.base import parsing, tasks
from gateway.base.errors import InputError
from gateway.billing.ledger import COUNTS
from gateway.console import pages
from gateway.console.pages import argument
from gateway.store import site_zone
from gateway.usage import reports, rollups
from gateway.usage.report_rows import RequestWithBill
from models import ApiKey

routes = Blueprint("log", __name__)
_BATCH = 500
_COLUMNS = ("created_at", "id", "user", "key_id", "model", "billed_model", "outcome", "status", *COUNTS, "cost")
_MORE_COLUMNS = ("estimated", "first_token_ms", "duration_ms", "error")


@routes.get("/requests")
def index() -> ResponseReturnValue:
    if argument("id"):
        try:
            return pages.go(".show", request_id=_request(argument("id"))["id"])
        except InputError as error:
            pages.refuse(error)
    page = pages.by_id(lambda limit: reports.requests(limit=limit, before=argument("before"), **_filters()))
    table, keys = pages.routing_table(), [] if g.operating else reports.api_keys(user_id=g.user.id, limit=200)
    return pages.render(
        "log.html",
        page=page,
        outcomes=reports.OUTCOMES,
        keys=[(key["id"], key["name"] or key["hint"]) for key in keys],
        providers=[upstream.name for upstream in table.upstreams.values()] if g.operating else [],
        models=list(table.mappings) if g.operating else [row["model"] for row in rollups.totals(["model"], g.user.id)],
    )


@routes.get("/requests.csv")
def export() -> Response:
    columns = (*_COLUMNS, *(("upstream_cost", "provider") if g.operating else ()), *_MORE_COLUMNS)
    filters = _filters()
    reports.requests(limit=1, **filters)  # a bad filter is refused before the download begins
    headers = {"Content-Disposition": "attachment; filename=requests.csv"}
    return Response(_exported(columns, filters), mimetype="text/csv", headers=headers)


@routes.get("/requests/<request_id>")
def show(request_id: str) -> str:
    found = _request(request_id)
    return pages.render("request.html", found=found, key=ApiKey.get_or_none(ApiKey.id == found["key_id"]))


def _request(request_id: str) -> RequestWithBill:
    return reports.request(request_id, pages.scope(), for_customer=not g.operating)


def _filters() -> dict[str, Any]:
    since, until = parsing.period(argument("since"), argument("until"), site_zone.get())
    return {
        "user_id": pages.scope(),
        "key_id": pages.number_argument("key_id"),
        "since": since,
        "until": until,
        "for_customer": not g.operating,
        **{name: argument(name) for name in ("model", "provider", "outcome")},
    }


def _exported(columns: tuple[str, ...], filters: dict[str, Any]) -> Iterator[str]:
    """The CSV, in batches, so that an export of any size holds little memory and no long read."""

    def batch(before: str | None) -> tuple[str, str | None]:
        rows = reports.requests(limit=_BATCH, before=before, **filters)
        text = _csv([_escape_formula(row.get(name)) for name in columns] for row in rows)
        return text, rows[-1]["id"] if len(rows) == _BATCH else None

    yield "\ufeff" + _csv([columns])  # without the mark, Excel misreads Chinese
    before: str | None = ""
    while before is not None:
        with pages.THREADS:
            text, before = tasks.offload(partial(batch, before))
        yield text


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def _escape_formula(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{value}" if formula else value
