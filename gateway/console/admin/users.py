"""Accounts, their terms and their credit."""

from functools import partial

from flask import Blueprint, g
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from gateway import customers
from gateway.accounts import login
from gateway.base.errors import InputError
from gateway.billing import groups, ledger, money
from gateway.console import access, credit, pages, usage
from gateway.console.pages import action, field, ticked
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
    credit, unlimited = field("credit").strip() or None, ticked("unlimited")
    create = partial(customers.add_user, field("name"), credit=credit, unlimited=unlimited, group=field("group"))
    user = login.with_password(field("password"), create)
    pages.done("user add", user.name, _("Added."))
    return pages.go(".show", user_id=user.id)


@routes.get("/<id:user_id>")
def show(user_id: int) -> str:
    return pages.render(
        "admin/user.html",
        has_password=bool(_user(user_id).password_hash),
        account=reports.accounts(user_id)[0],
        groups=_group_names(),
        report=usage.report(user_id),
        ledger=credit.statement(user_id),
    )


@action(routes, "/<id:user_id>/settings", show)
def update(user_id: int) -> None:
    if user_id == g.user.id and not (ticked("enabled") and ticked("is_admin")):
        raise InputError("You cannot disable yourself or give up the role. Another administrator can do that.")
    user = customers.update_user(
        _user(user_id).name,
        rename=field("name"),
        enabled=ticked("enabled"),
        unlimited=ticked("unlimited"),
        group=field("group"),
        limits=pages.typed_limits(),
    )
    login.set_admin(user, ticked("is_admin"))
    pages.done("user set", user.name, _("Saved."))


@action(routes, "/<id:user_id>/credit", show)
def adjust(user_id: int) -> None:
    user, amount, taking = _user(user_id), money.parse(field("amount")), field("direction") == "remove"
    # The form's own reference makes a second click, or a second send, harmless.
    if ledger.adjust(user.id, -amount if taking else amount, field("note"), f"console:{field('once')}"):
        pages.done("credit remove" if taking else "credit add", user.name, _("The balance is changed."))


@action(routes, "/<id:user_id>/password", show)
def set_password(user_id: int) -> None:
    user = login.set_password(_user(user_id), field("password"))
    if user.id == g.user.id:
        access.begin_login(user)
    pages.done("admin password", user.name, _("The password is set, and earlier logins have ended."))


@action(routes, "/<id:user_id>/remove", show)
def remove(user_id: int) -> ResponseReturnValue:
    if user_id == g.user.id:
        raise InputError("You cannot remove yourself.")
    name = _user(user_id).name
    customers.remove_user(name)
    pages.done("user remove", name, _("Removed."))
    return pages.go(".index")


def _user(user_id: int) -> User:
    return pages.row(User, User.id == user_id)


def _group_names() -> list[tuple[str, str]]:
    return [("", _("No group")), *((row["name"], f"{row['name']} ×{row['multiplier']}") for row in groups.listed())]
