"""The three sites in ../shared/switching: each key, password, route and charge that their expected files list."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from urllib.parse import quote

import pytest
import requests

from tests.support import CHAT, GEMINI, MESSAGES, Error, Gateway, Raw, Turn, Usage, post, postgres

from . import mariadb, sites

pytestmark = pytest.mark.heavy
_COLUMN_TYPES = {"integer": "BIGINT", "numeric": "BOOLEAN", "real": "DOUBLE PRECISION"}
PASSWORD = "p@ss/w:rd#%"


class Switched:
    """A running gateway that has imported a site, whose vendors are all the scripted one."""

    def __init__(self, gateway, vendor, expected, report):
        self.gateway, self.vendor, self.expected, self.report = gateway, vendor, expected, report
        for provider in gateway.json("provider", "list"):
            if not provider["base_url"].startswith(vendor.origin):  # a cloud, whose address the old site never read
                gateway.run("provider", "set", provider["name"], "--base-url", vendor.origin)
        vendor.overlook()
        gateway.start()

    def ask(self, key, model, usage=None, format=CHAT):
        usage = usage or {"input": 10, "output": 5}
        self.vendor.always(lambda request: _reply(request, usage))
        if "embed" not in model:
            return post(format, self.gateway.url, key, model, {"max_tokens": 2000} if format == CHAT else None)
        headers = {"Authorization": f"Bearer {key}"}
        return requests.post(f"{self.gateway.url}/v1/embeddings", json={"model": model, "input": "a"}, headers=headers)

    def cost(self, reply):
        assert reply.status_code == 200, reply.text
        return Decimal(self.gateway.json("log", "show", reply.headers["X-Request-Id"])["cost"])

    def signs_in(self, name, password):
        with requests.Session() as browser:
            token = re.search(r'name="csrf_token" value="([^"]+)"', browser.get(f"{self.gateway.url}/console").text)[1]
            browser.post(
                f"{self.gateway.url}/console/sign-in", {"csrf_token": token, "name": name, "password": password}
            )
            return browser.get(f"{self.gateway.url}/console/account", allow_redirects=False).status_code == 200

    def name_of(self, user):
        return sites.notes(self.report, "renamed").get(f"account {user}", user).removeprefix("is now ")

    def key_in(self, user_group, group):
        """A key for a pair of groups that no old key has."""
        name = f"in {user_group}"
        if self.gateway.invoke("user", "show", name).exit_code:
            self.gateway.run("user", "add", name, "--credit", "100", "--group", user_group)
        return self.gateway.run("key", "add", name, *["--group", group] * (group != user_group))


def _reply(request, usage):
    if request.path.partition("?")[0].endswith("/embeddings"):
        counts = {"prompt_tokens": usage["input"], "total_tokens": usage["input"]}
        return Raw(
            {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [1.0]}], "usage": counts}
        )
    if "cache_write_1h" not in usage:
        return Turn("Hi", usage=Usage(**usage))
    short, long = usage["cache_write"], usage["cache_write_1h"]
    counts = {
        "input_tokens": usage["input"],
        "output_tokens": usage["output"],
        "cache_read_input_tokens": usage["cache_read"],
        "cache_creation_input_tokens": short + long,
        "cache_creation": {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long},
    }
    content = [{"type": "text", "text": "Hi"}]
    return Raw({"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn", "usage": counts})


@pytest.fixture
def switch(shared, tmp_path, vendor):
    """Imports a site into a gateway that has the real catalog, so that a price from there would show."""
    gateway = Gateway(tmp_path / "gateway")

    def run(program, *source):
        gateway.run("catalog", "refresh", "--from", shared / "catalog/models-dev-api.json.gz")
        expected = shared / f"switching/{program.replace('litellm', 'litellm-config')}.expected.json"
        return Switched(gateway, vendor, json.loads(expected.read_text()), gateway.json("import", program, *source))

    yield run
    gateway.kill()


@pytest.fixture
def dump(shared, tmp_path, vendor):
    return lambda program: sites.from_dump(tmp_path / "site.db", shared / f"switching/{program}.sql", vendor.origin)


@pytest.mark.parametrize("program", ["new-api", "one-api"])
def test_a_site_comes_from_its_sqlite_file(switch, dump, program):
    path = dump(program)
    before = path.read_bytes()
    check(switch(program, path))
    assert path.read_bytes() == before


def test_new_api_comes_from_mariadb_with_only_the_right_to_read(switch, dump, tmp_path):
    with mariadb.running(tmp_path) as (port, root), root.cursor() as cursor:
        cursor.execute("CREATE DATABASE site CHARACTER SET utf8mb4")
        cursor.execute("USE site")
        _copy(dump("new-api"), cursor, "`", {"datetime": "DATETIME(3)"})
        cursor.execute("CREATE USER reader@localhost IDENTIFIED BY %s", (PASSWORD,))
        cursor.execute("GRANT SELECT ON site.* TO reader@localhost")
        site = switch("new-api", f"mysql://reader:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/site")
        again = site.gateway.json("import", "new-api", f"reader:{PASSWORD}@tcp(127.0.0.1:{port})/site?parseTime=true")
        assert not again["carried"] and not sites.notes(again, "changed")
        said = site.gateway.refusal("import", "new-api", f"mysql://reader:wrong-secret@127.0.0.1:{port}/site")
        assert "Access denied" in said and "wrong-secret" not in said
    check(site)


def test_new_api_comes_from_postgresql_with_only_the_right_to_read(switch, dump, tmp_path):
    url, path = postgres.shared().url(tmp_path), dump("new-api")
    with postgres.connect(url) as connection, connection.cursor() as cursor:
        _copy(path, cursor, '"', {"datetime": "TIMESTAMPTZ"})
        cursor.execute("CREATE ROLE site_reader LOGIN")
        cursor.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO site_reader")
        site = switch("new-api", url.replace("gateway@", "site_reader@"))
        cursor.execute("REVOKE SELECT ON two_fas FROM site_reader")
    assert "permission denied" in site.gateway.refusal("import", "new-api", url.replace("gateway@", "site_reader@"))
    again = site.gateway.json("import", "new-api", path)
    assert not again["carried"] and not sites.notes(again, "changed")
    check(site)


def _copy(path, cursor, quote_mark, own_types):
    """A SQLite site's tables, with the types that its program gives them on a server."""

    def value(kind, stored):
        if stored is None or kind not in ("numeric", "datetime", "json"):
            return stored
        if kind == "json":
            return stored.decode() if isinstance(stored, bytes) else stored
        return bool(stored) if kind == "numeric" else datetime.fromisoformat(stored[:19])

    with closing(sqlite3.connect(path)) as site:
        for (table,) in site.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            kinds = {name: kind.lower() for _, name, kind, *_ in site.execute(f"PRAGMA table_info({table})")}
            types = _COLUMN_TYPES | own_types
            columns = ", ".join(
                f"{quote_mark}{name}{quote_mark} {types.get(kind, kind)}" for name, kind in kinds.items()
            )
            cursor.execute(f"CREATE TABLE {table} ({columns})")
            for row in site.execute(f"SELECT * FROM {table}"):
                values = list(map(value, kinds.values(), row))
                cursor.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", values)


def check(site):
    assert site.report["balances"] == site.expected["total_dollars_of_users_not_deleted"]
    for part in (_check_users, _check_subscriptions, _check_keys, _check_charges, _check_routes, _check_codes):
        part(site)
    site.gateway.run("ledger", "verify")


def _check_users(site):
    links = {link["name"] for link in site.report["links"]}
    for user in site.expected["users"]:
        name = site.name_of(user["username"])
        if user["state"] == "deleted":
            assert site.gateway.invoke("user", "show", name).exit_code
        else:
            assert sites.balance(site.gateway, name) == Decimal(user["dollars"])
        has_password = user["can_sign_in_with_password"] and not user["two_factor"]
        assert (name in links) == (user["state"] == "enabled" and not has_password), name
        # The second sign-in is with the new hash.
        for login in (user["username"], user["email"] or user["username"]) if user["password"] else ():
            assert site.signs_in(login, user["password"]) == has_password, login
    assert not site.signs_in(site.expected["users"][1]["username"], "not the password")


def _check_subscriptions(site):
    if live := [one for one in site.expected.get("subscriptions", ()) if one["live"]]:
        key = next(key["plain_text"] for key in site.expected["keys"] if key["user"] == live[0]["user"])
        shown = requests.get(f"{site.gateway.url}/v1/account", headers={"x-api-key": key}).json()["plans"]
        assert {one["plan"]: (one["windows"][0]["allowance"], one["windows"][0]["used"]) for one in shown} == {
            one["plan"]: (one["allowance_dollars"], "0" if one["reset_is_overdue"] else one["used_dollars"])
            for one in live
        }
        assert site.cost(site.ask(key, "gpt-4.1", {"input": 10**6})) == Decimal("1.6")
        assert sites.balance(site.gateway, live[0]["user"]) == 3
        assert len(site.gateway.json("plan", "holders")) == len(live)
        assert len(site.gateway.json("plan", "list")) == len(site.expected["plans"])


def _check_keys(site):
    for key in site.expected["keys"]:
        text, model = key["plain_text"], "claude-sonnet-4-6" if key["group"] == "claude专线" else "gpt-4o-mini"
        works = key["state"] == "active" and (not key["ips"] or "127.0.0.1" in key["ips"])
        if works and key["user"] != "member":
            asked = {"headers": {"Authorization": f"Bearer {text}"}}
            usage, granted = (
                requests.get(f"{site.gateway.url}/v1/dashboard/billing/{route}", **asked).json()
                for route in ("usage", "subscription")
            )
            assert usage["total_usage"] == pytest.approx(key["billing_routes"]["total_usage"])
            assert granted["access_until"] == key["billing_routes"]["access_until"]
        sent = len(site.vendor.requests)
        for spelling, format in ((text, CHAT), (text[3:], CHAT), (text, MESSAGES), (text[3:], GEMINI)):
            status = site.ask(spelling, model, format=format).status_code
            assert status == 200 if works else status in (401, 402, 403), (key["id"], format, status)
        assert works or len(site.vendor.requests) == sent
        if works and key["models"]:
            assert site.ask(text, "gpt-4o").status_code == 403
        if works:
            is_admins = key["user"] in ("root", "staff")
            assert (site.ask(f"{text}-1", model).status_code == 200) == is_admins
        if key["group"] == "auto":
            plain = site.expected["usages"]["plain"]
            assert site.cost(site.ask(text, "claude-haiku-4-5-20251001", plain)) == Decimal("0.00295")
            assert site.cost(site.ask(text, "claude-sonnet-4-6", plain)) == Decimal("0.013275")


def _check_charges(site):
    keys, channels = ({row["id"]: row for row in site.expected[part]} for part in ("keys", "channels"))
    for charge in site.expected["charges"]:
        model, usage = charge["model"], site.expected["usages"][charge["usage"]]
        key = keys[charge["key"]]["plain_text"] if charge["key"] else site.key_in(charge["user_group"], charge["group"])
        cost = site.cost(site.ask(key, model, usage))
        assert abs(cost - Decimal(charge["exact_dollars"])) <= Decimal("1e-9"), charge
        sent = site.vendor.last
        [channel] = (
            channels[number]
            for number in charge["channels"]
            if {"key": sent.key, "enabled": True} in channels[number]["keys"]
        )
        assert sent.model == channel["models"][model] and sent.format in (channel["speaks"], None)
        assert sent.path.startswith(channel["base_url"].removeprefix(sites.NOWHERE))
        override = channel.get("param_override", {})
        assert "operations" in override or override.items() <= sent.json.items()
    for model, price in site.expected["prices"].items():
        if price["mode"] in ("unpriced", "expression_with_conditions"):
            assert site.ask(keys[1]["plain_text"], model).status_code == 402
            assert model in sites.notes(site.report, "unpriced")


def _check_routes(site):
    keys = {group: site.key_in(group, group) for group in {group for _, group in site.expected["no_route"]}}
    sent = len(site.vendor.requests)
    for model, group in (*site.expected["no_route"], ("claude-unknown", "vip"), ("unknown", "vip")):
        assert site.ask(keys[group], model).status_code in (403, 404, 503), (model, group)
    assert len(site.vendor.requests) == sent

    site.vendor.always(Error(500))
    post(CHAT, site.gateway.url, site.expected["keys"][0]["plain_text"], "gpt-4o")
    by_key = {key["key"]: one for one in site.expected["channels"] for key in one["keys"] if key["enabled"]}
    tried = [(request, by_key[request.key or request.headers["api-key"]]) for request in site.vendor.requests[sent:]]
    priorities = [channel["priority"] for _, channel in tried]
    assert priorities == sorted(priorities, reverse=True) and len(set(priorities)) == 2
    for request, channel in tried:
        assert channel["state"] == "enabled" and request.model == channel["models"]["gpt-4o"]
        assert all(request.headers[name] == value for name, value in channel.get("header_override", {}).items())


def _check_codes(site):
    user = next(one for one in site.expected["users"] if one["group"] == "vip")
    browser = sites.visitor(site.gateway)
    browser.sign_in(user["username"], user["password"])
    for code in site.expected["codes"]:
        before = sites.balance(site.gateway, user["username"])
        browser.send("/console/top-up", "/code", code=code["code"])
        added = sites.balance(site.gateway, user["username"]) - before
        assert added == (Decimal(code["dollars"]) if code["state"] == "unused" else 0)


def test_litellm_comes_from_its_file_and_its_keys_from_its_database(switch, shared, tmp_path, vendor, monkeypatch):
    expected = json.loads((shared / "switching/litellm-config.expected.json").read_text())
    for name, value in expected["environment"].items():
        monkeypatch.setenv(name, value.replace(sites.NOWHERE, vendor.origin))
    config = tmp_path / "config.yaml"
    config.write_text((shared / "switching/litellm-config.yaml").read_text().replace(sites.NOWHERE, vendor.origin))
    with postgres.connect(url := postgres.shared().url(tmp_path)) as connection:
        connection.execute(
            """CREATE TABLE "LiteLLM_VerificationToken" (token TEXT, key_name TEXT, user_id TEXT, spend FLOAT,
               max_budget FLOAT, budget_duration TEXT, models TEXT[], expires TIMESTAMP, blocked BOOL,
               key_alias TEXT)"""
        )
        for key in expected["virtual_keys"]:
            slots = ", ".join(["%s"] * len(key["row"]))
            connection.execute(f'INSERT INTO "LiteLLM_VerificationToken" VALUES ({slots})', list(key["row"].values()))
    site, master = switch("litellm", config, "--database", url), expected["environment"]["FIXTURE_MASTER_KEY"]

    for route in expected["routes"]:
        reply = site.ask(master, route["asked"])
        assert reply.status_code == (200 if route["path"] else 404), route
        assert not route["path"] or (vendor.last.path, vendor.last.model) == (route["path"], route["upstream_model"])
    for charge in expected["charges"]:
        cost = site.cost(site.ask(master, charge["model"], expected["usages"][charge["usage"]]))
        assert cost == Decimal(charge["exact_dollars"]), charge
        served = [one for one in expected["targets"] if one["name"] == charge["model"] and one.get("order", 1) == 1]
        assert vendor.last.key in [target["key"] or "none" for target in served]
    for key in expected["virtual_keys"]:
        assert site.ask(key["plain_text"], "sonnet").status_code == (200 if key["state"] == "active" else 401)
    assert site.ask(expected["virtual_keys"][1]["plain_text"], "deepseek").status_code == 403

    site.ask(master, "本地模型")
    assert (vendor.last.json["temperature"], vendor.last.headers["X-Team"]) == (0.2, "research")
    post(CHAT, site.gateway.url, master, "本地模型", {"temperature": 1})
    assert vendor.last.json["temperature"] == 1
    assert "FIXTURE_NOT_SET" in sites.notes(site.report, "model")["forgotten (entry 11)"]

    vendor.requests.clear()
    vendor.always(lambda request: Turn("Hi") if request.format == MESSAGES else Error(401))
    assert post(CHAT, site.gateway.url, master, "chat").status_code == 200
    assert [request.model for request in vendor.requests] == ["gpt-4o", "gpt-4o", "prod-gpt4o", "claude-sonnet-4-6"]
    assert vendor.requests[2].path == "/openai/deployments/prod-gpt4o/chat/completions?api-version=2024-10-21"
