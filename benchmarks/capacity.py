"""How many open streams one worker holds."""

import asyncio
from itertools import accumulate
from pathlib import Path

from requests.utils import DEFAULT_CA_BUNDLE_PATH

from benchmarks import load, report, workloads
from benchmarks.load import Answer
from benchmarks.script import Script
from benchmarks.systems import Gateway, Upstream
from benchmarks.workloads import MAIN_PAIRS, Workload

TLS_STREAMS, TLS_MEGABYTES, PLAIN_STREAMS = 1000, 200, 5000
_STARTS_A_SECOND = 250
_PATIENCE_SECONDS = 300


def of_one_worker(folder: Path, upstream: Upstream) -> str:
    # The usual authorities are trusted too, since loading them is part of what TLS costs.
    trusted = folder / "trusted.pem"
    trusted.write_bytes(Path(DEFAULT_CA_BUNDLE_PATH).read_bytes() + upstream.certificate.read_bytes())
    rows = [
        _hold("TLS", Gateway(folder / "tls", upstream.tls_url, SSL_CERT_FILE=trusted), TLS_STREAMS, TLS_MEGABYTES),
        _hold("Plain", Gateway(folder / "plain", upstream.url), PLAIN_STREAMS, None),
    ]
    headers = ["Upstream", "Streams", "Open at once", "Lost", "Peak MB", "CPU s", "Target"]
    return report.table("Open streams on one worker", headers, rows)


def _hold(title: str, gateway: Gateway, count: int, megabytes: int | None) -> list[object]:
    ramp = count / _STARTS_A_SECOND
    # Each stream outlasts the ramp. If the worker falls behind it, the upstream keeps the first ones open for longer.
    script = Script(deltas=10, gap_ms=int((ramp + 14) / 9 * 1000), together=count)
    with gateway:
        workloads.start(gateway)
        call, before = Workload("", script).call(MAIN_PAIRS[0], gateway.key), gateway.cpu_seconds()
        answers = asyncio.run(load.together(gateway.port, call, count, ramp, _PATIENCE_SECONDS))
        peak, cpu = gateway.megabytes("VmHWM"), gateway.cpu_seconds() - before
    right = [answer for answer in answers if answer.intact and answer.is_right]
    at_once = _most_at_once(right)
    met = at_once == count and (megabytes is None or peak <= megabytes)
    target = f"none lost{f', within {megabytes} MB' if megabytes else ''}: {report.verdict(met)}"
    return [title, f"{count:,}", f"{at_once:,}", count - len(right), peak, cpu, target]


def _most_at_once(answers: list[Answer]) -> int:
    changes = sorted(change for answer in answers for change in ((answer.arrivals[0], 1), (answer.ended, -1)))
    return max(accumulate(step for _, step in changes), default=0)
