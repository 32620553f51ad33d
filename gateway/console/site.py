"""The console's application: who may see what, the headers of every reply, and the pages for errors."""

import logging
from datetime import timedelta
from typing import Any

from flask import Flask, Response, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_wtf.csrf import CSRFError, generate_csrf
from werkzeug.exceptions import Forbidden, HTTPException

from gateway import store
from gateway.accounts import login
from gateway.base import inbound
from gateway.base.errors import InputError, NotFoundError
from gateway.console import PREFIX, access, admin, credit, display, front, keys, language, log, pages, plans, portal
from gateway.settings import Settings
from gateway.store import vault

MAX_FORM_BYTES, MAX_ANONYMOUS_FORM_BYTES = 500_000, 16 * 1024
_HEADERS = {
    # Pico draws its icons with data: URLs.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
}

logger = logging.getLogger(__name__)


class _Site(Flask):
    def dispatch_request(self) -> ResponseReturnValue:
        """A GET only reads the database and renders, so it runs on a thread. A POST may wait on a socket."""
        dispatch = super().dispatch_request
        return dispatch() if request.method == "POST" else pages.off_the_loop(dispatch)


def create(settings: Settings) -> Flask:
    site = _Site("gateway.console", static_url_path=f"{PREFIX}/static")
    site.config.update(
        SECRET_KEY=vault.derive("console cookies"),
        SESSION_COOKIE_NAME="gateway_login",
        SESSION_COOKIE_PATH=PREFIX,
        SESSION_COOKIE_SAMESITE="Lax",  # a payer comes back from the processor's site
        SESSION_COOKIE_SECURE=settings.public_url.startswith("https:"),
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=timedelta(days=login.LOGIN_DAYS),
        SEND_FILE_MAX_AGE_DEFAULT=timedelta(days=365),  # a file's URL changes with its content
        WTF_CSRF_TIME_LIMIT=None,
    )
    # Werkzeug's own redirects are absolute, and would take their host from the request.
    site.url_map.merge_slashes = site.url_map.strict_slashes = False
    site.url_map.converters["id"] = pages.RowId
    site.before_request(_check_access)
    site.before_request(_read_form)
    site.jinja_env.globals["csrf_token"] = generate_csrf
    language.install(site)
    display.install(site)
    for area in (access, portal, keys, credit, plans, log):
        site.register_blueprint(area.routes, url_prefix=PREFIX)
    site.register_blueprint(front.routes)
    site.register_blueprint(admin.routes, url_prefix=f"{PREFIX}/admin")
    site.after_request(_add_headers)
    site.register_error_handler(Exception, _error_page)
    return site


def _check_access() -> Any:
    """Decide who may open a page. All but `access` and `front` need a login, and those under /admin the role."""
    g.user, g.operating = None, False
    if request.endpoint == "static":
        return None
    if "login" in session:
        g.user = login.resume(session["login"])
        if g.user is None:
            del session["login"]  # or the next cookie would renew it
    if request.url_rule is None or request.blueprint in (access.routes.name, front.routes.name):
        return None
    if g.user is None:
        return redirect(url_for("access.home", next=pages.here() if request.method == "GET" else None), 303)
    if request.blueprints[-1] == admin.routes.name:
        if not g.user.is_admin:
            raise Forbidden
        g.operating = True
    return None


def _read_form() -> None:
    if request.method not in ("GET", "HEAD"):
        inbound.read_form(request, MAX_FORM_BYTES if g.user else MAX_ANONYMOUS_FORM_BYTES)
        if request.endpoint:
            access.check_token()


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static" or response.status_code >= 400:
        response.headers["Cache-Control"] = "no-store"
    if response.status_code == 303 and "X-Keep-Page" in request.headers:
        response.status_code = 204  # console.js goes there itself; a script cannot read a redirect
    return response


def _error_page(error: Exception) -> ResponseReturnValue:
    if isinstance(error, CSRFError) and session:
        status, message = 400, _("This form is out of date: you have signed in or out since. Reload it and try again.")
    elif isinstance(error, CSRFError):
        status, message = 400, _("This form is out of date, or cookies are blocked. Go back, reload and try again.")
    elif isinstance(error, InputError):
        status, message = 404 if isinstance(error, NotFoundError) else 400, language.translate(error.message)
    elif isinstance(error, HTTPException):
        status = error.code or 400
        message = {
            403: _("Only an administrator can open this page."),
            404: _("There is no such page."),
            413: _("That is too much to send in one form."),
        }.get(status) or _("This request is not one that the console's pages make.")
    elif isinstance(error, store.DB_ERRORS):
        logger.warning("The database refused %s: %s", request.endpoint, error)
        status, message = 503, _("The database is busy or away. Try again shortly.")
    else:
        logger.error("%s failed", request.endpoint, exc_info=error)
        status, message = 500, _("Something went wrong. The gateway's log has the details.")
    # This page reads nothing from the database, which may be what failed.
    return pages.render("error.html", status=status, message=message), status
