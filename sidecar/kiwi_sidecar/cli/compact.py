from pathlib import Path

import click

from kiwi_model.reasons import TopologyReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Origin, ReshardRequest
from kiwi_model.state import StoreState
from kiwi_model.topology.model import Routing, Topology
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.cli.reshard import see_through
from kiwi_sidecar.control.metrics.sizes import measure
from kiwi_sidecar.volume.store import read_state


@click.command()
@options.volume_argument
@click.option("--instance", type=click.IntRange(min=0), help="Only this one, under Redis routing.")
@click.option("--rate-limit", type=options.ByteSize(), help="Bytes to read a second, like 50Mi.")
def command(volume: Path, instance: int | None, rate_limit: int | None) -> None:
    """Rewrite the instances of the store in VOLUME without the rows that were deleted or moved.

    It is a reshard that moves nothing, so a store goes on serving. Under Redis routing it takes one
    instance at a time.
    """
    state = read_state(volume)
    topology, before = state.topology, sum(measure(volume, state.layout))
    if instance is not None and topology.routing is Routing.KIWI:
        raise click.UsageError("--instance needs Redis routing. Kiwi's instances share an engine.")
    for number in range(len(state.layout.data_roots)) if instance is None else [instance]:
        request = ReshardRequest(
            target=topology, origin=Origin.COMMAND, compact=number, rate_limit_bytes=rate_limit
        )
        _refuse_to_displace(state, topology)
        see_through(volume, state, request)
        state = read_state(volume)
    after = sum(measure(volume, state.layout))
    output.emit(
        {"disk_bytes_before": before, "disk_bytes": after, "epoch": state.epoch},
        f"Compacted {output.format_bytes(before)} to {output.format_bytes(after)}.",
    )


def _refuse_to_displace(state: StoreState, topology: Topology) -> None:
    """A request for the former topology would replace somebody's reshard, or take it back."""
    running = state.reshard.request if state.reshard else None
    if state.topology != topology or (running and running.compact is None):
        raise Refusal(
            TopologyReason.RESHARD_IN_PROGRESS,
            expected="no other reshard during a compaction",
            found=f"one to {running.target if running else state.topology}",
            next_step="Repeat this command once that has ended.",
        )
