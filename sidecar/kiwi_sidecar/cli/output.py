"""What commands print. Results go to standard output, and all else to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from kiwi_model import terminal
from kiwi_model.terminal import format_bytes as format_bytes

if TYPE_CHECKING:
    from kiwi_model.refusal import Finding

EXIT_REFUSED = 3
_WANTS_JSON = "kiwi_store.json"


def with_json_option(command: click.Command) -> click.Command:
    def remember(context: click.Context, _: click.Parameter, value: bool) -> None:
        context.meta[_WANTS_JSON] = value

    return click.option(
        "--json", is_flag=True, expose_value=False, callback=remember, help="Print JSON."
    )(command)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(_WANTS_JSON))


def emit(document: object, text: str) -> None:
    """Prints a result. The document may hold models, paths, UUIDs and times."""
    if wants_json():
        from pydantic_core import to_jsonable_python

        text = json.dumps(to_jsonable_python(document))
    click.echo(text)


def table(rows: Mapping[str, object]) -> str:
    width = max(map(len, rows), default=0)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())


def show_warnings(warnings: Iterable["Finding"]) -> None:
    """For people. With `--json` it prints nothing, so put them in the document too."""
    if not wants_json():
        for warning in warnings:
            click.echo(describe("Warning", warning), err=True)


def show_refusal(finding: "Finding") -> None:
    if wants_json():
        click.echo(finding.model_dump_json())
    else:
        click.echo(describe("Refused", finding), err=True)


def describe(heading: str, finding: "Finding") -> str:
    return terminal.describe_finding(heading, dict(finding))


@contextmanager
def progress_bar(title: str, *, as_lines: bool = False) -> Iterator[Callable[..., None]]:
    """Gives `advance(share, text="")`, with a share from 0 to 1. Draws only on a terminal.

    With `as_lines` it prints a line of JSON for each call instead.
    """
    if as_lines:
        yield lambda share, text: click.echo(json.dumps({"share": share, "step": text}), err=True)
    elif sys.stderr.isatty():
        with terminal.bar(title) as draw:
            yield lambda share, text="": draw(title, share, text)
    else:
        yield lambda share, text="": None
