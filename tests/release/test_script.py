"""A script that was written against the release's Python packages gives the same results."""

import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, Gateway

SCRIPT = Path(__file__).with_name("operator_script.py")


def test_an_operators_script_still_runs(tmp_path, vendor):
    env = Gateway(tmp_path).env | {"PYTHONPATH": str(ROOT)}
    ran = subprocess.run([sys.executable, SCRIPT, vendor.url()], env=env, capture_output=True, text=True, timeout=120)
    assert ran.stdout.endswith("Done.\n"), ran.stderr
    assert (vendor.last.model, vendor.last.headers["X-Team"]) == ("acme-large", "blue")
