"""Imported accounts, passwords, keys, groups and subscriptions."""

import csv
import time

import pytest
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

from gateway import web
from gateway.accounts import group_access, login, users
from gateway.base.errors import InputError
from gateway.billing.plans import allowances
from tests.support import CHAT, hello

from . import sites
from .sites import FAR, PAST, hashed, key

DAY = 86_400


def signed_in_as(gateway, name, password):
    gateway.open()
    try:
        return login.sign_in(name, password, "127.0.0.1").name
    except InputError:
        return None


def caller(gateway):
    """Asks for a model with a key, and gives the reply."""
    client = web.create_app(gateway.open(), timed_jobs=False).test_client()

    def ask(secret, model="m"):
        body = {"model": model, **hello(CHAT)}
        with client.post("/v1/chat/completions", json=body, headers={"Authorization": f"Bearer {secret}"}) as reply:
            return reply.status_code

    return ask


@pytest.mark.heavy
def test_an_old_password_works_as_it_was_typed_and_is_hashed_anew(carry, cli):
    argon = Argon2id(salt=b"0123456789abcdef", length=32, iterations=1, lanes=1, memory_cost=64)
    passwords = {"short": "abc", "wide": " ｐａｓｓ word ", "long": "x" * 100}
    users = [{"username": name, "password": hashed(password)} for name, password in passwords.items()]
    carry(users=[*users, {"username": "argon", "password": argon.derive_phc_encoded("密码".encode())}])
    for name, password in (passwords | {"argon": "密码"}).items():
        assert signed_in_as(cli, name, "wrong") is None
        assert signed_in_as(cli, name, password) == name
    assert all(stored.startswith("scrypt:32768") for (stored,) in cli.sql("SELECT password_hash FROM users"))
    assert signed_in_as(cli, "wide", passwords["wide"]) == "wide"


@pytest.mark.heavy
def test_an_account_signs_in_under_its_old_name_or_its_address_and_takes_over_none(carry, cli):
    cli.run("user", "add", "ann", "--credit", "7")
    same = hashed("same")
    report = carry(
        users=[
            {"username": "ann", "password": hashed("first"), "email": "Ann@example.com"},
            {"username": "bo", "password": same},
            {"username": "Bo", "password": same},
            {"username": "ann-2"},
            {"username": "\x1b[2J\n"},
        ]
    )
    assert sites.notes(report, "renamed") == {
        "account ann": "is now ann-3",
        "account Bo": "is now Bo-2",
        "account \x1b[2J\n": "is now [2J",
    }
    logins = (("ann", "first"), ("ann@example.com", "first"), ("bo", "same"), ("Bo", "same"), ("bo", "first"))
    assert [signed_in_as(cli, *one) for one in logins] == ["ann-3", "ann-3", "bo", "Bo-2", None]
    assert sites.balance(cli, "ann") == 7


@pytest.mark.heavy
def test_a_second_factor_or_no_password_gives_a_link_and_no_password(carry, cli, tmp_path):
    users = [
        {"username": "root", "password": hashed("secret"), "role": 100},
        {"username": "=oauth", "email": "o@example.com"},
        {"username": "banned", "status": 2},
        {"username": "had one", "password": hashed("secret")},
        {"username": "costly", "password": "$2a$31$" + "a" * 53},
    ]
    path = tmp_path / "links.csv"
    report = carry("--links", path, users=users, two_fas=[{"user_id": 1}, {"user_id": 4, "deleted_at": "2026-01-01"}])
    links = {row["name"]: row["url"] for row in csv.DictReader(path.open(encoding="utf-8-sig"))}
    assert list(links) == ["root", "'=oauth", "costly"] and not report["links"] and path.stat().st_mode & 0o77 == 0
    assert [signed_in_as(cli, name, "secret") for name in ("root", "had one")] == [None, "had one"]
    assert login.user_of_link(links["root"].rpartition("=")[2]).name == "root"
    assert "exists already" in cli.refusal("import", "new-api", tmp_path / "site.db", "--links", path)


@pytest.mark.heavy
def test_balances_that_stand_for_unlimited_still_add_up(carry, cli):
    report = carry(users=[{"username": f"u{number}", "quota": 2**62} for number in range(12)])
    assert sites.balance(cli, "u0") == 10**9 and len(sites.notes(report, "balance")) == 12
    cli.run("backup")


def test_a_dead_key_stays_dead_even_where_a_call_is_free(carry, cli, vendor):
    dead = [
        {"status": 2},
        {"status": 3, "expired_time": FAR},
        {"status": 4, "unlimited_quota": 0, "remain_quota": 5},
        {"expired_time": PAST},
        {"expired_time": 0},
        {"unlimited_quota": 0},
        {"deleted_at": "2026-01-01"},
        {"user_id": 9},
        {"model_limits_enabled": 1},
        {"model_limits_enabled": 1, "model_limits": "*"},
        {"allow_ips": "localhost"},
        {"allow_ips": "none"},
        {"allow_ips": "10.0.0.0/8\r\n"},
        {"group": "svip"},
        {"group": "auto"},
    ]
    live = [{}, {"allow_ips": "nonsense\n127.0.0.0/8"}, {"model_limits": "other"}, {"group": "default"}]
    carry(options={"ModelRatio": {"m": 0}}, users=[{}], tokens=dead + live, channels=[{"base_url": vendor.origin}])
    ask = caller(cli)
    works = [ask(key(number)) == 200 for number in range(1, len(dead + live) + 1)]
    assert works == [False] * len(dead) + [True] * len(live)


def test_a_spent_key_may_still_ask_for_its_usage_and_a_disabled_one_may_not(carry, cli):
    capped = {"unlimited_quota": 0, "used_quota": 700}
    carry(users=[{}], tokens=[capped | {"status": 4, "remain_quota": -5}, capped | {"status": 2, "remain_quota": 5}])
    client = web.create_app(cli.open(), timed_jobs=False).test_client()
    spent, disabled = (client.get("/api/usage/token/", headers={"x-api-key": key(number)}) for number in (1, 2))
    assert (spent.json["data"]["total_used"], spent.json["data"]["total_available"]) == (700, 0)
    assert disabled.status_code == 401


@pytest.mark.heavy
def test_groups_are_usable_and_priced_as_they_were(carry, cli, vendor):
    options = {
        "ModelPrice": {"m": 0.01},
        "GroupRatio": {"default": 1, "vip": 2, "a": 3, "b": 4, "empty": 1},
        "GroupGroupRatio": {"vip": {"vip": 0.5, "b": 5}},
        "UserUsableGroups": {"a": "", "auto": "", "empty": "", "no ratio": ""},
        "group_ratio_setting.group_special_usable_group": {"vip": {"-:a": "", "+:b": ""}},
        "AutoGroups": ["empty", "b", "a"],
    }
    # The user, the key's group and its own list, and the multiplier that is charged.
    cases = [
        *((1, "", "", 1), (1, "a", "", 3), (1, "b", "", None), (1, "no ratio", "", None), (1, "empty", "", None)),
        *((2, "", "", 0.5), (2, "a", "", None), (2, "b", "", 5)),
        *((1, "auto", "", 3), (2, "auto", "", 5), (2, "auto", '["a", "vip", "b"]', 0.5)),
    ]
    carry(
        options=options,
        users=[{}, {"username": "vi", "group": "vip"}],
        tokens=[{"user_id": user, "group": group, "auto_groups": own} for user, group, own, _ in cases],
        channels=[{"base_url": vendor.origin, "group": "default,vip,a,b,no ratio"}],
    )
    ask = caller(cli)
    for number, (user, *_, multiplier) in enumerate(cases, 1):
        before = sites.balance(cli, name := ("ann", "vi")[user - 1])
        assert (ask(key(number)) == 200) == (multiplier is not None), number
        assert (before - sites.balance(cli, name)) * 100 == (multiplier or 0), number


def test_a_subscription_keeps_its_use_its_reset_and_its_group_for_the_term(carry, cli):
    now = int(time.time())
    plans = [
        {"title": "Weekly", "quota_reset_period": "weekly", "upgrade_group": "vip"},
        {"title": "Short", "quota_reset_period": "custom", "quota_reset_custom_seconds": 18_000},
        {"title": "Trial", "max_purchase_per_user": 1, "total_amount": 0},
        {"title": "Yuan", "currency": "CNY"},
    ]
    held = [
        {"amount_used": 500_000, "next_reset_time": now + DAY, "upgrade_group": "vip", "prev_user_group": "default"},
        {"amount_used": 500_000, "next_reset_time": now - DAY},
        {"plan_id": 2, "amount_used": 9_000_000, "next_reset_time": now + 60, "allow_wallet_overflow": 0},
        {"end_time": PAST},
        {"status": "cancelled"},
        {"user_id": 9},
    ]
    carry(users=[{"group": "vip"}], subscription_plans=plans, user_subscriptions=held)
    cli.open()
    ann = users.find("ann")
    windows = [plan.windows[0] for plan in allowances.running(ann.id, time.time())]
    assert [(window.used / 10**9, window.resets_at - now) for window in windows] == [(1, DAY), (0, 6 * DAY), (10, 60)]
    assert (ann.group.name, ann.plan_overflow) == ("default", False)
    assert next(iter(group_access.choices_of(ann.id))) == "vip"
    assert cli.sql("SELECT folded FROM plans WHERE enabled ORDER BY id") == [("weekly",), ("short",)]
    cli.run("ledger", "verify")


@pytest.mark.parametrize("program", ["new-api", "one-api"])
def test_status_three_is_deleted_only_in_one_api(carry, cli, program):
    carry(program=program, users=[{"status": 3}])
    assert [user["enabled"] for user in cli.json("user", "list")] == [False] * (program == "new-api")
