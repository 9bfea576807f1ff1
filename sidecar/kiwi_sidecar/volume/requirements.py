"""What a store needs of its file system. A lack would otherwise show only once there is data.

Also who may read a volume, and who may change it.
"""

import errno
import os
import shlex
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar import durable
from kiwi_sidecar.formats.files import hold_lock
from kiwi_sidecar.volume import errors, layout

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
_ROOT = 0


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


def make_private(volume: Path) -> None:
    """Shuts out all but the owner and the group, whatever modes Kiwi gives its files.

    The group's bits stay, since a pod's `fsGroup` works by them. Only its owner can change a
    directory, and a mount point is often root's, so those below it are closed too.
    """
    for name in ("", layout.META, *layout.DATA, layout.SET_ASIDE, layout.WORK):
        with suppress(OSError):  # absent, another user's, or on a file system with fixed modes
            mode = stat.S_IMODE((volume / name).stat().st_mode)
            if mode & stat.S_IRWXO:
                (volume / name).chmod(mode & ~stat.S_IRWXO)


def refuse_root_as_guest(volume: Path) -> None:
    """What root writes into another user's store, that user can no longer change."""
    with errors.reading(volume), suppress(FileNotFoundError, NotADirectoryError):
        if os.geteuid() == _ROOT and (owner := (volume / layout.META).stat().st_uid) != _ROOT:
            raise Refusal(
                VolumeReason.VOLUME_OF_OTHER_USER,
                expected=f"to run as user {owner}, who owns the store",
                found="root, whose files would lock that user out",
                next_step=f"Repeat this with `sudo -u '#{owner}'`, or take the store over with "
                f"`chown -R root {shlex.quote(str(volume))}`.",
            )
