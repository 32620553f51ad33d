"""gunicorn's settings. The master imports nothing of the gateway's, so that a reload picks up all new code."""

import contextlib
import os
import resource
import sys


def _setting(name):
    return os.environ.get(f"GATEWAY_{name}", "").strip()


bind = [
    _setting("BIND") or "127.0.0.1:8080",
    *filter(None, map(_setting, ["PROXY_BIND", "CALLBACK_BIND", "METRICS_BIND"])),
]
workers = int(_setting("WORKERS") or os.cpu_count() or 1)
worker_class = "gevent"
worker_connections = 10_000
graceful_timeout = 600  # a reload or stop lets open streams finish and settle
keepalive = 10  # above the proxy's 5 s. It is also the time allowed for headers, and may delay a stop by as much
timeout = 60
umask = 0o077
accesslog = None  # a Gemini client may put its key in the URL
control_socket_disable = True
# A tunnel brings everyone's headers from loopback, so none may set the scheme or the path.
secure_scheme_headers = {}
forwarder_headers = ""

# Each stream takes two descriptors, and the usual soft limit is 1,024.
_soft, _hard = resource.getrlimit(resource.RLIMIT_NOFILE)
_wanted = 65_536 if _hard == resource.RLIM_INFINITY else min(_hard, 65_536)
with contextlib.suppress(ValueError, OSError):
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(_soft, _wanted), _hard))


def post_fork(server, worker):
    """An upgrade moves a link. Each worker imports from the release that it led to when the worker began."""
    # gunicorn has put first the folder that its master began in, which is the oldest release.
    sys.path[:] = map(os.path.realpath, [server.cfg.chdir, *sys.path])
    if "gevent" in server.cfg.worker_class_str:
        _patch_all_but_threads()


def post_worker_init(worker):
    if "gevent" in worker.cfg.worker_class_str:
        from gateway.base import inbound

        inbound.guard(worker)


def _patch_all_but_threads():
    """Real threads that wait for one of gevent's locks may never wake, and imports, logging and Jinja take locks."""
    from gevent import events, monkey

    def refuse(event):
        if isinstance(event, events.GeventWillPatchAllEvent):
            raise events.DoNotPatch

    monkey.patch_all(thread=False)
    events.subscribers.append(refuse)  # gunicorn is about to patch the rest
