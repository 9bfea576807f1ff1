"""Reasons for refusing a backup or a restore. `docs/refusals.md` explains each."""

from enum import StrEnum


class BackupReason(StrEnum):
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
