"""The text of `status`. What the pod says now is kept apart from what the operator once wrote."""

import json
from collections.abc import Iterator

from kiwi_model.protocol import BackupReport, Transfer, Usage
from kiwi_model.status import StoreStatus
from kiwi_model.terminal import format_bytes, format_estimate
from kiwi_model.topology.model import read_leniently
from kiwi_operator.plugin import Json, output, watching
from kiwi_operator.plugin.editing import manager_of
from kiwi_operator.plugin.picture import SlotMap
from kiwi_operator.plugin.snapshot import Snapshot, topology_of
from kiwi_operator.plugin.store import Store
from kiwi_operator.resource.status import BackupStatus, TransferStatus


def describe_store(store: Store, snapshot: Snapshot) -> str:
    title = "{namespace}/{name}".format_map(snapshot.resource["metadata"])
    if snapshot.is_live:
        parts: list[str | None] = [
            f"{title}, live from its pod\n{output.fields(_live_rows(store, snapshot))}"
        ]
        parts += (_picture(snapshot.live), *_live_findings(store, snapshot.live))
    else:
        parts = [
            f"{title}, NOT LIVE: its pod {'gave no status' if snapshot.answer else 'was not asked'}"
        ]
        if snapshot.unreachable:
            parts.append(output.describe("Cause", snapshot.unreachable.finding))
    return output.paragraphs(*parts, *_recorded_parts(snapshot))


def describe_list(snapshots: list[Snapshot], with_namespace: bool) -> str:
    if not snapshots:
        return "No stores found."
    head = ("NAMESPACE", "NAME", "SERVING", "PHASE", "INSTANCES", "ROUTING", "SOURCE", "NOTES")
    return output.table([row[not with_namespace :] for row in (head, *map(_row, snapshots))])


def _row(snapshot: Snapshot) -> tuple[object, ...]:
    metadata, recorded = snapshot.resource["metadata"], snapshot.recorded
    notes = [(one or {}).get("reason") for one in (snapshot.stall, snapshot.degradation)]
    notes.append(snapshot.spec["paused"] and "Paused")
    if snapshot.is_live:
        live, running = snapshot.live, snapshot.running
        serving = {True: "yes", False: "no", None: "unknown"}[live.serving]
        cells: tuple[object, ...] = (serving, live.phase, *dict(live.topology).values(), "live")
        if running:
            notes.append(f"{running.progress.share:.0%}")
        findings = (
            running.progress.waiting_for if running else None,
            live.refusal,
            *live.warnings,
        )
        notes += (finding.reason for finding in findings if finding)
    else:
        shape = (
            recorded.get("manifest", {}).get(name, "-") for name in ("dbInstanceNum", "routing")
        )
        was_serving = "was" if snapshot.condition("Ready") else "was not"
        cells = (was_serving, recorded.get("phase", "-"), *shape, "recorded")
        notes.append(snapshot.unreachable and snapshot.unreachable.reason)
    notes += (finding["reason"] for finding in _recorded_warnings(snapshot))
    notes.append(snapshot.staleness and "OperatorBehind")
    remarks = ", ".join(dict.fromkeys(filter(None, notes)))
    return metadata["namespace"], metadata["name"], *cells, remarks


def _live_rows(store: Store, snapshot: Snapshot) -> Json:
    live, spec = snapshot.live, snapshot.spec
    serving = {True: "yes", False: "no", None: "unknown: the control process does not answer"}
    rows = {
        "Serving": serving[live.serving] + " (spec.stopped is set)" * spec["stopped"],
        "Phase": live.phase,
        "Topology": snapshot.topology,
        **_usage_rows(live.usage),
        "Store ID": f"{live.store_id}, epoch {live.epoch}",
        "Spec": _describe_spec(store, snapshot),
        "Managed by": manager_of(snapshot.resource),
    }
    if running := snapshot.running:
        progress = running.progress
        rows["Reshard"] = watching.describe_move(running) + ", committed" * running.committed
        rows["Progress"] = f"{progress.share:.0%}  {watching.describe_figures(progress)}"
        rows["Plan"] = running.plan.digest
    if outcome := live.last_reshard:
        ending = f"{outcome.result.lower()} at {output.moment(outcome.ended_at)}"
        rows["Last reshard"] = f"{watching.describe_move(outcome)}, {ending}"
    if due := live.compaction:
        failure = f"; {due.cause.reason}: {due.cause.next_step}" if due.cause else ""
        when = "now" if live.compacting is not None else output.moment(due.not_before)
        rows["Compaction"] = f"instance {due.instances[0]} from {when}{failure}"
    return rows | _backup_rows(snapshot.backup)


def _usage_rows(usage: Usage | None) -> Json:
    if usage is None:
        return {}
    used, free = usage.volume_used_bytes, usage.volume_free_bytes
    rate, clients = usage.requests_per_second, usage.clients
    traffic = (
        None if rate is None else f"{rate:,.1f} requests a second",
        None if clients is None else f"{clients:,} client{'s' * (clients != 1)}",
    )
    share = used / max(used + free, 1)
    return {
        "Disk": f"{format_bytes(used)} used ({share:.0%}), {format_bytes(free)} free",
        "Keys": f"{format_estimate(usage.keys_in_tables)}, without those that are not yet flushed",
        "Kiwi's memory": format_bytes(usage.engine_memory_bytes),
        "Traffic": ", ".join(filter(None, traffic)) or None,
    }


def _describe_spec(store: Store, snapshot: Snapshot) -> str | None:
    if snapshot.spec["paused"]:
        return "paused, so edits are not acted on"
    if snapshot.running:
        return None
    if goal := snapshot.pending:
        return f"asks for a reshard to {goal.topology}, which is not running"
    if (declared := topology_of(snapshot.spec)) != snapshot.topology:
        if manager_of(snapshot.resource) and not snapshot.live.refusal:
            fold = store.suggest("reshard", "--fold", "--print-patch")
            return f"says {declared}; {fold} prints the update for its source"
        return f"says {declared}; {store.suggest('reshard', '--fold')} updates it"
    return None


def _picture(live: StoreStatus) -> str | None:
    if not live.instances:
        return None
    notes = [
        f"{one.slots:>6,} slots, {format_bytes(one.disk_bytes or 0)}"
        + f", {one.pinned_slots:,} pinned" * bool(one.pinned_slots)
        for one in live.instances
    ]
    slot_map = SlotMap.of(live)
    return f"{slot_map.draw(notes)}\n{slot_map.legend}"


def _live_findings(store: Store, live: StoreStatus) -> Iterator[str]:
    running, outcome = live.reshard, live.last_reshard
    if live.refusal:
        yield output.describe("Refused", live.refusal)
    if running and running.progress.waiting_for:
        yield watching.describe_wait(store, running.progress.waiting_for)
    if outcome and outcome.cause and not running:
        yield output.describe("The last reshard failed", outcome.cause)
    yield from (output.describe("Warning", warning) for warning in live.warnings)


def _recorded_parts(snapshot: Snapshot) -> Iterator[str]:
    recorded = snapshot.recorded
    if "conditions" not in recorded:
        yield "The operator has not reported on this store. Is it running?"
        return
    if snapshot.staleness:
        yield (
            f"The operator's report is OUT OF DATE: {snapshot.staleness}. "
            "If this lasts, check that it runs."
        )
        if snapshot.is_live:
            return
    unexplained = ["Stalled", "Degraded", "Reconciling"] + ["Resharding"] * (not snapshot.is_live)
    rows: Json = {
        one["type"]: f"{one['status']} ({one['reason']})"
        + f": {one['message']}" * (one["status"] == "True" and one["type"] in unexplained)
        for one in recorded["conditions"]
    }
    if not snapshot.is_live:
        rows["Phase"] = recorded.get("phase")
        rows["Topology"] = topology_of(recorded["manifest"]) if "manifest" in recorded else None
        rows["Progress"] = recorded.get("reshard", {}).get("progress")
        rows |= _backup_rows(snapshot.backup)
    rows["Endpoint"] = recorded.get("endpoint")
    rows["Sidecar"] = recorded.get("sidecar", {}).get("image")
    if restore := recorded.get("restore"):
        rows["Restore"] = _describe_transfer(read_leniently(TransferStatus, json.dumps(restore)))
    yield f"As the operator last wrote\n{output.fields(rows)}"
    yield from (output.describe("Warning", warning) for warning in _recorded_warnings(snapshot))


def _backup_rows(backup: BackupReport | BackupStatus | None) -> Json:
    if backup is None:
        return {}
    success, failure = backup.last_success, backup.last_failure
    return {
        "Running backup": backup.running and _describe_transfer(backup.running),
        "Last backup": success and f"{success.backup_id}, {format_bytes(success.size_bytes)}",
        "Last failed backup": failure
        and f"{output.moment(failure.ended_at)}, {failure.cause.reason}",
        "Next backup": backup.next_at and output.moment(backup.next_at),
    }


def _describe_transfer(transfer: Transfer | TransferStatus) -> str:
    percent = round(100 * transfer.share) if isinstance(transfer, Transfer) else transfer.percent
    return f"{percent}%  {transfer.waiting_for.reason if transfer.waiting_for else transfer.step}"


def _recorded_warnings(snapshot: Snapshot) -> list[Json]:
    """Those that the pod has not just given itself."""
    known = {one.reason for one in snapshot.live.warnings} if snapshot.is_live else set()
    return [one for one in snapshot.recorded.get("warnings", ()) if one["reason"] not in known]
