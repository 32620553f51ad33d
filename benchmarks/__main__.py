"""The benchmark's command."""

import os
import platform
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks import capacity, comparison, isolation, processes, profiling, report, scaling, systems, workloads
from benchmarks.load import WrongAnswerError
from benchmarks.script import PAIRS, Pair
from benchmarks.systems import BARE, LITELLM, OURS, ROSETTA, Checkout, Gateway, Upstream
from benchmarks.workloads import MAIN_PAIRS, WORKLOADS

PARTS = ("peers", "pairs", "stored", "streams", "scaling", "isolation")
_SYSTEMS = (*systems.NAMES, BARE)
_PAIRS = {str(pair): pair for pair in PAIRS}
_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@dataclass(frozen=True)
class Run:
    parts: tuple[str, ...]
    systems: tuple[str, ...]
    names: list[str]
    pairs: list[Pair]
    rounds: int
    seconds: float
    cache: Path
    out: Path
    groups: tuple[str, ...]
    clone: Path | None


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "profile", "baseline"]))
@click.option("--system", "-s", "chosen", multiple=True, type=click.Choice(_SYSTEMS), default=systems.NAMES)
@click.option("--workload", "-w", "names", multiple=True, type=click.Choice(list(WORKLOADS)), default=list(WORKLOADS))
@click.option("--pair", "-p", "pairs", multiple=True, type=click.Choice(list(_PAIRS)), metavar="CLIENT:UPSTREAM")
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--seconds", type=click.FloatRange(0.2), default=1.0, help="The length of a round.")
@click.option("--cache", type=_FOLDER, default=Path.home() / ".cache/llm-gateway-peers", help="For the peers.")
@click.option("--out", type=_FOLDER, default="benchmarks/results", help="For results.md, performance.svg and profiles.")
@click.option(
    "--group", "-g", "groups", multiple=True, type=click.Choice(list(isolation.GROUPS)), help="Of `isolation`."
)
@click.option("--clone", type=_FOLDER, help="For `baseline`: another checkout, such as that of the last release.")
def main(
    parts: tuple[str, ...],
    chosen: tuple[str, ...],
    names: tuple[str, ...],
    pairs: tuple[str, ...],
    rounds: int,
    seconds: float,
    cache: Path,
    out: Path,
    groups: tuple[str, ...],
    clone: Path | None,
) -> None:
    """Measure the gateway. With no part named, all run except `profile` and `baseline`.

    The formats of a pair are chat, responses, messages and gemini. The peers serve chat and messages upstreams.
    """
    if ("baseline" in parts) != (clone is not None):
        raise click.UsageError("The part `baseline` and the option --clone go together.")
    if BARE in chosen and names != ("small",):
        raise click.UsageError("The bare proxy serves only `--workload small`.")
    run = Run(
        parts or PARTS,
        chosen,
        list(names),
        [_PAIRS[pair] for pair in pairs],
        rounds,
        seconds,
        cache,
        out,
        groups,
        clone,
    )
    processes.allow_many_sockets()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Upstream(Path(folder, "upstream")) as upstream:
        upstream.start()
        with (out / "results.md").open("w", buffering=1) as results:
            try:
                for section in _sections(run, Path(folder), upstream):
                    print(section, flush=True)
                    print(section, file=results)
            except WrongAnswerError as error:
                raise click.ClickException(f"A wrong answer: {error}") from None


def _sections(run: Run, folder: Path, upstream: Upstream) -> Iterator[str]:
    yield _machine()
    on_any_pair = [name for name in run.names if not WORKLOADS[name].own_pairs]
    if "peers" in run.parts:
        yield _with_peers(run, folder, upstream)
    if run.clone:
        pairs = run.pairs or list(MAIN_PAIRS)
        with Gateway(folder / "new", upstream.url) as new, Checkout(folder / "old", upstream.url, run.clone) as old:
            yield comparison.with_baseline(new, old, on_any_pair, pairs, run.rounds, run.seconds)
    if "streams" in run.parts:
        yield capacity.of_one_worker(folder, upstream)
    if "isolation" in run.parts:
        yield isolation.of_one_worker(folder, upstream, run.groups)
    if set(run.parts) <= {"peers", "baseline", "streams", "isolation"}:
        return
    with _with_every_model(folder / "alone", upstream) as gateway:
        workloads.start(gateway)
        if "pairs" in run.parts:
            yield comparison.of_pairs(gateway, on_any_pair, run.pairs or PAIRS, run.rounds, run.seconds / 2)
        if "stored" in run.parts:
            yield comparison.of_storing(gateway, run.rounds, run.seconds)
        if "profile" in run.parts:
            py_spy = systems.installed("py-spy", run.cache) / "py-spy"
            for name in run.names:
                for pair in WORKLOADS[name].own_pairs[:1] or run.pairs or MAIN_PAIRS[:1]:
                    yield profiling.of_worker(gateway, py_spy, name, pair, run.rounds * run.seconds, run.out)
        if "scaling" in run.parts:
            yield scaling.of(gateway, run.rounds, run.seconds / 2)


def _with_peers(run: Run, folder: Path, upstream: Upstream) -> str:
    makers = {
        OURS: lambda: _with_every_model(folder / OURS, upstream),
        LITELLM: lambda: systems.litellm(folder / LITELLM, upstream.url, run.cache),
        ROSETTA: lambda: systems.rosetta(folder / ROSETTA, upstream.url, run.cache),
        BARE: lambda: systems.bare(folder / BARE, upstream.url),
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(make()) for name, make in makers.items() if name in run.systems}
        pairs = run.pairs or list(MAIN_PAIRS)
        tables, panels = comparison.with_peers(servers, upstream, run.names, pairs, run.rounds, run.seconds)
    (run.out / "performance.svg").write_text(report.chart(panels))
    return f"![CPU, memory and start time; shorter is better](performance.svg)\n\n{tables}"


def _with_every_model(folder: Path, upstream: Upstream) -> Gateway:
    gateway = Gateway(folder, upstream.url)
    gateway.add_bedrock_and_sound()
    return gateway


def _machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Measured on {os.cpu_count()} cores ({processor[1] if processor else platform.machine()}) with Python "
        f"{platform.python_version()}, at a load average of {os.getloadavg()[0]:.1f} beforehand. "
        f"The peers are `{systems.PINS[LITELLM]}` and `{systems.PINS[ROSETTA]}`.\n"
    )


if __name__ == "__main__":
    main()
