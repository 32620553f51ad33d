import json
import logging
import resource
import shutil
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import requests
from flask import request
from prometheus_client.parser import text_string_to_metric_families

from gateway import settings, web
from gateway.base import logs
from gateway.base.errors import InputError
from gateway.usage import monitoring
from gateway.usage.request_log import Entry
from tests.support import CHAT, ROOT, Error, Gateway, Turn, cost, free_port, wait_until


def total(text, name, **labels):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())


def test_metrics_are_summed_over_the_workers(deployed, vendor):
    route, usage = deployed.route(vendor, CHAT), Turn().usage

    def both_have_served():
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(lambda _: route.post(CHAT).ok, range(8)))
        counters = deployed.data_dir.glob("metrics/counter*")
        return sum(route.provider.encode() in path.read_bytes() for path in counters) == 2

    wait_until(both_have_served)
    text, count = requests.get(deployed.metrics + "/metrics").text, len(vendor.requests)
    assert total(text, "gateway_requests_total", provider=route.provider, outcome="ok") == count
    assert total(text, "gateway_request_duration_seconds_count", provider=route.provider) == count
    assert total(text, "gateway_tokens_total", provider=route.provider, bucket="output") == count * usage.output
    dollars = total(text, "gateway_charged_dollars_total", provider=route.provider)
    assert dollars == pytest.approx(float(count * cost(usage)))
    assert total(text, "gateway_database_up") == 1


@pytest.fixture
def unused(tmp_path):
    """Its one worker has counted nothing, so it has yet to make its files of metrics."""
    gateway = Gateway(tmp_path, GATEWAY_WORKERS=1).start()
    yield gateway
    gateway.kill()


@pytest.mark.parametrize("has_counters", [False, True])
def test_a_disk_that_refuses_the_metrics_changes_no_status(unused, vendor, has_counters):
    route, (worker,) = unused.route(vendor, CHAT), unused.workers()
    if has_counters:  # and still no file of histograms
        requests.get(unused.url + "/v1/models")
    usual = resource.prlimit(worker, resource.RLIMIT_FSIZE)
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (0, usual[1]))
    assert requests.get(unused.url + "/v1/models").status_code == 401
    assert route.post(CHAT).status_code == 503
    resource.prlimit(worker, resource.RLIMIT_FSIZE, usual)
    assert route.post(CHAT).ok
    token = unused.run("admin", "token")
    text = requests.get(unused.url + "/metrics", headers={"Authorization": f"Bearer {token}"}).text
    assert total(text, "gateway_requests_total", outcome="ok") == 1


def test_a_reply_that_is_charged_arrives_even_if_it_cannot_be_counted(unused, vendor):
    route = unused.route(vendor, CHAT)
    shutil.rmtree(unused.data_dir / "metrics")
    assert [route.post(CHAT).status_code for _ in range(2)] == [200, 200]
    assert unused.sql("SELECT COUNT(*) FROM credit_transactions WHERE amount < 0") == [(2,)]
    assert unused.log().count("Some metrics are not counted") == 1


def test_no_series_is_begun_on_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    monkeypatch.setattr(monitoring, "_metrics", metrics := monitoring._Metrics(tmp_path))
    monitoring.http_error("401")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    for status in ("401", "503"):
        monitoring.http_error(status)
    samples = metrics.errors.collect()[0].samples
    assert {one.labels["status"]: one.value for one in samples if one.name.endswith("total")} == {"401": 2}


def test_metrics_need_their_listener_or_the_admin_token(deployed):
    _, key = deployed.customer()
    pretending = {"Host": deployed.metrics.removeprefix("http://"), "Authorization": f"Bearer {key}"}
    for url in (deployed.url, deployed.proxy):
        assert requests.get(url + "/metrics", headers=pretending).status_code == 401
    token = deployed.run("admin", "token")
    text = requests.get(deployed.proxy + "/metrics", headers={"Authorization": f"Bearer {token}"}).text
    assert total(text, "gateway_http_errors_total", status="401") >= 2


def test_names_that_customers_invent_cannot_grow_the_metrics_without_end(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    monkeypatch.setattr(monitoring, "MAX_MODELS", 3)
    metrics = monitoring._Metrics(tmp_path)
    for name, outcome in [("typo", "failed"), *((name, "ok") for name in "abcdea")]:
        metrics.count(Entry("id", 0, 1, 1, name, outcome, served_model=name, route="prefix"), None)
    counts = Counter()
    for sample in metrics.requests.collect()[0].samples:
        counts[sample.labels["model"]] += sample.value if sample.name.endswith("total") else 0
    assert counts == {"a": 2, "b": 1, "c": 1, "other": 3}


@pytest.mark.parametrize(
    "path", ["/", "/v1/models", "/console", "/admin/users", "/pay", "/payx", "/pay/%2e%2e/console"]
)
def test_the_callback_and_metrics_listeners_serve_nothing_else(deployed, path):
    headers = {"Host": deployed.url.removeprefix("http://"), "Authorization": f"Bearer {deployed.customer()[1]}"}
    for url in (deployed.callbacks, deployed.metrics):
        assert requests.get(url + path, headers=headers, allow_redirects=False).status_code == 404


def test_the_callback_listener_takes_callbacks_but_shows_no_health_or_metrics(deployed):
    assert requests.get(deployed.callbacks + "/pay/epay/notify?probe=1").ok
    assert {requests.get(deployed.callbacks + path).status_code for path in ("/metrics", "/readyz")} == {404}
    assert requests.get(deployed.metrics + "/readyz").json() == {"status": "ready"}


@pytest.mark.parametrize(
    ("port", "claimed", "believed"),
    [
        (2, "203.0.113.9", "203.0.113.9"),
        (2, " 2001:DB8::1", "2001:db8::1"),
        (2, "<b>", "127.0.0.1"),
        (1, "203.0.113.9", "127.0.0.1"),
    ],
)
def test_the_clients_address_is_believed_on_the_proxys_listener_alone(tmp_path, port, claimed, believed):
    site = Gateway(tmp_path, GATEWAY_BIND="127.0.0.1:1", GATEWAY_PROXY_BIND="127.0.0.1:2")
    app = web.create_app(site.open(), timed_jobs=False)
    app.add_url_rule("/who", "who", lambda: request.remote_addr)
    connection = SimpleNamespace(settimeout=lambda _: None, getsockname=lambda: ("127.0.0.1", port))
    headers = {"CF-Connecting-IP": claimed, "X-Forwarded-For": "198.51.100.1"}
    assert app.test_client().get("/who", headers=headers, environ_base={"gunicorn.socket": connection}).text == believed


def test_each_request_has_one_json_line_with_its_id_and_no_key_or_prompt(deployed, vendor):
    route, private = deployed.route(vendor, CHAT), {"messages": [{"role": "user", "content": "my diary"}]}
    vendor.reply(Turn("your diary"), Error(400, "Cannot read: my diary"))
    replies = [route.post(CHAT, private), route.post(CHAT, private), route.post(CHAT, {"model": f"\n{route.key}"})]
    with socket.create_connection(("127.0.0.1", deployed.port)) as connection:
        connection.sendall(f"GET /v1beta/models?key={route.key}\r\n\r\n".encode())
        connection.recv(1)
    lines = [json.loads(line) for line in deployed.log().splitlines() if not line.startswith("[")]  # the master's
    found = [
        [line for line in lines if line["message"] == "request" and line["request_id"] == reply.headers["X-Request-Id"]]
        for reply in replies[:2]
    ]
    assert [[line["status"] for line in own] for own in found] == [[200], [400]]
    assert (found[0][0]["model"], found[0][0]["cost"]) == (route.model, str(cost(Turn().usage)))
    assert not [secret for secret in (route.key, "vendor-key", "diary") if secret in deployed.log()]


def test_other_lines_name_their_request_and_hide_passwords(capsys, monkeypatch):
    monkeypatch.setattr(logger := logging.getLogger("gateway"), "handlers", [])
    logs.configure()
    logs.request_id.set("req_1")
    logger.warning("Two\nlines, via %s", "http://me:hunter2@proxy/")
    line = json.loads(capsys.readouterr().err)
    assert (line["level"], line["request_id"]) == ("warning", "req_1")
    assert line["message"] == "Two\nlines, via http://[key]@proxy/"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WORKERS", "0"),
        ("WORKERS", "two"),
        ("BIND", "8080"),
        ("BIND", "http://127.0.0.1:8080"),
        ("CALLBACK_BIND", "127.0.0.1:8080"),
        ("METRICS_BIND", "9100"),
        ("PROXY_BIND", "unix:/run/gateway"),
        ("PUBLIC_URL", "example.com"),
        ("PING_SECONDS", "nan"),
        ("LOG_LEVEL", "loud"),
        ("DATABASE_URL", "sqlite:///gateway.db"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(InputError, match=f"GATEWAY_{name}"):
        settings.load({f"GATEWAY_{name}": value})


def test_every_setting_that_is_read_is_listed_and_documented():
    environ = Mock(get=Mock(side_effect=lambda name, default=None: default))
    settings.load(environ)
    read = {call.args[0] for call in environ.get.call_args_list}
    assert read == {*settings.NAMES, "XDG_DATA_HOME"}
    assert not [name for name in read if f"`{name}`" not in (ROOT / "docs/operations.md").read_text()]


def test_settings_work_as_a_windows_editor_saves_them():
    clean = {
        "GATEWAY_PUBLIC_URL": "https://a.example",
        "GATEWAY_LOG_LEVEL": "error",
        "GATEWAY_PROXY_BIND": f"[::1]:{free_port()}",
    }
    typed = {name: f" {value}\r" for name, value in clean.items()} | {"GATEWAY_LOG_LEVEL": "ERROR"}
    assert settings.load(typed) == settings.load(clean)
