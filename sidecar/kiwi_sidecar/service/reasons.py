"""Reasons that the control process and the commands give. `docs/refusals.md` explains each."""

from enum import StrEnum


class ServiceReason(StrEnum):
    ADOPT_PATH_INVALID = "AdoptPathInvalid"
    ALREADY_SERVED = "AlreadyServed"
    BOOTSTRAP_FAILED = "BootstrapFailed"
    DECLARATION_INVALID = "DeclarationInvalid"
    ENGINE_FAILED = "EngineFailed"
    ENGINE_MISSING = "EngineMissing"
    ENGINE_STUCK = "EngineStuck"
    ENGINE_UNRESPONSIVE = "EngineUnresponsive"
    EPOCH_MOVED = "EpochMoved"
    LAUNCHER_ABSENT = "LauncherAbsent"
    MESSAGE_INVALID = "MessageInvalid"
    NOT_READY = "NotReady"
    PORT_IN_USE = "PortInUse"
    REHEARSAL_FAILED = "RehearsalFailed"
    RESHARD_ABORTED = "ReshardAborted"
    RESTART_PENDING = "RestartPending"
    ROCKSDB_ERROR = "RocksDBError"
    RUN_DIRECTORY_UNSAFE = "RunDirectoryUnsafe"
    SETTINGS_REJECTED = "SettingsRejected"
    SIDECAR_GONE = "SidecarGone"
    STORE_LOST = "StoreLost"
    SYSTEM_ERROR = "SystemError"
    TOPOLOGY_OUTDATED = "TopologyOutdated"
