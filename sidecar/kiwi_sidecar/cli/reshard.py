"""`reshard`, and `compact`, which is a reshard that moves nothing."""

import shlex
import time
from pathlib import Path

import click

from kiwi_model.protocol import Progress, Report, report_of
from kiwi_model.reasons import ServiceReason, TopologyReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.request import Origin, ReshardRequest, SlotRange
from kiwi_model.state import Outcome, Result, StoreState
from kiwi_model.terminal import move_option
from kiwi_model.topology.model import Routing, Topology
from kiwi_model.topology.plans import target_placement
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.cli.client.commands import ReshardClient, reshard_client
from kiwi_sidecar.control.sizes import measure
from kiwi_sidecar.reshard.errors import require_arrival
from kiwi_sidecar.reshard.resources import make_plan
from kiwi_sidecar.volume.store import read_state

EXIT_INTERRUPTED = 130
_POLL_SECONDS = 0.025


@click.command()
@options.volume_argument
@click.option("--to", type=options.INSTANCE_COUNT, help="The new number of instances.")
@click.option("--routing", type=options.ROUTING, help="The new routing.")
@move_option
@click.option("--rate-limit", type=options.ByteSize(), help="Bytes to read a second, like 50Mi.")
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option("--abort", is_flag=True, help="Drop a reshard that has not switched yet.")
def reshard_command(
    volume: Path,
    to: int | None,
    routing: Routing | None,
    slots: tuple[SlotRange, ...],
    rate_limit: int | None,
    dry_run: bool,
    abort: bool,
) -> None:
    """Reshard the store in VOLUME, and wait for the end. With no target, resume.

    If a sidecar is serving the store, it does the work while the store goes on serving.
    """
    if abort:
        if to or routing or slots or rate_limit or dry_run:
            raise click.UsageError("--abort goes with no other option but --json.")
        _abort(volume)
        return
    state = read_state(volume)
    request = _request(state, to, routing, slots, rate_limit)
    if dry_run:
        _show_plan(volume, state, request)
    else:
        run_reshard(volume, state, request, resuming=not (to or routing or slots))


def run_reshard(
    volume: Path, before: StoreState, request: ReshardRequest, *, resuming: bool = False
) -> None:
    """Runs a reshard to its end, and prints the result."""
    report, outcome = _run_to_end(volume, before, request, resuming=resuming)
    _show_result(before, read_state(volume), report, outcome)


def _run_to_end(
    volume: Path, before: StoreState, request: ReshardRequest, *, resuming: bool = False
) -> tuple[Report, Outcome | None]:
    """Waits for the end. Raises `Refusal` unless the target is reached.

    `before` is the state from which the request was made.
    """
    is_online = False
    try:
        with reshard_client(volume) as client:
            is_online = client.is_online
            running = client.report().reshard
            if not resuming or (running and running.request.goal == request.goal):
                _submit(client, request, before.epoch)
            report = _await_end(client, request)
    except KeyboardInterrupt:
        again = f"kiwi-store reshard {shlex.quote(str(volume))}"
        fate = "goes on in the sidecar" if is_online else "is paused"
        click.echo(
            f"\nThe reshard {fate}. To see it to its end: {again}\nTo drop it: {again} --abort",
            err=True,
        )
        raise click.exceptions.Exit(EXIT_INTERRUPTED) from None
    outcome, earlier = report.last_reshard, before.last_reshard
    if outcome and earlier and outcome.started_at == earlier.started_at:
        outcome = None
    require_arrival(read_state(volume), request, outcome)
    return report, outcome


def _submit(client: ReshardClient, request: ReshardRequest, epoch: int) -> None:
    try:
        client.submit(request, epoch)
    except Refusal as refusal:
        if refusal.reason != ServiceReason.EPOCH_MOVED:
            raise
        # The switch may have been that of this very reshard.
        report = client.report()
        latest = report.reshard or report.last_reshard
        if not (latest and latest.request.goal == request.goal):
            raise


def _request(
    state: StoreState,
    to: int | None,
    routing: Routing | None,
    slots: tuple[SlotRange, ...],
    rate_limit: int | None,
) -> ReshardRequest:
    """What is not given stays as the running reshard has it, or else as the store has it."""
    running = state.requested_reshard.request if state.requested_reshard else None
    basis = running.target if running else state.topology
    target = Topology(db_instance_num=to or basis.db_instance_num, routing=routing or basis.routing)
    resumed = running if running and running.target == target else None
    if resumed and slots and set(slots) != set(resumed.slots):
        resumed = None
    return ReshardRequest(
        target=target,
        origin=Origin.COMMAND,
        slots=resumed.slots if resumed else slots,
        repair=bool(resumed and resumed.repair),
        compact=resumed.compact if resumed else None,
        rate_limit_bytes=rate_limit or (resumed.rate_limit_bytes if resumed else None),
    )


def _await_end(client: ReshardClient, request: ReshardRequest) -> Report:
    waited_for = None
    with output.progress_bar(f"To {request.target}") as advance:
        while (report := client.report()).reshard:
            if report.reshard.request.goal != request.goal:
                break  # ours has ended, and somebody has begun another
            progress = report.reshard.progress
            advance(progress.share, f"{report.phase}  {_describe_progress(progress)}")
            if progress.waiting_for and progress.waiting_for.reason != waited_for:
                output.show_warnings([progress.waiting_for])
                waited_for = progress.waiting_for.reason
            time.sleep(_POLL_SECONDS)
    return report


def _describe_progress(progress: Progress) -> str:
    parts = [progress.step]
    if progress.bytes_per_second:
        parts.append(f"{output.format_bytes(progress.bytes_per_second)}/s")
    if progress.seconds_left:
        parts.append(f"{progress.seconds_left:.0f} s left")
    return ", ".join(filter(None, parts))


def _show_result(
    before: StoreState, after: StoreState, report: Report, outcome: Outcome | None
) -> None:
    if outcome is None or outcome.result is not Result.FINISHED:
        has_new_pins = after.layout.placement.pinned != before.layout.placement.pinned
        _emit(report, outcome, _nothing_to_move(after) + " The pins have changed." * has_new_pins)
        return
    seconds = (outcome.ended_at - outcome.started_at).total_seconds()
    text = f"The store now has {report.topology}."
    if outcome.plan.source == outcome.plan.target and (moved := outcome.plan.moving_slots):
        text = f"Moved {moved:,} {'slot' if moved == 1 else 'slots'}."
    text += f" That took {seconds:.1f} s"
    if outcome.pause_seconds is not None:
        text += f", of which clients waited {outcome.pause_seconds:.2f} s"
    _emit(report, outcome, f"{text}.")


def _nothing_to_move(state: StoreState) -> str:
    return f"The store has {state.topology}. There is nothing to move."


def _abort(volume: Path) -> None:
    state = read_state(volume)
    was_running = state.reshard is not None
    with reshard_client(volume) as client:
        if was_running:
            client.abort(state.epoch)
        report = client.report()
    text = "Aborted the reshard." if was_running else "No reshard is in progress."
    outcome = report.last_reshard if state.requested_reshard else None
    if was_running and not state.requested_reshard:
        text = "No reshard is in progress. The automatic compaction is put off."
    _emit(report, outcome, f"{text} The store has {report.topology}.")


def _emit(report: Report, outcome: Outcome | None, text: str) -> None:
    assert report.manifest and report.topology
    document = {
        "result": outcome.result if outcome else None,
        "routing": report.topology.routing,
        **report.manifest.model_dump(),
        "phase": report.phase,
        "epoch": report.epoch,
        "pinned": report.pinned,
        "last_reshard": report.last_reshard,
    }
    output.emit(document, text)


def _show_plan(volume: Path, state: StoreState, request: ReshardRequest) -> None:
    current, target = state.layout.placement, target_placement(state, request)
    if state.reshard and state.reshard.request.goal == request.goal:
        plan = state.reshard.plan
    elif target.manifest == current.manifest:
        pins = " Only the pins would change." * (target.pinned != current.pinned)
        _emit(report_of(state), None, _nothing_to_move(state) + pins)
        return
    else:
        plan = make_plan(volume, state, request)
    rows = {
        "From": plan.source,
        "To": plan.target,
        "Slots that move": f"{plan.moving_slots:,}",
        "Data that moves": output.format_bytes(plan.moving_bytes),
        "Data to copy": output.format_bytes(plan.copied_bytes),
        "Disk needed": output.format_bytes(plan.disk_bytes_needed),
        "Memory needed": output.format_bytes(plan.memory_bytes_needed),
        "Estimated time": f"{plan.estimated_seconds:.0f} s",
        "Digest": plan.digest,
    }
    output.emit(plan, "\n".join([output.table(rows), *plan.behaviour_changes]))


@click.command()
@options.volume_argument
@click.option("--instance", type=click.IntRange(min=0), help="Only this one, under Redis routing.")
@click.option("--rate-limit", type=options.ByteSize(), help="Bytes to read a second, like 50Mi.")
def compact_command(volume: Path, instance: int | None, rate_limit: int | None) -> None:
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
        refuse_to_displace(state, topology)
        _run_to_end(volume, state, request)
        state = read_state(volume)
    after = sum(measure(volume, state.layout))
    output.emit(
        {"disk_bytes_before": before, "disk_bytes": after, "epoch": state.epoch},
        f"Compacted {output.format_bytes(before)} to {output.format_bytes(after)}.",
    )


def refuse_to_displace(state: StoreState, topology: Topology) -> None:
    """A request for the former topology would replace somebody's reshard, or take it back."""
    running = state.reshard.request if state.reshard else None
    if state.topology != topology or (running and running.compact is None):
        raise Refusal(
            TopologyReason.RESHARD_IN_PROGRESS,
            expected="no other reshard during a compaction or a repair",
            found=f"one to {running.target if running else state.topology}",
            next_step="Repeat this command once that has ended.",
        )
