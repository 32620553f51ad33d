"""A cap under which runaway memory raises MemoryError instead of taking the machine down."""

import resource
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def capped(growth):
    """The process may grow by this many bytes. A lower limit that is already set stays."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if (statm := Path("/proc/self/statm")).exists():
        cap = int(statm.read_text().split()[0]) * resource.getpagesize() + growth
        resource.setrlimit(resource.RLIMIT_AS, (cap if soft == resource.RLIM_INFINITY else min(cap, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
