"""Whether ten times as much of something costs at most ten times the CPU."""

import statistics
import timeit
from collections.abc import Callable

from benchmarks import report, workloads
from benchmarks.script import Script
from benchmarks.systems import Gateway
from benchmarks.workloads import MAIN_PAIRS, WORKLOADS, Workload
from gateway import store
from gateway.accounts import keys, users
from gateway.services import models
from gateway.services.actors import SCRIPT
from gateway.services.models import ModelChange, TargetChange
from models import Mapping, User

LEDGER_ROWS, LOOKUP_MS = 1_000_000, 1
_FILL_LEDGER = """
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
    INSERT INTO credit_transactions ({columns}, reference)
    SELECT {columns}, 'copy:' || n FROM numbers, (SELECT * FROM credit_transactions ORDER BY id DESC LIMIT 1)"""


def of(gateway: Gateway, rounds: int, seconds: float) -> str:
    """Fills the gateway's database as it goes, so this gateway is good for nothing else afterwards."""

    def cpu(work: Workload = WORKLOADS["small"]) -> float:
        return workloads.measure(work, [(gateway, MAIN_PAIRS[0])], rounds, seconds)[0].cpu

    def with_more(grow: Callable[[int], None]) -> Callable[[int], float]:
        def cost(count: int) -> float:
            grow(count)
            return cpu()

        return cost

    gateway.run("user", "list")  # opens its store in this process
    steps: list[tuple[str, int, Callable[[int], float]]] = [
        ("Tool results in a request (100 make 400 KB)", 100, lambda n: cpu(Workload("", Script(tool_results=n)))),
        ("Deltas in a stream", 500, lambda n: cpu(Workload("", Script(deltas=n)))),
        ("Models", 100, with_more(_grow_models)),
        ("Users", 1000, with_more(_grow_users)),
    ]
    rows = []
    for title, count, cost in steps:
        few, many = cost(count), cost(10 * count)
        rows.append([title, f"{count:,} and {10 * count:,}", few, many, many / few, report.verdict(many <= 10 * few)])
    headers = ["Ten times the", "Counts", "CPU ms/request, fewer", "More", "Ratio", "Target: at most 10"]

    _fill_ledger()
    lookup = 1e3 * statistics.median(timeit.repeat(lambda: keys.authenticate([gateway.key]), number=1, repeat=1000))
    ledger = [[f"{lookup:.3f}", f"under {LOOKUP_MS} ms: {report.verdict(lookup < LOOKUP_MS)}", cpu()]]
    ledger_headers = ["Key lookup, median ms", "Target", "Small request, CPU ms"]
    title = f"With {LEDGER_ROWS:,} ledger rows in the caller's account"
    return report.table("Scaling", headers, rows) + "\n" + report.table(title, ledger_headers, ledger)


def _grow_models(count: int) -> None:
    target = TargetChange(provider="scripted-chat")
    models.add_many(SCRIPT, [(f"model-{n}", target, ModelChange()) for n in range(Mapping.select().count(), count)])


def _grow_users(count: int) -> None:
    store.write(lambda: [keys.add(users.add(f"user-{n}")) for n in range(User.select().count(), count)])


def _fill_ledger() -> None:
    """With copies of its last charge."""
    names = [row[1] for row in store.rows("PRAGMA table_info(credit_transactions)")]
    columns = ", ".join(name for name in names if name not in ("id", "reference"))
    store.write(lambda: store.execute(_FILL_LEDGER.format(columns=columns), (LEDGER_ROWS,)))
