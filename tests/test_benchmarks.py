"""The manual's benchmark commands still run to their ends. The sizes here are tiny, and no time is judged."""

import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("command", "last_finding"),
    [
        (
            "benchmarks pairs stored -w small -w large -p chat:messages --rounds 1 --seconds 0.2 --out {out}",
            "store: true",
        ),
        ("benchmarks.console_pages --requests 500 --users 10", "Slowest load of any page"),
        ("benchmarks.imports --users 100", "Again"),
    ],
    ids=["pairs", "console", "imports"],
)
def test_a_benchmark_runs_to_its_end(command, last_finding, tmp_path):
    arguments = [word.format(out=tmp_path) for word in command.split()]
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert last_finding in done.stdout and "Traceback" not in done.stderr, done.stdout + done.stderr
