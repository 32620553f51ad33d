"""Tests that whatever worked with release 0.1.0 (commit 8394811) still works.

    test_python_names   every module and public name still imports, and takes the old arguments

The files in `data` were written by the release's own code. Never edit or record them again to make a test pass: keep
the old name working instead. To see how they were made, copy this folder into a checkout of the release and run
`python -m tests.release.record_names` there.
"""

from pathlib import Path

DATA = Path(__file__).parent / "data"
