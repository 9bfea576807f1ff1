from pathlib import Path
from typing import TYPE_CHECKING

import click

from kiwi_model.reshard.request import REPAIR_CAVEAT, Origin, ReshardRequest
from kiwi_sidecar import memory
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.volume.gate import on_sound_store
from kiwi_sidecar.volume.store import read_state

if TYPE_CHECKING:
    from kiwi_sidecar.maintenance.audit import Audit


def describe_audit(report: "Audit") -> str:
    lines = [f"{report.reachable_keys} keys are reachable and {report.hidden_keys} are hidden."]
    places = {f"instance {one.instance}": one.misplaced_by_type for one in report.instances}
    for place, by_type in (places | {"quarantine": report.quarantined_by_type}).items():
        if by_type:
            kinds = ", ".join(f"{count} {kind}" for kind, count in by_type.items())
            lines.append(f"  {place}: {sum(by_type.values())} ({kinds})")
    return "\n".join(lines)


@click.command()
@options.volume_argument
@click.option(
    "--repair",
    is_flag=True,
    help="Make them reachable. A reachable key wins over a hidden copy, which is quarantined. "
    + REPAIR_CAVEAT,
)
def command(volume: Path, repair: bool) -> None:
    """Find keys that are stored in the wrong instance, where Kiwi never looks for them.

    It is safe while the store is serving.
    """
    options.reserve_memory(memory.READING)
    from kiwi_sidecar.maintenance.audit import audit

    with output.progress_bar("Auditing") as advance:
        state, report = on_sound_store(volume, lambda state: (state, audit(volume, state, advance)))
    # A repair that was killed after its commit has nothing left to find, but is not finished.
    is_resuming = state.reshard is not None and state.reshard.request.repair
    if repair and (report.hidden_keys or state.warnings or is_resuming):
        from kiwi_sidecar.cli.reshard import refuse_to_displace, run_reshard

        now = read_state(volume)  # an audit is long, and a later epoch is refused further on
        if now.epoch == state.epoch and not (now.reshard and now.reshard.request.repair):
            refuse_to_displace(now, state.topology)
        click.echo(f"{describe_audit(report)}\nRepairing. {REPAIR_CAVEAT}", err=True)
        request = ReshardRequest(target=state.topology, origin=Origin.COMMAND, repair=True)
        run_reshard(volume, state, request)
        return
    document = report.model_dump() | {
        "hidden_keys": report.hidden_keys,
        "warnings": report.warnings,
    }
    output.emit(document, describe_audit(report))
    output.show_warnings(report.warnings)
