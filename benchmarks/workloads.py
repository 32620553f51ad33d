"""The kinds of work, and what one costs on a server."""

import asyncio
import statistics
import time
from dataclasses import dataclass, field

from benchmarks import load
from benchmarks.load import Answer, Call
from benchmarks.processes import START_SECONDS, Server
from benchmarks.script import BEDROCK, CHAT, MESSAGES, UPLOAD, Pair, Script
from benchmarks.systems import model_on

MAIN_PAIRS = (Pair(MESSAGES, CHAT), Pair(CHAT, MESSAGES))


@dataclass(frozen=True)
class Workload:
    title: str
    script: Script
    stream: bool = True
    per_delta: bool = False  # else the unit is the request
    streams: int = 1  # with more than one, they run together, once
    store: bool = False  # for a Responses client
    own_pairs: tuple[Pair, ...] = ()  # if it runs on no others. Of the peers, only LiteLLM serves these

    @property
    def unit(self) -> str:
        return "µs/delta" if self.per_delta else "ms/request"

    def call(self, pair: Pair, key: str) -> Call:
        return Call(pair.client, model_on(pair.upstream), key, self.script, self.stream, int(self.store))


WORKLOADS = {
    "small": Workload("Small request", Script(), stream=False),
    "burst": Workload("500 deltas in a burst", Script(deltas=500), per_delta=True),
    "paced": Workload("50 streams at 50 deltas/s", Script(deltas=500, gap_ms=20), per_delta=True, streams=50),
    "large": Workload("400 KB agent request", Script(tool_results=100)),
    "bedrock": Workload(
        "Claude on Bedrock, 100 deltas", Script(deltas=100), own_pairs=(Pair(MESSAGES, BEDROCK), Pair(CHAT, BEDROCK))
    ),
    "upload": Workload("10 MB upload", Script(upload_bytes=10**7), stream=False, own_pairs=(UPLOAD,)),
}


@dataclass
class Cost:
    rounds: list[float] = field(default_factory=list)  # CPU, in the workload's unit
    latencies: list[float] = field(default_factory=list)  # milliseconds

    @property
    def cpu(self) -> float:
        return statistics.median(self.rounds)

    def latency(self, percentile: int) -> float:
        return sorted(self.latencies)[len(self.latencies) * percentile // 100]


def measure(work: Workload, cases: list[tuple[Server, Pair]], rounds: int, seconds: float) -> list[Cost]:
    """The cases take turns in each round, so that a slow spell of the machine falls on all of them."""
    costs = [Cost() for _ in cases]
    for server, pair in cases:
        warm_up = Workload("", Script()) if work.streams > 1 else work
        _checked(_drive(warm_up, server, pair, seconds / 5))
    for _ in range(1 if work.streams > 1 else rounds):
        for (server, pair), cost in zip(cases, costs, strict=True):
            before = server.cpu_seconds()
            answers = _drive(work, server, pair, seconds)
            time.sleep(0.05)  # work that a server puts off until after its answer counts too
            each = (server.cpu_seconds() - before) / len(answers)
            cost.rounds.append(each * 1e6 / work.script.deltas if work.per_delta else each * 1e3)
            cost.latencies += [(answer.ended - answer.began) * 1e3 for answer in _checked(answers)]
    return costs


def start(server: Server) -> float:
    """Starts it, and gives the seconds until its first right answer."""
    began = time.monotonic()
    server.start()
    call = WORKLOADS["small"].call(MAIN_PAIRS[0], server.key)
    while (answer := asyncio.run(load.once(server.port, call))).status is None and answer.ended < began + START_SECONDS:
        time.sleep(0.005)
    answer.check()
    return answer.ended - began


def _drive(work: Workload, server: Server, pair: Pair, seconds: float) -> list[Answer]:
    call = work.call(pair, server.key)
    if work.streams > 1:
        # Starts that fall between each other's deltas, as those of real streams do.
        return asyncio.run(load.together(server.port, call, work.streams, 0.22))
    return asyncio.run(load.in_turn(server.port, call, seconds))


def _checked(answers: list[Answer]) -> list[Answer]:
    for answer in answers:
        answer.check()
    return answers
