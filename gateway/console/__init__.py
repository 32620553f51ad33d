"""Pages for the operator and for customers.

The console is a Flask application of its own, built on the first request to it. So the API opens no session and runs
none of its hooks, and a worker that never serves a page never imports its libraries.
"""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from flask import Flask
from werkzeug.utils import redirect

from gateway.base import tasks
from gateway.settings import Settings

PREFIX = "/console"


def install(app: Flask, settings: Settings) -> None:
    api = app.wsgi_app
    console = tasks.once(lambda: import_module("gateway.console.site").create(settings))

    def application(environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/" and "text/html" in environ.get("HTTP_ACCEPT", ""):
            return redirect(PREFIX)(environ, start_response)
        if path != PREFIX and not path.startswith(PREFIX + "/"):
            return api(environ, start_response)
        return console()(environ, start_response)

    app.wsgi_app = application  # type: ignore[method-assign]
