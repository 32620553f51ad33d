"""A change and its audit entry are kept or lost together, and are the same whichever way the change is made."""

import re
import shlex
from contextlib import contextmanager
from functools import partial

import click
import pytest
from werkzeug.security import generate_password_hash

from gateway import store
from gateway.billing import ledger, money
from gateway.billing.pricing.prices import Prices
from gateway.cli import main
from gateway.protocol.types import Usage
from tests.console.visitor import PASSWORD, World
from tests.routing import test_services
from tests.support import Gateway, Raw
from tests.support.processors import Epay

ADMIN = "/console/admin"
TABLES = "users api_keys user_groups credit_transactions orders codes settings captures"

# Every other command must be in one of the lists of changes below, or in that of tests/routing/test_services.py.
READING = (
    "list",
    "show",
    "status",
    "verify",
    "route",
    "connect",
    "usage",
    "doctor",
    "render",
    "provider test",
    "translate",
    "plan holders",
    "plan report",
)
# These start a server, which is then set up as by `setup`, or need PostgreSQL and share the code of `restore`.
NOT_RUN_HERE = {"serve", "deploy check", "database move"}
NOT_RUN_HERE |= {"import new-api", "import one-api", "import litellm"}  # see tests/importing/test_safety.py
NOT_RUN_HERE |= {"plan order", "provider hint clear"}  # see test_plan_orders.py and test_refused_hints.py
OTHER_CHANGES = {
    "setup": ("--provider hub --key k --model m --base-url {url}", "provider add"),
    "provider import": ("hub listed", "provider import"),
    "rule add": ("a/ --provider hub", "rule add"),
    "rule remove": ("a/", "rule remove"),
    "rule tiers": ("--no-prefix", "rule tiers"),
    "site set": ("--name Shop", "settings set"),
    "plan add": ("Pro --price 1 --days 30 --allowance 5h=10", "plan add"),
    "plan set": ("Pro --price 2", "plan set"),
    "plan grant": ("ann Pro", "plan grant"),
    "plan buy": ("ann Pro", "plan buy"),
    "plan overflow": ("ann off", "plan overflow"),
    "plan reset": ("1", "plan reset"),
    "plan revoke": ("1", "plan revoke"),
    "plan refund": ("2", "plan refund"),
    "plan remove": ("Pro", "plan remove"),
    "backup": ("{file}", "backup"),
    "restore": ("{file} --force", "restore"),
    "secret reset": ("--yes", "secret reset"),
}


def changes(world, epay, hook):
    """Each change's expected entry, then its command, its admin API call and its console form."""
    pricing, payments, alerts = (f"{ADMIN}/settings/{page}" for page in ("pricing", "payments", "alerts"))
    yield (
        ("group add", "gold", "multiplier=0.8"),
        "group add gold --multiplier 0.8x",
        ("POST /groups", {"name": "gold", "multiplier": 0.8}),
        (pricing, "/groups", {"name": "gold", "multiplier": "0.80"}),
    )
    yield (
        ("group set", "gold", "multiplier=2"),
        "group set GOLD --multiplier 2",
        ("PATCH /groups/gold", {"multiplier": 2}),
        (pricing, "/groups/set?group_id=1", {"multiplier": "2"}),
    )
    yield (
        ("user add", "ann", "credit=1000; group=gold"),
        "user add ann --credit 1,000 --group gold",
        ("POST /users", {"name": "ann", "credit": 1000, "group": "Gold"}),
        (f"{ADMIN}/users", "/new", {"name": "ann", "credit": "$1000", "group": "gold"}),
    )
    ann = f"{ADMIN}/users/{world.gateway.json('user', 'show', 'ann')['id']}"
    yield (
        ("user set", "ann", "enabled=off; group=none; tokens_per_minute=1500000"),
        "user set ann --disable --group none --tpm 1.5m",
        ("PATCH /users/ann", {"enabled": False, "group": None, "limits": {"tokens_per_minute": "1.5m"}}),
        (ann, "/settings", {"enabled": None, "group": "", "tokens_per_minute": "1,500,000"}),
    )
    yield (
        ("admin password-link", "ann", "days=7"),
        "admin password-link ann",
        ("POST /users/ann/password-link", None),
        None,  # the page offers no link for a disabled account
    )
    yield (
        ("group remove", "gold", ""),
        "group remove gold",
        ("DELETE /groups/gold", None),
        (pricing, "/groups/remove?group_id=1", {}),
    )
    yield (
        ("admin password", "ann", ""),
        "admin password ann --password hidden-words",
        ("PUT /users/ann/password", {"password": "hidden-words"}),
        (ann, "/password", {"password": "hidden-words"}),
    )
    for direction, path in (("add", "credit"), ("remove", "debit")):
        yield (
            (f"credit {direction}", "ann", "amount=2.5; note=why"),
            f"credit {direction} ann 2.50 --note why",
            (f"POST /{path}", {"user": "ann", "amount": 2.5, "note": "why"}),
            (ann, "/credit", {"direction": direction, "amount": "$2.5", "note": "why"}),
        )
    yield (
        ("user add", "bob", "unlimited=on"),
        "user add bob --unlimited",
        ("POST /users", {"name": "bob", "unlimited": True}),
        (f"{ADMIN}/users", "/new", {"name": "bob", "unlimited": "on"}),
    )
    yield (
        ("key add", "bob", "key_id=N; name=laptop; daily_spend=5"),
        "key add bob --name laptop --daily-spend 5",
        ("POST /keys", {"user": "bob", "name": "laptop", "limits": {"daily_spend": 5}}),
        (f"{ADMIN}/keys", "/new", {"user": "bob", "name": "laptop", "daily_spend": "5"}),
    )
    key = world.gateway.json("key", "list", "bob")[0]["id"]
    yield (
        ("key set", "bob", "key_id=N; daily_spend=none; models=a, b*"),
        f"key set {key} --daily-spend none --models a,b*",
        (f"PATCH /keys/{key}", {"limits": {"daily_spend": None, "models": ["a", "b*"]}}),
        (f"{ADMIN}/keys/{key}", "/settings", {"daily_spend": "", "models": "a, b*"}),
    )
    capture = f"{ADMIN}/keys/{key}/capture"
    yield (
        ("capture start", "bob", "key_id=N; minutes=30"),
        f"capture start {key} --minutes 30",
        (f"PUT /keys/{key}/capture", {"minutes": 30}),
        (capture, "/start", {"minutes": "30"}),
    )
    yield (
        ("capture stop", "bob", "key_id=N"),
        f"capture stop {key}",
        (f"DELETE /keys/{key}/capture", None),
        (capture, "/stop", {}),
    )
    world.gateway.sql("INSERT INTO captures VALUES ('req_1', ?, 1, 9e9, '')", key)
    yield (
        ("capture remove", "bob", "key_id=N; requests=1"),
        f"capture remove {key}",
        (f"DELETE /keys/{key}/captures", None),
        (capture, "/capture/remove", {}),
    )
    yield (
        ("key remove", "bob", "key_id=N"),
        f"key remove {key}",
        (f"DELETE /keys/{key}", None),
        (f"{ADMIN}/keys/{key}", "/revoke", {}),
    )
    yield (
        ("user remove", "bob", ""),
        "user remove bob",
        ("DELETE /users/bob", None),
        (f"{ADMIN}/users/{world.gateway.json('user', 'show', 'bob')['id']}", "/remove", {}),
    )
    yield (
        ("price markup", "", "percent=20"),
        "price markup 20%",
        ("PUT /markup", {"markup": 20}),
        (pricing, "/markup", {"percent": "20"}),
    )
    yield (
        ("settings set", "", "sign_up=open"),
        "admin sign-up OPEN",
        ("PATCH /settings", {"sign_up": "open"}),
        (f"{ADMIN}/settings", "/site", {"mode": "open"}),
    )
    shop = {"url": f"{epay.url}/shop", "merchant": epay.merchant, "key": epay.key, "rate": "7.2"}
    yield (
        ("payment set epay", "", f"url; key; merchant={epay.merchant}; rate=7.2"),
        "payment set epay " + " ".join(f"--{name} {value}" for name, value in shop.items()),
        ("PATCH /payments/epay", shop | {"methods": ["alipay", "WeChat"]}),
        (payments, "/epay", shop),
    )
    yield (
        ("order add", "owner", "order_id=N; amount=10; via=epay; method=alipay"),
        "order add owner 10 --via epay",
        ("POST /orders", {"user": "owner", "amount": 10, "via": "epay"}),
        ("/console/top-up", "/order", {"amount": "10"}),
    )
    order = world.gateway.json("order", "list")[0]["id"]
    for action, options, fields, detail in (
        ("check", "", {}, ""),
        ("mark-paid", "--note seen", {"note": "seen"}, "; note=seen"),
        ("refund", "4", {"amount": "4"}, "; amount=4"),
    ):
        yield (
            (f"order {action}", "owner", f"order_id=N{detail}"),
            f"order {action} {order} {options}",
            (f"POST /orders/{order}/{action}", fields),
            (f"{ADMIN}/orders/{order}", f"/{action}", fields),
        )
    yield (
        ("payment remove", "epay", ""),
        "payment remove epay",
        ("DELETE /payments/epay", None),
        (payments, "/payments/remove", {}),
    )
    yield (
        ("payment set stripe", "", "key; merchant=test"),
        "payment set stripe --key sk_test_hidden",
        ("PATCH /payments/stripe", {"key": "sk_test_hidden"}),
        (payments, "/stripe", {"key": "sk_test_hidden"}),
    )
    yield (
        ("code add", "", "kind=credit; amount=5; count=1000; days=30"),
        "code add 5 --count 1k --days 30",
        ("POST /codes", {"amount": 5, "count": "1k", "days": 30}),
        (f"{ADMIN}/codes", "/new", {"amount": "5", "count": "1,000", "days": "30"}),
    )
    newest = world.gateway.json("code", "list")[0]["id"]
    yield (
        ("code remove", f"#{newest}", ""),
        f"code remove {newest}",
        (f"DELETE /codes/{newest}", None),
        (f"{ADMIN}/codes", f"/{newest}/revoke", {}),
    )
    code = world.run("code", "add", "3")
    yield (
        ("code redeem", "owner", "code_id=N; amount=3"),
        f"code redeem owner {code}",
        ("POST /codes/redeem", {"user": "owner", "code": code}),
        ("/console/top-up", "/code", {"code": code}),
    )
    yield (
        ("alert set", "", "url; low_balance=5"),
        f"alert set {hook} --low-balance 5",
        ("PATCH /alerts", {"url": hook, "low_balance": 5}),
        (alerts, "/set", {"url": hook, "low_balance": "5"}),
    )
    yield ("alert test", "", ""), "alert test", ("POST /alerts/test", None), (alerts, "/test", {})
    yield ("alert remove", "", ""), "alert remove", ("DELETE /alerts", None), (alerts, "/remove", {})
    request_id = charged_request(world)
    yield (
        ("request refund", "owner", "request_id=N; amount=2; note=sorry"),
        f"log refund {request_id} --note sorry",
        (f"POST /requests/{request_id}/refund", {"note": "sorry"}),
        (f"{ADMIN}/requests/{request_id}", "/refund", {"note": "sorry"}),
    )
    yield (
        ("stored-responses set", "", "enabled=off; days=30; quota_mb=1000"),
        "stored-responses set --disable --days 30 --quota-mb 1k",
        ("PATCH /stored-responses", {"enabled": False, "days": 30, "quota_mb": 1000}),
        (f"{ADMIN}/settings/stored-responses", "/set", {"enabled": None, "days": "30", "quota_mb": "1,000"}),
    )
    yield ("admin link", "", ""), "admin link", ("POST /setup-link", None), None
    yield ("log prune", "", "days=30"), "log prune --days 30", ("POST /requests/prune", {"days": 30}), None
    yield ("admin token", "", ""), "admin token", None, (f"{ADMIN}/settings", "/token", {})


def charged_request(world):
    world.gateway.open()
    charge = ledger.Charge(
        1,
        "model",
        Usage(input=1_000_000),
        Prices(input=2 * money.NANO, cache_read=0, cache_write=0, cache_write_long=0, output=0),
    )
    store.write(lambda: ledger.post(1, -charge.cost, "usage", "request:req_1", charge=charge))
    return "req_1"


@contextmanager
def audit_failing(gateway):
    gateway.sql("ALTER TABLE audit_events RENAME TO away")
    yield
    gateway.sql("ALTER TABLE away RENAME TO audit_events")


def commands(group):
    for name, command in group.commands.items():
        yield from (f"{name} {inner}" for inner in commands(command)) if isinstance(command, click.Group) else [name]


def entries(gateway):
    return gateway.sql("SELECT actor, action, subject, detail FROM audit_events ORDER BY id")


@pytest.mark.parametrize("actor", ["command line", "admin API", "owner"])
@pytest.mark.heavy
def test_a_change_has_the_same_entry_everywhere_and_is_undone_if_that_fails(actor, tmp_path, vendor, monkeypatch):
    monkeypatch.setattr(
        "werkzeug.security.generate_password_hash", partial(generate_password_hash, method="pbkdf2:sha256:1")
    )
    world = World(tmp_path)
    gateway, admin = world.gateway, world.visitor()
    admin.send(world.link, "/setup", password=PASSWORD)
    headers = {"Authorization": f"Bearer {world.run('admin', 'token')}"}
    vendor.always(Raw({}))

    def succeeds(way):
        if actor == "command line":
            return gateway.invoke(*shlex.split(way)).exit_code == 0
        if actor == "owner":
            return admin.send(way[0], way[1], **way[2]).status == 200
        method, path = way[0].split()
        return admin.client.open(f"/admin{path}", method=method, json=way[1], headers=headers).status_code < 300

    def state():
        return [sorted(gateway.sql(f"SELECT * FROM {name}"), key=str) for name in TABLES.split()], len(vendor.requests)

    commands_run = set(OTHER_CHANGES) | {entry[0] for *_, entry in test_services.changes("")}
    with Epay() as epay:
        for expected, *ways in changes(world, epay, f"{vendor.origin}/hook"):
            if not (way := ways[["command line", "admin API", "owner"].index(actor)]):
                continue
            before, count = state(), len(entries(gateway))
            with audit_failing(gateway):
                assert not succeeds(way), way
            assert state() == before, way
            assert succeeds(way), way
            written = [(*entry[:3], re.sub(r"_id=\w+", "_id=N", entry[3])) for entry in entries(gateway)[count:]]
            assert written == [(actor, *expected)]
            commands_run |= {name for name in commands(main) if ways[0].startswith(name)}
    if actor == "command line":
        assert {name for name in commands(main) if not name.endswith(READING)} - NOT_RUN_HERE == commands_run


def test_setup_rules_plans_backups_and_a_reset_of_the_secret_are_audited(tmp_path, vendor):
    gateway = Gateway(tmp_path)
    gateway.run("user", "add", "ann", "--credit=5")
    vendor.always(Raw({"data": [{"id": "listed"}]}))
    for command, (options, action) in OTHER_CHANGES.items():
        if command == "secret reset":
            (gateway.data_dir / "secret").unlink()
        gateway.run(*command.split(), *options.format(url=vendor.url(), file=tmp_path / "copy.db").split())
        assert ("command line", action) in [entry[:2] for entry in entries(gateway)], command
