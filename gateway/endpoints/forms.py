"""A multipart form whose files stay on the disk: as a client uploaded it, and as it is sent on."""

import os
import secrets
from collections.abc import Iterable, Iterator
from typing import IO

from msgspec import Struct

from gateway.protocol.errors import invalid
from gateway.protocol.wire import Json
from gateway.upstreams.adapter import EncodedBody, SpooledBody

_READ_BYTES = 256 * 1024
_HEADER_TEXT = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class Upload(Struct, frozen=True):
    """One file of a form, as a part of the request's temporary file."""

    field: str
    name: str
    content_type: str
    spool: IO[bytes]
    start: int
    size: int

    def read(self, offset: int = 0, most: int | None = None) -> bytes:
        left = max(self.size - offset, 0)
        return os.pread(self.spool.fileno(), left if most is None else min(most, left), self.start + offset)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        return (self.read(offset, _READ_BYTES) for offset in range(0, self.size, _READ_BYTES))


class Form(Struct, frozen=True):
    fields: tuple[tuple[str, str], ...] = ()
    files: tuple[Upload, ...] = ()

    def values(self) -> Json:
        """The fields by name, as in a JSON body. A name that ends in `[]` has a list."""
        found: Json = {}
        for name, value in self.fields:
            if name.endswith("[]"):
                found.setdefault(name, []).append(value)
            elif found.setdefault(name, value) != value:
                raise invalid(name[:100], "is given twice")  # we would price one, and the vendor might read the other
        return found


def whole_number(values: Json, name: str) -> None:
    """Make a form's number an integer, as it would be in JSON."""
    if isinstance(text := values.get(name), str) and text.strip().isdecimal() and len(text) < 10:
        values[name] = int(text)


def respell(values: Json, **clean: object) -> None:
    """Write the fields that were given as the gateway has read them, so that the vendor reads the same."""
    values.update({name: value for name, value in clean.items() if values.get(name)})


def is_true(value: object) -> bool:
    return value is True or (isinstance(value, str) and value.strip().lower() in ("true", "1"))


def encode(values: Json, files: Iterable[Upload]) -> EncodedBody:
    """A form for an upstream. Its files are read only as it is sent."""
    boundary = secrets.token_hex(16)

    def opening(name: str, more: str = "") -> bytes:
        disposition = f'Content-Disposition: form-data; name="{name.translate(_HEADER_TEXT)}"{more}'
        return f"--{boundary}\r\n{disposition}\r\n\r\n".encode(errors="replace")

    parts: list[bytes | Upload] = []
    for name, given in values.items():
        for value in given if isinstance(given, list) else [given]:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            parts.append(opening(name) + text.encode(errors="replace") + b"\r\n")
    for file in files:
        about = f'; filename="{file.name.translate(_HEADER_TEXT)}"\r\nContent-Type: {file.content_type}'
        parts += [opening(file.field, about), file, b"\r\n"]
    parts.append(f"--{boundary}--\r\n".encode())
    return EncodedBody(f"multipart/form-data; boundary={boundary}", SpooledBody(parts))
