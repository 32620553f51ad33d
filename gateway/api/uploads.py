"""Reading a multipart form, with its files spooled to the disk so that they take no memory."""

import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import IO

from flask import Request
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.sansio.multipart import Data, Epilogue, Event, Field, File, MultipartDecoder, NeedData

from gateway import store
from gateway.api import bodies
from gateway.api.body_budget import Reservation
from gateway.endpoints.forms import Form, Upload
from gateway.protocol.errors import GatewayError, unavailable

log = logging.getLogger(__name__)
MAX_PARTS = 100
MAX_FIELD_BYTES = 2**20  # of all the fields together
_MAX_BUFFER = 4 * 2**20
_KEEP_FREE_BYTES = 200 * 2**20  # for the database, which shares the disk
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,50}/[\w.+-]{1,100}", re.ASCII)


def read(request: Request, reservation: Reservation) -> Form:
    folder = store.settings().data_dir  # the system's temporary folder is often in memory
    if shutil.disk_usage(folder).free < _KEEP_FREE_BYTES + bodies.MAX_BODY_BYTES:
        raise _no_room()
    try:
        # The file has no name, and goes when the request lets go of it.
        return _gather(_events(request, reservation), tempfile.TemporaryFile(dir=folder, buffering=0))
    except RequestEntityTooLarge:
        raise GatewayError(413, f"The form has more than {MAX_PARTS} parts, or a header that is too long.") from None
    except ValueError:
        raise GatewayError(400, "The request body is not a whole multipart form.") from None
    except OSError as error:
        log.error("An upload could not be written to the data folder: %s", error)
        raise _no_room() from None


def _no_room() -> GatewayError:
    return unavailable("The gateway has no room for uploads at the moment.", retry_after=60)


def _events(request: Request, reservation: Reservation) -> Iterator[Event]:
    if bodies.coding_of(request):
        raise GatewayError(415, "A multipart form cannot be compressed.")
    boundary = request.mimetype_params.get("boundary", "").encode()
    decoder = MultipartDecoder(boundary, _MAX_BUFFER, max_parts=MAX_PARTS)
    for piece in chain(bodies.pieces(request, reservation), [None]):
        decoder.receive_data(piece)
        while not isinstance(event := decoder.next_event(), NeedData):
            if isinstance(event, Epilogue):
                return
            yield event
    raise ValueError("the form has no end")


def _gather(events: Iterator[Event], spool: IO[bytes]) -> Form:
    fields, files = [], []
    part: Field | File | None = None
    text, start, field_bytes = bytearray(), 0, 0
    for event in events:
        if isinstance(event, Field | File):
            part, text, start = event, bytearray(), spool.tell()
        elif isinstance(event, Data) and isinstance(part, File):
            if spool.write(event.data) < len(event.data):  # the file would go on with a hole in it
                raise OSError("the disk took only part of a write")
            if not event.more_data:
                kind = _MEDIA_TYPE.match(part.headers.get("content-type", "").strip())
                media_type = kind[0].lower() if kind else "application/octet-stream"
                files.append(Upload(part.name or "", part.filename, media_type, spool, start, spool.tell() - start))
        elif isinstance(event, Data) and part:
            text += event.data
            if (field_bytes := field_bytes + len(event.data)) > MAX_FIELD_BYTES:
                raise GatewayError(413, "The form's text fields are larger than 1 MB. A file needs a file name.")
            if not event.more_data:
                fields.append((part.name or "", text.decode(errors="replace")))
    return Form(tuple(fields), tuple(files))
