"""Keeps a worker's size near what it is using."""

import ctypes

from gateway.base import tasks

TRIM_SECONDS = 1
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def trim() -> None:
    """Give freed memory back to the system. glibc would keep what the largest request, reply or crowd once took."""
    if _malloc_trim:
        tasks.offload(lambda: _malloc_trim(0))
