"""The site's time zone: days and months in limits, filters and totals, also those stored before it was set."""

import random
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from gateway.accounts import keys
from gateway.base import parsing, time_zones
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.protocol.errors import GatewayError
from gateway.usage import key_balance, request_log, rollups
from tests.billing.kit import Account, end

# Half and three quarters of an hour, behind UTC, clocks that change at midnight, and a change of half an hour.
ZONES = ("Asia/Kolkata", "Asia/Kathmandu", "America/St_Johns", "America/Havana", "Australia/Lord_Howe", "UTC")


def _zone(cli, name):
    cli.run("site", "set", "--time-zone", name)


def _call_at(account, clock, when):
    clock.now = parsing.moment(when) if isinstance(when, str) else when
    return end(replace(account.begin(), provider="acme", served_model="m", attempts='[{"key": 3}]'), input=100).cost


def _by_day(*others, **filters):
    counts = Counter()
    for row in rollups.totals(("day", *others), **filters):
        counts[row["day"]] += row["requests"]
    return counts


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        (" asia/shanghai ", "Asia/Shanghai"),
        ("New York", "America/New_York"),
        ("utc", "UTC"),
        ("GMT+8", "UTC+08:00"),
        ("＋０５：４５", "UTC+05:45"),
        ("UTC-0330", "UTC-03:30"),
    ],
)
def test_a_zone_is_read_as_people_type_it(typed, name):
    assert time_zones.parse(typed) == name
    assert time_zones.offset_at(0, time_zones.load("UTC-03:30")) == -12_600


@pytest.mark.parametrize("typed", ["Asia", "CST", "UTC+15", "+05:20", "../etc/passwd", "localtime", "\0"])
def test_what_names_no_zone_is_refused(typed):
    with pytest.raises(InputError, match="such as Asia/Shanghai"):
        time_zones.parse(typed)


@pytest.mark.parametrize("start", ["2027-03-12", "2027-04-02", "2027-11-05"])  # each before a change of clocks
def test_totals_fall_into_the_days_of_every_zone_that_is_chosen_before_or_after_them(cli, clock, start):
    account, dice, moments = Account(), random.Random(start), []
    for name in ZONES:
        _zone(cli, name)
        zone = ZoneInfo(name)
        for day in range(4):
            midnight = parsing.moment(start, zone) + day * parsing.DAY
            for moment in (midnight - 0.5, midnight, *(midnight + dice.uniform(-4000, 4000) for _ in range(2))):
                moments.append(moment)
                _call_at(account, clock, moment)
        wanted = Counter(datetime.fromtimestamp(moment, zone).date().isoformat() for moment in moments)
        for others in ((), ("user",), ("key", "model"), ("hour",), ("user", "hour"), ("provider", "upstream_key")):
            assert _by_day(*others) == wanted, (name, others)
        for day, count in wanted.items():
            since, until = parsing.period(day, day, zone)
            for filters in ({}, {"user_id": account.user.id}, {"provider": "acme", "upstream_key": 3}):
                assert _by_day(since=since, until=until, **filters) == {day: count}, (name, filters)
        hours = Counter(parsing.timestamp(moment // 3600 * 3600) for moment in moments)
        assert {row["hour"]: row["requests"] for row in rollups.totals(["hour"])} == hours
    assert money.parse(rollups.totals()[0]["cost"]) == len(moments) * 300_000


def test_without_the_log_only_the_rest_of_midnights_hour_stays_in_the_day_before(cli, clock):
    account = Account()
    for when in ("2027-02-01T18:10", "2027-02-01T18:40", "2027-02-01T19:00"):
        _call_at(account, clock, when)
    clock.now += 1
    request_log.prune(0)
    _zone(cli, "Asia/Kolkata")
    assert _by_day() == _by_day("user") == {"2027-02-01": 2, "2027-02-02": 1}


def test_filters_and_series_follow_a_day_of_25_hours(cli, clock):
    _zone(cli, "America/New_York")
    account = Account()
    for when in ("2027-11-07T03:59", "2027-11-07T04:00", "2027-11-08T04:59", "2027-11-08T05:00"):
        _call_at(account, clock, when)
    period = ("--since", "2027-11-07", "--until", "2027-11-07")
    logged = [row["created_at"] for row in cli.json("log", "list", *period)]
    assert logged == ["2027-11-08T04:59:00Z", "2027-11-07T04:00:00Z"]
    assert [(row["day"], row["requests"]) for row in cli.json("usage", "--by", "day", *period)] == [("2027-11-07", 2)]
    series = [(row["day"], row["requests"]) for row in rollups.series("day", 3)]
    assert series == [("2027-11-06", 1), ("2027-11-07", 2), ("2027-11-08", 1)]


@pytest.mark.parametrize("limit", ["daily_spend", "monthly_spend"])
def test_a_limit_resets_at_the_sites_midnight_and_says_so(cli, clock, limit):
    _zone(cli, "Asia/Kolkata")
    account = Account(key_limits={limit: "0.02"})
    clock.now = parsing.moment("2027-01-31T18:29")
    account.request(output=1300)
    with pytest.raises(GatewayError) as refused:
        account.request()
    assert "It resets at 2027-02-01T00:00:00+05:30." in refused.value.message and refused.value.retry_after == 60
    clock.now += 60
    account.request()


def test_a_new_zone_counts_what_was_spent_in_its_own_day_and_month(cli, clock):
    account = Account()
    for when in ("2027-01-31T15:00", "2027-01-31T17:00", "2027-02-01T01:00"):
        _call_at(account, clock, when)
    for name, spent in (("none", "0.0003"), ("Asia/Shanghai", "0.0006"), ("UTC-08:00", "0.0009"), ("", "0.0003")):
        _zone(cli, name)
        wanted = {"today": spent, "this_month": spent, "total": "0.0009"}
        assert cli.json("user", "show", "alice")["spent"] == cli.json("key", "list")[0]["spent"] == wanted, name


def test_an_expiry_date_ends_with_the_sites_day(cli, clock):
    _zone(cli, "Asia/Shanghai")
    cli.run("user", "add", "ada", "--expires", "2027-06-30")
    assert cli.json("user", "show", "ada")["limits"]["expires"] == "2027-06-30T16:00:00Z"


def test_a_keys_balance_counts_the_sites_day_week_and_month(cli, clock):
    _zone(cli, "Asia/Shanghai")
    account = Account()
    for when in ("2027-01-31T23:59", "2027-02-07T23:59", "2027-02-08T00:01"):  # two Sundays and a Monday
        _call_at(account, clock, f"{when}+08:00")
    key = key_balance.read(keys.authenticate([account.key]))
    assert (key.spent_today, key.spent_this_week, key.spent_this_month) == (300_000, 300_000, 600_000)
