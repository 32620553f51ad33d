"""The backup file: a copy of the database and a last line with the secret and a checksum, compressed with gzip.

SQLite ignores what follows its last page, so any SQLite tool can read an unzipped backup. Its own checks would miss a
changed digit; the checksum does not.
"""

import gzip
import hashlib
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from io import BufferedRandom
from pathlib import Path
from typing import BinaryIO

import peewee

from gateway.base.errors import InputError
from gateway.store import connections, copies, disk_space, files

SCRATCH = ".copy-"  # how the names of temporary folders begin
_TRAILER = re.compile(rb"\ngateway backup, secret ([0-9a-f]*), sha256 ([0-9a-f]{64})\n\Z")
_TRAILER_BYTES = 65_536
_MARK = b"gwbk"  # SQLite's application id. It tells a backup that lost its last line from a plain database.
_MARK_AT = 68
_LEVEL, _STEP_BYTES = 3, 4 * 2**20  # higher levels take twice the time for a tenth less
_BAD_GZIP = (gzip.BadGzipFile, EOFError, zlib.error)
_SQLITE_SIZE = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
_POSTGRES_SIZE = "SELECT pg_database_size(current_database())"


def make(
    source: peewee.Database,
    draft: Path,
    secret: bytes = b"",
    inspect: Callable[[peewee.Database], object] = lambda _: None,
    *,
    compress: bool = True,
) -> None:
    """Write a backup to an empty file, if the disk has room. `inspect` sees the copy before it is compressed."""
    disk_space.require(draft.parent, room_needed(source, compress=compress))
    with tempfile.TemporaryDirectory(dir=draft.parent, prefix=SCRATCH) as folder:
        copies.take(source, plain := Path(folder, "copy.db"))
        with closing(connections.sqlite(plain)) as copy:
            copies.check(copy)
            copy.execute_sql(f"PRAGMA application_id = {int.from_bytes(_MARK)}")
            inspect(copy)
        digest = hashlib.sha256(secret)
        with (
            plain.open("rb") as file,
            draft.open("wb") as out,
            gzip.GzipFile("", "wb", _LEVEL, out) if compress else nullcontext(out) as packed,
        ):
            while piece := file.read(_STEP_BYTES):
                disk_space.require(draft.parent, len(piece))  # the database grows meanwhile
                digest.update(piece)
                packed.write(piece)
            packed.write(f"\ngateway backup, secret {secret.hex()}, sha256 {digest.hexdigest()}\n".encode())


def room_needed(source: peewee.Database, *, compress: bool = True) -> int:
    """The bytes that making a backup takes for a while: a plain copy, and the backup beside it."""
    is_sqlite = isinstance(source, peewee.SqliteDatabase)
    size = int(source.execute_sql(_SQLITE_SIZE if is_sqlite else _POSTGRES_SIZE).fetchone()[0])
    return size + (size // 3 if compress else size)


def is_backup(path: Path) -> bool:
    """Whole or not."""
    with suppress(*_BAD_GZIP), gzip.open(path) if _is_gzip(path) else path.open("rb") as file:
        return file.read(_MARK_AT + len(_MARK))[_MARK_AT:] == _MARK
    return False


def unpack(source: BinaryIO, path: Path) -> bytes:
    """Write a backup's database to a new file, and return its secret, if it has one. A bare database also does."""
    path.touch(mode=0o600)
    with path.open("wb") as received:
        shutil.copyfileobj(source, received)
    if _is_gzip(path):
        _unzip(path)
    with path.open("r+b") as file:
        tail_at = file.seek(max(0, path.stat().st_size - _TRAILER_BYTES))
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


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _unzip(path: Path) -> None:
    try:
        with files.drafting(path) as draft, gzip.open(path) as packed, draft.open("wb") as plain:
            shutil.copyfileobj(packed, plain)
    except _BAD_GZIP:
        raise InputError(
            "The backup is damaged: it cannot be decompressed. Copy it again, or use another.", code="backup_not_gzip"
        ) from None


def _digest(file: BufferedRandom, secret: bytes) -> str:
    file.seek(0)
    return hashlib.file_digest(file, lambda: hashlib.sha256(secret)).hexdigest()
