"""A client that can misbehave in ways that no HTTP library would."""

import json
import socket
from urllib.parse import urlsplit

from tests.support import CHAT, hello, wait_until


def open_request(route, body=None, headers=None, *, path="/v1/chat/completions"):
    """Sends a request, with a Content-Length unless `headers` frame it, and returns the open socket."""
    if not isinstance(body, bytes):
        body = json.dumps({**hello(CHAT), "model": route.model, **(body or {})}).encode()
    address = urlsplit(route.gateway.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=60)
    fields = {"Host": "gateway", "Authorization": f"Bearer {route.key}", **(headers or {"Content-Length": len(body)})}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
    return connection


def read_until(connection, marker):
    received = b""
    while marker not in received:
        piece = connection.recv(65536)
        assert piece, received
        received += piece
    return received


def status_of(connection):
    with connection:
        return int(read_until(connection, b"\r\n").split()[1])


def only_log(route):
    """The entry of a request that settles after its client has gone."""
    [entry] = wait_until(route.logs)
    return entry
