"""The Flask application, and the timed jobs that each worker runs."""

import gc
import ipaddress
import logging
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from flask import Flask

from gateway import alerts, console, settings, store
from gateway.api import (
    account,
    admin,
    balance,
    cors,
    discovery,
    health,
    payment_callbacks,
    proxy,
    replies,
    request_parsing,
    stored_responses,
)
from gateway.api.cors import Wsgi
from gateway.base import logs, memory, tasks
from gateway.billing.payments import checkout
from gateway.conversations import records
from gateway.endpoints import ENDPOINTS
from gateway.relay import refusals, settlement
from gateway.routing.catalog import refresh
from gateway.routing.health import ClockWatch
from gateway.services import first_start
from gateway.settings import CALLBACK, METRICS, PROXY, Settings
from gateway.store import connections, memos, opening, vault
from gateway.usage import captures, monitoring, request_log

# Base URLs are pasted with a version or without, and each client then adds its own or does not.
_API_ROOTS = "|".join(
    {path.split("/")[2] for endpoint in ENDPOINTS for path in endpoint.paths}
    | {*balance.ROOTS, *stored_responses.ROOTS}
)
_API_PATH = re.compile(rf"(?:/+(v1(?:beta|alpha)?))*/+((?:{_API_ROOTS})(?:/.*)?)")
# All that these listeners serve.
_ONLY = {CALLBACK: ("/pay/",), METRICS: ("/metrics", "/healthz", "/readyz")}

log = logging.getLogger(__name__)


def create_app(chosen: Settings | None = None, *, timed_jobs: bool = True) -> Flask:
    """Build the application. With `timed_jobs`, the process is a server's worker for the rest of its life."""
    chosen = chosen or settings.load()
    logs.configure(chosen.log_level)
    if timed_jobs:
        memory.share_heap()
        opening.announce_serving(chosen, if_first=partial(monitoring.reset, chosen.data_dir))
        monitoring.start(chosen.data_dir)
    store.open_store(chosen)
    vault.check()
    if welcome := first_start.make_owner():
        log.info("First start: the owner's key and settings for Claude Code are in %s", first_start.save(welcome))
    if advice := first_start.advice():
        log.warning(advice)

    app = Flask(__name__, static_folder=None)
    app.url_map.merge_slashes = app.url_map.strict_slashes = False
    for area in (proxy, stored_responses, discovery, account, balance, admin, payment_callbacks, health):
        app.register_blueprint(area.routes)
    console.install(app, chosen)
    app.register_error_handler(Exception, replies.error)
    app.wsgi_app = _middleware(cors.allow(app.wsgi_app, chosen.cors_origins), chosen)  # type: ignore[method-assign, assignment]
    if timed_jobs:
        _start_timed_jobs(chosen)
        gc.freeze()  # or the collector would search all the loaded code again every few long conversations
    return app


def _start_timed_jobs(chosen: Settings) -> None:
    tasks.repeat(settlement.renew_and_expire, chosen.hold_seconds / 3)
    tasks.repeat(settlement.retry_settlements, 1)
    tasks.repeat(refusals.save_counts, refusals.SAVE_SECONDS)
    tasks.repeat(ClockWatch().check, 1)
    tasks.repeat(memory.trim, memory.TRIM_SECONDS)
    tasks.repeat(checkout.poll, 5)
    tasks.repeat(alerts.check, 5)
    tasks.repeat(refresh.refresh_if_stale, 600)
    tasks.repeat(memos.prune, 3600)
    tasks.repeat(captures.prune, 600)
    tasks.repeat(records.prune, 60)
    if not chosen.database_url:
        tasks.repeat(partial(connections.trim_wal, chosen.data_dir), 2)


def _middleware(inner: Wsgi, chosen: Settings) -> Wsgi:
    """What every request gets before Flask sees it: a tidy path, an id, a time limit and its listener's rules."""

    def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if found := _API_PATH.fullmatch(environ["PATH_INFO"].rstrip("/")):
            environ["PATH_INFO"] = f"/{'v1' if found[1] in (None, 'v1') else 'v1beta'}/{found[2]}"
        if connection := environ.get("gunicorn.socket"):
            connection.settimeout(chosen.client_seconds)
            if chosen.listeners and environ["REMOTE_ADDR"]:  # a Unix socket has no port
                role = environ[health.LISTENER] = chosen.listeners.get(connection.getsockname()[1], "")
                if role == PROXY:
                    _trust_proxy(environ)
                elif role and not environ["PATH_INFO"].startswith(_ONLY[role]):
                    start_response("404 Not Found", [("Content-Type", "text/plain"), ("Content-Length", "10")])
                    return [b"Not found\n"]
        request_id = environ[proxy.REQUEST_ID] = request_log.new_id()
        logs.request_id.set(request_id)

        def start(status: str, headers: list[tuple[str, str]], *more: Any) -> Any:
            if status >= "400":
                monitoring.http_error(status[:3])
            return start_response(status, [*headers, ("X-Request-Id", request_id)], *more)

        return inner(environ, start)

    return application


def _trust_proxy(environ: dict[str, Any]) -> None:
    """Take the client's address from the proxy's header.

    Call it only on the listener that cloudflared or nginx alone can reach. Elsewhere anyone could send the header.
    """
    try:
        environ["REMOTE_ADDR"] = str(ipaddress.ip_address(environ.get("HTTP_CF_CONNECTING_IP", "").strip()))
    except ValueError:
        environ[request_parsing.NO_ADDRESS] = True
