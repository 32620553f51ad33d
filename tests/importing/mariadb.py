"""A MariaDB server of the tests' own, on loopback."""

import contextlib
import os
import shutil
import subprocess

import pytest

from tests.support import free_port, wait_until


@contextlib.contextmanager
def running(folder):
    """Gives the server's port and a connection as root. It reads none of the machine's settings."""
    import pymysql

    server, install = (
        shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") for name in ("mariadbd", "mariadb-install-db")
    )
    if not (server and install):
        pytest.skip("MariaDB is not installed")
    port, options = free_port(), ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
    options += ["--user=root"] * (os.geteuid() == 0)
    subprocess.run(
        [install, *options, "--auth-root-authentication-method=normal", "--skip-test-db"],
        check=True,
        capture_output=True,
    )
    listening = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket"]
    with subprocess.Popen([server, *options, *listening], stderr=subprocess.DEVNULL) as process:

        def connect():
            assert process.poll() is None, "MariaDB exited"
            with contextlib.suppress(pymysql.OperationalError):
                return pymysql.connect(unix_socket=f"{folder}/socket", user="root", autocommit=True, charset="utf8mb4")

        try:
            with wait_until(connect, 90) as connection:
                yield port, connection
        finally:
            process.kill()
