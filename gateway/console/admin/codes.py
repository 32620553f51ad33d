"""Codes for credit and for invitations."""

from collections.abc import Sequence
from functools import partial

from flask import Blueprint, flash, url_for
from flask_babel import gettext as _

from gateway import store
from gateway.accounts import login
from gateway.billing.payments import codes
from gateway.console import pages
from gateway.console.pages import action, field
from gateway.services import codes as code_service

routes = Blueprint("codes", __name__, url_prefix="/codes")


@routes.get("")
def index(made: Sequence[str] = ()) -> str:
    sign_up = store.settings().public_url + url_for("access.sign_up_page")
    page = pages.paged(partial(codes.listing, None, search=pages.argument("search")))
    unusable = login.sign_up_mode() == "closed" and codes.has_unused(codes.INVITATION)
    return pages.render("admin/codes.html", page=page, made=made, sign_up=sign_up, unusable=unusable)


@action(routes, "/new", index)
def add() -> str:
    given = pages.fields("amount", "count", "days", "note", parsers=code_service.PARSERS)
    made = code_service.add(pages.actor(), kind=field("kind"), **given)
    return pages.off_the_loop(lambda: index(made))


@action(routes, "/<id:code_id>/revoke", index)
def revoke(code_id: int) -> None:
    code_service.revoke(pages.actor(), str(code_id))
    flash(_("The code is revoked."))
