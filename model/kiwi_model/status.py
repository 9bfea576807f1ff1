"""What `kiwi-store status --json` prints. The plugin reads it from sidecars of any release."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self
from uuid import UUID

from kiwi_model.protocol import Report, report_of
from kiwi_model.state import Compaction, Phase, StoreState
from kiwi_model.topology.model import Frozen, Topology
from kiwi_model.topology.placement import Manifest
from kiwi_model.topology.plans import moving_slots

# After the phase, the routing and the manifest's fields, which are printed at the top level.
_PRINTED = (
    *("store_id", "epoch", "data_dirs", "serving", "instances", "pinned", "former_topologies"),
    *("reshard", "last_reshard", "compaction", "compacting", "backup", "refusal", "warnings"),
    "usage",
)


class StoreStatus(Report):
    """A report of a volume that holds a store, with or without a control process."""

    phase: Phase
    serving: bool | None  # type: ignore[assignment]  # None if no control process answers
    store_id: UUID
    epoch: int
    topology: Topology
    manifest: Manifest
    data_dirs: tuple[Path, ...]
    compaction: Compaction | None = None
    compacting: int | None = None  # the instance that an automatic compaction is rewriting

    @classmethod
    def of(
        cls, volume: Path, state: StoreState, live: Report | None, *, disk_bytes: Sequence[int]
    ) -> Self:
        """`live` is the control process's report, for what the stored state cannot tell."""
        progress = live.reshard.progress if live and live.reshard else None
        stored = report_of(state, progress, disk_bytes=disk_bytes)
        judged, running = live or stored, state.reshard
        fields = dict(stored) | {
            "phase": judged.phase if judged.refusal else stored.phase,
            "serving": live.serving if live else None,
            "backup": judged.backup,
            "refusal": judged.refusal,
            "warnings": judged.warnings,
            "usage": judged.usage,
        }
        return cls(
            **fields,
            data_dirs=tuple(volume / root for root in state.layout.data_roots),
            compaction=state.compaction,
            compacting=running.request.compact if running and running.is_automatic else None,
        )

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        return cls.read(json.dumps(document | {"topology": document, "manifest": document}))

    def to_document(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json")
        head = {"phase": fields["phase"], "routing": fields["topology"]["routing"]}
        return {**head, **fields["manifest"], **{name: fields[name] for name in _PRINTED}}


class SlotRecord(Frozen):
    """A moving slot. It is derived from the store's state, so it cannot disagree."""

    slot: int
    source_instance: int
    target_instance: int | None  # None if the hash changes, so that its keys scatter
    migration_epoch: int
    state: Phase
    copy_progress: float  # the finished share of the source instance
    switch_commit_marker: bool


def slot_records(state: StoreState) -> Iterator[SlotRecord]:
    reshard = state.reshard
    if reshard is None or (reshard.commit and reshard.commit.undone_by):
        return
    source = (reshard.commit.retired if reshard.commit else state.layout).placement
    for slot, old, new in moving_slots(source, reshard.target):
        yield SlotRecord(
            slot=slot,
            source_instance=old,
            target_instance=new,
            migration_epoch=reshard.migration_epoch,
            state=reshard.phase,
            copy_progress=reshard.copied_shares[old] if reshard.copied_shares else 0.0,
            switch_commit_marker=reshard.is_committed,
        )
