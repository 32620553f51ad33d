"""The least that a gateway on this stack can cost: a proxy that holds credit, forwards bytes and posts a charge.

It uses gunicorn, Flask, requests and SQLite as the gateway does. It has no key, route, translation, price or log,
and does not stream.
"""

import os
import secrets
import sqlite3
from types import SimpleNamespace
from typing import Any

from flask import Flask, Response, request

from gateway.upstreams import transport

app = Flask(__name__)
_upstream: Any = SimpleNamespace(proxy=None, timeouts=(10, 60))
_database = sqlite3.connect(os.path.expanduser("~/bare.db"), isolation_level="IMMEDIATE")
_database.executescript(
    "PRAGMA journal_mode = WAL; CREATE TABLE holds (id TEXT PRIMARY KEY); CREATE TABLE charges (id TEXT PRIMARY KEY)"
)


@app.post("/<path:path>")
def forward(path: str) -> Response:
    request_id = (secrets.token_hex(),)
    _database.execute("PRAGMA synchronous = NORMAL")
    with _database:
        _database.execute("INSERT INTO holds VALUES (?)", request_id)
    url, headers = f"{os.environ['BARE_UPSTREAM']}/{path}", {"content-type": "application/json"}
    reply = transport.fetch(_upstream, url, headers, request.get_data(), 60)
    _database.execute("PRAGMA synchronous = FULL")
    with _database:
        _database.execute("DELETE FROM holds WHERE id = ?", request_id)
        _database.execute("INSERT INTO charges VALUES (?)", request_id)
    return Response(reply, content_type="application/json")
