"""The operator's own reasons in conditions and Events. `docs/refusals.md` explains each."""

from enum import StrEnum

from kiwi_model.reasons import ServiceReason, SettingReason, VolumeReason


class Problem(StrEnum):
    """Stalls a store until somebody acts."""

    API_REJECTED = "ApiRejected"
    CLAIM_BEING_DELETED = "ClaimBeingDeleted"
    CLAIM_IN_USE = "ClaimInUse"
    CLAIM_LOST = "ClaimLost"
    CLAIM_NOT_FOUND = "ClaimNotFound"
    CLAIM_UNUSABLE = "ClaimUnusable"
    CONTAINER_FAILING = "ContainerFailing"
    CREDENTIALS_NOT_FOUND = "CredentialsNotFound"
    IDENTITY_UNREADABLE = "IdentityUnreadable"
    NAME_TAKEN = "NameTaken"
    PASSWORD_NOT_FOUND = "PasswordNotFound"
    POD_REFUSED = "PodRefused"
    RESHARD_STOPPED = "ReshardStopped"
    SIDECAR_TOO_OLD = "SidecarTooOld"
    SPEC_INVALID = "SpecInvalid"
    SPEC_OUT_OF_DATE = "SpecOutOfDate"
    STORAGE_CLASS_DIFFERS = "StorageClassDiffers"


class Wait(StrEnum):
    """Ends by itself."""

    API_UNAVAILABLE = "ApiUnavailable"
    CHANGING_ACCESS = "ChangingAccess"
    CHECKING_VOLUME = "CheckingVolume"
    ENGINE_STARTING = "EngineStarting"
    ENGINE_STOPPING = "EngineStopping"
    NAMESPACE_TERMINATING = "NamespaceTerminating"
    RESTORING = "Restoring"
    SIDECAR_UNREACHABLE = "SidecarUnreachable"
    SUBMITTING_SPEC = "SubmittingSpec"
    UPDATING_POD = "UpdatingPod"
    WAITING_FOR_DELETION = "WaitingForDeletion"
    WAITING_FOR_POD = "WaitingForPod"
    WAITING_FOR_RESHARD = "WaitingForReshard"


class WarningReason(StrEnum):
    """A warning in status."""

    BACKUP_DISK_UNKNOWN = "BackupDiskUnknown"
    CLAIM_SMALLER = "ClaimSmaller"
    CONTAINER_CRASHED = "ContainerCrashed"
    OUT_OF_MEMORY = "OutOfMemory"
    RESIZE_STUCK = "ResizeStuck"
    CERTIFICATE_LACKS_HOST = "CertificateLacksHost"
    ROLLOUT_HELD = "RolloutHeld"
    SIDECAR_OUTDATED = "SidecarOutdated"


# The warnings that make a store Degraded, the worst first. A failing backup does too.
DEGRADING: tuple[str, ...] = (
    ServiceReason.WRITES_FAILING,
    VolumeReason.WAL_SYNC_FAILED,
    ServiceReason.DISK_FULL,
    WarningReason.OUT_OF_MEMORY,
    ServiceReason.ENGINE_CRASHED,
    WarningReason.CONTAINER_CRASHED,
    WarningReason.RESIZE_STUCK,
    ServiceReason.DISK_NEARLY_FULL,
    SettingReason.CERTIFICATE_EXPIRING,
)


class EventReason(StrEnum):
    """Only an Event."""

    BACKUP_FAILED = "BackupFailed"
    BACKUP_FINISHED = "BackupFinished"
    BACKUP_REMOVED = "BackupRemoved"


class State(StrEnum):
    HEALTHY = "Healthy"
    NO_PROBLEM = "NoProblem"
    NO_RESHARD = "NoReshard"
    PAUSED = "Paused"
    RESHARDING = "Resharding"
    SERVING = "Serving"
    SETTLED = "Settled"
    STOPPED = "Stopped"


class StartupReason(StrEnum):
    CLUSTER_UNUSABLE = "ClusterUnusable"
    METRICS_PORT_UNUSABLE = "MetricsPortUnusable"
    NO_CREDENTIALS = "NoCredentials"
