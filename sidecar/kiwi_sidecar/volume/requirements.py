"""What a store needs of its file system. A lack would otherwise show only once there is data."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar import durable
from kiwi_sidecar.formats.files import hold_lock

LOCKS = "file locks"
SYNCS = "syncing a directory"
_HARD_LINKS = "hard links"
# How the various file systems say that they lack something.
_UNSUPPORTED = {
    errno.EINVAL,
    errno.EMLINK,
    errno.ENOLCK,
    errno.ENOSYS,
    errno.EOPNOTSUPP,
    errno.EPERM,
    errno.EXDEV,
}


def check(scratch: Path) -> None:
    """Tries each in this directory of the volume, and leaves nothing there unless it fails."""
    lock, link = scratch / "LOCK", scratch / "link"
    lock.touch()
    with requiring(LOCKS), hold_lock(scratch):
        pass
    with requiring(_HARD_LINKS):
        link.hardlink_to(lock)
    with requiring(SYNCS):
        durable.sync(scratch)
    link.unlink()
    lock.unlink()


@contextmanager
def requiring(feature: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise Refusal(
            VolumeReason.VOLUME_UNSUPPORTED,
            expected=f"a file system that supports {feature}",
            found=f"one that answers {error.strerror!r}",
            next_step="Use a volume with ext4 or XFS, such as a storage class of block devices.",
        ) from error
