"""`./run` installs once and keeps its extras, and a missing extra names the command for its kind of installation."""

import os
import shutil
import subprocess
import sys

import pytest

from gateway.base import extras
from tests.support import ROOT


@pytest.fixture
def clone(tmp_path):
    """Runs `./run` with a stand-in for uv, which fails while a file named `offline` exists."""
    for name in ("run", "pyproject.toml", "requirements.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(sys.executable)
    (tmp_path / "bin/uv").write_text('#!/bin/sh\n[ ! -e offline ] && shift 4 && echo "$*" >>installs\n')
    (tmp_path / "bin/uv").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    return lambda *args: subprocess.run(["./run", *args], cwd=tmp_path, env=env, capture_output=True, text=True)


def test_extras_are_kept_across_a_pull_and_only_the_first_install_shows_progress(clone, tmp_path):
    for named in (["Stripe"], ["stripe"], ["socks,postgres"]):
        assert clone("install", *named).returncode == 0
    (tmp_path / "offline").touch()
    assert clone("install", "aws").returncode == 1
    (tmp_path / "offline").unlink()
    (tmp_path / "requirements.txt").write_text("newer")
    clone("install")
    assert (tmp_path / "installs").read_text().replace(str(tmp_path), ".").splitlines() == [
        "--editable .[stripe]",
        *["--quiet --editable .[postgres,socks,stripe]"] * 2,
    ]


def test_an_unknown_extra_is_refused_with_those_that_exist(clone):
    done = clone("install", "strype")
    assert done.returncode == 2 and {"stripe", "postgres", "socks", "aws", "vertex", "mysql"} < set(done.stderr.split())


@pytest.mark.parametrize(
    ("is_clone", "prefix", "command"),
    [
        (True, "{root}/.venv", "./run install socks"),
        (True, "/usr", '-m pip install --editable ".[socks]"'),
        (False, "/usr", '-m pip install "llm-gateway[socks]"'),
        (False, "/opt/llm-gateway/releases/1", "sudo deploy/install.sh"),
    ],
)
def test_a_missing_extra_names_the_right_command(is_clone, prefix, command, tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "_ROOT", ROOT if is_clone else tmp_path)
    monkeypatch.setattr(sys, "prefix", prefix.format(root=ROOT))
    assert extras.missing("socks").endswith(command)
