"""Where the gateway's worker spends its time. py-spy samples from outside, so greenlets do not confuse it."""

import signal
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks import report, workloads
from benchmarks.processes import Server
from benchmarks.script import Pair
from benchmarks.workloads import WORKLOADS

_SHOWN = 45
# A sample belongs to the first of these that its stack holds.
_STAGES = {
    "The two commits, with the wait for the disk": "Database.commit (",
    "SQL statements": "(gateway/store/connections.py)",
    "requests and urllib3": "(gateway/upstreams/transport.py)",
    "Metrics and the log line": "(gateway/usage/monitoring.py)",
    "Translation": "(gateway/protocol/",
    "Key, routing, prices and attempts": "(gateway/api/",
    "Flask and Werkzeug": "(flask/",
    "gunicorn": "GeventWorker.handle (",
    "gevent's loop, with the wait for the client and the upstream": "Hub.run (",
}


def of_worker(gateway: Server, py_spy: Path, name: str, pair: Pair, seconds: float, out: Path) -> str:
    """Also leaves the stacks in `out`, in the folded form that flame graph viewers read."""
    stacks = out / f"profile-{name}-{pair.client}-{pair.upstream}.txt"
    options = ["--pid", str(gateway.workers()[0]), "--rate=400", "--nonblocking", "--nolineno", "--format=raw"]
    with subprocess.Popen([py_spy, "record", *options, "--output", stacks], stdout=subprocess.DEVNULL) as spy:
        try:
            workloads.measure(WORKLOADS[name], [(gateway, pair)], 1, seconds)
        finally:
            spy.send_signal(signal.SIGINT)
    own, total, stages = Counter[str](), Counter[str](), Counter[str]()
    for line in stacks.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(count)
        total.update(dict.fromkeys(frames, int(count)))
        stages[next((stage for stage, mark in _STAGES.items() if mark in stack), "Other")] += int(count)
    samples = own.total()
    title = f"{WORKLOADS[name].title}, {pair}: {samples:,} samples"
    shares = [[100 * count / samples, stage] for stage, count in stages.most_common()]
    return report.table(f"{title}, by stage", ["%", "Stage"], shares) + "".join(
        "\n"
        + report.table(
            f"{title}, by {order}",
            ["Own %", "With callees %", "Function"],
            [[100 * own[f] / samples, 100 * total[f] / samples, f"`{f}`"] for f, _ in counts.most_common(_SHOWN)],
        )
        for order, counts in (("own time", own), ("time with callees", total))
    )
