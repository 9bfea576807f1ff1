"""What `backup`, `backups` and `restore` share."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from kiwi_model.backup.summary import CHOICE_PATTERN, Transfer
from kiwi_sidecar.backup.storage.connecting import TIMEOUT_SECONDS
from kiwi_sidecar.cli import options, output


class BackupChoice(click.ParamType[str]):
    name = "id"

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> str:
        text = str(value).strip().lower().replace("t", "T").replace("z", "Z")
        if not re.fullmatch(CHOICE_PATTERN, text):
            self.fail("give an ID that `kiwi-store backups URL` lists.", param, ctx)
        return text


credentials_option = click.option(
    "--credentials",
    type=options.PATH,
    metavar="PATH",
    help="A file of AWS_ACCESS_KEY_ID=... lines, or a mounted Secret. "
    "Without it, the usual AWS variables, files and roles apply.",
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=TIMEOUT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long an S3 server may be silent before a request is repeated, and for how long one "
    "that fails is repeated.",
)
progress_lines_option = click.option("--progress-lines", is_flag=True, hidden=True)


@contextmanager
def advancing(title: str, *, as_lines: bool) -> Iterator[Callable[[float, str], None]]:
    """Lines of JSON on standard error are for the kubectl plugin."""
    if as_lines:
        yield lambda share, step: click.echo(json.dumps({"share": share, "step": step}), err=True)
    else:
        with output.progress_bar(title) as advance:
            yield advance


@contextmanager
def progress(title: str, *, as_lines: bool = False) -> Iterator[Callable[[Transfer], None]]:
    with advancing(title, as_lines=as_lines) as advance:
        yield lambda one: advance(one.share, one.step if as_lines else _describe(one))


def _describe(transfer: Transfer) -> str:
    if transfer.done_bytes == transfer.total_bytes:
        return transfer.step
    done, total = map(output.format_bytes, (transfer.done_bytes, transfer.total_bytes))
    return f"{transfer.step}, {done} of {total}"
