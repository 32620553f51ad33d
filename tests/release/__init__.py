"""Tests that whatever worked with release 0.1.0 (commit 8394811) still works.

    test_python_names   every module and public name still imports, and takes the old arguments
    test_script         an operator's script gives the same results
    test_installation   a data folder and a backup open with nothing lost, also with `--database=postgresql`
    test_upgrade        the release, serving under load, is upgraded with no request lost; its backups restore
    test_interface      no command, option, route, setting, JSON field, header or metric has gone

The files in `data` were written by the release's own code, and every secret in them is made up. Never edit or record
them again to make a test pass: keep the old behaviour working instead. To pin something more, copy this folder into a
checkout of the release and run there, in this order:

    python -m tests.release.record_names
    python -m tests.release.record_installation
    python -m tests.release.record_interface

`code.tar.xz` is `git archive 8394811 gateway models.py app.py gunicorn.conf.py | xz`, so no test needs the history.
"""

import json
from pathlib import Path

DATA = Path(__file__).parent / "data"


def read_json(name):
    return json.loads((DATA / name).read_text(encoding="utf-8"))


def write_json(name, values):
    """Writes one line for each key, which keeps the file short and its changes readable."""
    lines = (json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in values.items())
    (DATA / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
