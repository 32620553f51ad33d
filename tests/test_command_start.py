"""A command loads only what it needs."""

import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest

from gateway import cli
from tests.support import ROOT, Gateway


def test_every_command_is_listed_with_its_module():
    modules = (import_module(f"gateway.cli.{found.name}") for found in pkgutil.iter_modules(cli.__path__))
    homes = {command.name: module.__name__ for module in modules for command in getattr(module, "COMMANDS", ())}
    assert homes == {name: f"gateway.cli.{module}" for name, (module, _) in cli.SUBCOMMANDS.items()}


DRIVERS = {"psycopg", "pymysql"}
COMMAND = "from gateway.cli import main; main()"


def loaded_by(program: str, site: Gateway, *arguments: str) -> set[str]:
    """The modules that a new process has when it ends."""
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"{report}; {program}", *arguments]
    printed = subprocess.check_output(command, cwd=ROOT, env=site.env, text=True)
    return set(printed.splitlines()[-1].split())


def test_help_loads_no_database(tmp_path):
    loaded = loaded_by(COMMAND, Gateway(tmp_path), "--help")
    assert "click" in loaded and not loaded & {"peewee", "gevent", "msgspec"}


def test_a_command_leaves_the_rest_of_the_application_unloaded(tmp_path):
    site = Gateway(tmp_path, GATEWAY_DATABASE_URL="")
    site.run("user", "add", "ann")
    loaded = loaded_by(COMMAND, site, "user", "show", "ann")
    unused = {"flask", "werkzeug", "requests", "gevent", "tabulate", "playhouse.migrations", *DRIVERS}
    assert "peewee" in loaded and not loaded & {*unused, "gateway.routing", "gateway.protocol.codec"}


def test_a_worker_on_sqlite_loads_no_other_driver_until_it_is_asked_for(tmp_path):
    site = Gateway(tmp_path, GATEWAY_DATABASE_URL="")
    site.run("user", "add", "ann")
    assert loaded_by("import app, pymysql", site) & DRIVERS == {"pymysql"}


@pytest.mark.parametrize(("name", "arguments"), [("database", ["database"]), ("user", [])], ids=["move", "script"])
def test_a_process_that_may_open_another_database_has_its_driver(tmp_path, name, arguments):
    program = f"from gateway.cli import main; main.commands['{name}']; import peewee; assert peewee.psycopg"
    assert "psycopg" in loaded_by(program, Gateway(tmp_path, GATEWAY_DATABASE_URL=""), *arguments)
