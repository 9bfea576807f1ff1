"""What commands print and exit with. Results go to standard output, all else to standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import IntEnum
from typing import TYPE_CHECKING

import click

from kiwi_model import terminal
from kiwi_operator.plugin import Json
from kiwi_operator.plugin.reasons import Reason

if TYPE_CHECKING:
    from kiwi_model.refusal import Finding

WANTS_JSON = "kubectl_kiwi.json"

Advance = Callable[[str, float | None, str], None]  # a stage, its share done, and figures


class Exit(IntEnum):
    UNREACHABLE = 1
    REFUSED = 3
    UNWELL = 4
    TIMED_OUT = 5
    INTERRUPTED = 130


_OUT_OF_REACH = (
    Reason.KUBECTL_MISSING,
    Reason.KUBECTL_FAILED,
    Reason.NOT_INSTALLED,
    Reason.FORBIDDEN,
    Reason.STORE_NOT_FOUND,
    Reason.POD_UNAVAILABLE,
    Reason.SIDECAR_FAILED,
    Reason.CONNECTION_LOST,
)


def exit_status(reason: str) -> Exit:
    if reason in _OUT_OF_REACH:
        return Exit.UNREACHABLE
    return Exit.TIMED_OUT if reason == Reason.TIMED_OUT else Exit.REFUSED


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(WANTS_JSON))


def emit(document: Json, text: str) -> None:
    click.echo(json.dumps(document, indent=2) if wants_json() else text)


def note(text: str) -> None:
    click.echo(text, err=True)


def warn(text: str) -> None:
    note(f"Warning: {text}")


def describe(heading: str, finding: "Finding | Json") -> str:
    """The resource's status has findings too, in its own spelling."""
    parts = dict(finding)
    return terminal.describe_finding(heading, {"next_step": parts.get("nextStep")} | parts)


def fields(rows: Mapping[str, object]) -> str:
    return table([(name, value) for name, value in rows.items() if value is not None])


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def paragraphs(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


def duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{seconds:.0f} s" if seconds < 120 else f"{hours} h " * bool(hours) + f"{minutes} min"


def moment(when: datetime) -> str:
    """Sidecars and the API server write UTC."""
    return f"{when:%Y-%m-%d %H:%M:%S} UTC"


@contextmanager
def progress() -> Iterator[Advance]:
    """A bar on a terminal. Elsewhere a line for each stage, and for each tenth of the work."""
    if not sys.stderr.isatty():
        shown = None

        def write(stage: str, share: float | None, figures: str) -> None:
            nonlocal shown
            if shown != (shown := (stage, share and int(share * 10))):
                parts = stage, None if share is None else f"{share:.0%}", figures
                note("  ".join(filter(None, parts)))

        yield write
        return
    with terminal.bar() as draw:
        yield lambda stage, share, figures: draw(stage, share or 0, figures)
