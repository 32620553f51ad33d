"""Import made-up new-api sites of several sizes, and measure the time and memory of each.

    python -m benchmarks.imports [--users 100000] [--database-url URL]

Each user has three keys, and one in ten has no password. Exits 1 if a user costs half as much again at the full size as
at a quarter of it.
"""

import argparse
import json
import os
import random
import sqlite3
import string
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks import report
from benchmarks.processes import ROOT

KEYS_EACH, CHANNELS, MODELS_EACH, MODELS = 3, 200, 40, 400
MOST_GROWTH = 1.5
_SCHEMA = """
    CREATE TABLE users (id INTEGER PRIMARY KEY, username, password, email, role, status, quota, "group");
    CREATE TABLE tokens (id INTEGER PRIMARY KEY, user_id, key, name, status, expired_time, remain_quota,
        unlimited_quota);
    CREATE TABLE channels (id INTEGER PRIMARY KEY, type, name, key, base_url, status, models, "group");
    CREATE TABLE abilities (weight);
    CREATE TABLE options (key, value);"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def make_site(path: Path, users: int) -> None:
    chance, names = random.Random(1), [f"model-{number}" for number in range(MODELS)]

    def text(length: int) -> str:
        return "".join(chance.choices(string.ascii_letters + string.digits, k=length))

    with closing(sqlite3.connect(path)) as site, site:
        site.executescript(_SCHEMA)
        site.execute("INSERT INTO options VALUES ('ModelRatio', ?)", (json.dumps(dict.fromkeys(names, 1.5)),))
        site.executemany(
            "INSERT INTO channels VALUES (NULL, 1, ?, ?, 'http://127.0.0.1:9', 1, ?, 'default,vip')",
            ((f"channel {n}", text(40), ",".join(chance.sample(names, MODELS_EACH))) for n in range(CHANNELS)),
        )
        site.executemany(
            "INSERT INTO users VALUES (NULL, ?, ?, ?, 1, 1, ?, 'default')",
            (
                (f"user{n}", f"$2a$10${text(53)}" if n % 10 else "", f"user{n}@example.com", chance.randrange(10**8))
                for n in range(users)
            ),
        )
        site.executemany(
            "INSERT INTO tokens VALUES (NULL, ?, ?, 'default', 1, -1, 500000, ?)",
            ((n // KEYS_EACH + 1, text(48), n % 2) for n in range(users * KEYS_EACH)),
        )


def run_import(folder: Path, site: Path, database_url: str) -> tuple[Cost, dict[str, int]]:
    """The cost of one `gateway import`, and how much it carried."""
    settings = {
        "GATEWAY_DATA_DIR": str(folder / "data"),
        "GATEWAY_CATALOG_URL": "",
        "GATEWAY_DATABASE_URL": database_url,
    }
    command, began = [sys.executable, "-m", "gateway", "import", "new-api", str(site), "--json"], time.monotonic()
    with (folder / "report.json").open("w+") as output:
        process = subprocess.Popen(command, cwd=ROOT, env=settings, stdout=output, stderr=subprocess.DEVNULL)
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"The import failed. To see why, run it on a site of {site.stem} users.")
        cost = Cost(time.monotonic() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
        output.seek(0)
        return cost, json.load(output)["carried"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--database-url", default="", help="an empty PostgreSQL database; only the full size is run")
    given = parser.parse_args()
    rows, each = [], []
    for users in (given.users,) if given.database_url else (given.users // 4, given.users):
        with tempfile.TemporaryDirectory() as folder:
            make_site(site := Path(folder, f"{users}.db"), users)
            cost, carried = run_import(Path(folder), site, given.database_url)
            again, carried_again = run_import(Path(folder), site, given.database_url)
        if (carried["accounts"], carried["keys"], carried_again) != (users, users * KEYS_EACH, {}):
            sys.exit(f"A wrong answer: it carried {carried}, and then {carried_again}.")
        rows.append((f"{users:,}", f"{users * KEYS_EACH:,}", *cost, again.cpu_seconds, again.megabytes))
        each.append((cost.cpu_seconds / users, cost.megabytes / users))
    print(report.table("Import", ("Users", "Keys", "Seconds", "CPU s", "Peak MB", "Again: CPU s", "Peak MB"), rows))
    is_in_step = all(last <= first * MOST_GROWTH for first, last in zip(each[0], each[-1], strict=True))
    print(f"Time and memory grow in step with the site: {report.verdict(is_in_step)}")
    sys.exit(not is_in_step)


if __name__ == "__main__":
    main()
