"""Signing in, up and out. Like the front pages, these need no login."""

from contextlib import suppress

from flask import Blueprint, current_app, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError, validate_csrf
from wtforms import ValidationError

from gateway.accounts import login
from gateway.console import PREFIX, display, language, pages
from gateway.console.pages import action, field
from gateway.services import admin_access, first_start, logins
from models import User

routes = Blueprint("access", __name__)
_TOKEN, _SIGNED_OUT_TOKEN = "csrf_token", "signed_out_token"  # in the session


@routes.get("")
def home() -> ResponseReturnValue:
    if g.user and request.method != "POST":
        return pages.go("admin.dashboard.index" if g.user.is_admin else "portal.overview")
    return pages.render("sign_in.html", may_sign_up=login.sign_up_mode() != "closed", has_admin=login.has_admin())


@action(routes, "/sign-in", home)
def sign_in() -> ResponseReturnValue:
    with pages.THREADS:
        begin_login(login.sign_in(field("name"), field("password"), request.remote_addr or ""))
    return redirect(pages.local(field("next")), 303)


@action(routes, "/sign-out", home)
def sign_out() -> None:
    if g.user:
        login.sign_out(session["login"])
    _renew_session(_TOKEN)


@routes.get("/sign-up")
def sign_up_page() -> str:
    return pages.render("sign_up.html", mode=login.sign_up_mode())


@action(routes, "/sign-up", sign_up_page)
def sign_up() -> ResponseReturnValue:
    with pages.THREADS:
        begin_login(logins.sign_up(field("name"), field("password"), request.remote_addr or "", field("invitation")))
    return pages.go(".home")


@routes.get("/setup")
def setup() -> str:
    key = request.values.get("key", "")
    if request.method == "POST":
        g.page_url = url_for(".setup", key=key)
    free = User.select().where(User.folded == first_start.OWNER, User.password_hash.is_null()).exists()
    return pages.render("setup.html", usable=login.is_admin_link(key), name=first_start.OWNER if free else "")


@action(routes, "/setup", setup)
def create_admin() -> ResponseReturnValue:
    begin_login(admin_access.create_admin(field("key"), field("name"), field("password")))
    return pages.go(".home")


@routes.get("/password")
def password_page() -> str:
    key = request.values.get("key", "")
    if request.method == "POST":
        g.page_url = url_for(".password_page", key=key)
    return pages.render("password.html", account=login.user_of_link(key))


@action(routes, "/password", password_page)
def set_password() -> ResponseReturnValue:
    with pages.THREADS:
        begin_login(logins.use_password_link(field("key"), field("password")))
    return pages.go(".home")


@routes.get("/prefer")
def prefer() -> ResponseReturnValue:
    response = redirect(pages.local(request.args.get("next", "")), 303)
    for name, allowed in (("language", language.NAMES), ("theme", display.THEMES)):
        if (choice := request.args.get(name, "")) in allowed:
            secure = current_app.config["SESSION_COOKIE_SECURE"]
            response.set_cookie(name, choice, 365 * 86_400, secure=secure, httponly=True, samesite="Lax")
            response.delete_cookie(name, path=PREFIX)  # an earlier release's, which would outrank this one
    return response


def begin_login(user: User) -> None:
    _renew_session(_SIGNED_OUT_TOKEN)
    session.permanent = True
    session["login"], g.user = login.new_ticket(user), user


def check_token() -> None:
    """Refuse a form that this browser was not given during this login.

    The forms that lead to a login also work from a tab that was opened before it, so their token is kept.
    """
    leads_to_login = request.blueprint == routes.name and request.endpoint != "access.sign_out"
    for name in (_TOKEN, _SIGNED_OUT_TOKEN) if leads_to_login else (_TOKEN,):
        with suppress(ValidationError):
            return validate_csrf(field(_TOKEN), token_key=name)
    raise CSRFError


def _renew_session(keep_token_as: str) -> None:
    token = session.get(_SIGNED_OUT_TOKEN) or (None if g.user else session.get(_TOKEN))
    session.clear()
    if token:
        session[keep_token_as] = token
