"""gunicorn's settings. This file imports nothing of the gateway's, so that a reload picks up all new code."""

import contextlib
import os
import resource

bind = os.environ.get("GATEWAY_BIND", "").strip() or "127.0.0.1:8080"
workers = int(os.environ.get("GATEWAY_WORKERS", "").strip() or os.cpu_count() or 1)
worker_class = "gevent"
worker_connections = 10_000
graceful_timeout = 600  # a reload or stop lets open streams finish and settle
keepalive = 10  # an idle connection delays a stop by this long
timeout = 60
umask = 0o077
accesslog = None  # a Gemini client may put its key in the URL
control_socket_disable = True

# Each stream takes two descriptors, and the usual soft limit is 1,024.
_soft, _hard = resource.getrlimit(resource.RLIMIT_NOFILE)
_wanted = 65_536 if _hard == resource.RLIM_INFINITY else min(_hard, 65_536)
with contextlib.suppress(ValueError, OSError):
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(_soft, _wanted), _hard))
