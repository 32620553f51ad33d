"""Balances, entries, the log and its totals agree, whatever happens in whatever order."""

import random
import time
from collections import Counter, defaultdict
from decimal import Decimal

import peewee
import pytest
from msgspec.structs import replace

from gateway.base.errors import InputError
from gateway.base.parsing import DAY
from gateway.billing import holds, ledger, money
from gateway.billing.ledger import COUNTS
from gateway.protocol.errors import GatewayError
from gateway.relay import settlement
from gateway.store import local
from gateway.usage import reports, request_log, rollups

from .kit import Account, end


def live(accounts, clock, seed):
    """Credits, holds, repeated and late settlements and crashes. Returns what each balance must then be."""
    chance, begun, charged, posted = random.Random(seed), [], set(), set()
    expected = {account: account.funds()[0] for account in accounts}
    for _ in range(150):
        account, step = chance.choice(accounts), chance.random()
        clock.now += chance.choice([0.001, 1, 5, 30])
        if step < 0.4:
            try:
                begun.append((account, account.begin(chance.randrange(1, 9000), 8192, chance.choice("ab"))))
            except GatewayError as error:
                assert error.status in (402, 429)
            else:
                assert account.funds()[1] <= account.funds()[0] or account.user.unlimited
        elif step < 0.75 and begun:
            account, entry = chance.choice(begun[-6:])
            charge = end(entry, **{name: chance.randrange(3 if name == "searches" else 2000) for name in COUNTS})
            expected[account] -= 0 if entry.id in charged else charge.cost
            charged.add(entry.id)
        elif step < 0.82 and begun:
            settlement.settle(replace(chance.choice(begun[-6:])[1], outcome="failed"), None)
        elif step < 0.92:
            reference = (account.user.name, chance.randrange(1, 6))
            assert ledger.adjust(account.user.id, reference[1] * 10**8, None, str(reference)) != (reference in posted)
            expected[account] += 0 if reference in posted else reference[1] * 10**8
            posted.add(reference)
        else:
            crash(clock, chance.choice([200, 3600, DAY]))
    crash(clock, 200)
    assert len(charged) > 10
    return expected


def crash(clock, seconds):
    local.instance(holds._OpenHolds).clear()
    clock.now += seconds
    settlement.renew_and_expire()


@pytest.fixture
def accounts(cli, clock):
    return [Account("poor", "0.2"), Account("rich", "50"), Account("owner", None, unlimited=True)]


@pytest.mark.parametrize("seed", range(4))
def test_every_balance_is_its_entries_and_each_request_is_charged_once(cli, accounts, clock, seed):
    for account, balance in live(accounts, clock, seed).items():
        assert account.funds() == (balance, 0)
        entries, logged = reports.entries(account.user.id, 1000), reports.requests(account.user.id, 1000)
        assert sum(Decimal(entry["amount"]) for entry in entries) == Decimal(money.show(balance))
        charges = {entry["request_id"]: entry["amount"] for entry in entries if entry["kind"] == "usage"}
        assert charges == {row["id"]: f"-{row['cost']}" for row in logged if row["outcome"] == "ok"}
        spent = cli.json("user", "show", account.user.name)["spent"]["total"]
        assert Decimal(spent) == -sum(map(Decimal, charges.values()))
    cli.run("ledger", "verify")


def test_totals_agree_with_the_log_by_every_grouping_and_outlive_it(accounts, clock):
    live(accounts, clock, 7)
    logged, names = reports.requests(limit=1000), ("cost", "upstream_cost", *COUNTS)
    for row in logged:
        row |= {"key": row["key_id"], "day": row["created_at"][:10], "hour": row["created_at"][:13] + ":00:00Z"}
    groupings = [(), *((name,) for name in rollups.GROUPS), ("user", "day"), ("model", "hour"), rollups.GROUPS]
    rich = accounts[1].user.id

    def check():
        for by in groupings:
            for filters, rows in (
                ({}, logged),
                ({"user_id": rich}, [row for row in logged if row["user"] == "rich"]),
                ({"model": "a"}, [row for row in logged if row["model"] == "a"]),
            ):
                wanted = defaultdict(Counter)
                for row in rows:
                    sums = {"requests": 1, "errors": row["outcome"] == "failed"} | {n: Decimal(row[n]) for n in names}
                    wanted[tuple(row[name] for name in by)].update(sums)
                assert wanted == {
                    tuple(row[name] for name in by): Counter(
                        {name: Decimal(row[name]) for name in ("requests", "errors", *names)}
                    )
                    for row in rollups.totals(by, **filters)
                }

    check()
    assert len({row["day"] for row in logged}) > 1
    assert request_log.prune(0) == len(logged) and reports.requests() == []
    check()


def test_a_period_takes_whole_days_in_utc(cli, clock):
    account = Account()
    for _ in range(3):
        account.request()
        clock.now += DAY
    period = ("--since", "2027-02-01", "--until", "2027/2/1")
    assert [(row["day"], row["requests"]) for row in cli.json("usage", "--by", "day", *period)] == [("2027-02-01", 1)]
    assert [row["created_at"] for row in cli.json("log", "list", *period)] == ["2027-02-01T23:59:30Z"]
    assert [row["requests"] for row in rollups.series("day", 5)] == [0, 1, 1, 1, 0]


def test_a_bill_outlives_the_request_log(cli, clock):
    Account().request(1000, cache_read=2000, output=10, searches=2)
    before = reports.request(reports.requests()[0]["id"])
    assert [tuple(line.values()) for line in before["bill"]] == [
        ("input", 1000, "3", "0.003"),
        ("cache_read", 2000, "0.3", "0.0006"),
        ("output", 10, "15", "0.00015"),
        ("searches", 2, "0.01", "0.02"),
    ]
    clock.now += 2 * DAY
    assert [cli.run("log", "prune", "--days", days) for days in ("inf", "nan", "3", "1.5")] == ["0", "0", "0", "1"]
    after = cli.json("log", "show", before["id"])
    assert (after["pruned"], after["bill"], after["cost"], after["model"]) == (True, before["bill"], "0.02375", "m")


def test_verify_names_a_balance_that_was_changed_behind_the_ledger(cli):
    Account("alice", "5"), Account("bob", "5")
    cli.sql("UPDATE users SET balance = balance + 1 WHERE name = 'bob'")
    result = cli.invoke("ledger", "verify")
    assert (result.exit_code, "bob" in result.stdout, "alice" in result.stdout) == (1, True, False)
    assert "5.000000001" in result.stdout


def test_a_balance_stays_within_its_bounds(cli):
    account = Account(credit="1,000,000,000")
    for _ in range(3):
        ledger.adjust(account.user.id, 10**18)
    with pytest.raises(InputError, match="must stay within"):
        ledger.adjust(account.user.id, 10**18)
    assert (account.funds()[0], ledger.verify()) == (4 * 10**18, [])


def test_a_settlement_that_keeps_failing_holds_up_no_other(cli):
    def fail():
        raise peewee.IntegrityError

    account = Account()
    settlement.settle_later(account.begin(), None, fail)
    settlement.settle_later(good := account.begin(), None)
    for _ in range(2):
        with pytest.raises(peewee.IntegrityError):
            settlement.retry_settlements()
    assert [row["id"] for row in reports.requests(until=time.time() + 1)] == [good.id]
