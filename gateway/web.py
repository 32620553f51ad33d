"""The Flask application, and the timed jobs that each worker runs."""

import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

from flask import Flask

from gateway import alerts, console, first_start, logs, settings, store, tasks
from gateway.api import account, admin, discovery, generation, pay, replies
from gateway.billing import holds, payments, request_log
from gateway.relay import memos
from gateway.routing import refresh
from gateway.settings import Settings

# Base URLs are pasted with a version or without, and each client then adds its own or does not.
_API_PATH = re.compile(r"(?:/+(v1(?:beta|alpha)?))*/+((?:chat|messages|responses|models|embeddings|rerank)(?:/.*)?)")

log = logging.getLogger(__name__)
Wsgi = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]


def create_app(chosen: Settings | None = None, *, timed_jobs: bool = True) -> Flask:
    logs.configure()
    chosen = chosen or settings.load()
    store.open_store(chosen)
    if welcome := first_start.make_owner():
        log.info("First start: the owner's key and settings for Claude Code are in %s", first_start.save(welcome))
    if advice := first_start.advice():
        log.warning(advice)

    app = Flask(__name__, static_folder=None)
    app.url_map.merge_slashes = app.url_map.strict_slashes = False
    for area in (generation, discovery, account, admin, pay):
        app.register_blueprint(area.routes)
    console.install(app, chosen)
    app.register_error_handler(Exception, replies.error)
    app.wsgi_app = _front(app.wsgi_app, chosen)  # type: ignore[method-assign, assignment]
    if timed_jobs:
        _start_timed_jobs(chosen)
    return app


def _start_timed_jobs(chosen: Settings) -> None:
    tasks.repeat(holds.tend, chosen.hold_seconds / 3)
    tasks.repeat(holds.retry_settlements, 1)
    tasks.repeat(payments.poll, 5)
    tasks.repeat(alerts.check, 5)
    tasks.repeat(memos.prune, 3600)
    if chosen.catalog_url:
        tasks.repeat(refresh.refresh_if_stale, 600)


def _front(inner: Wsgi, chosen: Settings) -> Wsgi:
    """What every request gets before Flask sees it: a tidy path, an id, and a limit on a stalled client."""

    def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if found := _API_PATH.fullmatch(environ["PATH_INFO"].rstrip("/")):
            environ["PATH_INFO"] = f"/{'v1' if found[1] in (None, 'v1') else 'v1beta'}/{found[2]}"
        if connection := environ.get("gunicorn.socket"):
            connection.settimeout(chosen.client_seconds)
        request_id = environ[generation.REQUEST_ID] = request_log.new_id()

        def start(status: str, headers: list[tuple[str, str]], *more: Any) -> Any:
            return start_response(status, [*headers, ("X-Request-Id", request_id)], *more)

        return inner(environ, start)

    return application
