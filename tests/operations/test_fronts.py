"""The gateway behind a real nginx, and behind a real reverse SSH tunnel."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import requests

from gateway.api import health
from gateway.billing.payments import processors
from gateway.operations import network_checks
from tests.operations.programs import commands, free_ports, listens, nginx, program, running
from tests.support import CHAT, ROOT, STALL, Turn, events, free_port, post, wait_until
from tests.support.processors import Epay

pytestmark = pytest.mark.heavy
UID = os.geteuid() or 64_999


def test_all_four_formats_pass_the_smoke_test_through_nginx_and_streams_flow(deployed, vendor, tmp_path):
    route = deployed.route(vendor, CHAT)
    with nginx(tmp_path, (deployed.folder / "nginx.conf").read_text()) as url:
        smoke = subprocess.run([ROOT / "deploy/smoke.sh", url, route.key, route.model], capture_output=True, text=True)
        assert (smoke.returncode, len(vendor.requests)) == (0, 8), smoke.stdout
        vendor.reply(Turn("First", STALL))
        with post(CHAT, url, route.key, route.model, stream=True) as reply:
            assert any("First" in str(event.data) for event in events(reply))
        large = {"messages": [{"role": "user", "content": "word " * 400_000}]}
        assert post(CHAT, url, route.key, route.model, large).ok
        assert requests.get(url + "/metrics").status_code == 401


def test_doctor_tells_an_nginx_that_buffers_from_one_that_does_not(deployed, tmp_path):
    deployed.open()
    server = (deployed.folder / "nginx.conf").read_text()
    with nginx(tmp_path, server) as url:
        assert network_checks.public_url(url, health.probe_token()).state == "ok"
    deaf = "proxy_ignore_headers X-Accel-Buffering; gzip on; gzip_types *; proxy_pass"
    with nginx(tmp_path, server.replace("proxy_pass", deaf)) as url:
        assert "holds streams back" in network_checks.public_url(url, health.probe_token()).detail


class Relay:
    """An sshd with the rendered settings and key. Both ends run as an account that exists only for this test."""

    def __init__(self, deployed, folder):
        self.ssh_port, self.port, self.keys = free_ports(1), free_ports(1), folder / "ssh"
        wrapper = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None) or pytest.skip("nss_wrapper is absent")
        (folder / "passwd").write_text(f"tunnel:*:{UID}:{os.getegid() or UID}::{folder}:/usr/sbin/nologin\n")
        (folder / "group").write_text(f"tunnel:*:{os.getegid() or UID}:\n")
        accounts = {"NSS_WRAPPER_PASSWD": folder / "passwd", "NSS_WRAPPER_GROUP": folder / "group"}
        self.account = {
            "user": UID,
            "group": os.getegid() or UID,
            "env": {"LD_PRELOAD": wrapper, **accounts},
            "cwd": "/",
        }
        self.keys.mkdir()
        for name in ("id_ed25519", "host"):
            subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self.keys / name], check=True)
            os.chown(self.keys / name, UID, -1)
        relay = f"tunnel@127.0.0.1:{self.ssh_port}"
        options = "--port", deployed.port, "--config-dir", folder, "--ssh-relay", relay, "--relay-port", self.port
        deployed.run("deploy", "render", folder, "--domain", "localhost", *options)
        self.pin("host.pub")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.ssh_port}\nHostKey {self.keys}/host\nPidFile none\nStrictModes no\n"
            f"AuthorizedKeysFile {folder}/relay/authorized_keys\nPermitUserRC no\nInclude {folder}/relay/sshd.conf\n"
        )
        self.sshd = [program("sshd"), "-D", "-e", "-f", folder / "sshd_config"]
        (self.ssh,) = commands(folder / "gateway-ssh-tunnel.service", "ExecStart")

    def pin(self, key):
        (self.keys / "known_hosts").write_text(f"[127.0.0.1]:{self.ssh_port} {(self.keys / key).read_text()}")

    def refusal(self, command):
        result = subprocess.run(
            command, **self.account, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        )
        assert result.returncode == 255
        return result.stderr


@pytest.fixture
def relay(deployed, open_folder):
    made = Relay(deployed, open_folder)
    with running(made.sshd, made.ssh_port, **made.account):
        yield made


def test_a_payment_notice_crosses_the_tunnel_also_after_it_is_killed_and_nothing_else_does(
    deployed, relay, open_folder
):
    user, key = deployed.customer("0")
    with Epay() as epay, nginx(open_folder, (open_folder / "relay/nginx.conf").read_text()) as front:
        epay.set_up(deployed, "--callback-origin", front)

        def pay():
            return epay.pay(deployed.run("order", "add", user, "10", "--via", "epay"))

        def doctor():
            return network_checks.callback(processors.find("epay")).state  # at best a warning, on loopback

        with running(relay.ssh, relay.port, **relay.account) as tunnel:
            assert epay.notify(pay()).text == "success"
            assert (deployed.json("user", "show", user)["balance"], doctor()) == ("10", "warn")
            for origin in (front, f"http://127.0.0.1:{relay.port}"):
                assert post(CHAT, origin, key, "any").status_code == 404
                for path in ("/v1/models", "/console", "/console/login", "/admin/users", "/metrics"):
                    assert requests.get(origin + path, headers={"Authorization": f"Bearer {key}"}).status_code == 404
            tunnel.kill()
        wait_until(lambda: not listens(relay.port))
        notice = pay()
        assert (epay.notify(notice).status_code, doctor()) == (502, "fail")
        with running(relay.ssh, relay.port, **relay.account):
            assert epay.notify(notice).text == "success"
    assert deployed.json("user", "show", user)["balance"] == "20"


def test_the_tunnel_exits_rather_than_run_without_its_port_or_with_a_strange_host(relay):
    with running(relay.ssh, relay.port, **relay.account):
        assert "forwarding failed" in relay.refusal(relay.ssh)
    relay.pin("id_ed25519.pub")
    assert "Host key verification failed" in relay.refusal(relay.ssh)


def test_the_tunnels_key_can_open_no_other_port_and_no_local_forward(deployed, relay):
    other_port = [re.sub(rf"^127.0.0.1:{relay.port}:", f"127.0.0.1:{free_port()}:", word) for word in relay.ssh]
    assert "forwarding failed" in relay.refusal(other_port)
    at = relay.ssh.index("-R")
    inward = [*relay.ssh[:at], "-W", f"127.0.0.1:{deployed.port}", *relay.ssh[at + 2 :]]
    assert "prohibited" in relay.refusal(inward)
