"""What is done to the gateway while traffic flows. Signals and limits go to its own processes only."""

import asyncio
import contextlib
import os
import random
import resource
import signal
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from benchmarks import load
from benchmarks.endurance.traffic import Receipt, Traffic
from benchmarks.load import Call
from benchmarks.script import CHAT, Script
from benchmarks.systems import Gateway, Upstream

HOLD_SECONDS, CLIENT_SECONDS = 6, 2
SHORT_SECONDS = 2
LONG_SECONDS = 12  # outlasts both a lease and the writer's wait for the lock
_WITNESSES, _WITNESS_GAP_MS, _WITNESS_SPARE_SECONDS = 8, 20, 2
_FLOOD = Script(deltas=100, padding=10_000)  # more than the sockets' buffers take


@dataclass(frozen=True)
class Event:
    name: str
    began: float
    ended: float
    breaks_requests: bool
    expires_leases: bool


@dataclass(frozen=True)
class Stall:
    """The longest delay of a delta while the write lock was held, in milliseconds."""

    through_gateway: float
    direct: float  # from the upstream at the same time, which is the machine's own noise


class Mishaps:
    def __init__(self, gateway: Gateway, upstream: Upstream, traffic: Traffic, seed: int) -> None:
        self.events: list[Event] = []
        self.stalls: list[Stall] = []
        self.kills = 0
        self._gateway, self._upstream, self._traffic = gateway, upstream, traffic
        self._random = random.Random(seed)
        self._sleepers: list[asyncio.Task[Receipt]] = []
        self._wake = asyncio.Event()

    async def kill_worker(self) -> None:
        async with self._event("worker killed", breaks_requests=True):
            while not (workers := self._gateway.workers()) and self._gateway.running:
                await asyncio.sleep(0.05)
            with contextlib.suppress(ProcessLookupError, IndexError):  # it may be leaving after a reload
                os.kill(self._random.choice(workers), signal.SIGKILL)
                self.kills += 1

    async def kill_master(self) -> None:
        """Its workers run on as orphans for a moment, until the service manager clears them away."""
        async with self._event("master killed", breaks_requests=True):
            os.kill(self._gateway.master, signal.SIGKILL)
            self.kills += 1
            await asyncio.sleep(self._random.uniform(0.2, 1.5))
            await self.restart()

    async def kill_all(self) -> None:
        async with self._event("all killed", breaks_requests=True):
            self.kills += 1
            await self.restart()

    async def restart(self) -> None:
        await asyncio.to_thread(self._gateway.kill)
        await asyncio.to_thread(self._gateway.start)

    async def reload(self) -> None:
        async with self._event("reload"):
            os.kill(self._gateway.master, signal.SIGHUP)
            await asyncio.sleep(1)

    async def refuse_writes(self, seconds: float, meanwhile: Callable[[], Awaitable[None]] | None = None) -> None:
        """With a file size limit of zero, every write to the database and the log fails."""

        def limit(size: int) -> None:
            for pid in self._gateway.pids():
                with contextlib.suppress(ProcessLookupError):
                    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, most))

        usual, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        async with self._event("disk refusing writes", breaks_requests=True, expires_leases=seconds > SHORT_SECONDS):
            limit(0)
            await asyncio.gather(asyncio.sleep(seconds), *([meanwhile()] if meanwhile else []))
            limit(usual)

    async def hold_lock(self, seconds: float, meanwhile: Callable[[], Awaitable[None]] | None = None) -> Event:
        long = seconds > SHORT_SECONDS
        with contextlib.closing(sqlite3.connect(self._gateway.database, 60, check_same_thread=False)) as database:
            await asyncio.to_thread(database.execute, "BEGIN IMMEDIATE")
            async with self._event("write lock held", breaks_requests=long, expires_leases=long):
                await asyncio.gather(asyncio.sleep(seconds), *([meanwhile()] if meanwhile else []))
        return self.events[-1]

    async def watch_lock(self, seconds: float, tries: int = 3) -> None:
        """Hold the lock under streams that began before it and end after it, and time their deltas."""
        script = Script(deltas=int((seconds + _WITNESS_SPARE_SECONDS) * 1000 / _WITNESS_GAP_MS), gap_ms=_WITNESS_GAP_MS)
        arrivals: list[list[float]] = [[] for _ in range(_WITNESSES)]

        async def witness(times: list[float]) -> None:
            async def note() -> None:
                times.append(time.monotonic())

            await self._traffic.send(replace(self._traffic.sound(script), stream=True), on_chunk=note)

        began = time.monotonic()
        direct = asyncio.create_task(load.once(self._upstream.port, Call(CHAT, "", "", script, True)))
        witnesses = asyncio.gather(*map(witness, arrivals))
        while not all(arrivals) and not witnesses.done():
            await asyncio.sleep(0.01)
        lock = await self.hold_lock(seconds)
        await asyncio.gather(witnesses, direct)
        if lock.began - began > _WITNESS_SPARE_SECONDS and tries > 1:
            # The lock came so late that the streams ended under it, and a last frame must wait for its settlement.
            await self.watch_lock(seconds, tries - 1)
            return

        def stall(times: list[float]) -> float:
            gaps = (end - start for start, end in pairwise(times) if end > lock.began and start < lock.ended)
            return max(max(gaps, default=0) * 1000 - _WITNESS_GAP_MS, 0)

        self.stalls.append(Stall(max(map(stall, arrivals)), stall(direct.result().arrivals)))

    async def stop_reading(self) -> None:
        """Two clients stop reading large replies. One goes on after the gateway's limit; one not until the end."""

        def sleeper(stream: bool, wake: asyncio.Event) -> asyncio.Task[Receipt]:
            async def wait() -> None:
                await wake.wait()

            plan = replace(self._traffic.sound(_FLOOD), stream=stream, patience=86_400, reads_slowly=True)
            return asyncio.create_task(self._traffic.send(plan, on_chunk=wait))

        async with self._event("clients not reading"):
            self._sleepers.append(sleeper(True, self._wake))
            pausing = sleeper(self._random.random() < 0.5, soon := asyncio.Event())
            await asyncio.sleep(CLIENT_SECONDS + 1)
            soon.set()
            await pausing

    async def wake_sleepers(self) -> None:
        self._wake.set()
        await asyncio.gather(*self._sleepers)

    @contextlib.asynccontextmanager
    async def _event(
        self, name: str, *, breaks_requests: bool = False, expires_leases: bool = False
    ) -> AsyncIterator[None]:
        began = time.monotonic()
        yield
        self.events.append(Event(name, began, time.monotonic(), breaks_requests, expires_leases))

    async def revive(self) -> None:
        """As a service manager would, if the master has given up."""
        if not self._gateway.running:
            async with self._event("master exited by itself", breaks_requests=True):
                await self.restart()
