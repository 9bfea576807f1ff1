"""Refusals that more than one module makes."""

from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Refusal

_ANOTHER = (
    "Put the object back from a copy, or choose another backup. While the store exists, "
    "`kiwi-store backup --resend` makes one that relies on nothing stored before."
)


def damaged(url: str, found: str) -> Refusal:
    return Refusal(
        BackupReason.DAMAGED, expected=f"{url} as it was stored", found=found, next_step=_ANOTHER
    )


def incomplete(needed_by: str, url: str) -> Refusal:
    return Refusal(
        BackupReason.INCOMPLETE,
        expected=f"every object of {needed_by}",
        found=f"no {url}",
        next_step=_ANOTHER,
    )


def not_found(expected: str, found: str) -> Refusal:
    return Refusal(
        BackupReason.NOT_FOUND,
        expected=expected,
        found=found,
        next_step="Give the URL that backups were sent to. `kiwi-store backups URL` lists them.",
    )


def location_failed(url: str, found: str) -> Refusal:
    return Refusal(
        BackupReason.LOCATION_FAILED,
        expected=f"{url} to carry out a request",
        found=found,
        next_step="Check the server or the disk, and the way to it. A retry resumes.",
    )
