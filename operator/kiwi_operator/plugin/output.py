"""What commands print. Results go to standard output, and all else to standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from kiwi_model import terminal
from kiwi_operator.plugin import Json

WANTS_JSON = "kubectl_kiwi.json"

Advance = Callable[[str, float | None, str], None]  # a stage, its share done, and figures


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(WANTS_JSON))


def emit(document: Json, text: str) -> None:
    click.echo(json.dumps(document, indent=2) if wants_json() else text)


def note(text: str) -> None:
    click.echo(text, err=True)


def warn(text: str) -> None:
    note(f"Warning: {text}")


def describe(heading: str, finding: Json) -> str:
    """Takes a sidecar's finding, or one from the resource's status."""
    return terminal.describe_finding(heading, {"next_step": finding.get("nextStep")} | finding)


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


def moment(timestamp: str) -> str:
    """Sidecars and the API server write UTC."""
    return f"{timestamp[:10]} {timestamp[11:19]} UTC"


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
