import shlex
import time
from pathlib import Path

import click

from kiwi_model.protocol import Report, report_of
from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_model.reshard.progress import Progress
from kiwi_model.reshard.request import Origin, ReshardRequest, SlotRange
from kiwi_model.state import Outcome, Result, StoreState
from kiwi_model.terminal import move_option
from kiwi_model.topology.model import Routing, Topology
from kiwi_model.topology.plans import target_placement
from kiwi_sidecar.cli import options, output
from kiwi_sidecar.cli.client.reshards import Driver, driver_for
from kiwi_sidecar.reshard.planning import make_plan
from kiwi_sidecar.volume.store import read_state

EXIT_INTERRUPTED = 130
_POLL_SECONDS = 0.025


@click.command()
@options.volume_argument
@click.option("--to", type=options.INSTANCE_COUNT, help="The new number of instances.")
@click.option("--routing", type=options.RoutingName(), help="The new routing.")
@move_option
@click.option("--rate-limit", type=options.ByteSize(), help="Bytes to read a second, like 50Mi.")
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option("--abort", is_flag=True, help="Drop a reshard that has not switched yet.")
def command(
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
    """Prints the result of `see_through`."""
    report, outcome = see_through(volume, before, request, resuming=resuming)
    _show_result(before, read_state(volume), report, outcome)


def see_through(
    volume: Path, before: StoreState, request: ReshardRequest, *, resuming: bool = False
) -> tuple[Report, Outcome | None]:
    """Waits for the end. Raises `Refusal` unless the target is reached.

    `before` is the state from which the request was made.
    """
    is_online = False
    try:
        with driver_for(volume) as driver:
            is_online = driver.is_online
            running = driver.report().reshard
            if not resuming or (running and _is_same_move(running.request, request)):
                _submit(driver, request, before.epoch)
            report = _await_end(driver, request)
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
    _require_arrival(read_state(volume), request, outcome)
    return report, outcome


def _submit(driver: Driver, request: ReshardRequest, epoch: int) -> None:
    try:
        driver.submit(request, epoch)
    except Refusal as refusal:
        if refusal.reason != ServiceReason.EPOCH_MOVED:
            raise
        # The switch may have been that of this very reshard.
        report = driver.report()
        latest = report.reshard or report.last_reshard
        if not (latest and _is_same_move(latest.request, request)):
            raise


def _request(
    state: StoreState,
    to: int | None,
    routing: Routing | None,
    slots: tuple[SlotRange, ...],
    rate_limit: int | None,
) -> ReshardRequest:
    """What is not given stays as the running reshard has it, or else as the store has it."""
    running = state.reshard.request if state.reshard else None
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


def _is_same_move(one: ReshardRequest, other: ReshardRequest) -> bool:
    return one.goal == other.goal


def _await_end(driver: Driver, request: ReshardRequest) -> Report:
    waited_for = None
    with output.progress_bar(f"To {request.target}") as advance:
        while (report := driver.report()).reshard:
            if not _is_same_move(report.reshard.request, request):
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


def _require_arrival(after: StoreState, request: ReshardRequest, outcome: Outcome | None) -> None:
    has_arrived = target_placement(after, request) == after.layout.placement
    has_stopped = outcome is not None and outcome.result is not Result.FINISHED
    if not has_arrived or (request.rewrites_in_place and has_stopped):
        if outcome and outcome.cause:
            raise Refusal.of(outcome.cause)
        raise Refusal(
            ServiceReason.RESHARD_ABORTED,
            expected=f"the reshard to {request.target} to finish",
            found=f"that it was aborted, so no slot has moved and the store has {after.topology}",
            next_step="Repeat the command to start it again.",
        )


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
    with driver_for(volume) as driver:
        if was_running:
            driver.abort(state.epoch)
        report = driver.report()
    text = "Aborted the reshard." if was_running else "No reshard is in progress."
    outcome = report.last_reshard if was_running else None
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
    if state.reshard and _is_same_move(state.reshard.request, request):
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
