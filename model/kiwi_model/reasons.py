"""Every reason that a sidecar or `kiwi-store` gives. `docs/refusals.md` explains each."""

from enum import StrEnum

from kiwi_model.refusal import Refusal


class TopologyReason(StrEnum):
    """Refusing a topology or a stored state."""

    AWAITING_APPROVAL = "AwaitingApproval"
    AWAITING_SWITCH_WINDOW = "AwaitingSwitchWindow"
    COMMAND_UNKNOWN = "CommandUnknown"
    FORMAT_UNKNOWN = "FormatUnknown"
    HASH_MISMATCH = "HashMismatch"
    HASH_TAG_RULE_MISMATCH = "HashTagRuleMismatch"
    RESHARD_COMMITTED = "ReshardCommitted"
    RESHARD_IN_PROGRESS = "ReshardInProgress"
    SIDECAR_TOO_OLD = "SidecarTooOld"
    SLOT_CHOICE_INVALID = "SlotChoiceInvalid"
    SLOT_MAP_CHECKSUM_MISMATCH = "SlotMapChecksumMismatch"
    SLOT_MAP_CORRUPT = "SlotMapCorrupt"
    SLOT_MAP_MISSING = "SlotMapMissing"


class SettingReason(StrEnum):
    """Refusing a setting, a password or a certificate, or warning about one."""

    CERTIFICATE_EXPIRING = "CertificateExpiring"
    CERTIFICATE_INVALID = "CertificateInvalid"
    FORMER_PASSWORD_ACCEPTED = "FormerPasswordAccepted"
    PASSWORD_INVALID = "PasswordInvalid"
    PATH_UNSUPPORTED = "PathUnsupported"
    SETTING_INVALID = "SettingInvalid"
    SETTING_MANAGED = "SettingManaged"
    SETTING_UNKNOWN = "SettingUnknown"
    SETTING_UNSUPPORTED = "SettingUnsupported"
    SETTINGS_EXCEED_MEMORY = "SettingsExceedMemory"


class VolumeReason(StrEnum):
    """Refusing a volume, or warning about one."""

    # The volume as a whole.
    VOLUME_EMPTY = "VolumeEmpty"
    VOLUME_FOREIGN = "VolumeForeign"
    VOLUME_IN_USE = "VolumeInUse"
    VOLUME_NOT_EMPTY = "VolumeNotEmpty"
    VOLUME_OF_OTHER_USER = "VolumeOfOtherUser"
    VOLUME_UNREADABLE = "VolumeUnreadable"
    VOLUME_UNSUPPORTED = "VolumeUnsupported"
    VOLUME_UNWRITABLE = "VolumeUnwritable"
    METADATA_DAMAGED = "MetadataDamaged"
    GENERATION_RETIRED = "GenerationRetired"
    STORE_MISMATCH = "StoreMismatch"
    INSTANCE_COUNT_MISMATCH = "InstanceCountMismatch"
    ROUTING_MISMATCH = "RoutingMismatch"
    # Its instances.
    INSTANCE_MISSING = "InstanceMissing"
    INSTANCE_UNDECLARED = "InstanceUndeclared"
    INSTANCE_SWAPPED = "InstanceSwapped"
    INSTANCE_FOREIGN = "InstanceForeign"
    INSTANCE_DAMAGED = "InstanceDamaged"
    INSTANCE_ROLLED_BACK = "InstanceRolledBack"
    CURRENT_LOST = "CurrentLost"
    ENTRY_UNEXPECTED = "EntryUnexpected"
    KIWI_MANIFEST_MISSING = "KiwiManifestMissing"
    KIWI_MANIFEST_DAMAGED = "KiwiManifestDamaged"
    KIWI_MANIFEST_MISMATCH = "KiwiManifestMismatch"
    COLUMN_FAMILY_MISSING = "ColumnFamilyMissing"
    COLUMN_FAMILY_UNKNOWN = "ColumnFamilyUnknown"
    TABLE_MISSING = "TableMissing"
    TABLE_SIZE_MISMATCH = "TableSizeMismatch"
    TABLE_DAMAGED = "TableDamaged"
    WAL_MISSING = "WalMissing"
    WAL_DAMAGED = "WalDamaged"
    WAL_GARBLED = "WalGarbled"
    KEYS_MISPLACED = "KeysMisplaced"
    QUARANTINE_MISSING = "QuarantineMissing"
    # Commands.
    SOURCE_NOT_KIWI = "SourceNotKiwi"
    SOURCE_IN_USE = "SourceInUse"
    SOURCE_INCOMPLETE = "SourceIncomplete"
    SOURCE_PARTIAL = "SourcePartial"
    SOURCE_AMBIGUOUS = "SourceAmbiguous"
    SOURCE_UNREADABLE = "SourceUnreadable"
    SOURCE_OVERLAPS = "SourceOverlaps"
    LOSS_NOT_CONFIRMED = "LossNotConfirmed"
    # Only ever a warning.
    GENERATION_UNUSED = "GenerationUnused"
    WAL_SYNC_FAILED = "WalSyncFailed"


class ServiceReason(StrEnum):
    """From the control process and the commands."""

    ADOPT_PATH_INVALID = "AdoptPathInvalid"
    ALREADY_SERVED = "AlreadyServed"
    AWAITING_BACKUP = "AwaitingBackup"
    BACKUP_FAILED = "BackupFailed"
    BACKUP_NOT_DECLARED = "BackupNotDeclared"
    BOOTSTRAP_FAILED = "BootstrapFailed"
    CREDENTIALS_MISSING = "CredentialsMissing"
    CREDENTIALS_PENDING = "CredentialsPending"
    DATA_NOT_ADOPTED = "DataNotAdopted"
    DECLARATION_INVALID = "DeclarationInvalid"
    DISK_FULL = "DiskFull"
    DISK_NEARLY_FULL = "DiskNearlyFull"
    ENGINE_CRASHED = "EngineCrashed"
    ENGINE_FAILED = "EngineFailed"
    ENGINE_MISSING = "EngineMissing"
    ENGINE_STUCK = "EngineStuck"
    ENGINE_UNRESPONSIVE = "EngineUnresponsive"
    EPOCH_MOVED = "EpochMoved"
    LAUNCHER_ABSENT = "LauncherAbsent"
    MESSAGE_INVALID = "MessageInvalid"
    NOT_READY = "NotReady"
    PLATFORM_UNSUPPORTED = "PlatformUnsupported"
    PORT_IN_USE = "PortInUse"
    REHEARSAL_FAILED = "RehearsalFailed"
    RESHARD_ABORTED = "ReshardAborted"
    RESTART_PENDING = "RestartPending"
    ROCKSDB_ERROR = "RocksDBError"
    ROUTER_FAILED = "RouterFailed"
    ROUTER_UNRESPONSIVE = "RouterUnresponsive"
    RUN_DIRECTORY_UNSAFE = "RunDirectoryUnsafe"
    RUN_DIRECTORY_UNWRITABLE = "RunDirectoryUnwritable"
    TEMPORARY_DIRECTORY_FULL = "TemporaryDirectoryFull"
    SCHEDULE_INVALID = "ScheduleInvalid"
    SETTINGS_REJECTED = "SettingsRejected"
    SIDECAR_GONE = "SidecarGone"
    STORE_LOST = "StoreLost"
    SYSTEM_ERROR = "SystemError"
    TOPOLOGY_OUTDATED = "TopologyOutdated"
    VECTORS_UNSETTLED = "VectorsUnsettled"
    WRITES_FAILING = "WritesFailing"


class RouterReason(StrEnum):
    """Why the router does not take an order."""

    ALREADY_RUNNING = "RouterAlreadyRunning"
    UNREACHABLE = "RouterUnreachable"
    BAD_ORDER = "RouterOrderInvalid"
    CANNOT_LISTEN = "RouterCannotListen"
    NOT_DRAINED = "RouterNotDrained"


class ReshardReason(StrEnum):
    """Why a reshard waits or stops."""

    CATCH_UP_TOO_SLOW = "CatchUpTooSlow"
    COMPACTION_FAILED = "CompactionFailed"
    NOT_ENOUGH_MEMORY = "NotEnoughMemory"
    NOT_ENOUGH_SPACE = "NotEnoughSpace"
    ROW_UNKNOWN = "RowUnknown"
    TOO_MANY_ATTEMPTS = "TooManyAttempts"
    VERIFICATION_FAILED = "VerificationFailed"


class BackupReason(StrEnum):
    """Refusing a backup or a restore."""

    # Reaching the location.
    URL_INVALID = "BackupUrlInvalid"
    CREDENTIALS_INVALID = "BackupCredentialsInvalid"
    ACCESS_DENIED = "BackupAccessDenied"
    LOCATION_MISSING = "BackupLocationMissing"
    LOCATION_FAILED = "BackupLocationFailed"
    LOCATION_BUSY = "BackupLocationBusy"
    # What it holds.
    NOT_FOUND = "BackupNotFound"
    AMBIGUOUS = "BackupAmbiguous"
    DAMAGED = "BackupDamaged"
    INCOMPLETE = "BackupIncomplete"
    PATH_UNSAFE = "BackupPathUnsafe"
    FORMAT_UNKNOWN = "BackupFormatUnknown"
    # This side.
    VOLUME_FILLING = "BackupVolumeFilling"
    RESTORE_TOO_LARGE = "RestoreTooLarge"
    INTERRUPTED = "BackupInterrupted"
    # Only ever a warning.
    BUCKET_VERSIONED = "BackupBucketVersioned"
    OF_ANOTHER_OWNER = "BackupsOfAnotherOwner"


def unknown_format(found: str) -> Refusal:
    return Refusal(
        TopologyReason.FORMAT_UNKNOWN,
        expected="a format that this release knows",
        found=found,
        next_step="Use the newer release that wrote it, or one that supports that Kiwi.",
    )
