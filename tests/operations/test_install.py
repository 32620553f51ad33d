"""deploy/install.sh under a temporary root. The test plays systemd's part, from the units' own lines."""

import os
import pwd
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest
import requests

from tests.operations.programs import commands, environment, free_ports, running, values
from tests.operations.test_reload import ONCE, text_of
from tests.support import CHAT, ROOT, Turn, cost, post, wait_until

pytestmark = pytest.mark.heavy
STAND_INS = {
    "systemctl": 'echo "$*" >>"$DESTDIR/systemctl.log"; [ "$1" != is-active ] || [ -e "$DESTDIR/$3.active" ]',
    "cloudflared": "exit 0",
    # None of these is needed here, and none may touch the machine that runs the tests.
    **dict.fromkeys(["apt-get", "dpkg", "useradd", "curl"], 'echo "$0 was called" >&2; exit 1'),
}


class Server:
    def __init__(self, root, wheels):
        self.root, self.clone, self.port = root, root / "clone", free_ports(4)
        self.config, self.unit = root / "etc/llm-gateway", root / "etc/systemd/system/gateway.service"
        self.url = f"http://127.0.0.1:{self.port}"
        shutil.copytree(ROOT, self.clone, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
        (root / "bin").mkdir()
        for name, script in STAND_INS.items():
            (root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (root / "bin" / name).chmod(0o755)
        pip = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels, "PIP_NO_CACHE_DIR": "1"}
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        folders = {"DESTDIR": str(root), "HOME": str(root), "TMPDIR": f"{root}/tmp"}
        self.env = {"PATH": f"{root}/bin:/usr/bin:/bin", **folders, **pip}

    def install(self, *options):
        (self.root / "systemctl.log").write_text("")
        return self.call(self.clone / "deploy/install.sh", *options)

    def call(self, *command):
        return subprocess.run(list(map(str, command)), env=self.env, cwd="/", capture_output=True, text=True)

    def gateway(self, *arguments):
        result = self.call(self.root / "usr/local/bin/gateway", *arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def asked_of_systemd(self):
        return [line for line in (self.root / "systemctl.log").read_text().splitlines() if "is-active" not in line]

    def release(self):
        return (self.root / "opt/llm-gateway/current").resolve()

    def as_service(self, unit, **more):
        files = [Path(name.lstrip("-")) for name in values(unit, "EnvironmentFile")]
        user = pwd.getpwnam(*values(unit, "User"))
        identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        return {**identity, "env": environment(*files) | more, "cwd": values(unit, "WorkingDirectory")[0]}

    def run_lines(self, unit, key, **variables):
        options = self.as_service(unit)
        for command in commands(unit, key, **options["env"], **variables):
            subprocess.run(command, check=True, **options)


@pytest.fixture
def server(open_folder):
    wheels = os.environ.get("GATEWAY_TEST_WHEELS")
    if not wheels or os.geteuid():
        pytest.skip("this needs root, and the folder of wheels that .ci/run makes")
    return Server(open_folder, wheels)


def test_an_install_serves_unprivileged_and_an_upgrade_cuts_no_stream(server, vendor):
    assert "--domain" in server.install().stderr
    accounts = "--user", "nobody", "--tunnel-user=nobody"
    first = server.install("--domain", "localhost", "--port", server.port, "--ssh-relay", "t@localhost", *accounts)
    assert first.returncode == 0, first.stdout + first.stderr
    assert server.asked_of_systemd() == ["daemon-reload", "enable --now gateway.service gateway-backup.timer"]
    public_key = (server.config / "ssh/id_ed25519.pub").read_text()
    assert public_key.split()[1] in (server.config / "relay/authorized_keys").read_text()
    assert {(server.config / name).stat().st_mode & 0o777 for name in ("gateway.env", "cloudflared.token")} == {0o600}

    for misread in (b"export GATEWAY_WORKERS=1", b"GATEWAY_WORKERS=1 # one", b"GATEWAY_SECRET_KEY=a\\b"):
        (server.config / "gateway.env").write_bytes(b"\xef\xbb\xbf# Mine\r\n\r\n" + misread)
        assert "gateway.env, line 3" in server.call(server.root / "usr/local/bin/gateway", "doctor", "--offline").stderr
    (server.config / "gateway.env").write_bytes(b"GATEWAY_CATALOG_URL=\nGATEWAY_WORKERS=1\r\n# GATEWAY_BIND=$(x) &")
    server.gateway("provider", "add", "acme", "--base-url", vendor.url(), "--key", "vendor-key-0123456789")
    server.gateway("model", "add", "m", "--provider", "acme", "--input-price", "3", "--output-price", "15")
    server.gateway("user", "add", "ann", "--credit", "10")
    key, finish = server.gateway("key", "add", "ann"), threading.Event()

    notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notices.bind(address := str(server.root / "notify"))
    notices.settimeout(60)
    os.chmod(address, 0o666)
    server.run_lines(server.unit, "ExecStartPre")
    (start,) = commands(server.unit, "ExecStart")
    with notices, running(start, server.port, **server.as_service(server.unit, NOTIFY_SOCKET=address)) as master:
        assert b"READY=1" in notices.recv(1000)
        assert Path(f"/proc/{master.pid}").stat().st_uid != 0
        (server.root / "gateway.service.active").touch()
        vendor.reply(Turn("Hel", finish, "lo"))
        stream = post(CHAT, server.url, key, "m", stream=True, headers=ONCE)

        old, source = server.release(), server.clone / "gateway/api/health.py"
        upgraded = source.read_text().replace('"ready"', '"upgraded"')
        source.write_text("raise SystemExit('broken')")
        assert "cannot start" in server.install().stderr
        assert (server.release(), server.asked_of_systemd(), len(list(old.parent.iterdir()))) == (old, [], 1)

        source.write_text(upgraded)
        second = server.install()
        assert second.returncode == 0 and "--restart" not in second.stdout, second.stdout + second.stderr
        assert server.asked_of_systemd()[:2] == ["daemon-reload", "reload gateway.service"]
        try:
            server.run_lines(server.unit, "ExecReload", MAINPID=master.pid)
            wait_until(lambda: requests.get(server.url + "/readyz").json()["status"] == "upgraded")
        finally:
            finish.set()  # or the server would wait ten minutes for the stream
        assert text_of(stream) == "Hello"

    assert server.release() != old and (server.config / "ssh/id_ed25519.pub").read_text() == public_key
    assert b"GATEWAY_WORKERS=1" in (server.config / "gateway.env").read_bytes()
    server.run_lines(server.unit.with_name("gateway-backup.service"), "ExecStart")
    report = server.gateway("doctor", "--offline")
    assert "ok    backups" in report and f"${10 - cost(Turn().usage)} in balances" in report
