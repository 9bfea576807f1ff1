from pathlib import Path

import click

from kiwi_model.state import StoreState
from kiwi_model.topology.model import Routing, Topology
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
def command(volume: Path, instances: int, routing: Routing, deep: bool) -> None:
    """Refuse unless an engine could safely start on VOLUME with exactly this topology.

    It changes nothing.
    """
    wanted = [Topology(db_instance_num=instances, routing=routing)]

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
