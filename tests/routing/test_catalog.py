"""The catalog: matching, what it fills in, and keeping it fresh."""

import fcntl
import gzip
import json
import os
import threading
from decimal import Decimal

import pytest
import requests
import responses

from gateway import store
from gateway.billing.pricing import bills
from gateway.protocol.types import Usage
from gateway.routing import presets
from gateway.routing.catalog import models_dev, refresh
from gateway.routing.table import RoutingTable
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Gateway, Raw, Route, wait_until

from .conftest import add, entry, listed, load_catalog, picked, refusal

GO = "https://opencode.ai/inference/go"
HOST = "https://relay.example"
URL = "https://catalog.example/api.json"


def document(price=1):
    return json.dumps({"relay": entry(HOST + "/v1", {"m": listed(price)})})


def price_of(cli, model):
    return (cli.json("route", model)["prices"] or {}).get("input")


def test_a_real_aggregator_gets_a_format_and_endpoint_for_each_model(cli, real_catalog):
    add(cli, "OpenCode Go", "https://opencode.ai", "deepseek-v4-pro", "gpt-5.6-luna", "minimax-m3")
    status = cli.json("catalog", "refresh", "--from", real_catalog)
    assert picked(status, "entries", "models") == (233, 8944)
    assert picked(status["providers"][0], "entry", "why") == ("opencode-go", "same host, score 3.20")
    for base, name in ((GO, "opencode-go"), ("https://opencode.ai/inference", "opencode"), (GO, "opencode-go")):
        cli.run("provider", "set", "OpenCode Go", "--rename", "mine", "--base-url", base + "/openai/v1")
        assert cli.json("provider", "show", "mine")["catalog_entry"] == name
        assert cli.json("route", "minimax-m3")["format"] == (MESSAGES if base == GO else CHAT)
        cli.run("provider", "set", "mine", "--rename", "OpenCode Go")
    cli.run("model", "add", "gemini-4-argon", "--provider", "opencode go")
    for model, format, path in [
        ("deepseek-v4-pro", CHAT, "/openai/v1/chat/completions"),
        ("gpt-5.6-luna", RESPONSES, "/openai/v1/responses"),
        ("minimax-m3", MESSAGES, "/anthropic/v1/messages"),
        ("gemini-4-argon", GEMINI, "/google/v1beta/models/gemini-4-argon:generateContent"),
    ]:
        assert picked(cli.json("route", model), "format", "url") == (format, GO + path)


def test_real_tiers_price_the_whole_request(cli, real_catalog):
    cli.run("catalog", "refresh", "--from", real_catalog)
    add(cli, "openai", None)
    sheet = RoutingTable().route("gpt-5.5").targets[0].prices
    for usage, dollars in (
        (Usage(input=250_000, output=1000), "1.28"),
        (Usage(input=100_000, cache_read=200_000, output=1000), "1.245"),
    ):
        assert bills.cost(usage, sheet.for_prompt(usage.prompt)) == Decimal(dollars) * 10**9


def test_a_real_relay_keeps_its_host_and_a_prefix_takes_the_vendors_id(cli, real_catalog):
    cli.run("catalog", "refresh", "--from", real_catalog)
    add(cli, "mine", HOST, "claude-sonnet-4-5")
    assert cli.json("provider", "show", "mine")["catalog_entry"] is None
    cli.run("model", "add", "claude-opus-4-6", "--provider", "mine")
    assert picked(cli.json("route", "claude-opus-4-6"), "catalog_entry", "url") == ("anthropic", HOST + "/v1/messages")
    assert cli.json("route", "claude-opus-4-6")["prices"]["cache_write_long"] == "10"
    add(cli, "siliconflow", None, "unlisted")
    found = cli.json("route", "deepseek-v4-pro")
    assert (found["model"], found["prices"]["input"]) == ("deepseek-ai/DeepSeek-V4-Pro", "1.79336973")
    assert cli.json("provider", "show", "siliconflow")["catalog_entry"] is None  # it lists none of the models


def test_a_real_vendor_beats_its_subscription_plan_and_googles_ids_are_understood(cli, real_catalog):
    cli.run("catalog", "refresh", "--from", real_catalog)
    add(cli, "mine", "https://api.minimax.io/anthropic", "MiniMax-M2.5")
    add(cli, "google", None, "models/gemini-3.8-flash")
    for model, name in (("MiniMax-M2.5", "minimax"), ("models/gemini-3.8-flash", "google")):
        assert cli.json("route", model)["catalog_entry"] == name and price_of(cli, model)


def test_a_model_that_a_later_catalog_lists_for_embeddings_is_not_the_default(cli):
    add(cli, "relay", HOST, "minilm", "m")
    load_catalog(cli, relay=entry(HOST + "/v1", {"minilm": listed(type="embedding"), "m": listed()}))
    assert cli.json("route", "other")["model"] == "m"


def test_suggested_models_are_current_and_within_their_real_limits(real_catalog):
    entries = models_dev.parse(gzip.decompress(real_catalog.read_bytes()))
    # An Azure resource serves only what its owner has deployed.
    for preset in (one for name, one in presets.PRESETS.items() if not one.is_local and name != "azure"):
        model = json.loads(bytes(entries[preset.catalog_id].models[preset.suggestion.model]))
        assert model.get("status") != "deprecated" and model["tool_call"]
        assert preset.suggestion.context_window <= model["limit"]["context"]
        assert preset.suggestion.output_limit <= model["limit"]["output"]


def test_the_catalog_fills_only_blanks(cli):
    load_catalog(cli, relay=entry(HOST + "/v1", {"m": listed(), "broken": 7, "art": listed(type="video")}), odd=[])
    add(cli, "relay", HOST, "m", options=["--input-price", "9", "--output-price", "9"])
    cli.run("model", "set", "m", "--output-limit", "4k", "--output-price", "5")
    found = cli.json("route", "m")
    assert picked(found, "context_window", "output_limit") == (200_000, 4000)
    assert picked(found["prices"], "input", "output") == ("1", "5")
    assert "does not serve" in refusal(cli, "model", "add", "art", "--provider", "relay")


@pytest.mark.parametrize("sides", [{"input": ["text"], "output": ["audio"]}, {"input": ["video"], "output": ["text"]}])
def test_an_untyped_model_without_text_is_not_answered_by_the_default(cli, sides):
    load_catalog(cli, relay=entry(HOST + "/v1", {"m": listed(), "tune": listed(modalities=sides)}))
    add(cli, "relay", HOST, "m")
    assert cli.json("route", "unheard-of")["tier"] == "default"
    assert cli.invoke("route", "maker/tune").exit_code != 0


def test_numbers_are_read_however_they_are_written(cli):
    model = {"limit": {"context": 9000.0, "output": "n/a"}, "cost": {"input": "1.5", "output": 0.024999999999999994}}
    load_catalog(cli, relay=entry(HOST + "/v1", {"m": model}))
    add(cli, "relay", HOST, "m")
    found = cli.json("route", "m")
    assert picked(found, "context_window", "output_limit") == (9000, None)
    assert picked(found["prices"], "input", "output") == ("1.5", "0.025")


def test_an_entry_must_list_a_model_and_a_pin_skips_scoring(cli):
    load_catalog(cli, near=entry(HOST + "/v1", {"x": listed()}), far=entry("https://far.example/v1", {"m": listed(3)}))
    add(cli, "relay", HOST, "m")
    assert cli.json("route", "m")["catalog_entry"] is None
    assert "no entry" in refusal(cli, "catalog", "pin", "relay", "nowhere")
    cli.run("catalog", "pin", "relay", " Far ")
    load_catalog(cli, near=entry(HOST + "/v1", {"m": listed()}))
    assert (price_of(cli, "m"), cli.json("route", "m")["url"]) == ("3", HOST + "/v1/chat/completions")
    cli.run("catalog", "unpin", "relay")
    assert price_of(cli, "m") == "1"


@responses.activate
def test_a_corrupt_oversized_or_unreachable_catalog_changes_nothing(cli):
    add(cli, "relay", HOST, "m")
    load_catalog(cli, **json.loads(document()))
    before = cli.json("route", "m"), models_dev.path().read_bytes()
    padded = document(5).encode().ljust(refresh.MAX_BYTES + 1)
    for reply, cause in [
        *(({"body": body}, "not a models.dev") for body in (document(5)[:-9], "<html>", "", "{}", "[" * 9999)),
        ({"body": '{"relay": {"models": {"m": 1}}}'}, "not a models.dev"),
        ({"body": padded}, "32 MB"),
        ({"body": gzip.compress(padded, 1)}, "32 MB"),
        ({"body": requests.ConnectionError()}, "use a mirror"),
        ({"status": 302, "headers": {"Location": URL}}, "302"),
    ]:
        responses.upsert(responses.GET, URL, **reply)
        assert cause in refusal(cli, "catalog", "refresh", "--from", URL)
        assert cause in cli.json("catalog", "status")["last_error"]
        assert (cli.json("route", "m"), models_dev.path().read_bytes()) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(cli, encoding):
    (cli.folder / "api.json").write_bytes((document() + "\r\n").encode(encoding))
    cli.run("catalog", "refresh", "--from", cli.folder / "api.json")
    add(cli, "relay", HOST, "m")
    assert price_of(cli, "m") == "1"


@responses.activate
def test_one_worker_at_a_time_refreshes_once_a_day(tmp_path):
    folder = Gateway(tmp_path, GATEWAY_CATALOG_URL=URL).open().data_dir
    download = responses.get(URL, body=document())
    with (folder / "catalog.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        refresh.refresh_if_stale()
    assert download.call_count == 0
    refresh.refresh_if_stale()
    refresh.refresh_if_stale()
    assert download.call_count == 1
    os.utime(models_dev.path(), (1, models_dev.fetched_at() - refresh.FRESH_SECONDS - 1))
    refresh.refresh_if_stale()
    assert download.call_count == 2
    models_dev.path().write_text("{damaged")
    os.utime(models_dev.path(), (1, models_dev.fetched_at() + 1))
    refresh.refresh_if_stale()
    assert (download.call_count, models_dev.path().read_text()) == (3, document())


@responses.activate
def test_with_no_catalog_url_the_timer_downloads_nothing(cli):
    cli.open()
    refresh.refresh_if_stale()
    load_catalog(cli, **json.loads(document()))
    os.utime(models_dev.path(), (1, 1))
    refresh.refresh_if_stale()
    assert not responses.calls


def test_a_machine_without_the_file_keeps_the_routes_and_another_catches_up(cli):
    add(cli, "relay", HOST, "m")
    load_catalog(cli, relay=entry(HOST + "/v1", {"m": listed(), "n": listed(2)}))
    cli.run("catalog", "pin", "relay", "relay")
    elsewhere = models_dev.path().rename(cli.folder / "elsewhere.json")
    cli.run("provider", "set", "relay", "--catalog-entry", "relay", "--idle-timeout", "5")
    add(cli, "second", HOST, "n")
    refresh.refresh_if_stale()
    assert (price_of(cli, "m"), price_of(cli, "n"), cli.json("catalog", "status")["entries"]) == ("1", None, 0)
    elsewhere.rename(models_dev.path())
    refresh.refresh_if_stale()
    assert price_of(cli, "n") == "2"


def test_a_change_reads_the_catalog_once_and_not_under_the_write_lock(cli, monkeypatch):
    load_catalog(cli, **json.loads(document()))
    add(cli, "relay", HOST)
    read, locked = models_dev.cached, []
    monkeypatch.setattr(
        models_dev, "cached", lambda: locked.append(store.connections.current().in_transaction()) or read()
    )
    cli.run("model", "add", "m", "--provider", "relay", "--default")
    cli.run("setup", "--provider", "other", "--base-url", HOST, "--key", "k", "--model", "n")
    assert locked == [False, False]


def test_one_provider_serves_four_formats_once_a_slow_download_ends(start_gateway, new_vendor):
    vendor, source, release = new_vendor(), new_vendor(), threading.Event()
    places = {
        "deepseek-v4-pro": ("openai-compatible", "/openai/v1", "/chat/completions"),
        "gpt-5.5": ("openai", "/openai/v1", "/responses"),
        "claude-sonnet-4-5": ("anthropic", "/anthropic/v1", "/messages"),
        "gemini-3-flash": ("google", "/google/v1beta", "/models/gemini-3-flash:generateContent"),
    }
    models = {
        model: listed(provider={"npm": f"@ai-sdk/{sdk}", "api": vendor.origin + root})
        for model, (sdk, root, _) in places.items()
    }
    source.always(Raw({"hub": entry(vendor.origin + "/openai/v1", models)}, before=[release]))
    gateway = start_gateway(GATEWAY_CATALOG_URL=source.origin + "/api.json")
    add(gateway, "mine", vendor.origin, *places)
    wait_until(lambda: source.requests)
    user, key = gateway.customer("1")
    assert Route(gateway, "mine", "gpt-5.5", user, key).post(CHAT).status_code == 402
    release.set()
    wait_until(lambda: price_of(gateway, "gpt-5.5"))
    for model, (_, root, path) in places.items():
        route = Route(gateway, "mine", model, user, key)
        for format in FORMATS:
            assert "Hello." in route.post(format).text
            assert vendor.last.path == root + path
    assert route.balance() == 1 - 16 * Decimal("0.00014")
    assert len(source.requests) == 1
    assert "No rule names a format" not in gateway.log()

    admin, token = gateway.url + "/admin", {"Authorization": f"Bearer {gateway.run('admin', 'token')}"}
    assert requests.post(admin + "/catalog/refresh").status_code == 401
    assert requests.post(admin + "/catalog/refresh", headers=token).json()["models"] == 4
    assert requests.put(admin + "/providers/mine/catalog-pin", json={"entry": "hub"}, headers=token).ok
    assert requests.get(admin + "/catalog", headers=token).json()["providers"][0]["pinned"]
