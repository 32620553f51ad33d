"""This gateway against its peers, and each pair of formats against the two main ones."""

import statistics
from dataclasses import replace

from benchmarks import report, workloads
from benchmarks.processes import Server
from benchmarks.script import BEDROCK, MESSAGES, RESPONSES, Pair
from benchmarks.systems import LITELLM, OURS, ROSETTA
from benchmarks.workloads import MAIN_PAIRS, WORKLOADS

# The least that a peer's figure, divided by ours, may be.
TARGETS: dict[str, dict[str, float]] = {
    "small": {LITELLM: 8, ROSETTA: 1 / 1.25},
    "burst": {LITELLM: 50, ROSETTA: 5},
    "paced": {LITELLM: 6, ROSETTA: 1},
    "large": {LITELLM: 5, ROSETTA: 1.5},
    "memory": {LITELLM: 3},
    "start": {LITELLM: 5},
}
PAIR_LIMIT = 1.5
BASELINE_LIMIT = 1.05
_SHORT_STREAM = 150  # deltas; sixteen pairs of full paced streams would take three minutes


def with_peers(
    servers: dict[str, Server], upstream: Server, names: list[str], pairs: list[Pair], rounds: int, seconds: float
) -> tuple[str, report.Panels]:
    """Starts the servers, one after another."""
    starts = {system: workloads.start(server) for system, server in servers.items()}
    memory = {system: server.megabytes() for system, server in servers.items()}
    figures, latencies = [], []
    for name in names:
        work = WORKLOADS[name]
        able = {system: server for system, server in servers.items() if system != ROSETTA or not work.own_pairs}
        for pair in (work.own_pairs or pairs) if able else ():
            cases = [(server, pair) for server in able.values()] + [(upstream, _direct(pair))]
            *costs, direct = workloads.measure(work, cases, rounds, seconds)
            cpu = {system: cost.cpu for system, cost in zip(able, costs, strict=True)}
            figures.append((name, f"{work.title}, {pair}", f"CPU {work.unit}", cpu))
            added = [" / ".join(report.figure(c.latency(p) - direct.latency(50)) for p in (50, 99)) for c in costs]
            latencies.append([f"{work.title}, {pair}", *added, *[""] * (len(servers) - len(able))])
    figures += [("memory", "Idle memory", "MB", memory), ("start", "Time to the first answer", "s", starts)]
    peers = [system for system in servers if system != OURS and OURS in servers]
    rows = [
        [title, unit, *(values.get(system, "") for system in servers), *(_against(values, name, p) for p in peers)]
        for name, title, unit, values in figures
    ]
    tables = (
        report.table("Cost", ["Work, client:upstream", "Unit", *servers, *(f"{p} ÷ {OURS}" for p in peers)], rows),
        report.table("Added latency in ms, p50 / p99", ["Work, client:upstream", *servers], latencies),
    )
    return "\n".join(tables), {f"{title} ({unit})": values for _, title, unit, values in figures}


def _direct(pair: Pair) -> Pair:
    """The same work asked of the upstream itself. The load generator reads no binary frames."""
    spoken = MESSAGES if pair.upstream == BEDROCK else pair.upstream
    return Pair(spoken, spoken)


def _against(values: dict[str, float], name: str, peer: str) -> str:
    if peer not in values:
        return ""
    ratio = values[peer] / values[OURS]
    if (target := TARGETS.get(name, {}).get(peer)) is None:
        return report.figure(ratio)
    return f"{report.figure(ratio)} (target {target:.2g}: {report.verdict(ratio >= target)})"


def of_pairs(gateway: Server, names: list[str], pairs: list[Pair], rounds: int, seconds: float) -> str:
    pairs = list(dict.fromkeys([*MAIN_PAIRS, *pairs]))
    columns = []
    for name in names:
        work = WORKLOADS[name]
        if work.streams > 1:
            work = replace(work, script=replace(work.script, deltas=_SHORT_STREAM))
        cpu = [cost.cpu for cost in workloads.measure(work, [(gateway, pair) for pair in pairs], rounds, seconds)]
        main = max(cpu[: len(MAIN_PAIRS)])
        columns.append([f"{report.figure(c)} ({c / main:.2f}, {report.verdict(c <= PAIR_LIMIT * main)})" for c in cpu])
    headers = ["client:upstream", *(f"{name}, {WORKLOADS[name].unit}" for name in names)]
    title = f"Every pair: CPU, and its ratio to the costlier of the first two (target: at most {PAIR_LIMIT})"
    return report.table(title, headers, list(zip(pairs, *columns, strict=True)))


def of_storing(gateway: Server, rounds: int, seconds: float) -> str:
    """A small Responses request with `store: false` and with `store: true`, which take turns."""
    rows = []
    for pair in (Pair(RESPONSES, upstream) for upstream in (MAIN_PAIRS[0].upstream, RESPONSES)):
        works = [replace(WORKLOADS["small"], store=store) for store in (False, True)] * rounds
        cpu = [workloads.measure(work, [(gateway, pair)], 1, seconds)[0].cpu for work in works]
        plain, stored = statistics.median(cpu[::2]), statistics.median(cpu[1::2])
        rows.append([str(pair), plain, stored, stored / plain])
    headers = ["client:upstream", "store: false", "store: true", "Ratio"]
    return report.table("A small request that is stored: CPU ms/request", headers, rows)


def with_baseline(
    ours: Server, baseline: Server, names: list[str], pairs: list[Pair], rounds: int, seconds: float
) -> str:
    """This gateway beside another checkout of it, such as the last release. Starts both."""
    for server in (ours, baseline):
        workloads.start(server)
    rows = []
    for name in names:
        work = WORKLOADS[name]
        for pair in pairs:
            new, old = workloads.measure(work, [(ours, pair), (baseline, pair)], rounds, seconds)
            ratio = statistics.median(a / b for a, b in zip(new.rounds, old.rounds, strict=True))
            verdict = f"{ratio:.2f} ({report.verdict(ratio <= BASELINE_LIMIT)})"
            rows.append([f"{work.title}, {pair}", f"CPU {work.unit}", new.cpu, old.cpu, verdict])
    headers = ["Work, client:upstream", "Unit", OURS, "baseline", f"Median ratio (target: at most {BASELINE_LIMIT})"]
    return report.table("Against the baseline", headers, rows)
