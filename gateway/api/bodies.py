"""Reading a request's body, within limits on its size, its time and the worker's memory."""

import gzip
import io
import math
import re
import time
import zlib
from collections.abc import Iterator
from functools import partial

import zstandard
from flask import Request

from gateway.api.body_budget import Reservation
from gateway.base import fairness, inbound, tasks
from gateway.base.fairness import LARGE_BYTES, SMALL_BYTES
from gateway.protocol.errors import GatewayError

MAX_BODY_BYTES = 50 * 1024 * 1024
UPLOAD_SECONDS = 300
_STEP_BYTES = 2**20
_STEP_SECONDS = 4  # an upload that takes longer for a step gives way to requests that wait for its memory
_BYTES_FOR_EACH = {b"{": 64, b"[": 64, b",": 8}  # parsed values take far more memory than their text
_UNCOUNTED = bytes(range(256)).translate(None, b"".join(_BYTES_FOR_EACH))
# With one emoji in it, each character of a string takes four bytes. These begin one, in UTF-8 or as an escape.
_WIDE_BYTES, _WIDE_ESCAPE = b"\xf0\xf3\xf4", re.compile(rb"\\u[dD]")


def expected_size(request: Request) -> float:
    """The size that the headers promise. That of a compressed or chunked body could be anything."""
    unknown = coding_of(request) or "HTTP_TRANSFER_ENCODING" in request.environ
    return math.inf if unknown else request.content_length or 0


def read(request: Request, reservation: Reservation, most: int = MAX_BODY_BYTES) -> bytes:
    """A JSON body, decompressed. The reservation covers it afterwards, and the caller must release that."""
    data = _joined(pieces(request, reservation, most))
    if coding := coding_of(request):
        data = _decompress(data, coding, reservation, most)
    if reservation.size:
        weight = _weight(data)
        reservation.grow_to(weight)
        reservation.correct(weight)
    return data.removeprefix(b"\xef\xbb\xbf")


def pieces(request: Request, reservation: Reservation, most: int = MAX_BODY_BYTES) -> Iterator[bytes]:
    """The body as it arrives, each piece reserved before it is read. Flask's limit would silently cut a chunked one."""
    length, received = request.content_length, 0
    if length and length > most:
        raise _too_large(most)
    reservation.interrupt = partial(inbound.stop_reading, request.environ.get("gunicorn.socket"))
    deadline = time.monotonic() + UPLOAD_SECONDS
    while received != length:
        step = min(length - received if length else max(received, SMALL_BYTES), _STEP_BYTES)
        reservation.grow_to(length or received + step)
        reservation.due = time.monotonic() + _STEP_SECONDS
        piece = _read_piece(request, step, deadline, reservation.due)
        reservation.due = math.inf
        if (received := received + len(piece)) > most:
            raise _too_large(most)
        yield piece
        if len(piece) < step:
            break
        if received > LARGE_BYTES:
            fairness.pause()


def _read_piece(request: Request, size: int, deadline: float, due: float) -> bytes:
    try:
        with tasks.deadline(max(deadline - time.monotonic(), 0)):
            piece = request.stream.read(size)
        if len(piece) == size or not request.content_length:
            return piece
    except TimeoutError:
        due = 0
    except Exception:  # each server has its own errors for broken chunks
        pass
    if time.monotonic() > due:
        raise GatewayError(408, "The request body did not arrive in time.")
    raise GatewayError(400, "The request body could not be read to its end.")


def _decompress(data: bytes, coding: str, reservation: Reservation, most: int) -> bytes:
    """Only decompressing tells the size. A large body is measured first, so that it can wait for room while small."""
    first = fairness.compute(LARGE_BYTES, lambda: _joined(_inflate(data, coding, LARGE_BYTES)))
    if len(first) <= LARGE_BYTES:
        reservation.grow_to(len(first))
        return first
    del first
    size = fairness.compute(MAX_BODY_BYTES, lambda: sum(map(len, _inflate(data, coding, most))))
    if size > most:
        raise _too_large(most)
    reservation.grow_to(size)
    return fairness.compute(size, lambda: _joined(_inflate(data, coding, most)))


def _inflate(data: bytes, coding: str, most: int) -> Iterator[bytes]:
    """It stops soon after `most` bytes, however much the input would make."""
    step = _STEP_BYTES // 4
    try:
        if coding == "zstd":
            decompressor = zstandard.ZstdDecompressor(max_window_size=2**27)
            more = partial(decompressor.stream_reader(data, read_across_frames=True).read, step)
        elif coding in ("gzip", "x-gzip"):
            more = partial(gzip.GzipFile(fileobj=io.BytesIO(data)).read, step)
        elif coding == "deflate":
            more = partial(next, _deflated(data, step), b"")
        else:
            raise GatewayError(415, f"Content-Encoding {coding[:40]} is not supported. Use zstd, gzip or deflate.")
        while most >= 0 and (piece := more()):
            most -= len(piece)
            yield piece
    except (zstandard.ZstdError, zlib.error, OSError, EOFError):
        raise GatewayError(400, f"The request body is not valid {coding} data.") from None


def _deflated(data: bytes, step: int) -> Iterator[bytes]:
    decompressor, source = zlib.decompressobj(), io.BytesIO(data)
    while not decompressor.eof:
        given = decompressor.unconsumed_tail or source.read(step)
        if piece := decompressor.decompress(given, step):
            yield piece
        elif not given:
            raise EOFError


def _joined(parts: Iterator[bytes]) -> bytes:
    """Unlike `join`, this never has the whole in memory twice."""
    whole = io.BytesIO()
    whole.writelines(parts)
    return whole.getvalue()


def _weight(data: bytes) -> int:
    """What a body counts for in the budget. It is searched in steps, between which other connections run."""
    values, is_wide = 0, False
    for at in range(0, len(data), _STEP_BYTES):
        if at:
            fairness.pause()
        step = data[at : at + _STEP_BYTES]
        marks = step.translate(None, _UNCOUNTED)
        values += sum(marks.count(mark) * size for mark, size in _BYTES_FOR_EACH.items())
        is_wide = is_wide or any(byte in step for byte in _WIDE_BYTES)
        is_wide = is_wide or bool(_WIDE_ESCAPE.search(data, at, at + _STEP_BYTES + 2))
    return len(data) * (2 if is_wide else 1) + values


def coding_of(request: Request) -> str:
    """How the body is compressed, or "" if it is not."""
    coding: str = request.environ.get("HTTP_CONTENT_ENCODING", "").strip().lower()
    return "" if coding == "identity" else coding


def _too_large(most: int) -> GatewayError:
    return GatewayError(413, f"The request body is larger than {most // 2**20} MB.")
