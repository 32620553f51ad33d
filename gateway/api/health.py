"""Health checks and metrics, for a load balancer, Prometheus and `gateway doctor`."""

import hmac
import time
from collections.abc import Iterator

from flask import Blueprint, Response, abort, request

from gateway import store
from gateway.accounts import keys
from gateway.api import replies, request_parsing
from gateway.base import tasks
from gateway.protocol.errors import GatewayError
from gateway.settings import METRICS
from gateway.store import vault
from gateway.usage import monitoring

LISTENER = "gateway.listener"
PROBE_SECONDS = 3
PROBE_HEADER = "X-Gateway-Probe"
PROBE_BEGUN, PROBE_ENDED = b"data: begun\n\n", b"data: ended\n\n"

routes = Blueprint("health", __name__)


@routes.get("/readyz")
def ready() -> Response:
    try:
        store.rows("SELECT 1 FROM versions")
    except store.DB_ERRORS:
        return replies.json({"status": "the database does not answer"}, 503)
    return replies.json({"status": "ready"})


@routes.get("/metrics")
def metrics() -> Response:
    """Prometheus metrics. A loopback address gives no access, since a tunnel's requests come from there too."""
    if request.environ.get(LISTENER) != METRICS and not any(
        map(keys.is_admin_token, request_parsing.presented_keys(request))
    ):
        raise GatewayError(401, "Metrics need the admin token, or the listener in GATEWAY_METRICS_BIND.")
    return Response(tasks.offload(monitoring.exposition), content_type="text/plain; version=0.0.4; charset=utf-8")


@routes.get("/readyz/probe")
def probe() -> Response:
    """A stream with a pause in it, by which `gateway doctor` finds a proxy that buffers. It needs the probe token."""
    if not hmac.compare_digest(request.headers.get(PROBE_HEADER, "").encode(), probe_token().encode()):
        abort(404)

    def halves() -> Iterator[bytes]:
        yield PROBE_BEGUN
        time.sleep(PROBE_SECONDS)
        yield PROBE_ENDED

    return Response(halves(), headers=replies.STREAMING, content_type="text/event-stream; charset=utf-8")


def probe_token() -> str:
    return vault.derive("probe").hex()
