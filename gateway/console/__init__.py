"""Pages for the operator and for customers.

The console is a Flask application of its own, built on the first request to it. So the API opens no session and runs
none of its hooks, and a worker that never serves a page never imports its libraries.
"""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from flask import Flask

from gateway.base import tasks
from gateway.settings import Settings

PREFIX = "/console"
FRONT_PATHS = ("/", "/prices", "/prices/")


def install(app: Flask, settings: Settings) -> None:
    api = app.wsgi_app
    console = tasks.once(lambda: import_module("gateway.console.site").create(settings))

    def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        return (console() if _is_page(environ) else api)(environ, start_response)

    app.wsgi_app = application  # type: ignore[method-assign]


def _is_page(environ: dict[str, Any]) -> bool:
    """Whether a request is for the console, and not for the API.

    A client that asks the root for JSON, or posts to it, has a wrong base URL and needs the API's error.
    """
    path = environ["PATH_INFO"]
    if path in FRONT_PATHS:
        wants_json = environ.get("HTTP_ACCEPT", "").startswith("application/json")
        return environ["REQUEST_METHOD"] in ("GET", "HEAD") and not wants_json
    return path == PREFIX or path.startswith(PREFIX + "/")
