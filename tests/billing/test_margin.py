"""The operator sees what each vendor cost and what customers paid, and is told of losses."""

import json
import runpy
import time

import pytest
import requests

from gateway import alerts
from gateway.store import connections, schema
from tests.support import CHAT, RESPONSES, Error, Turn, Usage, post
from tests.support.processors import Webhook

from .vendor_replies import reply

COST = ["--upstream-cost", "input=1 output=4 cache_read=0.1"]
MONEY = ("requests", "cost", "revenue", "upstream_cost", "own_upstream_cost", "margin")
TABLES = ("rollups", "upstream_totals")


def figures(row):
    return tuple(row[name] for name in MONEY)


def trade(gateway, vendor):
    """A customer's request that fails on a bad key and one that is served, then one by an unlimited account."""
    route = gateway.route(vendor, CHAT, keys=["bad-key-0123456789"], model=COST)
    vendor.always(
        lambda request: Error(401) if request.key.startswith("bad") else Turn("Hi", usage=Usage(10**6, 10**6))
    )
    assert not route.post(CHAT).ok
    gateway.run("provider", "key", "add", route.provider, "good-key-0123456789")
    assert route.post(CHAT).ok and post(CHAT, gateway.url, gateway.customer(None)[1], route.model).ok
    return route


def test_usage_is_totalled_by_upstream_key_and_own_use_is_not_revenue(gateway, vendor):
    route = trade(gateway, vendor)
    bad, good = (key["id"] for key in gateway.json("provider", "show", route.provider)["keys"])
    rows = gateway.json("usage", "--by", "provider,upstream-key", "--provider", route.provider.upper())
    assert [(row["provider"], row["upstream_key"], row["errors"], *figures(row)) for row in rows] == [
        (route.provider, bad, 1, 1, "0", "0", "0", "0", "0"),
        (route.provider, good, 0, 2, "36", "18", "10", "5", "13"),
    ]
    (daily,) = gateway.json("usage", "--by", "day,upstream_model", "--upstream-key", good, "--model", route.model)
    assert (daily["upstream_model"], figures(daily)) == ("deepseek-v4-pro", figures(rows[1]))
    (total,) = gateway.json("usage", "--by", "model", "--model", route.model)
    assert figures(total) == (3, "36", "18", "10", "5", "13")
    assert "cannot also be by user" in gateway.refusal("usage", "--by", "provider,user")


def test_a_customer_cannot_see_providers_or_margins(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    route.post(CHAT)

    def account(by):
        return requests.get(f"{gateway.url}/v1/account?by={by}", headers={"x-api-key": route.key}, timeout=60)

    assert account("model").json()["usage"][0].keys().isdisjoint(MONEY[2:])
    assert [account(by).status_code for by in ("provider", "upstream_key", "upstream_model")] == [400] * 3


def test_the_migration_rebuilds_the_totals_from_the_log(start_gateway, vendor):
    site = start_gateway(GATEWAY_WORKERS=1)
    trade(site, vendor)
    site.kill()
    site.sql("UPDATE upstream_totals SET known_margin = 0")  # the log does not say which costs were known
    for table in TABLES:  # as it was before the later migrations
        for column in ("plan_use", "plan_upstream_cost"):
            site.sql(f"ALTER TABLE {table} DROP COLUMN {column}")
    before = [sorted(site.sql(f"SELECT * FROM {table}")) for table in TABLES]
    site.sql("DROP TABLE upstream_totals")
    for column in ("own_cost", "own_upstream_cost"):
        site.sql(f"ALTER TABLE rollups DROP COLUMN {column}")
    site.open()
    runpy.run_path(str(schema.MIGRATIONS / "0004_upstream_totals.py"))["up"](None, connections.current())
    assert [sorted(site.sql(f"SELECT * FROM {table}")) for table in TABLES] == before


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        (COST, None),
        (["--upstream-cost", "input=4 output=16 cache_read=0 cache_write=0"], ": input $3 < $4, output $15 < $16."),
        (["--upstream-cost", "input=1 output=4 cache_read=0 reasoning=20"], ": reasoning $15 < $20."),
        (["--upstream-cost", "input=1 output=4 cache_read=0 request=0.01"], ": request $0 < $0.01."),
        (["--upstream-cost", "input=1 output=4 cache_read=0 tool.shell=1"], None),
        ([*COST, "--long-context", "200k input=3 output=2"], " for prompts above 200,000 tokens: output $2 < $4."),
        ([*COST, "--time-prices", "Sun 23:00-01:00=0.3"], " in some hours: input $0.9 < $1, cache_read $0.09 < $0.1."),
    ],
)
def test_saving_a_price_below_its_cost_warns(cli, vendor, options, warning):
    route = cli.route(vendor, CHAT)
    said = [
        cli.invoke("model", "set", route.model, *options),
        cli.invoke("provider", "set", route.provider, "--enable"),
    ]
    expected = [f"Warning: {route.model} sells below its cost at {route.provider}{warning}"] if warning else []
    assert [[line for line in one.stderr.splitlines() if "below" in line] for one in said] == [expected] * 2


def test_price_lists_and_route_show_every_price(cli, vendor):
    rules = ["--long-context=200k input=6 output=22.5", "--service-tiers=priority=2", "--time-prices=1:00-4:00=2"]
    route = cli.route(vendor, CHAT, model=[*rules, "--price", "minute=0.006"])
    for command in (["price", "list"], ["price", "show", route.model], ["route", route.model]):
        rows = [" ".join(line.split()) for line in cli.run(*command).splitlines() if "priority, above 200,000" in line]
        assert len(rows) == 1 and "12 1.2 15 15 45 minute=0.006 Mon-Sun 01:00-04:00 UTC x2" in rows[0], command


def test_losses_and_refusals_for_want_of_a_price_are_each_told_once(start_gateway, vendor):
    site = start_gateway(GATEWAY_WORKERS=1)
    underpriced = site.route(vendor, CHAT, model=["--upstream-cost", "input=4 output=4 cache_read=0 cache_write=0"])
    losing, discounted, strict = (site.route(vendor, format) for format in (CHAT, CHAT, RESPONSES))
    site.run("group", "add", "friends", "--multiplier", "0.5")
    site.run("user", "set", discounted.user, "--group", "friends")
    assert discounted.post(CHAT).ok  # its cost is not known, so no loss is either
    vendor.reply(reply(CHAT, usage={"cost": 2}), reply(CHAT, usage={"cost": 2}))
    assert losing.post(CHAT).ok and post(CHAT, site.url, site.customer(None)[1], discounted.model).ok
    for tier in ("priority", "scale"):
        assert strict.post(RESPONSES, {"service_tier": tier}).status_code == 400
    site.kill()
    with Webhook() as hook, pytest.MonkeyPatch.context() as patch:
        site.run("alert", "set", hook.url)
        for later in (time.time(), time.time() + 601):
            patch.setattr(time, "time", lambda later=later: later)
            alerts.check()
        sent = [alert for request in hook.requests for alert in request.json["alerts"]]
    assert [(alert["kind"], alert["subject"]) for alert in sent] == [
        ("below_cost", underpriced.model),
        ("below_cost", losing.model),
        ("unpriced", strict.model),
    ]
    assert all(part in json.dumps(sent) for part in ("input $3 < $4", "cost 1.99955 dollars more", "tier.scale"))
