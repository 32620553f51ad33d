"""Old sites for the tests: small made-up ones, and what a gateway makes of one."""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal

import bcrypt

from gateway import web
from tests.console.visitor import Visitor

NOWHERE = "http://127.0.0.1:9"
FAR, PAST = 4_000_000_000, 1_000_000_000
# Each table's columns, with the value of a row that gives none.
_TABLES = {
    "users": {"username": "ann", "password": "", "role": 1, "status": 1, "quota": 500_000, "group": "default"},
    "tokens": {"user_id": 1, "key": None, "status": 1, "expired_time": -1, "remain_quota": 0, "unlimited_quota": 1},
    "channels": {
        "type": 1,
        "name": "c",
        "key": "k",
        "base_url": NOWHERE,
        "status": 1,
        "models": "m",
        "group": "default",
    },
    "redemptions": {"key": None, "status": 1, "quota": 500_000},
    "two_fas": {"user_id": 1, "is_enabled": 1},
    "subscription_plans": {"title": "Pro", "price_amount": 20, "total_amount": 5_000_000, "enabled": 1},
    "user_subscriptions": {
        "user_id": 1,
        "plan_id": 1,
        "amount_total": 5_000_000,
        "amount_used": 0,
        "start_time": PAST,
        "end_time": 2_500_000_000,
        "status": "active",
    },
}


def key(number):
    return f"sk-{number:048}"


def hashed(password):
    return bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(4, b"2a")).decode()


def write(path, program="new-api", options=None, **tables):
    """A site's SQLite file, replacing any other. Rows are numbered from 1, and token N has `key(N)`."""
    path.unlink(missing_ok=True)
    options = {"ModelRatio": {"m": 1}} if options is None else options
    with closing(sqlite3.connect(path)) as site, site:
        site.execute(f"CREATE TABLE abilities (model{', weight' * (program == 'new-api')})")
        site.execute("CREATE TABLE options (key, value)")
        site.executemany("INSERT INTO options VALUES (?, ?)", [(name, _text(one)) for name, one in options.items()])
        for table, defaults in _TABLES.items():
            rows = [{"id": number, **defaults, **row} for number, row in enumerate(tables.get(table, ()), 1)]
            columns = list(dict.fromkeys(["id", *defaults, *(name for row in rows for name in row)]))
            site.execute(f"CREATE TABLE {table} ({', '.join(f'`{name}`' for name in columns)})")
            for row in rows:
                row |= {"key": key(row["id"])[3:]} if row.get("key", "") is None else {}
                values = [_text(row.get(name)) for name in columns]
                site.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)
    return path


def _text(value):
    return json.dumps(value) if isinstance(value, dict | list) else value


def from_dump(path, dump, origin=NOWHERE):
    with closing(sqlite3.connect(path)) as site:
        site.executescript(dump.read_text().replace(NOWHERE, origin))
    return path


def notes(report, topic):
    """One topic of a report, by subject."""
    found = {}
    for item in next((section["items"] for section in report["report"] if section["topic"] == topic), ()):
        found[item["subject"]] = f"{found.get(item['subject'], '')}{item['detail']}"
    return found


def balance(gateway, name):
    return Decimal(gateway.json("user", "show", name)["balance"])


def targets(gateway, model):
    return gateway.json("model", "show", model)["targets"]


def visitor(gateway):
    return Visitor(web.create_app(gateway.open(), timed_jobs=False))


def everything(gateway):
    """Every row of the gateway's."""
    import models

    tables = [one for one in vars(models).values() if isinstance(one, type) and issubclass(one, models.Table)]
    names = {table._meta.table_name for table in tables if not table.__subclasses__()}
    return {name: sorted(gateway.sql(f"SELECT * FROM {name}"), key=repr) for name in names}
