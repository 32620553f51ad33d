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


def of_worker(gateway: Server, py_spy: Path, name: str, pair: Pair, seconds: float, out: Path) -> str:
    """Also leaves the stacks in `out`, in the folded form that flame graph viewers read."""
    stacks = out / f"profile-{name}-{pair.client}-{pair.upstream}.txt"
    options = ["--pid", str(gateway.workers()[0]), "--rate=400", "--nonblocking", "--nolineno", "--format=raw"]
    with subprocess.Popen([py_spy, "record", *options, "--output", stacks], stdout=subprocess.DEVNULL) as spy:
        try:
            workloads.measure(WORKLOADS[name], [(gateway, pair)], 1, seconds)
        finally:
            spy.send_signal(signal.SIGINT)
    own, total = Counter[str](), Counter[str]()
    for line in stacks.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(count)
        total.update(dict.fromkeys(frames, int(count)))
    samples = own.total()
    return "\n".join(
        report.table(
            f"{WORKLOADS[name].title}, {pair}: {samples:,} samples, by {order}",
            ["Own %", "With callees %", "Function"],
            [[100 * own[f] / samples, 100 * total[f] / samples, f"`{f}`"] for f, _ in counts.most_common(_SHOWN)],
        )
        for order, counts in (("own time", own), ("time with callees", total))
    )
