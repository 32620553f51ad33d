"""The endurance run's command."""

import shutil
import tempfile
from itertools import islice
from pathlib import Path

import click

from benchmarks.endurance import run, summary
from benchmarks.endurance.checks import CHECKS, TIMED_CHECKS

_EXAMPLES = 5


@click.command()
@click.option("--long", is_flag=True, help="At least 20,000 requests and 50 kills, with the timings enforced.")
@click.option("--seed", default=1, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder that keeps the database and logs.")
def main(long: bool, seed: int, keep: Path | None) -> None:
    """Put the gateway through crashes and outages, then check its ledger. Exits 1 if a promise was broken."""
    if keep:
        if keep.exists():
            raise click.BadParameter(f"{keep} exists already.", param_hint="--keep")
        keep.mkdir(parents=True)
    folder = keep.resolve() if keep else Path(tempfile.mkdtemp(prefix="gateway-endurance-"))
    try:
        _run_and_check(folder, long, seed)
    except BaseException:
        click.echo(f"The database and the logs of seed {seed} are kept in {folder}", err=True)
        raise
    if not keep:
        shutil.rmtree(folder)


def _run_and_check(folder: Path, long: bool, seed: int) -> None:
    outcome = run.endure(folder, run.LONG if long else run.SHORT, seed)
    (folder / "clients.log").write_text("".join(f"{line}\n" for line in (*outcome.events, *outcome.receipts)))
    print(summary.of(outcome))
    enforced = CHECKS | TIMED_CHECKS if long else CHECKS
    wrong = [
        f"{promise}: {found}" for promise, check in enforced.items() for found in islice(check(outcome), _EXAMPLES)
    ]
    if wrong:
        raise click.ClickException("\n".join(["Promises were broken.", *wrong]))


if __name__ == "__main__":
    main()
