import re
import runpy
import subprocess
import time

import pytest
import yaml

from gateway import settings
from gateway.usage import request_log
from tests.operations.programs import commands, environment, program, values
from tests.support import CHAT, ROOT, Gateway

SERVICES = ["gateway", "gateway-backup", "gateway-cloudflared", "gateway-ssh-tunnel"]


@pytest.fixture
def render(tmp_path):
    def run(*options, into="files"):
        Gateway(tmp_path).run("deploy", "render", tmp_path / into, "--domain", "llm.example.com", *options)
        return tmp_path / into

    return run


def contents(folder):
    return {path.relative_to(folder): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.heavy
def test_every_service_verifies_and_is_hardened(render):
    analyze = program("systemd-analyze")
    folder = render("--ssh-relay", "tunnel@relay.example.com", "--cloudflared", "/bin/true")
    assert sorted(path.stem for path in folder.glob("*.service")) == SERVICES

    def passes(*arguments):
        result = subprocess.run([analyze, *arguments], capture_output=True, text=True)
        return not result.returncode and "gateway" not in result.stderr

    for unit in (*folder.glob("*.service"), *folder.glob("*.timer")):
        assert passes("verify", "--recursive-errors=no", unit), unit
        assert unit.suffix == ".timer" or passes("security", "--offline=true", "--threshold=20", unit), unit

    unit = folder / "gateway.service"
    unit.write_text(unit.read_text().replace("User=", "Usr="))
    assert not passes("verify", "--recursive-errors=no", unit)


@pytest.mark.heavy
def test_the_scripts_pass_shellcheck(render):
    subprocess.run(
        [program("shellcheck"), *ROOT.glob("deploy/*.sh"), render() / "gateway.sh", ROOT / ".ci/run"], check=True
    )


def test_the_tunnel_leads_to_the_proxy_listener_and_its_times_fit_gunicorns(render):
    folder = render("--protocol", "HTTP/2", "--port", "9000")
    tunnel, gunicorn = (
        yaml.safe_load((folder / "cloudflared.yml").read_text()),
        runpy.run_path(ROOT / "gunicorn.conf.py"),
    )
    chosen = settings.load(environment(folder / "deployment.env"))
    assert chosen.listeners == {9001: settings.PROXY, 9002: settings.CALLBACK, 9003: settings.METRICS}
    assert tunnel["ingress"] == [
        {"hostname": "llm.example.com", "service": "http://127.0.0.1:9001"},
        {"service": "http_status:404"},
    ]
    assert (tunnel["protocol"], f"http://{tunnel['metrics']}") == ("http2", chosen.cloudflared_url)
    assert int(tunnel["originRequest"]["keepAliveTimeout"].removesuffix("s")) < gunicorn["keepalive"]
    assert int(*values(folder / "gateway.service", "TimeoutStopSec")) > gunicorn["graceful_timeout"]
    assert commands(folder / "gateway-cloudflared.service", "ExecStart")[0][-2:] == ["--token-file", "%d/token"]


def test_the_timers_commands_back_up_and_prune_old_requests_but_never_the_ledger(render, start_gateway, vendor):
    site = start_gateway(GATEWAY_WORKERS=1)
    route = site.route(vendor, CHAT)
    old, recent = (route.post(CHAT).headers["X-Request-Id"] for _ in range(2))
    for request, days in ((old, 91), (recent, 89)):
        site.sql("UPDATE request_log SET id = ? WHERE id = ?", request_log.id_at(time.time() - days * 86_400), request)
    kept, ledger = route.logs()[:1], site.sql("SELECT * FROM credit_transactions ORDER BY id")
    folder = render()

    def run_timer(**changed):
        for command in commands(
            folder / "gateway-backup.service", "ExecStart", **environment(folder / "deployment.env") | changed
        ):
            site.run(*command[command.index("gateway") + 1 :])

    run_timer()
    assert (route.logs(), len(list(site.data_dir.glob("backups/gateway-*.db")))) == (kept, 1)
    run_timer(REQUEST_LOG_DAYS=1)
    assert (route.logs(), site.sql("SELECT * FROM credit_transactions ORDER BY id")) == ([], ledger)
    assert len(ledger) == 3
    site.run("ledger", "verify")


def test_rendering_again_keeps_the_operators_settings_and_drops_an_unwanted_relay(render):
    folder = render("--ssh-relay", "tunnel@relay.example.com")
    assert not [name for name, text in contents(folder).items() if re.search(r"\{\{\w", text)]
    assert (folder / "gateway.env").stat().st_mode & 0o077 == 0
    (folder / "gateway.env").write_text("GATEWAY_WORKERS=3")
    render()
    assert (folder / "gateway.env").read_text() == "GATEWAY_WORKERS=3"
    assert not [name for name in contents(folder) if "ssh" in str(name) or "relay" in str(name)]


def test_behind_nginx_nothing_runs_or_looks_for_cloudflared(render):
    render()
    folder = render("--front", "Nginx")
    assert not list(folder.glob("*cloudflared*"))
    assert not settings.load(environment(folder / "deployment.env")).cloudflared_url


@pytest.mark.parametrize("domain", [" HTTPS://LLM.Example.com/\r", "https://llm.example.com.:443/v1/"])
def test_hosts_work_as_people_paste_them(render, domain):
    pasted = render("--domain", domain, "--ssh-relay", "ssh://tunnel@Relay.example.com:22/", into="a")
    assert contents(pasted) == contents(render("--ssh-relay", "tunnel@relay.example.com", into="b"))


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--domain", "llm.example.com/gateway"),
        ("--domain", "a.example\nUser=root"),
        ("--domain", ""),
        ("--ssh-relay", "relay.example.com"),
        ("--ssh-relay", "tunnel@-v"),
        ("--ssh-relay", "tunnel@relay:99999"),
        ("--user", "root"),
        ("--data-dir", "/srv/my data"),
        ("--protocol", "udp"),
        ("--front", "apache"),
    ],
)
def test_a_bad_option_is_refused_before_any_file_is_written(tmp_path, option, value):
    refused = Gateway(tmp_path).refusal("deploy", "render", tmp_path / "files", "--domain", "a.example", option, value)
    assert option.lstrip("-") in refused or value in refused
    assert not (tmp_path / "files").exists()
