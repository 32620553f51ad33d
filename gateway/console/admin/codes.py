"""Codes for credit and for invitations."""

from collections.abc import Sequence
from functools import partial

from flask import Blueprint, url_for
from flask_babel import gettext as _

from gateway import store
from gateway.billing.payments import codes
from gateway.console import pages
from gateway.console.admin import forms
from gateway.console.pages import action, field

routes = Blueprint("codes", __name__, url_prefix="/codes")


@routes.get("")
def index(made: Sequence[str] = ()) -> str:
    sign_up = store.settings().public_url + url_for("access.sign_up_page")
    return pages.render("admin/codes.html", page=pages.paged(partial(codes.listing, None)), made=made, sign_up=sign_up)


@action(routes, "/new", index)
def add() -> str:
    count = pages.whole("count", "count")
    days = forms.decimal("days", "number of days") if field("days").strip() else None
    made = codes.add(
        field("amount"), kind=field("kind"), count=1 if count is None else count, days=days, note=field("note")
    )
    pages.done("code add", "")
    return pages.off_the_loop(lambda: index(made))


@action(routes, "/<id:code_id>/revoke", index)
def revoke(code_id: int) -> None:
    codes.revoke(str(code_id))
    pages.done("code remove", f"#{code_id}", _("The code is revoked."))
