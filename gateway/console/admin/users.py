"""Accounts, their limits and their credit."""

from flask import Blueprint, Response, flash, g
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway.accounts import login
from gateway.base import parsing
from gateway.billing import groups, money
from gateway.console import access, credit, edits, pages, usage
from gateway.console.pages import action, field, ticked
from gateway.routing.price_list import price_list
from gateway.services import credit as credit_service
from gateway.services import logins
from gateway.services import users as user_service
from gateway.usage import reports
from models import User

routes = Blueprint("users", __name__, url_prefix="/users")


@routes.get("")
def index() -> str:
    search, after = pages.argument("search"), pages.number_argument("after") or 0
    page = pages.by_id(lambda limit: reports.accounts(search=search, after=after, limit=limit), "after")
    return pages.render("admin/users.html", page=page, groups=_group_names())


@action(routes, "/new", index)
def add() -> ResponseReturnValue:
    given = pages.fields("credit", "group", parsers=user_service.PARSERS)
    user = user_service.add(
        pages.actor(), field("name"), unlimited=ticked("unlimited"), password=field("password"), **given
    )
    flash(_("Added."))
    return pages.go(".show", user_id=user.id)


@routes.get("/<id:user_id>")
def show(user_id: int, link: str = "") -> str:
    return pages.render(
        "admin/user.html",
        has_password=bool(_user(user_id).password_hash),
        account=reports.accounts(user_id)[0],
        models=[row["model"] for row in price_list()],
        link=link,
        link_days=login.LINK_DAYS,
        groups=_group_names(),
        report=usage.report(user_id),
        ledger=credit.statement(user_id),
    )


@routes.get("/<id:user_id>/statement.csv")
def export(user_id: int) -> Response:
    return credit.statement_file(_user(user_id).id)


@action(routes, "/<id:user_id>/settings", show)
def update(user_id: int) -> None:
    given = edits.changed("group", switches=("enabled", "unlimited", "is_admin"), parsers=user_service.PARSERS)
    given |= parsing.given({"rename": edits.text("name")})
    change = user_service.UserChange(**given, limits=pages.limits_change())
    user_service.update(pages.actor(), _user(user_id).name, change)
    flash(_("Saved."))


@action(routes, "/<id:user_id>/credit", show)
def adjust(user_id: int) -> None:
    user, amount, taking = _user(user_id), money.parse(field("amount")), field("direction") == "remove"
    credit_service.adjust(pages.actor(), user.name, -amount if taking else amount, field("note"))
    flash(_("The balance is changed."))


@action(routes, "/<id:user_id>/password", show)
def set_password(user_id: int) -> None:
    user = logins.set_password(pages.actor(), _user(user_id), field("password"))
    if user.id == g.user.id:
        access.begin_login(user)
    flash(_("The password is set, and earlier logins have ended."))


@action(routes, "/<id:user_id>/password-link", show)
def new_password_link(user_id: int) -> str:
    link = logins.new_password_link(pages.actor(), _user(user_id))
    return pages.off_the_loop(lambda: show(user_id, link))


@action(routes, "/<id:user_id>/remove", show)
def remove(user_id: int) -> ResponseReturnValue:
    user_service.remove(pages.actor(), _user(user_id).name)
    flash(_("Removed."))
    return pages.go(".index")


def _user(user_id: int) -> User:
    return pages.row(User, User.id == user_id)


def _group_names() -> list[tuple[str, str]]:
    return [("", _("No group")), *((row["name"], f"{row['name']} ×{row['multiplier']}") for row in groups.listed())]
