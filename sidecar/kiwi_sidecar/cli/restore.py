from functools import partial
from pathlib import Path

import click

from kiwi_model.topology.model import Routing
from kiwi_sidecar.backup.storage.connecting import connect
from kiwi_sidecar.cli import options, output, transfers
from kiwi_sidecar.cli.check import describe_store
from kiwi_sidecar.reshard.offline import reshard_stopped
from kiwi_sidecar.volume.store import read_state


@click.command()
@options.volume_argument
@click.option("--from", "url", required=True, metavar="URL", help="Where the backups were sent.")
@click.option(
    "--backup",
    type=transfers.BackupChoice(),
    help="A backup's ID, or a store's ID for its newest. [default: the newest, of a sole store]",
)
@click.option("--to", type=options.INSTANCE_COUNT, help="Reshard to this number of instances.")
@click.option("--routing", type=options.RoutingName(), help="Reshard to this routing.")
@transfers.credentials_option
@transfers.timeout_option
def command(
    volume: Path,
    url: str,
    backup: str | None,
    to: int | None,
    routing: Routing | None,
    credentials: Path | None,
    timeout: float,
) -> None:
    """Make a new store in VOLUME, a new or empty directory, from a backup.

    VOLUME counts as empty until all is there. Repeat the command to resume.
    """
    from kiwi_sidecar.backup.restoring import RestoreOptions, restore

    wish = RestoreOptions(backup=backup, instances=to, routing=routing)
    with transfers.progress("Restoring") as on_progress:
        reshard = partial(reshard_stopped, on_progress=on_progress)
        objects = connect(url, credentials, timeout)
        result = restore(volume, objects, wish, reshard, on_progress)
    state = read_state(volume)
    output.emit(
        describe_store(volume, state) | dict(result) | {"warnings": state.warnings},
        f"Restored backup {result.backup.id} as a store of {result.topology} in {volume}.",
    )
    output.show_warnings(state.warnings)
