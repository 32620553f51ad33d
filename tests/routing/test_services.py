"""Changes to providers, models and rules: alike from commands and the admin API, and always audited."""

import json

import pytest

from gateway import web
from gateway.accounts import audit
from gateway.base.errors import InputError
from gateway.billing.pricing.price_config import PriceChange
from gateway.routing import describe, mappings
from gateway.routing.catalog import models_dev, refresh
from gateway.services import models
from gateway.services.actors import SCRIPT
from gateway.services.models import ModelChange, TargetChange
from tests.support import CHAT, Raw

from .conftest import add, entry, listed, load_catalog, refusal

SECRET = "a-value-that-is-never-shown"
TABLES = ("providers", "provider_keys", "mappings", "mapping_targets", "prefix_rules", "catalog_routes", "settings")


def changes(url):
    """Each change as a command and as a call of the admin API, with the audit entry that both must write."""
    return [
        (
            ["provider", "add", "new", "--base-url", url, "--key", SECRET, "--input-price", "$1.50"],
            ("POST /providers", {"name": "new", "base_url": url, "keys": [SECRET], "prices": {"input": 1.5}}),
            ("provider add", "new", "input_price=1.5; base_url; keys"),
        ),
        (
            ["provider", "set", "HUB", "--header", f"X-A: {SECRET}", "--flag", "efforts=low,high"],
            ("PATCH /providers/hub", {"headers": {"X-A": SECRET}, "flags": {"efforts": ["low", "high"]}}),
            ("provider set", "hub", "flags=efforts=low,high; headers"),
        ),
        (
            ["provider", "key", "add", "hub", SECRET],
            ("POST /providers/hub/keys", {"keys": [SECRET]}),
            ("provider key add", "hub", "count=1"),
        ),
        (
            ["provider", "key", "set", "hub", "1", "--disable"],
            ("PATCH /providers/hub/keys/1", {"enabled": False}),
            ("provider key set", "hub", "key_id=1; " + audit.summary({"enabled": False})),
        ),
        (
            ["provider", "key", "remove", "hub", "1"],
            ("DELETE /providers/hub/keys/1", None),
            ("provider key remove", "hub", "key_id=1"),
        ),
        (
            ["model", "add", "n", "--provider", "hub", "--flag", "context_window=1.5m"],
            ("POST /models", {"name": "n", "provider": "HUB", "context_window": 1_500_000}),
            ("model add", "n", "provider=hub; context_window=1500000"),
        ),
        (
            ["model", "set", "m", "--long-context", "200k input=6", "--service-tiers", "Priority=2"],
            (
                "PATCH /models/m",
                {"prices": {"long_context": [{"above": 200_000, "input": 6}], "service_tiers": {"priority": 2}}},
            ),
            ("model set", "m", "long_context=200000 input=6; service_tiers=priority=2"),
        ),
        (
            ["model", "alias", "nick", "OLD"],
            ("POST /aliases", {"name": "nick", "alias_of": "old"}),
            ("model alias", "nick", "alias_of=old"),
        ),
        (
            ["model", "target", "add", "m", "--provider", "idle"],
            ("POST /models/m/targets", {"provider": "idle"}),
            ("model target add", "m", "provider=idle"),
        ),
        (
            ["model", "target", "set", "m", "3", "--upstream-model", ""],
            ("PATCH /models/m/targets/3", {"upstream_model": None}),
            ("model target set", "m", "target_id=3; upstream_model=m"),
        ),
        (
            ["model", "target", "remove", "m", "3"],
            ("DELETE /models/m/targets/3", None),
            ("model target remove", "m", "target_id=3"),
        ),
        (
            ["catalog", "pin", "hub", "Hub"],
            ("PUT /providers/hub/catalog-pin", {"entry": "hub"}),
            ("catalog pin", "hub", "entry=hub"),
        ),
        (["catalog", "unpin", "idle"], ("DELETE /providers/idle/catalog-pin", None), ("catalog unpin", "idle", "")),
        (["catalog", "refresh"], ("POST /catalog/refresh", None), ("catalog refresh", "", "")),
        (
            ["provider", "import", "hub", "a-*"],
            ("POST /providers/hub/import", {"models": ["a-*"]}),
            ("provider import", "hub", "count=2; models=a-1, a-2"),
        ),
        (
            ["rule", "add", "B-*", "--provider", "hub"],
            ("POST /rules", {"prefix": "b-", "provider": "hub"}),
            ("rule add", "hub", "prefix=b-"),
        ),
        (
            ["rule", "remove", "a/", "--provider", "hub"],
            ("DELETE /rules/a%2F?provider=hub", None),
            ("rule remove", "hub", "prefix=a/"),
        ),
        (
            ["rule", "tiers", "--no-prefix", "--default"],
            ("PATCH /tiers", {"prefix": False}),
            ("rule tiers", "", audit.summary({"prefix": False})),
        ),
        (["model", "remove", "m"], ("DELETE /models/m", None), ("model remove", "m", "")),
        (["provider", "remove", "idle"], ("DELETE /providers/idle", None), ("provider remove", "idle", "")),
    ]


@pytest.fixture
def api(cli, vendor):
    """Calls the admin API of `cli`, which has two providers, two models, a rule and a catalog."""
    cli.settings["GATEWAY_CATALOG_URL"] = vendor.origin + "/api.json"
    newer = {"hub": entry(vendor.url(CHAT), {"m": listed(9)})}
    vendor.always(lambda got: Raw(newer if got.path == "/api.json" else {"data": ["a-1", "a-2", "b-1"]}))
    load_catalog(cli, hub=entry(vendor.url(CHAT), {"m": listed()}))
    add(cli, "hub", vendor.url(CHAT), "m", "old")
    add(cli, "idle", vendor.url(CHAT), options=["--catalog-entry", "hub"])
    cli.run("model", "target", "add", "m", "--provider", "hub", "--upstream-model", "other")
    cli.run("rule", "add", "a/", "--provider", "hub")
    headers = {"Authorization": f"Bearer {cli.run('admin', 'token')}"}
    app = web.create_app(cli.open(), timed_jobs=False)

    def send(call, body=None):
        method, path = call.split()
        return app.test_client().open(f"/admin{path}", method=method, json=body, headers=headers)

    return send


def state(cli):
    files = sorted(path.name for path in models_dev.path().parent.glob("catalog*"))
    return [cli.sql(f"SELECT * FROM {table}") for table in TABLES], models_dev.path().read_bytes(), files


def test_a_change_whose_audit_entry_cannot_be_written_is_not_made(cli, api, vendor):
    cli.sql("ALTER TABLE audit_events RENAME TO out_of_reach")
    before = state(cli)
    for command, call, _ in changes(vendor.url(CHAT)):
        assert "database" in refusal(cli, *command), command
        assert api(*call).status_code == 503, call
        assert state(cli) == before, command
    assert "database" in refusal(cli, "setup", "--provider", "hub", "--key", "another", "--model", "n")
    assert state(cli) == before


@pytest.mark.parametrize("actor", ["command line", "admin API"])
def test_a_command_and_the_admin_api_record_a_change_alike(cli, api, vendor, actor):
    for command, call, expected in changes(vendor.url(CHAT)):
        newest = audit.newest(1)[0].id
        if actor == "admin API":
            assert api(*call).status_code < 300, call
        else:
            cli.run(*command)
        written = [(e.actor, e.action, e.subject, e.detail) for e in audit.newest(9) if e.id > newest]
        assert written == [(actor, *expected)]


def test_the_admin_api_shows_rules_tiers_routes_and_an_upstreams_models(cli, api):
    rule = {"prefix": "a/", "provider": "hub", "active": True, "state": "ready", "shadowed_by": None}
    assert api("GET /rules").json["data"][-1] == rule
    assert api("GET /providers/hub/upstream-models").json["data"] == ["a-1", "a-2", "b-1"]
    assert api("GET /routes/m").json.items() >= cli.json("route", "m").items()
    assert api("GET /routes/a/x").json["tier"] == "prefix"
    assert api("PATCH /tiers", {"prefix": False, "default": False}).json == {"prefix": False, "default": False}
    assert api("GET /routes/a/x").status_code == api("DELETE /rules/none").status_code == 404
    assert "lists no model 'c'" in api("POST /providers/hub/import", {"models": ["c"]}).text
    assert "http://" in api("POST /catalog/refresh", {"source": str(cli.folder / "api.json")}).text


def test_a_service_takes_typed_values_and_its_errors_have_codes(cli):
    add(cli, "hub", "http://127.0.0.1:9")
    prices = PriceChange(units={"input": 3 * 10**9}, service_tiers={"flex": 500_000})
    models.add(SCRIPT, "m", TargetChange(provider="hub", context_window=9000, prices=prices), ModelChange())
    models.update(SCRIPT, "m", TargetChange(context_window=None, flags={"top_k": True}), ModelChange())
    (target,) = describe.model(mappings.find("m"))["targets"]
    assert (target["prices"], target["flags"]) == ({"input": "3", "service_tiers": {"flex": "0.5"}}, {"top_k": True})
    with pytest.raises(InputError) as refused:
        models.remove_target(SCRIPT, "M", 7)
    assert (refused.value.code, refused.value.params) == ("no_such_target", {"name": "m", "id": 7})


def test_a_script_still_changes_models_with_text(cli):
    from gateway.billing import prices
    from gateway.routing import flags, providers

    cli.open()
    providers.add("hub", ["k"], providers.Options(base_url="http://127.0.0.1:9", headers=["X-A: b"]))
    target = mappings.TargetOptions(provider="hub", prices={"input": "$3", "output": None}, flags=["top-k=on"])
    mappings.add(name="m", target=target, options=mappings.Options(default=True))
    mappings.alias("nick", of="m")
    found = cli.json("model", "show", "m")
    assert (found["default"], found["targets"][0]["prices"]) == (True, {"input": "3"})
    assert cli.json("provider", "show", "hub")["headers"] == ["x-a"]
    assert [(event.actor, event.action) for event in audit.newest(1)] == [("script", "model alias")]
    assert json.loads(prices.edit('{"input": "1"}', {"input": "none", "output": "2"})) == {"output": "2"}
    assert json.loads(flags.edit("{}", ["efforts=low"])) == {"efforts": ["low"]}


def test_stored_catalog_reasons_keep_their_codes_and_older_text_is_still_shown(cli):
    add(cli, "hub", "http://127.0.0.1:9", "m")
    load_catalog(cli, hub=entry("http://127.0.0.1:9/v1", {"m": listed()}))
    refusal(cli, "catalog", "refresh", "--from", cli.folder / "absent.json")
    status = refresh.status()
    why = status["providers"][0]["why"]
    assert (why, why.code, status["last_error"].code) == (
        "same host, score 3.20",
        "match_same_host",
        "catalog_file_unreadable",
    )
    cli.sql("DELETE FROM settings WHERE name = 'catalog_reasons'")
    models_dev.path().with_suffix(".error").write_text("It failed.")
    status = refresh.status()
    assert (status["providers"][0]["why"], status["last_error"]) == ("same host, score 3.20", "It failed.")
