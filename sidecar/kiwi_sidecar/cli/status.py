from collections.abc import Sequence
from pathlib import Path

import click

from kiwi_model.protocol import BackupReport, InstanceReport, Report, ReshardReport
from kiwi_model.state import Compaction, Outcome
from kiwi_model.status import SlotRecord, StoreStatus, slot_records
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.cli.client import ControlClient, SidecarAway
from kiwi_sidecar.control.sizes import measure
from kiwi_sidecar.volume.store import read_state

_RANGES_ON_A_LINE = 6


@click.command()
@options.volume_argument
@click.option("--slots", is_flag=True, help="Also list each slot that a reshard is moving.")
def command(volume: Path, slots: bool) -> None:
    """Show the manifest and the phase of the store in VOLUME. It is safe while the store serves."""
    live = _ask_sidecar(volume)
    state = read_state(volume)
    status = StoreStatus.of(volume, state, live, disk_bytes=measure(volume, state.layout))
    document = status.to_document()
    rows = {
        "phase": status.phase,
        "routing": status.topology.routing,
        **dict(status.manifest),
        "store_id": status.store_id,
        "epoch": status.epoch,
        "data_dirs": ", ".join(map(str, status.data_dirs)),
        "serving": "no sidecar answers" if live is None else "yes" if live.serving else "no",
    }
    if status.reshard:
        rows["reshard"] = _describe_reshard(status.reshard, is_driven=live is not None)
    if status.last_reshard:
        rows["last_reshard"] = _describe_outcome(status.last_reshard)
    if status.compaction:
        rows["compaction"] = _describe_compaction(status.compaction, status.compacting)
    if status.backup:
        rows["backup"] = _describe_backups(status.backup)
    lines = [output.table(rows), *_instance_lines(status.instances)]
    if status.refusal:
        lines.append(output.describe("Refused", status.refusal))
    if slots:
        records = document["slots"] = list(slot_records(state))
        lines += _slot_lines(records)
    output.emit(document, "\n".join(lines))
    output.show_warnings(status.warnings)


def _ask_sidecar(volume: Path) -> Report | None:
    try:
        return ControlClient(volume).report()
    except SidecarAway:
        return None


def _describe_reshard(reshard: ReshardReport, *, is_driven: bool) -> str:
    plan = reshard.plan
    move = f"from {plan.source} to {plan.target}"
    if plan.source == plan.target and plan.moving_slots:
        move = f"of {plan.moving_slots:,} slots"
    if reshard.request.compact is not None:
        move = f"to compact instance {reshard.request.compact}"
    if waiting := reshard.progress.waiting_for:
        return f"{move}; {waiting}"
    return f"{move}, {reshard.progress.share:.0%} done" if is_driven else move


def _describe_outcome(outcome: Outcome) -> str:
    text = f"to {outcome.plan.target}: {outcome.result} at {outcome.ended_at:%F %T %Z}"
    return f"{text}; {outcome.cause}" if outcome.cause else text


def _describe_compaction(due: Compaction, compacting: int | None) -> str:
    text = f"due for instance {', '.join(map(str, due.instances))}"
    if compacting is not None:
        return f"{text}; {compacting} has begun"
    text += f", from {due.not_before:%F %T %Z}"
    return f"{text}; {due.cause}" if due.cause else text


def _describe_backups(backups: BackupReport) -> str:
    success, failure = backups.last_success, backups.last_failure
    text = f"to {backups.url}, " + (
        f"last at {success.started_at:%F %T %Z}" if success else "none yet"
    )
    return f"{text}; {failure.cause}" if failure and backups.is_failing else text


def _instance_lines(instances: Sequence[InstanceReport]) -> list[str]:
    template = "{:>8}  {:>6}  {:>6}  {:>10}  {}"
    has_ranges = any(one.ranges for one in instances)
    lines = [template.format("instance", "slots", "pinned", "on disk", "ranges" * has_ranges)]
    for number, one in enumerate(instances):
        ranges = ",".join(one.ranges[:_RANGES_ON_A_LINE])
        if more := len(one.ranges[_RANGES_ON_A_LINE:]) + one.ranges_omitted:
            ranges += f" and {more:,} more"
        size = output.format_bytes(one.disk_bytes or 0)
        lines.append(template.format(number, one.slots, one.pinned_slots, size, ranges))
    return ["", *map(str.rstrip, lines)] if instances else []


def _slot_lines(records: list[SlotRecord]) -> list[str]:
    if not records:
        return ["", "No slot is moving."]
    names = list(SlotRecord.model_fields)
    rows = [names, *(record.model_dump().values() for record in records)]
    template = "  ".join(f"{{:<{max(len(name), 10)}}}" for name in names)
    return ["", *(template.format(*map(_cell, row)).rstrip() for row in rows)]


def _cell(value: object) -> str:
    return f"{value:.0%}" if isinstance(value, float) else str(value)
