import json
from contextlib import suppress
from datetime import datetime

from kiwi_model.refusal import Refusal
from kiwi_model.terminal import format_bytes, format_estimate
from kiwi_operator.plugin import Json, output
from kiwi_operator.plugin.reasons import Reason
from kiwi_operator.plugin.snapshot import Snapshot
from kiwi_operator.plugin.store import Store
from kiwi_operator.plugin.watching import OPERATOR_SECONDS, ticks


def run(store: Store, lists: bool) -> None:
    snapshot = Snapshot(store.read())
    if "backup" not in snapshot.spec:
        raise Refusal(
            Reason.BACKUP_NOT_DECLARED,
            expected=f"spec.backup in {store.name}",
            found="none",
            next_step="Set spec.backup.url, and for S3 spec.backup.credentialsSecretRef.",
        )
    url = _await_destination(store, snapshot)
    if lists:
        listing = store.work("backups", on_line=lambda _: None)
        output.emit(listing, _describe(listing, url))
        return
    with output.progress() as advance:

        def show(line: str) -> None:
            with suppress(ValueError, KeyError, TypeError):  # kubectl writes there too
                progress = json.loads(line)
                advance("Backing up", progress["share"], progress["step"])

        success = store.work("backup", "--progress-lines", on_line=show)
    removals = (f"\nRemoved the expired backup {one}." for one in success.get("removed", ()))
    output.emit(
        success,
        f"Backup {success['backup_id']} is at {url}. "
        f"Of its {format_bytes(success['size_bytes'])}, "
        f"{format_bytes(success['sent_bytes'])} had to be sent.{''.join(removals)}",
    )


def _await_destination(store: Store, snapshot: Snapshot) -> str:
    """Until the operator has passed an edit on, the sidecar would use the former URL."""
    for waited in ticks(store, "the operator to take up spec.backup", None):
        url = str(snapshot.spec.get("backup", {}).get("url"))
        if snapshot.recorded.get("backup", {}).get("url") == url:
            break
        if stall := snapshot.stall:
            found = f"that the store is stalled: {stall['message'].rstrip('.')}"
        else:
            found = f"that the operator has not passed it on in {OPERATOR_SECONDS} s"
        if stall or waited >= OPERATOR_SECONDS:
            raise Refusal(
                stall["reason"] if stall else Reason.STATUS_STALE,
                expected=f"the sidecar to know of {url}",
                found=found,
                next_step=f"See {store.suggest('status')}. "
                "`kiwi-store backups URL` lists backups without the store.",
            )
        snapshot = Snapshot(store.read())
    return url


def _describe(listing: Json, url: str) -> str:
    rows = [
        (
            one["id"],
            output.moment(datetime.fromisoformat(one["started_at"])),
            one["topology"]["db_instance_num"],
            one["topology"]["routing"],
            format_estimate(one.get("estimated_keys")),
            format_bytes(one["size_bytes"]),
            one["store_id"],
        )
        for one in listing["backups"]
    ]
    head = ("ID", "STARTED", "INSTANCES", "ROUTING", "KEYS", "SIZE", "STORE ID")
    return output.paragraphs(
        output.table([head, *rows]) if rows else f"There are no backups at {url}.",
        *(output.describe("Warning", warning) for warning in listing["warnings"]),
    )
