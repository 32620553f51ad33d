"""The clients, and their record of what each request received."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from benchmarks.load import PATIENCE_SECONDS, Call, Connection
from benchmarks.script import BEDROCK, BEDROCK_PAIRS, BINARY, CHAT, MESSAGES, PAIRS, RESPONSES, UPLOAD, Pair, Script
from benchmarks.systems import Gateway, model_on
from benchmarks.upstream import FAULTS, SOUND_FAULTS

CLIENTS = 32
TEXT_PAIRS = PAIRS + BEDROCK_PAIRS
RICH_DOLLARS = "100000"
# This rich account also has a plan, whose small allowance refills all the time. Its balance pays for the rest.
MEMBER, MEMBER_DOLLARS, WINDOW_SECONDS = "rich-0", "0.002", 2
_RICH_ACCOUNTS = 4
# A poor account gets more requests than its credit pays for, several at a time. Then the next one takes over.
# Every other one is capped: that credit is a plan's allowance, and its balance is kept out of it.
POOR_DOLLARS, _POOR_SHARE, _REQUESTS_PER_POOR = "0.003", 0.12, 200
_SOUND_SHARE = 0.12  # half uploads and half binary replies
_BACK_OFF_SECONDS = 0.25


@dataclass(frozen=True)
class Plan:
    pair: Pair
    script: Script
    stream: bool
    user: str
    patience: float = PATIENCE_SECONDS
    reads_slowly: bool = False
    stored: bool = False
    previous: str = ""  # the id of the response that it continues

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
    response_id: str

    @property
    def has_content(self) -> bool:
        return self.characters > 0


class Traffic:
    def __init__(self, gateway: Gateway, seed: int, requests: int) -> None:
        self.receipts: list[Receipt] = []
        self._port, self._seed, self._tags = gateway.port, seed, itertools.count()
        self._rich = [f"rich-{n}" for n in range(_RICH_ACCOUNTS)]
        self._poor = [f"{'capped' if n % 2 else 'poor'}-{n}" for n in range(2 * requests // _REQUESTS_PER_POOR + 1)]
        self._first_turns: dict[str, Receipt] = {}  # each account's latest that was stored
        self.keys = {
            name: gateway.customer(name, POOR_DOLLARS if name.startswith("poor") else RICH_DOLLARS)
            for name in self._rich + self._poor
        }
        for plan, allowance in (("member", f"{WINDOW_SECONDS}s={MEMBER_DOLLARS}"), ("capped", f"1d={POOR_DOLLARS}")):
            gateway.run("plan", "add", plan, "--price", "0", "--days", "1", "--allowance", allowance)
        gateway.run("plan", "grant", MEMBER, "member")
        for name in self._poor[1::2]:
            gateway.run("plan", "grant", name, "capped")
            gateway.run("plan", "overflow", name, "off")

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
        return Plan(draw.choice(TEXT_PAIRS), replace(script, tag=tag), draw.random() < 0.6, draw.choice(self._rich))

    async def send(
        self, plan: Plan, connection: Connection | None = None, on_chunk: Callable[[], Awaitable[None]] | None = None
    ) -> Receipt:
        # The tag in the model's name finds the request in the ledger, even if no byte of its reply arrived.
        model = f"{model_on(plan.pair.upstream)}-{plan.script.tag}"
        call = Call(plan.pair.client, model, self.keys[plan.user], plan.script, plan.stream, plan.stored, plan.previous)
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
            response_id=reading.response_id,
        )
        if plan.stored and receipt.is_right and not plan.previous:
            self._first_turns[plan.user] = receipt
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
        plan = (_of_sound if kind > 1 - _SOUND_SHARE else self._of_text)(replace(plan, script=script), draw)
        script = plan.script
        if draw.random() < 0.2:
            fault = draw.choice(SOUND_FAULTS if plan.pair == BINARY else FAULTS)
            at = draw.choice((0, draw.randrange(script.deltas)))
            script = replace(script, fault=fault, fault_at=at, one_key=int(draw.random() < 0.3))
        if draw.random() < 0.1:
            plan = replace(plan, patience=draw.uniform(0.001, 0.2))
        return replace(plan, script=script)

    def _of_text(self, plan: Plan, draw: random.Random) -> Plan:
        script, (client, upstream) = plan.script, plan.pair
        if client == RESPONSES and draw.random() < 0.6:
            if draw.random() < 0.5 and (first := self._first_turns.get(plan.user)):
                script = replace(script, follows=first.plan.script.tag)
                return replace(plan, script=script, stored=True, previous=first.response_id)
            return replace(plan, stored=True)
        if draw.random() < 0.05:
            script = replace(script, tool_results=draw.randint(1, 10))
        # Bedrock has no search, and none is translated for Chat.
        if draw.random() < 0.1 and upstream != BEDROCK and (upstream != CHAT or client == CHAT):
            script = replace(script, searches=draw.randint(1, 3))
        if draw.random() < 0.1 and upstream not in (MESSAGES, BEDROCK):
            script = replace(script, audio_tokens=draw.randint(1, 3))
        return replace(plan, script=script)


def _of_sound(plan: Plan, draw: random.Random) -> Plan:
    if draw.random() < 0.5:
        return replace(plan, pair=BINARY, stream=True, script=replace(plan.script, padding=2000))
    size = draw.choice((2_000, 2_000, 100_000, 1_000_000))
    return replace(plan, pair=UPLOAD, stream=False, script=replace(plan.script, upload_bytes=size))
