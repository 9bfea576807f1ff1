"""`kiwi-stand-in`. Exits 0 after SIGINT and 1 on a config or storage error, as Kiwi does."""

import asyncio
import gc
import signal
import sys
from contextlib import closing
from pathlib import Path

import click

from kiwi_sandbox.stand_in import StartError
from kiwi_sandbox.stand_in.config import Config, Layout, check_layout, read_config

PANIC_STATUS = 101


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-c", "--config", "path", type=Path, metavar="FILE", help="A Kiwi config file.")
@click.version_option(package_name="kiwi-operator", message="kiwi-stand-in %(version)s")
def main(path: Path | None) -> None:
    """Serve a Kiwi data directory without Kiwi. For trying and testing, never for real data."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Kiwi handles it only once it has started
    try:
        config = read_config(path)
        if config.db_instance_num == 0:
            click.echo("Error: db-instance-num must be at least 1", err=True)
            sys.exit(PANIC_STATUS)
        _run(config, check_layout(config.data_dir, config.db_instance_num))
    except StartError as error:
        raise click.ClickException(str(error)) from None


def _run(config: Config, layout: Layout | None) -> None:
    # Loading numba is most of a start, so a refusal comes first, and no collection slows it down.
    gc.disable()
    from kiwi_sandbox.stand_in.server import serve
    from kiwi_sandbox.stand_in.storage import Storage

    gc.freeze()
    gc.enable()
    with closing(Storage(config, layout)) as storage:
        asyncio.run(serve(config, storage))
