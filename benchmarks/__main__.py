"""Measures kiwi-store beside Kvrocks and Valkey, and writes a table, JSON and a chart.

ROWS choose rows by name, by a name's beginning or by a pattern: `reshard`, `copy/zsets`, `*/small`.
With none, every row runs. It needs `kiwi` on PATH, and a machine that is otherwise idle.
"""

import os
import platform
import secrets
import shutil
import tempfile
import time
import traceback
from datetime import UTC, datetime
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

import click
import psutil

from benchmarks import chart, commands, targets
from benchmarks.lab import Lab
from benchmarks.peers import PEERS
from benchmarks.results import Results, RowResult
from benchmarks.timing import run_timed

RESULTS = Path(__file__).parent / "results"


def choose(patterns: tuple[str, ...]) -> list[targets.Row]:
    def matches(row: targets.Row, pattern: str) -> bool:
        return fnmatch(row.name, pattern) or fnmatch(row.name, f"{pattern}/*")

    rows = list(targets.rows())
    for pattern in patterns:
        if not any(matches(row, pattern) for row in rows):
            raise click.BadParameter(f"no row is named {pattern!r}. See --list.", param_hint="ROWS")
    return [row for row in rows if any(matches(row, pattern) for pattern in patterns or "*")]


def prepare(scratch: Path) -> dict[str, str]:
    """Downloads and compiles what would otherwise be timed, and describes the setting."""
    if not shutil.which("kiwi"):
        raise click.ClickException("This measures real Kiwi. Put `kiwi` on PATH.")
    run_timed(commands.KIWI_STORE, "precompile")
    facts = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(fact.partition(": ")[2] for fact in facts if fact.startswith("model name"))
    disk = max(
        (one for one in psutil.disk_partitions(all=True) if scratch.is_relative_to(one.mountpoint)),
        key=lambda one: len(one.mountpoint),
    )
    return {
        "Hardware": f"{len(os.sched_getaffinity(0))} CPUs of {model}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {disk.fstype}",
        "System": f"Linux {platform.release()}, Python {platform.python_version()}",
        "kiwi-store": version("kiwi-operator"),
        "Kiwi": run_timed("kiwi", "--version")[1].strip(),
        **{peer.name: peer.version() for peer in PEERS},
    }


def run_row(row: targets.Row, lab: Lab) -> RowResult:
    started, lines, error = time.monotonic(), [], None
    try:
        lines = list(row.measure(lab))
    except Exception as failure:
        traceback.print_exc()
        error = f"{type(failure).__name__}: {failure}"
    seconds = time.monotonic() - started
    return RowResult(section=row.section.name, lines=lines, error=error, seconds=seconds)


@click.command(help=__doc__)
@click.argument("patterns", metavar="[ROWS]...", nargs=-1)
@click.option("--list", "lists", is_flag=True, help="Name the chosen rows, and run none.")
@click.option(
    "--into",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where results go. Any that are there lend their seed and scale, and keep their other "
    "rows. [default: a new directory in benchmarks/results]",
)
@click.option("--scale", type=click.FloatRange(min=0.001), help="Multiplies the sizes.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="[default: a fresh one]")
@click.option("--rounds", type=click.IntRange(min=1), default=1, help="Take the median of so many.")
@click.option("--load-all", is_flag=True, help="Also give the peers the slots that will not move.")
def main(
    patterns: tuple[str, ...],
    lists: bool,
    into: Path | None,
    scale: float | None,
    seed: int | None,
    rounds: int,
    load_all: bool,
) -> None:
    rows = choose(patterns)
    if lists:
        click.echo("\n".join(row.name for row in rows))
        return
    into = into or RESULTS / f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        setting = prepare(Path(scratch).resolve())
        results = Results.load(into) or Results(
            seed=secrets.randbits(32) if seed is None else seed,
            scale=scale or 1,
            setting=setting,
        )
        if scale not in (None, results.scale) or seed not in (None, results.seed):
            raise click.UsageError(f"{into} has another seed or scale. Name a new directory.")
        into.mkdir(parents=True, exist_ok=True)
        lab = Lab(Path(scratch), results.seed, results.scale, rounds, load_all)
        for row in rows:
            result = results.rows[row.name] = run_row(row, lab)
            results.save(into)
            click.echo(f"{row.name} ({result.seconds:.0f} s){' failed' if result.error else ''}")
            for line in result.lines:
                click.echo("    " + " | ".join(line.cells()).replace("<br>", "; "))
    chart.draw(results, into / "reshard.svg")
    click.echo(f"The results are in {into}.")
    if failed := [row.name for row in rows if results.rows[row.name].error]:
        raise click.ClickException(f"These rows failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
