"""Private files that appear whole or not at all, and locks on files."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_private(path: Path, content: bytes) -> None:
    with drafting(path) as draft, draft.open("wb") as file:
        file.write(content)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """An empty private file, which takes the path's place if the block ends well."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    os.close(descriptor)
    try:
        yield Path(draft)
        _sync(draft)
        os.replace(draft, path)
        _sync(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
