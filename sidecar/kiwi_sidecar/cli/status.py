from pathlib import Path

import click

from kiwi_sidecar.cli import options, output
from kiwi_sidecar.protocol import Report, ReshardReport, report_of
from kiwi_sidecar.service.client import ControlClient, SidecarAway
from kiwi_sidecar.topology.slots import SlotRecord, slot_records
from kiwi_sidecar.topology.state import Outcome
from kiwi_sidecar.volume.store import read_state


@click.command()
@options.volume_argument
@click.option("--slots", is_flag=True, help="Also list each slot that a reshard is moving.")
def command(volume: Path, slots: bool) -> None:
    """Show the manifest and the phase of the store in VOLUME. It is safe while the store serves."""
    live = _ask_sidecar(volume)
    state = read_state(volume)
    stored = report_of(state, live.reshard.progress if live and live.reshard else None)
    judged = live or stored
    data_dirs = [volume / root for root in state.layout.data_roots]
    fields = {
        "phase": judged.phase if judged.refusal else state.phase,
        "routing": state.topology.routing,
        **state.layout.placement.manifest.model_dump(),
        "store_id": state.store_id,
        "epoch": state.epoch,
    }
    document = {
        **fields,
        "data_dirs": data_dirs,
        "serving": live.serving if live else None,
        "former_topologies": state.former_topologies,
        "reshard": stored.reshard,
        "last_reshard": state.last_reshard,
        "refusal": judged.refusal,
        "warnings": judged.warnings,
    }
    rows = {
        **fields,
        "data_dirs": ", ".join(map(str, data_dirs)),
        "serving": "no sidecar answers" if live is None else "yes" if live.serving else "no",
    }
    if stored.reshard:
        rows["reshard"] = _describe_reshard(stored.reshard, is_driven=live is not None)
    if state.last_reshard:
        rows["last_reshard"] = _describe_outcome(state.last_reshard)
    lines = [output.table(rows)]
    if judged.refusal:
        lines.append(output.describe("Refused", judged.refusal))
    if slots:
        records = document["slots"] = list(slot_records(state))
        lines += _slot_lines(records)
    output.emit(document, "\n".join(lines))
    output.show_warnings(judged.warnings)


def _ask_sidecar(volume: Path) -> Report | None:
    try:
        return ControlClient(volume).report()
    except SidecarAway:
        return None


def _describe_reshard(reshard: ReshardReport, *, is_driven: bool) -> str:
    move = f"from {reshard.plan.source} to {reshard.plan.target}"
    if waiting := reshard.progress.waiting_for:
        return f"{move}; {waiting}"
    return f"{move}, {reshard.progress.share:.0%} done" if is_driven else move


def _describe_outcome(outcome: Outcome) -> str:
    text = f"to {outcome.plan.target}: {outcome.result} at {outcome.ended_at:%F %T %Z}"
    return f"{text}; {outcome.cause}" if outcome.cause else text


def _slot_lines(records: list[SlotRecord]) -> list[str]:
    if not records:
        return ["", "No slot is moving."]
    names = list(SlotRecord.model_fields)
    rows = [names, *(record.model_dump().values() for record in records)]
    template = "  ".join(f"{{:<{max(len(name), 10)}}}" for name in names)
    return ["", *(template.format(*map(_cell, row)).rstrip() for row in rows)]


def _cell(value: object) -> str:
    return f"{value:.0%}" if isinstance(value, float) else str(value)
