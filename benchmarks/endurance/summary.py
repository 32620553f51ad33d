"""A run's outcome in Markdown."""

from collections import Counter

from benchmarks import report
from benchmarks.endurance import checks
from benchmarks.endurance.checks import CHECKS, TIMED_CHECKS, Outcome
from benchmarks.endurance.traffic import Receipt


def of(run: Outcome) -> str:
    endings = Counter(_ending(receipt) for receipt in run.receipts)
    charged = Counter(_ending(receipt) for receipt in run.receipts if run.charges(receipt))
    events = ", ".join(f"{name} ({count})" for name, count in sorted(Counter(e.name for e in run.events).items()))
    measured: dict[checks.Check, str] = {
        checks.memory_is_back: f"{run.before.megabytes:.0f} MB, then {run.after.megabytes:.0f} MB",
        checks.descriptors_are_back: (
            f"{run.before.descriptors}, then {run.after.descriptors}; "
            f"a worker's to the database {run.before.to_database}, then {run.after.to_database}"
        ),
        checks.no_overdraft: f"{sum(balance < 0 for balance in run.ledger.balances.values())} negative",
        checks.lock_stalls_no_stream: (
            f"{max(stall.through_gateway for stall in run.stalls):.0f} ms; "
            f"{max(stall.direct for stall in run.stalls):.0f} ms without the gateway"
        ),
    }
    verdicts = [
        [promise, f"**{count} wrong**" if (count := len(list(check(run)))) else "holds", measured.get(check, "")]
        for promise, check in (CHECKS | TIMED_CHECKS).items()
    ]
    rows = [[ending, f"{count:,}", f"{charged[ending]:,}"] for ending, count in endings.most_common()]
    return "\n".join(
        [
            f"{len(run.receipts):,} requests and {run.kills} kills. Mishaps: {events}.\n",
            report.table("What the clients received", ["Ending", "Requests", "Charged"], rows),
            report.table("Checks", ["Promise", "Result", "Measured"], verdicts),
        ]
    )


def _ending(receipt: Receipt) -> str:
    if receipt.is_right:
        return "A complete reply"
    if checks.failed_before_content(receipt):
        return "A refusal for credit" if receipt.status in (402, 429) else "A failure before content"
    if receipt.told_of_failure:
        return "Content, then an error"
    return "A broken connection" if receipt.plan.client_stays else "The client left or stopped reading"
