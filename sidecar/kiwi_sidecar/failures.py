"""Turns what the system or RocksDB reports into a refusal that a user can act on."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from kiwi_model.reasons import ServiceReason
from kiwi_model.refusal import Refusal
from kiwi_sidecar.formats import RocksError

_NEXT_STEPS: dict[int | None, str] = {
    errno.EACCES: "Run as the user who owns the files, or correct their permissions.",
    errno.EMFILE: "Raise the limit on open files, then try again.",
    errno.ENOENT: "Check the path, and that its volume is mounted.",
    errno.ENOSPC: "Free some space or grow the volume, then try again.",
    errno.EROFS: "Mount the volume for writing, then try again.",
}


@contextmanager
def as_refusals() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # whoever read our output has left, as `head` does
    except OSError as error:
        raise Refusal(
            ServiceReason.SYSTEM_ERROR,
            expected="the system to carry out a request",
            found=f"{error.strerror}: {error.filename}" if error.filename else str(error),
            next_step=_NEXT_STEPS.get(error.errno, "Remove the cause, then try again."),
        ) from error
    except RocksError as error:
        raise Refusal(
            ServiceReason.ROCKSDB_ERROR,
            expected="files that RocksDB can read and write",
            found=str(error),
            next_step="Check the disk and its free space. Restore damaged files from a copy.",
        ) from error
