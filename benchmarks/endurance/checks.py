"""The promises that a run tests. Each check yields what it finds wrong."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from benchmarks.endurance.evidence import Charge, Footprint, Ledger, Stored
from benchmarks.endurance.mishaps import Event, Stall
from benchmarks.endurance.traffic import (
    CLIENTS,
    MEMBER,
    MEMBER_DOLLARS,
    POOR_DOLLARS,
    RICH_DOLLARS,
    TEXT_PAIRS,
    WINDOW_SECONDS,
    Plan,
    Receipt,
)
from benchmarks.load import PATIENCE_SECONDS
from benchmarks.script import BEDROCK, BINARY, SOUND_RATE, UPLOAD, Script
from benchmarks.systems import CHARACTER_PRICE, MINUTE_PRICE, PRICES

WORKERS = 2
EXTRA_PRICES = {"search": "0.01", "input_audio": "32"}  # dollars for each, and for a million
STALL_MS = 100
MEMORY_GROWTH = 1.1  # an allocator keeps some of what was freed
# Two for each of a worker's threads: the loop, the writer and gevent's ten. SQLite may keep one more for reuse.
_DATABASE_DESCRIPTORS = 2 * 12 + 1
_MARGIN_SECONDS = 3  # the gateway goes on with a request for a moment after its client has left


@dataclass(frozen=True)
class Outcome:
    receipts: list[Receipt]
    events: list[Event]
    kills: int
    stalls: list[Stall]
    ledger: Ledger
    stored: Stored
    before: Footprint
    after: Footprint

    def charges(self, receipt: Receipt) -> list[Charge]:
        return self.ledger.charges.get(receipt.plan.script.tag, [])


def price(plan: Plan) -> int:
    script = plan.script
    if plan.pair == UPLOAD:
        return script.output_tokens * _dollars(MINUTE_PRICE) // 60
    if plan.pair == BINARY:
        return len(script.prompt) * _dollars(CHARACTER_PRICE) // 10**6
    text = _nano(script.input_tokens - script.audio_tokens, script.cached_tokens, script.output_tokens)
    return text + _extras(script)


def completed_are_charged_exactly(run: Outcome) -> Iterator[str]:
    for receipt in run.receipts:
        if receipt.is_right and run.charges(receipt) != [_exact(receipt)]:
            yield f"{run.charges(receipt)} instead of {_exact(receipt)}: {receipt}"


def early_failures_are_free(run: Outcome) -> Iterator[str]:
    for receipt in filter(failed_before_content, run.receipts):
        if run.charges(receipt):
            yield f"{run.charges(receipt)}: {receipt}"


def other_charges_are_fair(run: Outcome) -> Iterator[str]:
    """A reply that was cut short costs its exact price or a marked estimate of no more than all of it, once."""
    sent = {receipt.plan.script.tag for receipt in run.receipts}
    yield from (f"{found} for no request" for tag, found in run.ledger.charges.items() if tag not in sent)
    for receipt in run.receipts:
        found = run.charges(receipt)
        if found and found != [_exact(receipt)]:
            most = _highest_estimate(receipt.plan)
            if len(found) > 1 or not (
                found[0].estimated and found[0].user == receipt.plan.user and found[0].amount <= most
            ):
                yield f"{found}: {receipt}"


def cut_replies_are_paid_for(run: Outcome) -> Iterator[str]:
    """Whoever cut it short, a reply costs at least the text that arrived. Only a crash loses a charge."""
    crashes = [event for event in run.events if event.breaks_requests]
    for receipt in run.receipts:
        least = _nano(1, 0, min(receipt.characters // 4, receipt.plan.script.output_tokens))
        least = price(receipt.plan) if receipt.plan.pair == BINARY else least  # all its characters were sent
        paid = sum(charge.amount for charge in run.charges(receipt))
        if receipt.has_content and paid < least and (paid or not _met(receipt, crashes)):
            yield f"{paid} instead of at least {least}: {receipt}"


def leaving_saves_nothing(run: Outcome) -> Iterator[str]:
    """These vendors finish well within the time for which the gateway reads on, so their usage always comes."""
    for receipt in run.receipts:
        left = receipt.plan.patience < PATIENCE_SECONDS and receipt.plan.script.fault == "none"
        if left and run.charges(receipt) not in ([], [_exact(receipt)]):
            yield f"{run.charges(receipt)} instead of {_exact(receipt)}: {receipt}"


def the_mix_was_whole(run: Outcome) -> Iterator[str]:
    """Without this, the checks of tools, media and departures could pass on a run that had none."""
    charged = [receipt for receipt in run.receipts if run.charges(receipt)]
    kinds = {
        "vendor-run tool": any(receipt.plan.script.searches for receipt in charged),
        "audio": any(receipt.plan.script.audio_tokens for receipt in charged),
        "departure": any(not receipt.plan.client_stays and not receipt.is_right for receipt in charged),
        "reply cut short": any(receipt.has_content and not receipt.is_right for receipt in charged),
        "continued response": any(receipt.plan.previous and receipt.is_right for receipt in charged),
        "cut binary reply": any(receipt.plan.pair == BINARY and not receipt.is_right for receipt in charged),
        "cut AWS stream": any(receipt.plan.pair.upstream == BEDROCK and not receipt.is_right for receipt in charged),
    }
    yield from (f"no {kind} was charged" for kind, found in kinds.items() if not found)


def no_hold_is_left(run: Outcome) -> Iterator[str]:
    yield from run.ledger.holds


def no_overdraft(run: Outcome) -> Iterator[str]:
    """No prompt on a small balance is underestimated or uses a tool, so only an expired lease excuses one."""
    excused = _charged_without_lease(run)
    yield from (f"{user} has {balance}" for user, balance in run.ledger.balances.items() if balance < -excused[user])


def plans_pay_their_share(run: Outcome) -> Iterator[str]:
    ledger, excused = run.ledger, _charged_without_lease(run)
    seconds = max(receipt.ended for receipt in run.receipts) - min(receipt.began for receipt in run.receipts)
    for user, paid in ledger.allowances.items():
        most = int(seconds / WINDOW_SECONDS + 1) * _dollars(MEMBER_DOLLARS) if user == MEMBER else 0
        if user.startswith("capped"):
            most = _dollars(POOR_DOLLARS) + excused[user]
            if ledger.balances[user] != _dollars(RICH_DOLLARS):
                yield f"{user} kept the balance out of it, but has {ledger.balances[user]}"
        if paid > most or paid != ledger.plan_uses.get(user, 0):
            yield f"plans paid {paid} for {user}, recorded {ledger.plan_uses.get(user, 0)} and allow {most}"


def plans_ran_out_and_refilled(run: Outcome) -> Iterator[str]:
    """Without this, plans that paid for nothing, or that were never used up, would pass."""
    if run.ledger.allowances[MEMBER] <= _dollars(MEMBER_DOLLARS):
        yield "no window refilled"
    if run.ledger.balances[MEMBER] == _dollars(RICH_DOLLARS):
        yield "no balance took over from a plan"
    if not {200, 402} <= {receipt.status for receipt in run.receipts if receipt.plan.user.startswith("capped")}:
        yield "capped accounts were not both served and refused"


def stored_responses_last(run: Outcome) -> Iterator[str]:
    """Each is saved with its charge: one that a client received is there, and none is there unpaid."""
    paid = Counter(receipt.plan.user for receipt in run.receipts if receipt.plan.stored and run.charges(receipt))
    for receipt in run.receipts:
        text = run.stored.texts.get(receipt.response_id)
        if receipt.plan.stored and receipt.is_right and text != receipt.plan.script.text:
            yield f"{text!r} is stored: {receipt}"
    for user, count in run.stored.counts.items():
        if count > paid[user]:
            yield f"{user} has {count} responses and paid for {paid[user]}"
    yield from run.stored.miscounted


def requests_arrive_whole(run: Outcome) -> Iterator[str]:
    """The upstream answers 400 if a file has changed or a stored turn is missing. No crash excuses that."""
    yield from (str(receipt) for receipt in run.receipts if receipt.status in (400, 404))


def ledger_verifies(run: Outcome) -> Iterator[str]:
    yield from run.ledger.complaints
    for user, balance in run.ledger.balances.items():
        if balance != (entries := run.ledger.sums.get(user, 0)):
            yield f"{user} has {balance} but entries of {entries}"


def broken_never_looks_whole(run: Outcome) -> Iterator[str]:
    yield from (str(receipt) for receipt in run.receipts if receipt.looks_whole and not receipt.is_right)


def clients_see_only_their_own(run: Outcome) -> Iterator[str]:
    yield from (str(receipt) for receipt in run.receipts if not receipt.own_text)


def no_500_or_hang(run: Outcome) -> Iterator[str]:
    yield from (str(receipt) for receipt in run.receipts if receipt.status == 500 or receipt.hung)


def every_pair_was_served(run: Outcome) -> Iterator[str]:
    """Without this, a gateway that refused everything would pass."""
    served = {(receipt.plan.pair, receipt.plan.stream) for receipt in run.receipts if receipt.is_right}
    wanted = [(UPLOAD, False), (BINARY, True), *((pair, stream) for pair in TEXT_PAIRS for stream in (True, False))]
    yield from (f"{pair}, {stream=}" for pair, stream in wanted if (pair, stream) not in served)


def memory_is_back(run: Outcome) -> Iterator[str]:
    if run.after.pids != run.before.pids:
        yield f"the processes changed from {run.before.pids} to {run.after.pids}"
    if run.after.megabytes > MEMORY_GROWTH * run.before.megabytes:
        yield f"{run.before.megabytes:.0f} MB became {run.after.megabytes:.0f} MB"


def descriptors_are_back(run: Outcome) -> Iterator[str]:
    before, after = run.before, run.after
    if after.descriptors > before.descriptors or after.upstream_calls or after.pooled > 2 * WORKERS * CLIENTS:
        yield f"{before} became {after}"
    if after.to_database > _DATABASE_DESCRIPTORS:
        yield f"a worker has {after.to_database} descriptors of the database"


def no_upload_is_left(run: Outcome) -> Iterator[str]:
    yield from (str(footprint) for footprint in (run.before, run.after) if footprint.uploads)


def lock_stalls_no_stream(run: Outcome) -> Iterator[str]:
    yield from (str(stall) for stall in run.stalls if stall.through_gateway > STALL_MS)


def sound_requests_succeed(run: Outcome) -> Iterator[str]:
    """A reload or a short lock fails none, except that a reload may close a kept connection as it is reused."""
    breaking = [event for event in run.events if event.breaks_requests]
    reloads = [event for event in run.events if event.name == "reload"]
    for receipt in run.receipts:
        plan = receipt.plan
        sound = plan.script.fault == "none" and plan.client_stays and plan.user.startswith("rich")
        excused = _met(receipt, breaking) or (receipt.status is None and _met(receipt, reloads))
        if sound and not receipt.is_right and not excused:
            yield str(receipt)


Check = Callable[[Outcome], Iterator[str]]
CHECKS: dict[str, Check] = {
    "Every completed reply was charged exactly once and exactly right": completed_are_charged_exactly,
    "No failure before content was charged": early_failures_are_free,
    "Any other request was charged at most once, exactly or by a marked estimate": other_charges_are_fair,
    "A reply that was cut short cost at least what arrived": cut_replies_are_paid_for,
    "A client that left paid exactly what one that stayed would": leaving_saves_nothing,
    "Tools, media tokens, continued responses, departures and cut replies were all charged": the_mix_was_whole,
    "Every sound request that met no crash or outage was answered": sound_requests_succeed,
    "No hold is left": no_hold_is_left,
    "No balance is negative, except through an expired lease": no_overdraft,
    "Plans paid no more than they allow, and as the ledger says": plans_pay_their_share,
    "Plans ran out and refilled": plans_ran_out_and_refilled,
    "Every stored response that was received is still there, and none is unpaid": stored_responses_last,
    "Every file and stored history reached the upstream whole": requests_arrive_whole,
    "The ledger verifies and the database is intact": ledger_verifies,
    "No client took a broken reply for a whole one": broken_never_looks_whole,
    "No client saw another's text, or its own with a hole": clients_see_only_their_own,
    "No request got a 500 or hung": no_500_or_hang,
    "All 16 pairs, Bedrock, uploads and binary replies were served": every_pair_was_served,
    "Memory is back within a tenth": memory_is_back,
    "Descriptors are back, and no upstream call is open": descriptors_are_back,
    "No upload is left on the disk": no_upload_is_left,
}
# A busy machine can fail this by itself.
TIMED_CHECKS: dict[str, Check] = {
    f"A held write lock stalled no stream for more than {STALL_MS} ms": lock_stalls_no_stream,
}


def failed_before_content(receipt: Receipt) -> bool:
    """A client that leaves first is not one of these: the vendor charges for what it has accepted."""
    failed = receipt.told_of_failure or (receipt.plan.fails_before_content and receipt.plan.client_stays)
    return failed and not receipt.has_content


def _exact(receipt: Receipt) -> Charge:
    return Charge(receipt.plan.user, price(receipt.plan), estimated=False)


def _highest_estimate(plan: Plan) -> int:
    script = plan.script
    if plan.pair == UPLOAD:
        return max(price(plan), (script.upload_bytes // SOUND_RATE + 1) * _dollars(MINUTE_PRICE) // 60)
    if plan.pair == BINARY:
        return price(plan)
    prompt = (300 if plan.previous else 100) + (script.tool_results and 6000 + 1200 * script.tool_results)
    return _nano(prompt, 0, max(script.output_tokens, len(script.text) // 3)) + _extras(script)


def _charged_without_lease(run: Outcome) -> Counter[str]:
    outages = [event for event in run.events if event.expires_leases]
    charged = Counter[str]()
    for receipt in run.receipts:
        if _met(receipt, outages):
            charged[receipt.plan.user] += sum(charge.amount for charge in run.charges(receipt))
    return charged


def _dollars(text: str) -> int:
    """In nano-dollars."""
    return int(10**9 * Decimal(text))


def _extras(script: Script) -> int:
    search, audio = map(Decimal, EXTRA_PRICES.values())
    return int(10**9 * script.searches * search + 1000 * script.audio_tokens * audio)


def _nano(*tokens: int) -> int:
    return int(1000 * sum(count * Decimal(each) for count, each in zip(tokens, PRICES.values(), strict=True)))


def _met(receipt: Receipt, events: list[Event]) -> bool:
    return any(receipt.began < event.ended + 1 and receipt.ended > event.began - _MARGIN_SECONDS for event in events)
