"""The audit trail."""

from flask import Blueprint

from gateway.accounts import audit
from gateway.console import pages

routes = Blueprint("audit_log", __name__, url_prefix="/audit")


@routes.get("")
def index() -> str:
    search = pages.argument("search")
    return pages.render(
        "admin/audit_log.html", page=pages.paged(lambda limit, offset: audit.newest(limit, offset, search))
    )
