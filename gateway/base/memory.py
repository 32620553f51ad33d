"""Keeps a worker's size near what it is using."""

import ctypes

from gateway.base import tasks

TRIM_SECONDS = 1
_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_malloc_trim = getattr(_libc, "malloc_trim", None)  # only glibc has it


def share_heap() -> None:
    """Have threads that start later use the main heap. `trim` cannot reach up to 64 MB at the top of any other."""
    if _malloc_trim:
        _libc.mallopt(_M_ARENA_MAX, 1)


def trim() -> None:
    """Give freed memory back to the system. glibc would keep what the largest request, reply or crowd once took."""
    if _malloc_trim:
        tasks.offload(lambda: _malloc_trim(0))
