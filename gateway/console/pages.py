"""What views share: rendering, paging, and reading forms that keep what was typed."""

import contextvars
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import urlencode

from flask import Blueprint, flash, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from peewee import Model
from werkzeug.routing import BaseConverter

from gateway.accounts import login, users
from gateway.base import parsing, tasks
from gateway.base.errors import InputError, NotFoundError
from gateway.billing import limits
from gateway.console import edits, language
from gateway.protocol import wire
from gateway.protocol.errors import GatewayError
from gateway.routing import table
from gateway.services import actors
from gateway.services.actors import Actor

T = TypeVar("T")
M = TypeVar("M", bound=Model)
View = Callable[..., Any]

PAGE_SIZE = 50
# The API needs the same pool of threads to look up hosts, so the console may never fill it.
THREADS = tasks.Turns(3)
_on_thread = contextvars.ContextVar("on_thread", default=False)


class RowId(BaseConverter):
    """A number that fits the database's integers."""

    regex = r"[0-9]{1,9}"

    def to_python(self, value: str) -> int:
        return int(value)


@dataclass(frozen=True)
class Page:
    """Some rows of a list, and the URLs of their neighbours."""

    rows: list[Any]
    newer: str | None
    older: str | None
    first: str | None = None


def paged(fetch: Callable[[int, int], list[Any]]) -> Page:
    """The numbered page of a list that the address asks for. `fetch` takes a limit and an offset."""
    number = number_argument("page") or 1
    rows = _fetched(fetch, PAGE_SIZE + 1, (number - 1) * PAGE_SIZE)
    newer = this_page(page=number - 1) if number > 1 else None
    return Page(rows[:PAGE_SIZE], newer, this_page(page=number + 1) if len(rows) > PAGE_SIZE else None)


def numbered(rows: list[Any]) -> Page:
    return paged(lambda limit, offset: rows[offset : offset + limit])


def by_id(fetch: Callable[[int], list[Any]], cursor: str = "before") -> Page:
    """A page of a long list, which goes on from the id of the last row shown. `fetch` takes a limit."""
    rows = _fetched(fetch, PAGE_SIZE + 1)
    older = this_page(**{cursor: rows[PAGE_SIZE - 1]["id"]}) if len(rows) > PAGE_SIZE else None
    return Page(rows[:PAGE_SIZE], None, older, this_page(**{cursor: None}) if argument(cursor) else None)


def refuse(error: Exception) -> None:
    """Show an error on the page that is being made."""
    g.problem = language.explain(getattr(error, "message", str(error)))


def _fetched(fetch: Callable[..., list[T]], *bounds: int) -> list[T]:
    """Fetch a list's rows. A bad filter gives none, and shows its error so that it can be put right in place."""
    try:
        return fetch(*bounds)
    except InputError as error:
        refuse(error)
        return []


def routing_table() -> table.RoutingTable:
    return table.latest()


def off_the_loop(work: Callable[[], T]) -> T:
    """Run work on a thread, with the request's context, so that it stalls no stream."""
    if _on_thread.get():
        return work()
    context = contextvars.copy_context()
    context.run(_on_thread.set, True)
    with THREADS:
        return tasks.offload(lambda: context.run(work))


def render(template: str, **values: Any) -> str:
    return off_the_loop(lambda: render_template(template, **values))


def action(routes: Blueprint, rule: str, page: View) -> Callable[[View], View]:
    """A form's target. It leads back to its page: by a redirect, or on bad input with the reason and what was typed.

    The view returns None for that redirect, or a response of its own. A form that has the field `once` is carried
    out only the first time that it is sent.
    """
    wanted = inspect.signature(page).parameters

    def register(view: View) -> View:
        @wraps(view)
        def handle(**found: Any) -> ResponseReturnValue:
            arguments = {name: value for name, value in found.items() if name in wanted}
            g.page_url = url_for(f".{page.__name__}", **arguments)
            try:
                if g.user:
                    actors.check_not_done(actor())
                return view(**found) or redirect(g.page_url, 303)
            except actors.AlreadyDoneError as error:
                flash(language.translate(error.message), "warn")
                return redirect(g.page_url, 303)
            except (InputError, GatewayError) as error:
                refuse(error)
                shown = off_the_loop(lambda: page(**arguments))
                if isinstance(error, login.TooManyTriesError):
                    return shown, 429, {"Retry-After": str(error.seconds)}
                return shown, 400

        return routes.post(rule)(handle)

    return register


def go(endpoint: str, **values: Any) -> ResponseReturnValue:
    return redirect(url_for(endpoint, **values), 303)


def actor() -> Actor:
    once = wire.storable(field("once")[:64])
    return Actor(g.user.name, g.user.id, f"{g.user.id}:{once}" if once else None)


def row(kind: type[M], *conditions: Any) -> M:
    found = kind.get_or_none(*conditions)
    if found is None:
        raise NotFoundError("That does not exist. It may have been removed.", code="row_not_found")
    return found


def field(name: str) -> str:
    return request.form.get(name, "")


def ticked(name: str) -> bool:
    return name in request.form


def whole(name: str, what: str) -> int | None:
    text = field(name).strip()
    return parsing.count(text, what, 10**8, least=0) if text else None


def lines(name: str) -> list[str]:
    return [line for line in map(str.strip, field(name).splitlines()) if line]


def argument(name: str) -> str:
    return wire.storable(request.args.get(name, "").strip()[:300])


def number_argument(name: str) -> int | None:
    return int(argument(name)) if re.fullmatch(RowId.regex, argument(name)) else None


def here() -> str:
    """The address of the page being shown, which after a form is not the address that was asked for."""
    if "page_url" in g:
        return g.page_url
    if request.method != "GET" or request.endpoint is None:
        return url_for("access.home")
    return this_page()


def this_page(**changes: Any) -> str:
    """This page's URL with some of its query changed."""
    query = request.args.to_dict()
    path = g.get("page_url") or url_for(request.endpoint or "access.home", **request.view_args or {})
    return f"{path}?{urlencode({name: value for name, value in (query | changes).items() if value})}".rstrip("?")


def local(url: str) -> str:
    """A place to go next, which must be one of our pages."""
    is_ours = re.fullmatch(r"/(prices|console(/[\w.-]*\w)*/?)?(\?[!-~]*)?", url, re.ASCII)
    return url if is_ours else url_for("access.home")


def scope() -> int | None:
    """Whose rows a page may show. Only the operator's pages see everyone's, or those of the user they ask for."""
    if not g.operating:
        return g.user.id
    return users.find(argument("user")).id if argument("user") else None


def limits_change() -> limits.LimitsChange:
    typed = {name: edits.text(name) for name in limits.NAMES}
    if picked := field("pick_model"):  # the script would have added it to the list
        typed["models"] = f"{parsing.optional(field('models')) or ''},{picked}"
    return limits.parse_change(typed)


def fields(*names: str, parsers: parsing.Parsers | None = None) -> dict[str, Any]:
    """The named fields that are not blank, each read by its parser if it has one."""
    return parsing.given({name: field(name).strip() or None for name in names}, parsers)
