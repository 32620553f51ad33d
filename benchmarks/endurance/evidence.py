"""The gateway's state after a run: its ledger, read straight from the database, and the resources that it still has."""

import contextlib
import json
import sqlite3
from collections import defaultdict
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from benchmarks.systems import Gateway, Upstream

_LEDGER = """
    SELECT users.name, amount, kind, ledger.estimated, request_log.model
    FROM credit_transactions AS ledger JOIN users ON users.id = ledger.user_id
    LEFT JOIN request_log ON request_log.id = substr(reference, length('request:') + 1)
    ORDER BY ledger.id"""


@dataclass(frozen=True)
class Charge:
    user: str
    amount: int  # nano-dollars
    estimated: bool


@dataclass(frozen=True)
class Ledger:
    charges: dict[int | None, list[Charge]]  # by the request's tag; under None, those that name no request
    balances: dict[str, int]
    sums: dict[str, int]  # of each account's entries
    holds: list[str]
    complaints: list[str]  # from `gateway ledger verify` and SQLite's integrity check


@dataclass(frozen=True)
class Footprint:
    pids: list[int]
    megabytes: float
    descriptors: int  # without the idle upstream connections and SQLite's spares
    pooled: int  # idle upstream connections
    upstream_calls: int  # still open


def query(gateway: Gateway, sql: str) -> list[Any]:
    with contextlib.closing(sqlite3.connect(gateway.database, 60)) as database:
        return database.execute(sql).fetchall()


def holds(gateway: Gateway) -> list[str]:
    return [f"{name} for {model}" for name, model in query(gateway, "SELECT id, model FROM holds")]


def ledger(gateway: Gateway) -> Ledger:
    charges: dict[int | None, list[Charge]] = defaultdict(list)
    sums: dict[str, int] = defaultdict(int)
    for user, amount, kind, estimated, model in query(gateway, _LEDGER):
        sums[user] += amount
        if kind != "credit":
            charges[int(model.rpartition("-")[2]) if model else None].append(Charge(user, -amount, bool(estimated)))
    complaints = [line for (line,) in query(gateway, "PRAGMA integrity_check") if line != "ok"]
    try:
        gateway.run("ledger", "verify")
    except RuntimeError as error:
        complaints.append(str(error))
    balances = dict(query(gateway, "SELECT name, balance FROM users"))
    return Ledger(dict(charges), balances, dict(sums), holds(gateway), complaints)


def footprint(gateway: Gateway, upstream: Upstream) -> Footprint:
    with contextlib.closing(HTTPConnection("127.0.0.1", upstream.port)) as connection:
        connection.request("GET", "/")
        counts = json.load(connection.getresponse())
    pooled = counts["open"] - counts["busy"]
    database = gateway.database.resolve()
    # After a trim of the log, SQLite keeps a descriptor for reuse: closing it would drop the process's locks.
    kept = sum(files.total() - (files[str(database)] > files[f"{database}-wal"]) for files in gateway.descriptors())
    return Footprint(gateway.pids(), gateway.megabytes(), kept - pooled, pooled, counts["busy"])
