"""A worker gives freed memory back to the system."""

import platform
import subprocess
import sys

import pytest

from tests.support import ROOT

SCRIPT = """
import re, threading
from gateway.base import memory

def megabytes():
    return int(re.search(r"VmRSS:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024

def work():
    for size in (30, 25):  # after the first, glibc takes blocks of such a size from the thread's heap
        b"x" * (size * 2**20)

memory.share_heap()
before, thread = megabytes(), threading.Thread(target=work)
thread.start()
thread.join()
memory.trim()
print(megabytes() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="concerns glibc's heaps")
def test_what_a_thread_has_freed_is_given_back():
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT)) < 5
