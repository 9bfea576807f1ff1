"""What `kiwi-store status --json` prints. The plugin reads it from sidecars of any release."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from uuid import UUID

from kiwi_model.protocol import Report, report_of
from kiwi_model.state import Compaction, Phase, StoreState
from kiwi_model.topology.model import Topology
from kiwi_model.topology.placement import Manifest

# After the phase, the routing and the manifest's fields, which are printed at the top level.
_PRINTED = (
    *("store_id", "epoch", "data_dirs", "serving", "instances", "pinned", "former_topologies"),
    *("reshard", "last_reshard", "compaction", "compacting", "backup", "refusal", "warnings"),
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
