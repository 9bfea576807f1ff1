"""What the library raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class MetadataError(Exception):
    pass


class UsageError(MetadataError):
    """A bad argument, or a call that the value's state does not allow. Nothing has changed."""


class TooLargeError(UsageError):
    pass


class NoValueError(MetadataError):
    """Nothing is stored under this name."""


class LockedError(MetadataError):
    """Another writer has the value."""


class DamagedError(MetadataError):
    """Something is stored, but no value in it can be trusted to be the newest."""


class UnknownFormatError(DamagedError):
    pass


class ScanLimitError(MetadataError):
    pass


class StorageError(MetadataError, OSError):
    """The medium failed, and the call had no effect. `errno` is the medium's, if it gave one."""


class InDoubtError(StorageError):
    """The medium failed, and the call may yet take effect after a restart."""


def storage_error(
    cause: BaseException, message: str, kind: type[StorageError] = StorageError
) -> StorageError:
    if isinstance(cause, OSError) and cause.errno is not None:
        return kind(cause.errno, f"{message}: {cause.strerror}")
    return kind(f"{message}: {cause}")


@contextmanager
def storage_errors(message: str) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise storage_error(error, message) from error
