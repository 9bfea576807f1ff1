"""What is reported of a backup or a restore."""

from typing import Annotated
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from kiwi_model.refusal import Finding
from kiwi_model.topology.model import Topology

BACKUP_ID = r"[0-9]{8}T[0-9]{6}Z-[0-9a-f]{8}"
STORE_ID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
CHOICE_PATTERN = rf"^({BACKUP_ID}|{STORE_ID})$"
REMOVED_STEP = "removed "  # and a backup's ID, so that a pruning that is killed hides nothing


class _Reported(BaseModel):
    # These travel from a sidecar to an operator of another release.
    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class BackupSummary(_Reported):
    """Also part of the stored format: see `docs/backups.md`."""

    id: Annotated[str, Field(pattern=rf"^{BACKUP_ID}$")]
    store_id: UUID
    owner: str  # tells apart the copies of a volume, which share its store ID
    number: int  # orders a store's backups, whatever the clock did
    started_at: AwareDatetime  # it has every write acknowledged before this
    finished_at: AwareDatetime
    topology: Topology
    epoch: int
    files: int
    size_bytes: int
    sent_bytes: int
    # Older backups lack these.
    estimated_keys: int | None = None
    epoch_seen_at: AwareDatetime | None = None  # by the first of this volume's backups to have it


class BackupResult(_Reported):
    backup: BackupSummary
    removed: tuple[str, ...] = ()
    warnings: tuple[Finding, ...] = ()


class RestoreResult(_Reported):
    store_id: UUID
    topology: Topology
    backup: BackupSummary
    fetched_bytes: int


class TransferProgress(_Reported):
    step: str
    done_bytes: int = 0
    total_bytes: int = 0

    @property
    def share(self) -> float:
        return self.done_bytes / self.total_bytes if self.total_bytes else 0.0
