"""Why a command of the plugin does not do what it was asked."""

from enum import StrEnum


class Reason(StrEnum):
    KUBECTL_MISSING = "KubectlMissing"
    KUBECTL_FAILED = "KubectlFailed"
    NOT_INSTALLED = "NotInstalled"
    FORBIDDEN = "Forbidden"
    STORE_NOT_FOUND = "StoreNotFound"
    POD_UNAVAILABLE = "PodUnavailable"
    SIDECAR_FAILED = "SidecarFailed"
    SIDECAR_TOO_OLD = "SidecarTooOld"
    CONNECTION_LOST = "ConnectionLost"
    EDIT_REJECTED = "EditRejected"
    SPEC_CHANGED = "SpecChanged"
    FOLD_IN_SOURCE = "FoldInSource"
    PLAN_DIFFERS = "PlanDiffers"
    NOT_APPROVED = "NotApproved"
    NOTHING_TO_APPROVE = "NothingToApprove"
    RESHARD_IN_PROGRESS = "ReshardInProgress"
    RESHARD_COMMITTED = "ReshardCommitted"
    RESHARD_STOPPED = "ReshardStopped"
    STATUS_STALE = "StatusStale"
    BACKUP_NOT_DECLARED = "BackupNotDeclared"
    TIMED_OUT = "TimedOut"
