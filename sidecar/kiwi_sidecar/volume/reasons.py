"""Reasons for refusing a volume, and for warning about one. `docs/refusals.md` explains each."""

from enum import StrEnum


class VolumeReason(StrEnum):
    # The volume as a whole.
    VOLUME_EMPTY = "VolumeEmpty"
    VOLUME_FOREIGN = "VolumeForeign"
    VOLUME_IN_USE = "VolumeInUse"
    VOLUME_NOT_EMPTY = "VolumeNotEmpty"
    VOLUME_UNREADABLE = "VolumeUnreadable"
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
    KEYS_MISPLACED = "KeysMisplaced"
    # Commands.
    SOURCE_NOT_KIWI = "SourceNotKiwi"
    SOURCE_IN_USE = "SourceInUse"
    SOURCE_INCOMPLETE = "SourceIncomplete"
    SOURCE_UNREADABLE = "SourceUnreadable"
    SOURCE_OVERLAPS = "SourceOverlaps"
    LOSS_NOT_CONFIRMED = "LossNotConfirmed"
    # Only ever warnings.
    GENERATION_UNUSED = "GenerationUnused"
    QUARANTINE_MISSING = "QuarantineMissing"
