"""The client's connection, watched so that a request learns at once when its client leaves."""

import socket
from collections.abc import Callable, Mapping
from typing import Any

import gevent

from gateway.base import tasks
from gateway.relay.capture import Capture

_SESSION_HEADERS = ("x-claude-code-session-id", "session-id", "x-session-id")


class Client:
    """One request's client. Unwatched, a departure shows only when a write fails, which in a silence is too late."""

    def __init__(
        self,
        headers: Mapping[str, str],
        connection: socket.socket | None,
        release_body: Callable[[], None] = lambda: None,
        capture: Capture | None = None,
        release_rest: Callable[[], None] = lambda: None,
    ) -> None:
        self.headers = headers
        self.release_body = release_body  # for when the request will not be sent again
        self.capture = capture
        self._release_rest = release_rest
        self.gone = False
        self.wake = tasks.event()  # set when the client leaves, and when an upstream has sent more
        self._connection = connection
        self._watcher: Any = None

    @property
    def session(self) -> str | None:
        return next(filter(None, map(self.headers.get, _SESSION_HEADERS)), None)

    def again(self) -> "Client":
        """The same client, for another call that is made on its behalf. Closing that one releases nothing."""
        return Client(self.headers, self._connection, capture=self.capture)

    def watch(self) -> None:
        if self._connection is not None and tasks.cooperative():
            self._watcher = gevent.get_hub().loop.io(self._connection.fileno(), 1)
            self._watcher.start(self._readable, self._connection)

    def close(self) -> None:
        self.release_body()
        self._release_rest()
        watcher, self._watcher = self._watcher, None
        if watcher is not None:
            watcher.stop()
            watcher.close()

    def _readable(self, connection: socket.socket) -> None:
        """Find out whether the connection has ended, or holds a pipelined request, which stays unread."""
        self._watcher.stop()
        try:
            self.gone = not connection.recv(1, socket.MSG_PEEK)
        except (OSError, ValueError):
            self.gone = True
        self.wake.set()
