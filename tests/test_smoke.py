"""deploy/smoke.sh passes a working gateway and fails a broken one."""

import os
import shutil
import subprocess
import time

import pytest
from werkzeug import Response

from gateway.api import health
from gateway.operations import network_checks
from tests.support import ABORT, CHAT, ROOT, Error, Turn, cost, free_port
from tests.support.processors import Webhook


@pytest.fixture
def smoke(tmp_path):
    """Runs the script with curl as the only program on its PATH, and curl's command lines noted."""
    curl = shutil.which("curl") or pytest.skip("curl is not installed")
    (tmp_path / "curl").write_text(f'#!/bin/sh\necho "$@" >>"{tmp_path}/arguments"\nexec "{curl}" "$@"\n')
    (tmp_path / "curl").chmod(0o755)

    def run(*arguments, input=""):
        command, env = [ROOT / "deploy/smoke.sh", *arguments], os.environ | {"PATH": str(tmp_path)}
        return subprocess.run(command, env=env, input=input, capture_output=True, text=True, timeout=120)

    return run


def failed(result):
    assert result.returncode == 1
    return [line.removeprefix("FAIL").split(":")[0].strip() for line in result.stdout.splitlines() if "FAIL" in line]


def test_a_working_gateway_passes_and_the_key_stays_off_the_command_line(start_gateway, vendor, smoke, tmp_path):
    route = start_gateway().route(vendor, CHAT)
    result = smoke(route.gateway.url, route.key)
    assert (result.returncode, result.stderr, result.stdout.count("ok  ")) == (0, "", 11), result.stdout
    assert [request.stream for request in vendor.requests] == [False, True] * 4
    assert route.balance() == 100 - 8 * cost(Turn().usage)
    assert route.key not in (tmp_path / "arguments").read_text() + result.stdout


@pytest.mark.parametrize(("ending", "name"), [("/", "org/smoke:free"), ("/v1/ ", 'smoke "100%" [模型]?')])
def test_arguments_work_as_people_paste_them(gateway, vendor, smoke, ending, name):
    route = gateway.route(vendor, CHAT, name=name)
    result = smoke(gateway.url + ending, "-", name, input=f" {route.key}\r\n")
    assert result.returncode == 0, result.stdout
    assert [entry["model"] for entry in route.logs()] == [name] * 8


@pytest.mark.parametrize("fault", [ABORT, Error(529)])
def test_streams_that_break_after_their_first_words_fail(gateway, vendor, smoke, fault):
    route = gateway.route(vendor, CHAT)
    vendor.always(lambda request: Turn("Hel", fault) if request.stream else Turn("Hello."))
    result = smoke(gateway.url, route.key, route.model)
    assert failed(result) == [f"{format}, streamed" for format in ("Chat", "Responses", "Messages", "Gemini")]


def test_an_account_without_credit_fails_with_the_gateways_reason(gateway, vendor, smoke):
    route = gateway.route(vendor, CHAT, credit="0")
    result = smoke(gateway.url, route.key, route.model)
    assert len(failed(result)) == result.stdout.count("HTTP 402") == 8
    assert "credit" in result.stdout


def test_a_wrong_key_fails(gateway, smoke):
    assert failed(smoke(gateway.url, "wrong")) == ["model list"]


def test_an_address_where_nothing_listens_fails(smoke):
    assert failed(smoke(f"http://127.0.0.1:{free_port()}", "key")) == ["health"]


@pytest.mark.parametrize("blocked", ["OpenAI/", "Anthropic/", "google-genai-sdk/"])
def test_a_front_that_refuses_an_sdks_user_agent_fails_this_and_doctor(smoke, blocked):
    def probe():
        yield health.PROBE_BEGUN
        time.sleep(health.PROBE_SECONDS)

    class Front(Webhook):
        def answer(self, request):
            if request.headers["User-Agent"].startswith(blocked):
                return Response("Your request was blocked.", 403)
            return Response(probe() if request.path == "/readyz/probe" else '{"data": []}')

    with Front() as front:
        result, found = smoke(front.url, "key", "model"), network_checks.public_url(front.url, "token")
    assert result.returncode == 1 and f"user agent {blocked}" in result.stdout and "Block AI bots" in result.stdout
    assert found.state == "fail" and blocked in found.detail and "Block AI bots" in found.advice
