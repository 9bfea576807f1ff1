from collections.abc import Sequence
from pathlib import Path

import click

from kiwi_model.protocol import BackupReport, InstanceReport, Report, ReshardReport, report_of
from kiwi_model.reshard.slots import SlotRecord, slot_records
from kiwi_model.state import Compaction, Outcome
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
    progress = live.reshard.progress if live and live.reshard else None
    stored = report_of(state, progress, disk_bytes=measure(volume, state.layout))
    judged = live or stored
    data_dirs = [volume / root for root in state.layout.data_roots]
    running = state.reshard
    compacting = running.request.compact if running and running.is_automatic else None
    fields = {
        "phase": judged.phase if judged.refusal else stored.phase,
        "routing": state.topology.routing,
        **state.layout.placement.manifest.model_dump(),
        "store_id": state.store_id,
        "epoch": state.epoch,
    }
    document = {
        **fields,
        "data_dirs": data_dirs,
        "serving": live.serving if live else None,
        "instances": stored.instances,
        "pinned": stored.pinned,
        "former_topologies": state.former_topologies,
        "reshard": stored.reshard,
        "last_reshard": state.last_reshard,
        "compaction": state.compaction,
        "compacting": compacting,
        "backup": judged.backup,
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
    if state.compaction:
        rows["compaction"] = _describe_compaction(state.compaction, compacting)
    if judged.backup:
        rows["backup"] = _describe_backups(judged.backup)
    lines = [output.table(rows), *_instance_lines(stored.instances)]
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
