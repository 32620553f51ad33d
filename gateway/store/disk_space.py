"""Keeping room on a disk for the database, which stops every request when it cannot write."""

import math
import shutil
from pathlib import Path

from gateway.base.errors import InputError

RESERVE_BYTES = 256 * 2**20
_SMALL_DISK_SHARE = 10  # a disk of a few hundred megabytes keeps one part in so many


def shortfall(folder: Path, size: int) -> int:
    """How many more bytes must be free before this many may be written there. Zero or less if there is room."""
    disk = shutil.disk_usage(folder)
    # Some network folders report no size at all.
    return size + min(RESERVE_BYTES, disk.total // _SMALL_DISK_SHARE) - disk.free if disk.total else 0


def require(folder: Path, size: int) -> None:
    if (short := shortfall(folder, size)) > 0:
        raise InputError(
            "The disk of {folder} has too little free space for a backup, so none was made. "
            "Free {megabytes:,} MB more there.",
            code="no_room_for_backup",
            folder=str(folder),
            megabytes=math.ceil(short / 2**20),
        )
