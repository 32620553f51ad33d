"""The backup file: a copy of the database, then a last line with the secret and a checksum.

SQLite ignores what follows its last page, so any SQLite tool can read a backup. Its own checks would miss a
changed digit; the checksum does not.
"""

import hashlib
import os
import re
import shutil
from contextlib import closing
from io import BufferedRandom
from pathlib import Path
from typing import BinaryIO

import peewee

from gateway.base.errors import InputError
from gateway.store import connections, copies

_TRAILER = re.compile(rb"\ngateway backup, secret ([0-9a-f]*), sha256 ([0-9a-f]{64})\n\Z")
_TRAILER_BYTES = 65_536
_MARK = b"gwbk"  # SQLite's application id. It tells a backup that lost its last line from a plain database.
_MARK_AT = 68


def make(source: peewee.Database, draft: Path, secret: bytes = b"") -> None:
    copies.take(source, draft)
    with closing(connections.sqlite(draft)) as copy:
        copies.check(copy)
        copy.execute_sql(f"PRAGMA application_id = {int.from_bytes(_MARK)}")
    with draft.open("r+b") as file:
        digest = _digest(file, secret)
        file.write(f"\ngateway backup, secret {secret.hex()}, sha256 {digest}\n".encode())
        file.flush()
        os.fsync(file.fileno())


def is_backup(path: Path) -> bool:
    """Whole or not."""
    with path.open("rb") as file:
        return file.read(_MARK_AT + len(_MARK))[_MARK_AT:] == _MARK


def unpack(source: BinaryIO, path: Path) -> bytes:
    """Write a backup's database to a new file, and return its secret, if it has one. A bare database also does."""
    path.touch(mode=0o600)
    with path.open("r+b") as file:
        shutil.copyfileobj(source, file)
        tail_at = file.seek(max(0, file.tell() - _TRAILER_BYTES))
        trailer = _TRAILER.search(file.read())
        if not trailer:
            if is_backup(path):
                raise InputError(
                    "The backup is damaged: its end is missing or was changed. Copy it again.", code="backup_truncated"
                )
            return b""
        file.truncate(tail_at + trailer.start())
        secret = b"" if len(trailer[1]) % 2 else bytes.fromhex(trailer[1].decode())
        if _digest(file, secret) != trailer[2].decode():
            raise InputError(
                "The backup is damaged: its checksum does not match. Copy it again, or use another.",
                code="backup_checksum",
            )
        file.seek(_MARK_AT)
        file.write(bytes(len(_MARK)))
        return secret


def _digest(file: BufferedRandom, secret: bytes) -> str:
    file.seek(0)
    return hashlib.file_digest(file, lambda: hashlib.sha256(secret)).hexdigest()
