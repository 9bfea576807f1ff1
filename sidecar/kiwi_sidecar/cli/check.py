"""`check`, which says whether a store may start, and `accept`, which lets a refused one start."""

from pathlib import Path

import click

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_model.state import StoreState
from kiwi_model.topology.model import Routing, Topology
from kiwi_sidecar import memory
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.store import on_current_state


def describe_store(volume: Path, state: StoreState) -> dict[str, object]:
    return {
        "volume": volume,
        "store_id": state.store_id,
        "routing": state.topology.routing,
        **state.layout.placement.manifest.model_dump(),
    }


@click.command()
@options.volume_argument
@options.instances_option
@options.routing_option
@click.option(
    "--deep",
    is_flag=True,
    help="Also verify every block's checksum and every key's place. Allowed while serving.",
)
def check_command(volume: Path, instances: int, routing: Routing, deep: bool) -> None:
    """Refuse unless an engine could safely start on VOLUME with exactly this topology.

    It changes nothing.
    """
    wanted = [Topology(db_instance_num=instances, routing=routing)]
    if deep:
        options.reserve_memory(memory.READING)

    def check(state: StoreState) -> None:
        warnings = gate.check(volume, state, topologies=wanted, accept_former=False, serving=deep)
        document = describe_store(volume, state)
        text = f"{volume} is a sound store of {state.topology}."
        if deep:
            from kiwi_sidecar.maintenance.audit import deep_check

            with output.progress_bar("Checking") as advance:
                document["audit"] = report = deep_check(volume, state, advance)
            text += f"\nEvery checksum holds, and all {report.reachable_keys} keys are in place."
        warnings += state.warnings
        output.emit(document | {"warnings": warnings}, text)
        output.show_warnings(warnings)

    on_current_state(volume, check)


@click.command()
@options.volume_argument
@click.option("--yes", is_flag=True, help="Go ahead. Without it, nothing changes.")
def accept_command(volume: Path, yes: bool) -> None:
    """Accept a loss or a deliberate restore, so that a refused store may start.

    It says what that gives up. Damaged files are moved to VOLUME/set-aside, never deleted.
    """
    from kiwi_sidecar.maintenance.accept import accept, survey

    losses = accept(volume) if yes else survey(volume)
    faults = "\n".join(
        f"{loss.path}: {loss.reason}, found {loss.found}\n  Gives up: {loss.gives_up}"
        for loss in losses
    )
    if losses and not yes:
        raise Refusal(
            VolumeReason.LOSS_NOT_CONFIRMED,
            expected="--yes before anything is given up",
            found=f"these faults:\n{faults}".removesuffix("."),
            next_step="Copy the volume if you can, then run this again with --yes.",
        )
    text = f"{faults}\nThe store may start." if losses else "There is nothing to accept."
    output.emit({"accepted": losses}, text)
