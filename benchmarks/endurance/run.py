"""Runs the endurance test: first a period with crashes, then one without, in which a leak would show."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.endurance import evidence
from benchmarks.endurance.checks import EXTRA_PRICES, WORKERS, Outcome
from benchmarks.endurance.evidence import Footprint
from benchmarks.endurance.mishaps import CLIENT_SECONDS, HOLD_SECONDS, LONG_SECONDS, SHORT_SECONDS, Mishaps
from benchmarks.endurance.traffic import Traffic
from benchmarks.processes import allow_many_sockets
from benchmarks.systems import Gateway, Upstream
from benchmarks.upstream import KEYS
from gateway.store import connections

Step = Callable[[], Awaitable[object]]
_IDLE_TIMEOUT = ("--idle-timeout", "1.5")
_QUIET_SECONDS = 3 * HOLD_SECONDS


@dataclass(frozen=True)
class Size:
    requests: int
    kills: int
    repeats: int  # of each mishap that is not a kill
    long_outages: bool


SHORT = Size(requests=1500, kills=5, repeats=1, long_outages=False)
LONG = Size(requests=20_000, kills=50, repeats=4, long_outages=True)


def endure(folder: Path, size: Size, seed: int) -> Outcome:
    allow_many_sockets()
    with Upstream(folder / "upstream") as upstream:
        upstream.start()
        gateway = Gateway(
            folder / "gateway",
            upstream.url,
            suffix="-*",
            provider=[
                "--key",
                KEYS[1],
                *_IDLE_TIMEOUT,
                *(f"--price={unit}={price}" for unit, price in EXTRA_PRICES.items()),
            ],
            GATEWAY_WORKERS=WORKERS,
            GATEWAY_HOLD_SECONDS=HOLD_SECONDS,
            GATEWAY_CLIENT_SECONDS=CLIENT_SECONDS,
            GATEWAY_CREDIT_WAIT_SECONDS=1,
            GATEWAY_PING_SECONDS=0.4,
        )
        gateway.add_bedrock_and_sound(KEYS, _IDLE_TIMEOUT)
        traffic = Traffic(gateway, seed, size.requests)
        connections.current().close()  # an open connection here would spare SQLite its recovery after a crash
        with gateway:
            gateway.start()
            return asyncio.run(_course(gateway, upstream, traffic, size, seed))


async def _course(gateway: Gateway, upstream: Upstream, traffic: Traffic, size: Size, seed: int) -> Outcome:
    mishaps, draw = Mishaps(gateway, upstream, traffic, seed), random.Random(seed)

    async def spread(steps: list[Step], share: float) -> None:
        """The steps, evenly over this share of the run's requests."""
        between = int(size.requests * share / (len(steps) + 1)) + 1
        for step in steps:
            await traffic.wait_for_more(between)
            await mishaps.revive()
            await step()
        await traffic.wait_for_more(between)

    crashes, outages = _crashes(mishaps, size), _outages(mishaps, size)
    draw.shuffle(crashes)
    draw.shuffle(outages)
    # Fresh workers follow the last crash, since those of a reload may still be leaving.
    await traffic.flow_during(spread([*crashes, mishaps.kill_all], 0.6))
    await traffic.flow_during(spread([], 0.1))
    before = await _at_rest(gateway, upstream)
    await traffic.flow_during(spread(outages, 0.3))
    after = await _at_rest(gateway, upstream, before)
    ledger, stored = evidence.ledger(gateway), evidence.stored(gateway, traffic)
    await mishaps.wake_sleepers()
    return Outcome(traffic.receipts, mishaps.events, mishaps.kills, mishaps.stalls, ledger, stored, before, after)


def _crashes(mishaps: Mishaps, size: Size) -> list[Step]:
    kills: list[Step] = [mishaps.kill_worker, mishaps.kill_master, mishaps.kill_worker, mishaps.kill_all]
    others: list[Step] = [
        mishaps.reload,
        partial(mishaps.hold_lock, SHORT_SECONDS, mishaps.kill_worker),
        partial(mishaps.refuse_writes, SHORT_SECONDS, mishaps.kill_worker),
    ]
    plain_kills = size.kills - 2 * size.repeats - 1
    return [kills[n % len(kills)] for n in range(plain_kills)] + others * size.repeats


def _outages(mishaps: Mishaps, size: Size) -> list[Step]:
    lengths = [SHORT_SECONDS] * size.repeats + [LONG_SECONDS] * size.long_outages
    outages = [partial(outage, length) for outage in (mishaps.watch_lock, mishaps.refuse_writes) for length in lengths]
    return [*outages, *[mishaps.stop_reading] * size.repeats]


async def _at_rest(gateway: Gateway, upstream: Upstream, before: Footprint | None = None) -> Footprint:
    """Gives leases and connections time to end. What is left when that time is up, the checks will find."""
    deadline, last = time.monotonic() + _QUIET_SECONDS, None
    while True:
        await asyncio.sleep(0.5)
        now = evidence.footprint(gateway, upstream)
        steady = before or last
        quiet = steady and now.descriptors <= steady.descriptors and not now.upstream_calls
        if (quiet and not evidence.holds(gateway)) or time.monotonic() > deadline:
            return now
        last = now
