"""Totals by provider and upstream key, filled from the request log, and unlimited accounts' share of every total.

No record says whether an account was unlimited when it made a request, so the past takes each account as it is now.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from operator import add
from typing import Any

from peewee import Database, SqliteDatabase

HOUR, BATCH = 3600, 5000
KEY = "start, provider, upstream_key, model, upstream_model"
BILLED = ("cost", "upstream_cost", "input", "cache_read", "cache_write", "cache_write_long", "output", "searches")
OWN = ("own_cost", "own_upstream_cost")
SUMS = ("requests", "errors", "refused", "timed", "first_token_ms", *BILLED, *OWN, "known_margin")


def up(migrator: Any, db: Database) -> None:
    for name in OWN:
        db.execute_sql(f"ALTER TABLE rollups ADD COLUMN {name} BIGINT NOT NULL DEFAULT 0")
    db.execute_sql(
        """UPDATE rollups SET own_cost = cost, own_upstream_cost = upstream_cost
           WHERE level > 1 AND user_id IN (SELECT id FROM users WHERE unlimited)"""
    )
    # Levels 0 and 1 have no user. Levels 4 and 5 have the same days and hours by user.
    db.execute_sql(
        """UPDATE rollups SET own_cost = own.cost, own_upstream_cost = own.upstream_cost
           FROM (SELECT level, start, model, SUM(own_cost) AS cost, SUM(own_upstream_cost) AS upstream_cost
                 FROM rollups WHERE level IN (4, 5) AND own_cost + own_upstream_cost > 0
                 GROUP BY level, start, model) AS own
           WHERE rollups.level = own.level - 4 AND rollups.user_id = 0 AND rollups.start = own.start
           AND rollups.key_id = 0 AND rollups.model = own.model"""
    )
    db.execute_sql(
        f"""CREATE TABLE upstream_totals (
            start BIGINT NOT NULL, provider TEXT NOT NULL, upstream_key INTEGER NOT NULL, model TEXT NOT NULL,
            upstream_model TEXT NOT NULL, {", ".join(f"{name} BIGINT NOT NULL" for name in SUMS)},
            PRIMARY KEY ({KEY})) {"WITHOUT ROWID" if isinstance(db, SqliteDatabase) else ""}"""
    )
    totals: dict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0] * len(SUMS))
    for _, moment, provider, attempts, model, served, outcome, first_token, unlimited, *billed in _logged(db):
        key = (json.loads(attempts) or [{}])[-1].get("key") or 0
        group = (int(moment) // HOUR * HOUR, provider, key, model, served or "")
        counts = (1, outcome == "failed", outcome == "refused", first_token is not None, first_token or 0)
        totals[group] = list(map(add, totals[group], (*counts, *billed, *(billed[:2] if unlimited else (0, 0)), 0)))
    places = ", ".join([db.param] * (5 + len(SUMS)))
    insert = f"INSERT INTO upstream_totals ({KEY}, {', '.join(SUMS)}) VALUES ({places})"
    for group, sums in totals.items():
        db.execute_sql(insert, (*group, *sums))


def _logged(db: Database) -> Iterator[Any]:
    """The requests that reached a provider, read in batches so that a log of any size fits in memory."""
    query = f"""
        SELECT log.id, log.created_at, provider, attempts, billed_model, served_model, outcome, first_token_ms,
            unlimited, {", ".join(BILLED)}
        FROM request_log AS log JOIN users ON users.id = user_id
        WHERE log.id > {db.param} AND provider IS NOT NULL ORDER BY log.id LIMIT {BATCH}"""
    last = ""
    while rows := db.execute_sql(query, (last,)).fetchall():
        yield from rows
        last = rows[-1][0]
