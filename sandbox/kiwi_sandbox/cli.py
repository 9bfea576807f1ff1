"""The `kiwi-sandbox` command."""

import contextlib
import shlex
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click

from kiwi_model.protocol import ENGINE_PORT
from kiwi_model.refusal import Refusal
from kiwi_sandbox.demo.story import run_demo
from kiwi_sandbox.network import ADDRESS_ANNOTATION
from kiwi_sandbox.sandbox import OPERATOR, Sandbox, sandbox
from kiwi_sandbox.screen import download_tools, heading, say, show_command

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(directory: Path) -> None:
    download_tools()
    with sandbox(directory) as running:
        explain(running)
        while True:
            running.plane.check_running()
            time.sleep(1)


def explain(running: Sandbox) -> None:
    directory = running.plane.directory
    kubeconfig, programs = shlex.quote(str(running.kubeconfig)), shlex.quote(f"{directory}/bin")
    annotation = ADDRESS_ANNOTATION.format(port=ENGINE_PORT).replace(".", r"\.")
    heading("The sandbox is ready. Ctrl-C stops it.")
    say(f"Engine: {running.engine.description}.")
    say(f"Logs are in {running.plane.logs}, and claims in {directory / 'claims'}.")
    say(f"The operator's metrics are at {running.metrics_urls[OPERATOR]}.")
    heading("In another terminal:")
    show_command(f'export KUBECONFIG={kubeconfig} PATH={programs}:"$PATH"')
    show_command("kubectl kiwi status")
    heading("A Service answers at its cluster IP. For a store named orders:")
    show_command(
        f"ADDRESS=$(kubectl get service orders "
        f"-o jsonpath='{{.metadata.annotations.{annotation}}}')"
    )
    show_command(
        "export REDISCLI_AUTH=$(kubectl get secret orders-connection "
        "-o jsonpath='{.data.password}' | base64 -d)"
    )
    show_command('redis-cli -u "redis://$ADDRESS"')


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
