"""An import is all or nothing, can be run again, and refuses what it cannot read."""

import contextlib
import sqlite3
import subprocess
import sys
import time
from decimal import Decimal

import pytest

from gateway.billing.plans import allowances
from gateway.importers.writing import plans
from tests.support import ROOT

from . import sites
from .sites import hashed, key

PASSWORD = hashed("secret")


def site(**changes):
    return {
        "users": [{"password": PASSWORD}, {"username": "bo"}],
        "tokens": [{}, {"unlimited_quota": 0, "remain_quota": 500_000}, {"user_id": 2}],
        "channels": [{}, {"type": 2}],
        "redemptions": [{}],
        "subscription_plans": [{}],
        "user_subscriptions": [{"amount_used": 5}],
    } | changes


def test_a_dry_run_gives_the_same_report_and_changes_nothing(carry, cli):
    cli.run("user", "add", "bo")
    before = sites.everything(cli)
    rehearsal = carry("--dry-run", **site())
    assert sites.everything(cli) == before
    real = carry(**site())
    assert [link["name"] for link in real["links"]] == ["bo-2"] and rehearsal == real | {"links": []}


def test_running_it_again_changes_nothing_and_undoes_nothing_that_was_done_here(carry, cli):
    carry(**site(users=[{"password": PASSWORD}, {"username": "bo", "quota": 0}]))
    cli.run("credit", "add", "ann", "5")
    cli.run("user", "set", "ann", "--rename", "anna")
    cli.run("key", "remove", key(1))
    cli.run("user", "remove", "bo")
    cli.run("model", "remove", "m")
    before = sites.everything(cli)
    report = carry(**site(users=[{"password": PASSWORD}, {"username": "bo", "quota": 0}]))
    assert sites.everything(cli) == before and not report["carried"] and not sites.notes(report, "changed")


def test_a_later_import_catches_up_with_the_old_site(carry, cli):
    carry(**site())
    cli.run("credit", "add", "ann", "5")
    later = site(
        users=[{"password": PASSWORD, "quota": 250_000}, {"username": "bo", "deleted_at": "now"}, {"username": "cy"}],
        tokens=[
            {"status": 2},
            {"unlimited_quota": 0, "remain_quota": 250_000, "used_quota": 250_000},
            {"user_id": 2},
            {},
        ],
        channels=[{"status": 2}, {"type": 2}, {"name": "new", "key": "k2"}],
        redemptions=[{"status": 3}],
        user_subscriptions=[{"status": "cancelled"}],
        options={"ModelRatio": {"m": 2}},
    )
    report = carry(**later)
    assert report["carried"] == {"providers": 1, "targets": 1, "accounts": 1, "keys": 1}
    assert list(sites.notes(report, "changed")) == ["model m"]
    assert [sites.balance(cli, name) for name in ("ann", "cy")] == [Decimal("5.5"), 1]
    keys = cli.sql("SELECT enabled, spent_total FROM api_keys ORDER BY id")
    assert keys == [(False, 0), (True, 500_000_000), (False, 0), (True, 0)]
    assert cli.sql("SELECT name FROM users WHERE NOT enabled") == [("bo",)]
    assert cli.sql("SELECT name FROM providers WHERE enabled") == [("new",)]
    assert cli.sql("SELECT revoked FROM codes UNION ALL SELECT revoked FROM subscriptions") == [(True,), (True,)]
    assert cli.json("group", "list")[0]["providers"] == ["c", "new"]
    before = sites.everything(cli)
    carry(**later)
    assert sites.everything(cli) == before
    cli.run("ledger", "verify")


def test_a_later_import_ends_the_passwords_roles_and_keys_that_the_old_site_ended(carry, cli):
    users = [{"password": PASSWORD, "role": 10}, {"username": "bo", "password": PASSWORD}]
    carry(users=users, tokens=[{}, {}], redemptions=[{}])
    cli.sql("UPDATE codes SET used_at = 1")
    later = {
        "users": [{"password": PASSWORD}, {"username": "bo", "password": (changed := hashed("changed"))}],
        "two_fas": [{"user_id": 1}],
        "tokens": [{"expired_time": sites.PAST}, {"expired_time": sites.FAR}],
        "redemptions": [{"status": 3}],
    }
    report = carry(**later)
    assert cli.sql("SELECT password_hash, is_admin FROM users ORDER BY id") == [(None, False), (changed, False)]
    assert [link["name"] for link in report["links"]] == ["ann"]
    assert cli.sql("SELECT enabled FROM api_keys ORDER BY id") == [(False,), (True,)]
    assert list(sites.notes(report, "redeemed").values()) == ["$1"] and len(sites.notes(report, "changed")) == 1
    before = sites.everything(cli)
    assert not carry(**later)["links"] and sites.everything(cli) == before


def test_a_later_import_counts_what_a_subscription_has_used_since(carry, cli, monkeypatch):
    now, day = int(time.time()), 86_400

    def used_here(dollars_there, days):
        monkeypatch.setattr(time, "time", lambda: now + days * day)
        held = [{"amount_used": dollars_there * 500_000, "next_reset_time": now + days * day + 3600}]
        carry(**site(subscription_plans=[{"quota_reset_period": "daily"}], user_subscriptions=held))
        return allowances.running(1, time.time())[0].windows[0].used / 10**9

    assert [used_here(*step) for step in ((1, 0), (4, 0), (4, 0), (2, 1), (2, 1))] == [1, 4, 4, 2, 2]
    cli.run("ledger", "verify")


def test_another_site_with_the_same_ids_is_not_taken_for_the_first(carry, cli):
    carry(**site())
    carry(users=[{"password": hashed("other"), "quota": 1_000_000}], tokens=[{"key": "b" * 48}])
    assert [sites.balance(cli, name) for name in ("ann", "ann-2")] == [1, 2]
    assert cli.sql("SELECT COUNT(*) FROM api_keys WHERE enabled") == [(4,)]


def test_an_id_that_went_to_someone_else_gives_them_nothing(carry, cli):
    carry(**site())
    report = carry(
        **site(users=[{"password": PASSWORD}, {"username": "eve", "quota": 0}], tokens=[{}, {"id": 9, "user_id": 2}])
    )
    assert "eve" in sites.notes(report, "changed")["account bo"] and not report["carried"]
    assert sites.balance(cli, "bo") == 1


def test_an_import_is_audited_once(carry, cli):
    for _ in range(2):
        carry(users=[{}])
    entries = cli.sql("SELECT actor, subject, detail FROM audit_events WHERE action = 'import'")
    assert entries == [("command line", "new-api", "note=1 groups, 1 accounts")]


def test_a_failure_at_the_last_step_leaves_nothing(carry, cli, monkeypatch):
    cli.run("user", "list")
    before = sites.everything(cli)
    monkeypatch.setattr(plans, "_start", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        carry(**site())
    assert sites.everything(cli) == before


@pytest.mark.heavy
def test_a_kill_leaves_nothing_and_the_next_run_carries_all(cli, tmp_path):
    users = [{"username": f"u{number}"} for number in range(30_000)]
    path = sites.write(tmp_path / "site.db", users=users, tokens=[{}] * 30_000, channels=[{}])
    cli.run("user", "list")
    before = sites.everything(cli)
    command = [sys.executable, "-m", "gateway", "import", "new-api", path]
    with subprocess.Popen(command, cwd=ROOT, env=cli.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert any(line.startswith(b"Stored 10,000 of 30,000 accounts") for line in process.stderr)
        process.kill()
    assert sites.everything(cli) == before
    assert cli.json("import", "new-api", path)["balances"] == "30000"


def _alter(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(statement)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "not a SQLite database"),
        (lambda path: path.write_text("CREATE TABLE users (id);"), "If it is a dump"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * 4096 + path.read_bytes()[8192:]),
            "damaged",
        ),
        (lambda path: _alter(path, "DROP TABLE tokens"), "lacks these tables of new-api's: tokens"),
        (lambda path: _alter(path, "ALTER TABLE users DROP COLUMN quota"), "users has no column quota"),
        (lambda path: _alter(path, "UPDATE users SET quota = 'much' WHERE id = 2"), "users, row 2"),
        (lambda path: _alter(path, "UPDATE options SET value = '{\"m\": '"), "option ModelRatio"),
        (lambda path: _alter(path, "INSERT INTO options VALUES ('QuotaPerUnit', '0')"), "QuotaPerUnit"),
        (lambda path: _alter(path, "ALTER TABLE abilities DROP COLUMN weight"), "Use `gateway import one-api`"),
    ],
)
def test_a_damaged_or_unknown_database_is_refused(cli, tmp_path, damage, said):
    damage(path := sites.write(tmp_path / "site.db", **site()))
    assert said in cli.refusal("import", "new-api", path)
    assert cli.sql("SELECT COUNT(*) FROM users") == [(0,)]


@pytest.mark.parametrize(
    "url",
    [
        "mysql://root:top/secret@127.0.0.1:9/site",
        "mysql://root:topsecret@127.0.0.1:9/site",
        "root:topsecret@tcp(127.0.0.1:9)/site",
        "root:topsecret@127.0.0.1/site",
        "postgres://root:top@secret@127.0.0.1:9/site",
        "postgres://root:topsecret@127.0.0.1:9/site",
        "redis://root:topsecret@127.0.0.1:9",
    ],
)
def test_a_refusal_never_shows_the_password(cli, url):
    assert "secret" not in cli.refusal("import", "new-api", url)


def test_a_wal_database_is_read_whole_while_open_and_gains_no_file_when_closed(cli, tmp_path):
    (folder := tmp_path / "old site #1").mkdir()
    with contextlib.closing(sqlite3.connect(path := sites.write(folder / "one-api.db", **site()))) as running:
        running.executescript("PRAGMA journal_mode = wal; UPDATE users SET quota = 1500000")
        assert cli.json("import", "new-api", path, "--dry-run")["balances"] == "6"
    before = path.read_bytes()
    cli.run("import", "new-api", path)
    assert list(folder.iterdir()) == [path] and path.read_bytes() == before


def test_the_report_says_what_to_do_shows_no_secret_and_cannot_drive_a_terminal(cli, tmp_path):
    path = sites.write(tmp_path / "site.db", **site(tokens=[{"status": 2, "name": "\x1b[2J"}]))
    result = cli.invoke("import", "new-api", path)
    assert "Stored 2 of 2 accounts" in result.stderr and "channel 2 (c): type 2" in result.stdout
    assert "What to do" in result.stdout and "/console/password?key=" in result.stdout
    assert "\\x1b[2J" in result.stdout and key(1)[3:] not in result.output and PASSWORD not in result.output
