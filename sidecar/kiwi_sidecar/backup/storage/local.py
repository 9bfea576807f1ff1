"""Objects as files in a directory, which only their owner and group can read."""

import errno
import os
import secrets
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kiwi_model.backup.location import Location
from kiwi_model.reasons import BackupReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_sidecar import durable, paths
from kiwi_sidecar.backup.storage import CHUNK_BYTES, Listed, Outcome, errors

UNFINISHED_SUFFIX = ".tmp"
_FILE_MODE, _DIRECTORY_MODE = 0o660, 0o770  # the umask may take more away
_MAKING_DIRECTORY = threading.Lock()  # no other thread may use one before it has its owner


class LocalObjects:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.root = Path("/", location.path)

    def folders(self) -> list[str]:
        with self._refusing():
            return [one.name for one in self.root.iterdir() if paths.is_directory(one)]

    def listing(self, folder: str) -> Iterator[Listed]:
        with self._refusing():
            for entry in paths.entries(self.root / folder):
                with suppress(FileNotFoundError):  # removed meanwhile
                    if stat.S_ISREG((found := entry.stat()).st_mode):
                        yield Listed(entry.name, found.st_size, found.st_mtime)

    def read(self, key: str, consume: Callable[[Iterator[bytes]], Outcome]) -> Outcome | None:
        with self._refusing():
            try:
                file = (self.root / key).open("rb")
            except FileNotFoundError:
                return None
        with file:
            return consume(self._chunks(file))

    def put(self, key: str, content: bytes) -> None:
        path = self.root / key
        with self._refusing():
            with _MAKING_DIRECTORY:
                _make_directory(path.parent)
            _close_to_others(self.root / key.partition("/")[0])
            if not content:
                _write(path, b"")
                return
            # Two backups may store the same piece at once, so each has a name of its own.
            unfinished = path.with_name(f"{path.name}.{secrets.token_hex(8)}{UNFINISHED_SUFFIX}")
            try:
                _write(unfinished, content)
                durable.sync(unfinished)
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)

    def delete(self, key: str) -> None:
        with self._refusing():
            (self.root / key).unlink(missing_ok=True)

    def flush(self, folder: str) -> None:
        with self._refusing(), suppress(FileNotFoundError):
            durable.sync(self.root / folder)

    def space_warning(self) -> Finding | None:
        return None

    def _chunks(self, file: BinaryIO) -> Iterator[bytes]:
        with self._refusing():
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError, FileExistsError) as error:
            raise Refusal(
                BackupReason.LOCATION_MISSING,
                expected=f"a directory at {self.root}",
                found=str(error),
                next_step="Check the path, and that its disk is mounted.",
            ) from error
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise errors.location_failed(str(self.location), str(error)) from error
            raise Refusal(
                BackupReason.ACCESS_DENIED,
                expected=f"access to {self.root}",
                found=str(error),
                next_step="Run as a user who has it, or correct the permissions or the mount.",
            ) from error


def _make_directory(path: Path) -> None:
    if not paths.is_directory(path):
        _make_directory(path.parent)
        durable.make_directory(path, _DIRECTORY_MODE)
        _give_to_folders_owner(path)


def _give_to_folders_owner(path: Path) -> None:
    """What root keeps for itself in another user's folder would fail that user's next backup."""
    if os.geteuid() == 0 and (folder := path.parent.stat()).st_uid != 0:
        with suppress(PermissionError):  # on some shares the mount sets the owners
            os.lchown(path, folder.st_uid, folder.st_gid)


def _write(path: Path, content: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, _FILE_MODE)) as file:
        _give_to_folders_owner(path)
        file.write(content)


def _close_to_others(folder: Path) -> None:
    """It may have been copied here, or made by an earlier release. That covers all within it."""
    if (mode := folder.stat().st_mode) & stat.S_IRWXO:
        with suppress(OSError):  # only its owner may, and on some shares the mount sets the modes
            folder.chmod(mode & ~stat.S_IRWXO)
