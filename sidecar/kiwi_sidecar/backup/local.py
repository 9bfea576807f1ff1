"""Objects as files in a directory."""

import errno
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kiwi_sidecar import durable
from kiwi_sidecar.backup import errors
from kiwi_sidecar.backup.objects import CHUNK_BYTES, Listed, Outcome
from kiwi_sidecar.backup_models.location import Location
from kiwi_sidecar.backup_models.reasons import BackupReason
from kiwi_sidecar.refusal import Refusal

UNFINISHED_SUFFIX = ".tmp"


class LocalObjects:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.root = Path("/", location.path)

    def folders(self) -> list[str]:
        with self._refusing():
            return [entry.name for entry in self.root.iterdir() if entry.is_dir()]

    def listing(self, folder: str) -> Iterator[Listed]:
        with self._refusing():
            if (self.root / folder).exists():
                for entry in os.scandir(self.root / folder):
                    with suppress(FileNotFoundError):  # removed meanwhile
                        if entry.is_file():
                            yield Listed(entry.name, entry.stat().st_size, entry.stat().st_mtime)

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
            durable.make_directory(path.parent)
            if not content:
                path.write_bytes(b"")
                return
            # Two backups may store the same piece at once, so each has a name of its own.
            unfinished = path.with_name(f"{path.name}.{secrets.token_hex(8)}{UNFINISHED_SUFFIX}")
            try:
                unfinished.write_bytes(content)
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
