"""The clients, and their record of what each request received."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from benchmarks.load import PATIENCE_SECONDS, Call, Connection
from benchmarks.script import CHAT, MESSAGES, PAIRS, Pair, Script
from benchmarks.systems import Gateway, model_on
from benchmarks.upstream import FAULTS

CLIENTS = 32
_RICH_ACCOUNTS = 4
# A poor account gets more requests than its credit pays for, several at a time. Then the next one takes over.
_POOR_DOLLARS, _POOR_SHARE, _REQUESTS_PER_POOR = "0.003", 0.12, 200
_BACK_OFF_SECONDS = 0.25


@dataclass(frozen=True)
class Plan:
    pair: Pair
    script: Script
    stream: bool
    user: str
    patience: float = PATIENCE_SECONDS
    reads_slowly: bool = False

    @property
    def client_stays(self) -> bool:
        return self.patience == PATIENCE_SECONDS and not self.reads_slowly

    @property
    def fails_before_content(self) -> bool:
        """On every vendor key."""
        script = self.script
        early = not self.stream or script.fault_at == 0 or script.fault == "refuse"
        return script.fault != "none" and not script.one_key and early


@dataclass(frozen=True)
class Receipt:
    plan: Plan
    began: float
    ended: float
    status: int | None
    characters: int  # of the answer that arrived
    own_text: bool  # all that arrived is the beginning of this request's answer
    told_of_failure: bool
    looks_whole: bool  # an SDK would return it without raising
    is_right: bool
    hung: bool

    @property
    def has_content(self) -> bool:
        return self.characters > 0


class Traffic:
    def __init__(self, gateway: Gateway, seed: int, requests: int) -> None:
        self.receipts: list[Receipt] = []
        self._port, self._seed, self._tags = gateway.port, seed, itertools.count()
        self._rich = [f"rich-{n}" for n in range(_RICH_ACCOUNTS)]
        self._poor = [f"poor-{n}" for n in range(2 * requests // _REQUESTS_PER_POOR + 1)]
        self._keys = {name: gateway.customer(name, "100000") for name in self._rich}
        self._keys |= {name: gateway.customer(name, _POOR_DOLLARS) for name in self._poor}

    async def flow_during(self, work: Awaitable[None]) -> None:
        done = asyncio.Event()

        async def client() -> None:
            connection = Connection(self._port)
            while not done.is_set():
                receipt = await self.send(self._mixed(), connection)
                if receipt.status != 200 and receipt.plan.script.fault == "none":
                    await asyncio.sleep(_BACK_OFF_SECONDS)  # or an outage would use up the run's requests
            connection.close()

        async with asyncio.TaskGroup() as clients:
            for _ in range(CLIENTS):
                clients.create_task(client())
            await work
            done.set()

    async def wait_for_more(self, requests: int) -> None:
        wanted = len(self.receipts) + requests
        while len(self.receipts) < wanted:
            await asyncio.sleep(0.01)

    def sound(self, script: Script) -> Plan:
        """The next request, on a rich account. The seed and its number decide everything about it."""
        tag = next(self._tags)
        draw = random.Random(f"{self._seed} pair {tag}")
        return Plan(draw.choice(PAIRS), replace(script, tag=tag), draw.random() < 0.6, draw.choice(self._rich))

    async def send(
        self, plan: Plan, connection: Connection | None = None, on_chunk: Callable[[], Awaitable[None]] | None = None
    ) -> Receipt:
        # The tag in the model's name finds the request in the ledger, even if no byte of its reply arrived.
        model = f"{model_on(plan.pair.upstream)}-{plan.script.tag}"
        call = Call(plan.pair.client, model, self._keys[plan.user], plan.script, plan.stream)
        used = connection or Connection(self._port, narrow=plan.reads_slowly)
        answer = await used.ask(call, patience=plan.patience, on_chunk=on_chunk)
        if not connection:
            used.close()
        reading, ok = answer.reading, answer.status == 200
        receipt = Receipt(
            plan,
            answer.began,
            answer.ended,
            answer.status,
            characters=len(reading.text),
            own_text=plan.script.text.startswith(reading.text),
            told_of_failure=answer.status is not None and (not ok or (plan.stream and reading.error)),
            # SDKs also return a stream that lacks its last frame, if it ends cleanly and without an error.
            looks_whole=answer.looks_whole or (ok and answer.intact and not reading.error),
            is_right=answer.is_right,
            hung=answer.hung,
        )
        self.receipts.append(receipt)
        return receipt

    def _mixed(self) -> Plan:
        plan = self.sound(Script())
        tag = plan.script.tag
        draw = random.Random(f"{self._seed} kind {tag}")
        script = Script(tag, deltas=draw.randint(1, 20), gap_ms=draw.choice((0, 0, 2, 10)))
        kind = draw.random()
        if kind < _POOR_SHARE:
            return replace(plan, script=script, user=self._poor[tag // _REQUESTS_PER_POOR % len(self._poor)])
        if draw.random() < 0.05:
            script = replace(script, tool_results=draw.randint(1, 10))
        if draw.random() < 0.1 and (
            plan.pair.upstream != CHAT or plan.pair.client == CHAT
        ):  # no search is translated for Chat
            script = replace(script, searches=draw.randint(1, 3))
        if draw.random() < 0.1 and plan.pair.upstream != MESSAGES:
            script = replace(script, audio_tokens=draw.randint(1, 3))
        if draw.random() < 0.2:
            at = draw.choice((0, draw.randrange(script.deltas)))
            script = replace(script, fault=draw.choice(FAULTS), fault_at=at, one_key=int(draw.random() < 0.3))
        if draw.random() < 0.1:
            plan = replace(plan, patience=draw.uniform(0.001, 0.2))
        return replace(plan, script=script)
