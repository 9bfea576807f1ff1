"""The `kiwi-sandbox` command."""

import contextlib
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from kiwi_model.refusal import Refusal
from kiwi_sandbox.demo.story import run_demo
from kiwi_sandbox.up import serve

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Refused(click.ClickException):
    exit_code = 3


@click.group()
@click.version_option(package_name="kiwi-operator")
def main() -> None:
    """A local Kubernetes with the operator in it. It needs no root, Docker or cluster."""
    for number in ENDING_SIGNALS:
        signal.signal(number, interrupt_once)


@main.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
def up(directory: Path) -> None:
    """Run a cluster in DIR until interrupted.

    DIR must be new or empty. DIR/kubeconfig appears once the cluster is ready.
    """
    try:
        with contextlib.suppress(KeyboardInterrupt):
            serve(directory)
    except Refusal as refusal:
        raise Refused(str(refusal)) from refusal


@main.command()
@click.option(
    "--directory",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Work in DIR, which must be new or empty, and keep it.",
)
def demo(directory: Path | None) -> None:
    """Apply a store, see it protected, reshard it under writes, and check every key."""
    try:
        with contextlib.nullcontext(directory) if directory else scratch_directory() as chosen:
            run_demo(chosen)
    except Refusal as refusal:
        raise Refused(str(refusal)) from refusal


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    """It is kept after a failure, for its logs."""
    directory = Path(tempfile.mkdtemp(prefix="kiwi-demo-"))
    try:
        yield directory
    except KeyboardInterrupt:
        shutil.rmtree(directory)
        raise
    except Exception:
        click.echo(f"The demo's files are kept in {directory}.", err=True)
        raise
    shutil.rmtree(directory)


def interrupt_once(*_: object) -> None:
    """A second Ctrl-C must not cut the cleaning up short."""
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
