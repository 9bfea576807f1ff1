"""What `kiwi-store` and `kubectl kiwi` read and show alike.

Both load it for `--help`, so pydantic and rich are imported only where they are used.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from kiwi_model.reshard.request import SlotRange


def _parse_moves(
    _: click.Context, __: click.Parameter, moves: tuple[str, ...]
) -> tuple["SlotRange", ...]:
    if not moves:
        return ()
    from kiwi_model.topology.hashing import REDIS_SLOTS

    chosen = {one for move in moves for one in _parse_move(move)}
    if len(chosen) > REDIS_SLOTS:
        raise click.BadParameter("a slot is named more than once.")
    return tuple(sorted(chosen, key=lambda one: one.first))


def _parse_move(move: str) -> Iterator["SlotRange"]:
    from kiwi_model.reshard.request import SlotRange
    from kiwi_model.topology.hashing import REDIS_SLOTS
    from kiwi_model.topology.model import MAX_INSTANCES

    slots, separator, name = map(str.strip, move.lower().rpartition(":"))
    if not separator:
        raise click.BadParameter(f"write {move!r} as SLOTS:INSTANCE, like 5,100-200:2.")
    instance = int(name) if re.fullmatch(r"[0-9]{1,3}", name) else None
    if name != "any" and (instance is None or instance >= MAX_INSTANCES):
        raise click.BadParameter(
            f"{name!r} is not an instance. Give one from 0 to {MAX_INSTANCES - 1}, or 'any'."
        )
    for part in map(str.strip, slots.split(",")):
        match = re.fullmatch(r"([0-9]{1,9})(?: *- *([0-9]{1,9}))?", part)
        if match is None:
            raise click.BadParameter(f"{part!r} is not a slot like 5 or a range like 100-200.")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise click.BadParameter(f"the range {part} ends before it begins.")
        if last >= REDIS_SLOTS:
            raise click.BadParameter(f"there is no slot {last}. The last is {REDIS_SLOTS - 1}.")
        yield SlotRange(first=first, last=last, instance=instance)


move_option = click.option(
    "--move",
    "slots",
    multiple=True,
    callback=_parse_moves,
    metavar="SLOTS:INSTANCE",
    help="Pin slots to an instance, like 5,100-200:2. The instance `any` frees them. "
    "Needs Redis routing. May be repeated.",
)


def format_estimate(count: int | None) -> str:
    return "unknown" if count is None else f"~{count:,}"


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"


def describe_finding(heading: str, finding: Mapping[str, object]) -> str:
    return (
        f"{heading}: {finding['reason']}\n"
        f"  Expected:  {finding['expected']}\n"
        f"  Found:     {finding['found']}\n"
        f"  Next step: {finding['next_step']}"
    )


@contextmanager
def bar(title: str = "") -> Iterator[Callable[[str, float, str], None]]:
    """Gives `draw(title, share, text)`, with a share from 0 to 1. It draws on standard error."""
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[text]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as shown:
        task = shown.add_task(title, total=1, text="")
        yield lambda title, share, text: shown.update(
            task, description=title, completed=share, text=text
        )
