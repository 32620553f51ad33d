"""A command loads only what it needs."""

import os
import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest

from gateway import cli
from tests.support import ROOT


def test_every_command_is_listed_with_its_module():
    modules = (import_module(f"gateway.cli.{found.name}") for found in pkgutil.iter_modules(cli.__path__))
    homes = {command.name: module.__name__ for module in modules for command in getattr(module, "COMMANDS", ())}
    assert homes == {name: f"gateway.cli.{module}" for name, (module, _) in cli.SUBCOMMANDS.items()}


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [(["--help"], {"peewee", "gevent"}), (["user", "list"], {"flask", "werkzeug", "requests", "gateway.routing"})],
)
def test_a_command_leaves_the_rest_of_the_application_unloaded(tmp_path, arguments, unused):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gateway", *arguments],
        env={"PATH": os.environ["PATH"], "GATEWAY_DATA_DIR": str(tmp_path), "GATEWAY_CATALOG_URL": ""},
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded and not loaded & unused
