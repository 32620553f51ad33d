"""The gateway's state after a run: its ledger, read straight from the database, and the resources that it still has."""

import contextlib
import json
import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from benchmarks import replies
from benchmarks.endurance.traffic import Traffic
from benchmarks.script import RESPONSES
from benchmarks.systems import Gateway, Upstream

_LEDGER = """
    SELECT users.name, amount, allowance, kind, ledger.estimated, request_log.model
    FROM credit_transactions AS ledger JOIN users ON users.id = ledger.user_id
    LEFT JOIN request_log ON request_log.id = substr(reference, length('request:') + 1)
    ORDER BY ledger.id"""
_PLAN_USES = """
    SELECT name, SUM(amount) FROM plan_uses
    JOIN subscriptions ON subscriptions.id = subscription_id JOIN users ON users.id = user_id GROUP BY name"""
_STORED = """
    SELECT name, COUNT(*), (SELECT size FROM stored_totals WHERE user_id = users.id),
        SUM(size) + (SELECT COALESCE(SUM(size), 0) FROM stored_items WHERE user_id = users.id)
    FROM stored_records JOIN users ON users.id = user_id GROUP BY name"""


@dataclass(frozen=True)
class Charge:
    user: str
    amount: int  # nano-dollars, from the balance and from plans together
    estimated: bool


@dataclass(frozen=True)
class Ledger:
    charges: dict[int | None, list[Charge]]  # by the request's tag; under None, those that name no request
    balances: dict[str, int]
    sums: dict[str, int]  # of each account's entries
    allowances: dict[str, int]  # what each account's entries say that plans paid
    plan_uses: dict[str, int]  # the same, by the plans' own record
    holds: list[str]
    complaints: list[str]  # from `gateway ledger verify` and SQLite's integrity check


@dataclass(frozen=True)
class Stored:
    texts: dict[str, str]  # what the gateway now gives for the id of each stored response that a client received
    counts: dict[str, int]  # of each account's responses
    miscounted: list[str]  # the accounts whose use of the quota is not the size of their rows


@dataclass(frozen=True)
class Footprint:
    pids: list[int]
    megabytes: float
    descriptors: int  # without the idle upstream connections and SQLite's
    to_database: int  # the most in one worker. Each thread that has used the database keeps its own
    pooled: int  # idle upstream connections
    upstream_calls: int  # still open
    uploads: int  # whose files are still on the disk


def query(gateway: Gateway, sql: str) -> list[Any]:
    with contextlib.closing(sqlite3.connect(gateway.database, 60)) as database:
        return database.execute(sql).fetchall()


def holds(gateway: Gateway) -> list[str]:
    return [f"{name} for {model}" for name, model in query(gateway, "SELECT id, model FROM holds")]


def ledger(gateway: Gateway) -> Ledger:
    charges: dict[int | None, list[Charge]] = defaultdict(list)
    sums: dict[str, int] = defaultdict(int)
    allowances: dict[str, int] = defaultdict(int)
    for user, amount, allowance, kind, estimated, model in query(gateway, _LEDGER):
        sums[user] += amount
        allowances[user] += allowance
        if kind != "credit":
            tag = int(model.rpartition("-")[2]) if model else None
            charges[tag].append(Charge(user, allowance - amount, bool(estimated)))
    complaints = [line for (line,) in query(gateway, "PRAGMA integrity_check") if line != "ok"]
    try:
        gateway.run("ledger", "verify")
    except RuntimeError as error:
        complaints.append(str(error))
    balances = dict(query(gateway, "SELECT name, balance FROM users"))
    uses = dict(query(gateway, _PLAN_USES))
    return Ledger(dict(charges), balances, dict(sums), dict(allowances), uses, holds(gateway), complaints)


def stored(gateway: Gateway, traffic: Traffic) -> Stored:
    texts = {}
    with contextlib.closing(HTTPConnection("127.0.0.1", gateway.port, timeout=60)) as connection:
        for receipt in traffic.receipts:
            if receipt.plan.stored and receipt.is_right:
                key = {"Authorization": f"Bearer {traffic.keys[receipt.plan.user]}"}
                connection.request("GET", f"/v1/responses/{receipt.response_id}", headers=key)
                texts[receipt.response_id] = replies.read(RESPONSES, connection.getresponse().read(), False).text
    rows = query(gateway, _STORED)
    miscounted = [f"{name} is counted as {total} and has {size}" for name, _, total, size in rows if total != size]
    return Stored(texts, {name: count for name, count, *_ in rows}, miscounted)


def footprint(gateway: Gateway, upstream: Upstream) -> Footprint:
    with contextlib.closing(HTTPConnection("127.0.0.1", upstream.port)) as connection:
        connection.request("GET", "/")
        counts = json.load(connection.getresponse())
    pooled = counts["open"] - counts["busy"]
    database = gateway.database.resolve()
    descriptors = gateway.descriptors()
    sqlite = [files[str(database)] + files[f"{database}-wal"] for files in descriptors]
    kept = sum(files.total() for files in descriptors) - sum(sqlite) - pooled
    spooled = [name for files in descriptors for name in files if name.startswith(f"{database.parent}/#")]
    return Footprint(gateway.pids(), gateway.megabytes(), kept, max(sqlite), pooled, counts["busy"], len(spooled))
