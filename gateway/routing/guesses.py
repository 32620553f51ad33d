"""Telling that a host has no route for a format, and remembering for all workers that a model is served as Chat."""

import logging

from gateway import store
from gateway.protocol.failure_rules import WEB_PAGE
from gateway.protocol.failures import UpstreamError
from gateway.routing.targets import Target

_INSERT = """INSERT INTO chat_fallbacks (provider_id, model, guessed) SELECT id, ?, ? FROM providers WHERE id = ?
             ON CONFLICT (provider_id, model) DO NOTHING"""
_NOT_IMPLEMENTED = "convert_request_failed"  # new-api's code, in a 500, for a format that a channel lacks
_MAX_NAMED_BY_CLIENTS = 1000  # each new row makes every worker rebuild its routing table
_REFUSING_PAGES = (400, 403)  # with any other status, a page is a proxy's report of an outage or a limit

log = logging.getLogger(__name__)


def lacks_route(error: UpstreamError) -> bool:
    """Whether a failure may mean that the host does not speak the format. A 404 about the request does not."""
    status, codes = error.status or 0, error.report.codes if error.report else frozenset()
    return (
        status in (405, 501)
        or (status == 404 and error.kind != "bad_request")
        or 300 <= status < 400
        or (WEB_PAGE in codes and status in _REFUSING_PAGES)
        or _NOT_IMPLEMENTED in codes
        or getattr(error.message, "code", None) == "upstream_sent_web_page"
    )


def remember(refused: Target) -> None:
    """Note that Chat has worked where this target's format had no route, if that format was a guess."""
    upstream = refused.upstream
    is_full = refused.named_by_client and len(upstream.chat_fallbacks) >= _MAX_NAMED_BY_CLIENTS
    if is_full or not refused.format_is_unconfirmed:
        return
    log.warning("%r has no %s route for %r, which is sent as Chat now.", upstream.name, refused.format, refused.model)
    try:
        store.configure(lambda: store.execute(_INSERT, (refused.model.casefold(), refused.format, upstream.id)))
    except store.DB_ERRORS as error:
        log.warning("That was not saved: %r", error)
