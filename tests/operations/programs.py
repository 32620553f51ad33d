"""Running what `gateway deploy render` writes, with real programs on loopback."""

import contextlib
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess

import pytest

from tests.support import wait_until


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip(f"{name} is not installed")


def values(unit, key):
    """Each value of a key in a unit's file."""
    return re.findall(rf"^{key}=(.*)$", unit.read_text().replace("\\\n", " "), re.MULTILINE)


def commands(unit, key, **variables):
    expand = lambda line: re.sub(r"\$\{?(\w+)\}?", lambda found: str(variables[found[1]]), line)  # noqa: E731
    return [shlex.split(expand(line)) for line in values(unit, key)]


def environment(*files):
    return dict(pair for file in files for pair in re.findall(r"^(\w+)=(.*)$", file.read_text(), re.MULTILINE))


def free_ports(count):
    """The first of several in a row. They lie below those that outgoing connections take, so they stay free."""
    while True:
        first = 10_000 + secrets.randbelow(20_000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=5):
        return True
    return False


@contextlib.contextmanager
def running(command, port, **options):
    """A program, once the port that it opens takes connections."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or listens(port))
            assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def nginx(folder, server):
    """Serves a rendered `server` block on a free port, without its TLS. Gives the URL."""
    port = free_ports(1)
    server = re.sub(r" *ssl_certificate.*\n", "", server).replace("listen 443 ssl", f"listen 127.0.0.1:{port}")
    paths = "".join(
        f"{kind}_temp_path {folder}/nginx-{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config = folder / f"nginx-{port}.conf"
    config.write_text(
        f"daemon off; master_process off; pid {folder}/nginx-{port}.pid; events {{}}\n"
        f"http {{ access_log off; {paths}\n{server}}}"
    )
    with running([program("nginx"), "-e", "stderr", "-p", folder, "-c", config], port):
        yield f"http://127.0.0.1:{port}"
