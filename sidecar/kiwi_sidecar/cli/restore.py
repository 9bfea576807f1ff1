import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from kiwi_model.backup.summary import Transfer
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import ReshardRequest
from kiwi_model.topology.model import Routing, Topology
from kiwi_sidecar.backup.storage.connecting import connect
from kiwi_sidecar.cli import options, output, transfers
from kiwi_sidecar.cli.check import describe_store
from kiwi_sidecar.volume.store import Store, read_state

_POLL_SECONDS = 0.1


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
@click.option("--former", hidden=True, multiple=True, type=Topology.model_validate_json)
@click.option("--keep-download", hidden=True, is_flag=True)
@transfers.credentials_option
@transfers.timeout_option
@transfers.progress_lines_option
def command(
    volume: Path,
    url: str,
    backup: str | None,
    to: int | None,
    routing: Routing | None,
    former: tuple[Topology, ...],
    keep_download: bool,
    credentials: Path | None,
    timeout: float,
    progress_lines: bool,
) -> None:
    """Make a new store in VOLUME, a new or empty directory, from a backup.

    VOLUME counts as empty until all is there. Repeat the command to resume.
    """
    from kiwi_sidecar.backup.restoring import RestoreOptions, restore

    wish = RestoreOptions(backup=backup, instances=to, routing=routing, former=former)
    with transfers.progress("Restoring", as_lines=progress_lines) as on_progress:
        reshard = partial(reshard_stopped, on_progress=on_progress)
        objects = connect(url, credentials, timeout)
        result = restore(volume, objects, wish, reshard, on_progress, keep_download=keep_download)
    state = read_state(volume)
    output.emit(
        describe_store(volume, state) | dict(result) | {"warnings": state.warnings},
        f"Restored backup {result.backup.id} as a store of {result.topology} in {volume}.",
    )
    output.show_warnings(state.warnings)


def reshard_stopped(
    volume: Path, request: ReshardRequest, on_progress: Callable[[Transfer], None]
) -> None:
    from kiwi_sidecar.reshard.resharder import Resharder

    with Store.open(volume) as store, Resharder(store, None) as resharder:
        resharder.submit(request)
        while running := store.state.reshard:
            total = running.plan.copied_bytes
            done = int(resharder.progress.share * total)
            on_progress(Transfer(step="resharding", done_bytes=done, total_bytes=total))
            time.sleep(_POLL_SECONDS)
    if store.state.topology != request.target:
        outcome = store.state.last_reshard
        assert outcome and outcome.cause
        raise Refusal.of(outcome.cause)
