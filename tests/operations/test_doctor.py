import json
import os

import pytest
from werkzeug import Response

from gateway.operations import network_checks
from tests.support import CHAT, Gateway, free_port
from tests.support.processors import Epay, Webhook


@pytest.fixture
def site(tmp_path):
    return Gateway(tmp_path)


@pytest.fixture
def stand_in():
    """Answers anything with `broken`."""
    with Webhook() as server:
        yield server


def examine(site, *options):
    """The findings by check. Each that is not well has advice, and a failure decides the exit status."""
    result = site.invoke("doctor", "--json", *options)
    findings = json.loads(result.stdout)
    assert all(found["advice"] for found in findings if found["state"] != "ok")
    assert result.exit_code == any(found["state"] == "fail" for found in findings)
    return {found["check"]: f"{found['state']}: {found['detail']} {found['advice'] or ''}" for found in findings}


def test_a_sound_installation_passes_every_check_and_spends_nothing(start_gateway, stand_in):
    port = free_port()
    addresses = {"GATEWAY_PUBLIC_URL": f"http://127.0.0.1:{port}", "GATEWAY_PROXY_BIND": f"127.0.0.1:{port}"}
    site = start_gateway(GATEWAY_CLOUDFLARED_URL=stand_in.url, GATEWAY_WORKERS=1, **addresses)
    site.run("provider", "add", "acme", "--base-url", stand_in.url, "--key", "vendor-key-0123456789")
    site.run("backup")
    with Epay() as epay:
        epay.set_up(site)
        found = examine(site)
    assert {check for check, said in found.items() if said.startswith("ok")} >= {
        *("database", "files", "ledger", "backups", "secret", "models", "provider acme"),
        *("server", "cloudflared", "public URL"),
    }
    assert found["epay callback"].startswith("warn") and "reaches this gateway from here" in found["epay callback"]
    assert {request.method for request in stand_in.requests} == {"GET"}

    site.run("payment", "set", "epay", "--callback-origin", stand_in.url)
    assert "other than this gateway" in examine(site)["epay callback"]
    assert "other than this gateway" in network_checks.public_url(site.url, "another installation's token").detail


def test_faults_on_this_machine_are_all_found_in_one_run(site, vendor):
    route = site.route(vendor, CHAT, prices={})
    site.sql("UPDATE users SET balance = 1")
    os.chmod(site.data_dir / "secret", 0o644)
    site.settings["GATEWAY_PING_SECONDS"] = "100"
    found = examine(site, "--offline")
    assert found["files"].startswith("fail") and "chmod" in found["files"]
    assert found["ledger"].startswith("fail") and route.user in found["ledger"]
    assert f"{route.model} has no price" in found["models"]
    assert [found[check][:4] for check in ("settings", "catalog", "backups")] == ["warn"] * 3
    assert not vendor.requests


def test_a_provider_that_serves_by_prefix_needs_prices_too(site):
    site.run("provider", "add", "anthropic", "--key", "vendor-key-0123456789")
    assert examine(site, "--offline")["models"].startswith("warn: anthropic has no fallback price")
    site.run("provider", "set", "anthropic", "--input-price", "3", "--output-price", "15")
    assert examine(site, "--offline")["models"].startswith("ok")


@pytest.mark.parametrize(
    ("name", "said"), [("GATEWAY_SECRET", "mean GATEWAY_SECRET_KEY"), ("SSL_CERT_FILE", "no readable file")]
)
def test_a_variable_that_cannot_work_is_a_warning(site, name, said):
    site.settings[name] = "/absent"
    assert said in examine(site, "--offline")["settings"]


def test_an_old_catalog_is_a_warning(site, shared):
    site.run("catalog", "refresh", "--from", next((shared / "catalog").glob("*.json*")))
    assert examine(site, "--offline")["catalog"].startswith("ok")
    for path in site.data_dir.glob("catalog*"):
        os.utime(path, (0, 0))
    assert examine(site, "--offline")["catalog"].startswith("warn: It is old")


@pytest.mark.parametrize(
    ("name", "value", "check"),
    [
        ("GATEWAY_WORKERS", "x", "settings"),
        ("GATEWAY_DATA_DIR", "/dev/null/x", "database"),
        ("GATEWAY_SECRET_KEY", "x" * 30, "secret"),
    ],
)
def test_what_would_stop_a_start_is_a_finding(site, name, value, check):
    site.run("user", "list")
    site.settings[name] = value
    assert examine(site, "--offline")[check].startswith("fail")


def test_providers_that_cannot_be_reached_or_refuse_the_key_fail(site, stand_in):
    for name, url in (("away", f"http://127.0.0.1:{free_port()}"), ("here", stand_in.url)):
        site.run("provider", "add", name, "--base-url", url, "--key", "vendor-key-0123456789")
    stand_in.broken = Response('{"error": {"message": "Bad key vendor-key-0123456789"}}', 401)
    found = examine(site)
    assert found["provider away"].startswith("fail: It cannot be reached")
    assert found["provider here"].startswith("fail: It refuses") and "vendor-key" not in found["provider here"]
    assert found["server"].startswith("warn")
    stand_in.broken = Response(status=404)
    assert examine(site)["provider here"].startswith("ok")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Response("error code: 1033", 530), "1033"),
        (Response("<h1>Error <span>1033</span></h1>", 503), "1033"),
        (Response("error code: 524", 524), "524"),
        (Response("Bad gateway", 502), "cannot reach the gateway"),
        (Response("Just a moment...", 403, {"cf-mitigated": "challenge"}), "challenge"),
        (Response(status=302, headers={"Location": "/login"}), "redirects"),
        (Response("data: begun\n\ndata: ended\n\n"), "holds streams back"),
        (Response("Welcome to nginx!"), "other than this gateway"),
    ],
)
def test_what_answers_at_the_public_url_is_recognised(stand_in, answer, said):
    stand_in.broken = answer
    found = network_checks.public_url(stand_in.url, "token")
    assert found.state == "fail" and said in found.detail and found.advice


def test_a_cloudflared_without_connections_is_told_from_one_that_is_not_running(stand_in):
    stand_in.broken = Response('{"status": 503, "readyConnections": 0}', 503)
    assert "7844" in network_checks.cloudflared(stand_in.url).advice
    assert stand_in.requests[0].path == "/ready"
    assert "systemctl start" in network_checks.cloudflared(f"http://127.0.0.1:{free_port()}").advice
