"""Bounds on what a connection can cost a gevent worker before it has shown a key, and after it has been refused.

gunicorn has no settings for these, so `guard` gives it a request class of ours.
"""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import flask
from gunicorn.http.body import ChunkedReader, LengthReader
from gunicorn.http.errors import LimitRequestHeaders
from gunicorn.http.message import Request
from gunicorn.http.parser import RequestParser
from werkzeug.exceptions import BadRequest, HTTPException, RequestEntityTooLarge

from gateway.base import fairness, tasks

MAX_HEADER_BYTES = 32 * 1024
FORM_SECONDS = 10
UNFINISHED_BYTES = 24 * 2**20  # for all unfinished headers and forms together
_CONNECTION_BYTES = 48 * 1024  # what a waiting request takes beside its own bytes
_KEEP_ALIVE_BYTES = 16 * 1024  # gunicorn reads a rest of this size itself, and keeps the connection
_DISCARD_SECONDS, _DISCARD_IDLE_SECONDS, _DISCARD_BYTES = 120, 5, 256 * 2**20
_SWITCH_SECONDS = 0.001
_NO_COPY = socket.MSG_TRUNC if sys.platform == "linux" else 0  # Linux can drop TCP data without handing it over
_scratch = bytearray(256 * 1024)


class _Unfinished:
    """The connections that are in the middle of headers or a form, oldest first, with the memory that each may take."""

    def __init__(self) -> None:
        self._sizes: dict[socket.socket, int] = {}
        self._total = 0

    def add(self, connection: socket.socket, size: int) -> None:
        """A real client finishes within moments, so when memory runs short, the oldest are the ones to end."""
        self._total += size - self._sizes.get(connection, 0)
        self._sizes[connection] = size
        while self._total > UNFINISHED_BYTES:
            self.remove(oldest := next(iter(self._sizes)))
            stop_reading(oldest)

    def remove(self, connection: socket.socket) -> None:
        self._total -= self._sizes.pop(connection, 0)


_unfinished = _Unfinished()


def read_form(request: flask.Request, most: int) -> bytes:
    """The body of a request that needs no key. Flask keeps it, so `request.form` works afterwards."""
    request.max_content_length = most + 1  # Flask cuts a chunked body at its limit without a word
    connection, size = request.environ.get("gunicorn.socket"), min(request.content_length or most, most)
    try:
        with tasks.deadline(FORM_SECONDS), _reading(connection, size):
            data = request.get_data()
    except HTTPException:
        raise
    except Exception:  # each server has its own errors for broken chunks
        raise BadRequest from None
    if len(data) > most:
        raise RequestEntityTooLarge
    if len(data) < (request.content_length or 0):
        raise BadRequest
    return data


@contextmanager
def _reading(connection: socket.socket | None, size: int) -> Iterator[None]:
    """For a block that reads up to `size` bytes. If too many are waiting, the oldest finds its input cut."""
    if connection is None or not tasks.cooperative():
        yield
        return
    _unfinished.add(connection, _memory_for(size))
    try:
        yield
    finally:
        _unfinished.remove(connection)


def stop_reading(connection: socket.socket | None) -> None:
    """End a read that is waiting on this connection. A reply can still be written."""
    if connection is not None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RD)


def guard(worker: Any) -> None:
    """Call once in each of gunicorn's gevent workers."""
    RequestParser.mesg_class = _Request
    worker.cfg.set("post_request", lambda _worker, request: request.discard_body())
    # While a thread computes, the event loop waits this long after each of its system calls.
    sys.setswitchinterval(_SWITCH_SECONDS)


def _memory_for(size: int) -> int:
    return 2 * size + _CONNECTION_BYTES  # gunicorn keeps two copies of what it has read


class _Request(Request):
    def parse(self, unreader: Any) -> bytes:
        if unreader.buf.tell():  # pipelined requests never have to wait for the socket
            fairness.pause()
        try:
            return super().parse(unreader)
        finally:
            _unfinished.remove(unreader.sock)

    def read_into(self, unreader: Any, buf: bytearray, stop: bool = False) -> None:
        if len(buf) > MAX_HEADER_BYTES:
            raise LimitRequestHeaders(f"the headers are larger than {MAX_HEADER_BYTES // 1024} KB")
        if not stop:  # which is set for a request's first read
            _unfinished.add(unreader.sock, _memory_for(len(buf)))
            fairness.pause()
        super().read_into(unreader, buf, stop)

    def set_body_reader(self) -> None:
        super().set_body_reader()
        if isinstance(reader := self.body.reader, ChunkedReader):
            reader.parser = fairness.with_pauses(reader.parser)  # chunks may be one byte each

    def should_close(self) -> bool:
        return self._unread() > _KEEP_ALIVE_BYTES or super().should_close()

    def discard_body(self) -> None:
        """Throw away what a refused client still sends. Most read no reply until then, and a reset would hide it."""
        if not self._unread() or not self.should_close():
            return
        connection, left = self.unreader.sock, _DISCARD_BYTES
        self.unreader.take_buffered()
        self.body.buf.truncate(0)
        with suppress(OSError), tasks.deadline(_DISCARD_SECONDS), _reading(connection, 0):
            connection.shutdown(socket.SHUT_WR)
            connection.settimeout(_DISCARD_IDLE_SECONDS)
            while left > 0 and (count := connection.recv_into(_scratch, 0, _NO_COPY)):
                left -= count
                fairness.pause()

    def _unread(self) -> int:
        reader = self.body.reader
        if isinstance(reader, LengthReader):
            return int(reader.length)
        return sys.maxsize if isinstance(reader, ChunkedReader) and reader.parser else 0
