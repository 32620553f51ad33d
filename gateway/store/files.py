"""Private files that appear whole or not at all."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Without `replace`, raises FileExistsError if another process got there first."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
