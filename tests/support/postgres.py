"""A PostgreSQL server of the tests' own, on loopback."""

import atexit
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

# PostgreSQL refuses to run as root.
_AS = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


def _program(name):
    found = [shutil.which(name), *sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), reverse=True)]
    return next(filter(None, found), None) or pytest.skip("PostgreSQL is not installed")


class Postgres:
    def __init__(self, port):
        initdb, self.port = _program("initdb"), port
        self.folder = Path(tempfile.mkdtemp(prefix="gateway-postgres-"))
        if _AS:
            shutil.chown(self.folder, _AS["user"])
        self._made = set()
        options = ["--username=gateway", "--auth=trust", "--encoding=utf8", "--locale=C", "--no-sync"]
        subprocess.run([initdb, *options, self.folder], check=True, capture_output=True, **_AS)
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off -c max_connections=300"
        self._control("start", "--log", self.folder / "log", "--options", options).check_returncode()

    def stop(self):
        """As in a crash."""
        self._control("stop", "--mode", "immediate")

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, owner):
        """The URL of a database that is made, empty, the first time that this owner asks."""
        name = "db" + hashlib.sha256(str(owner).encode()).hexdigest()[:16]
        if name not in self._made:
            with connect(self._url("postgres")) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            self._made.add(name)
        return self._url(name)

    def _url(self, name):
        return f"postgresql://gateway@127.0.0.1:{self.port}/{name}"

    def _control(self, *arguments):
        command = [_program("pg_ctl"), "--pgdata", self.folder, "--wait", *arguments]
        return subprocess.run(command, capture_output=True, **_AS)


def connect(url):
    import psycopg

    return psycopg.connect(url, autocommit=True)


@functools.cache
def shared():
    """One server for all the tests of a process. Do not stop it."""
    from .deployment import free_port

    server = Postgres(free_port())
    atexit.register(server.close)
    return server
