"""Decodes one source's pinned WALs, and proves that it has missed no write."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kiwi_sidecar.files import StartOver
from kiwi_sidecar.files.wal_follower import WalFollower
from kiwi_sidecar.formats.families import FAMILIES
from kiwi_sidecar.formats.manifest import DatabaseState
from kiwi_sidecar.native.kiwi.routes import Buffer, Numbers
from kiwi_sidecar.reshard.errors import unknown_row
from kiwi_sidecar.reshard.mover import wal_loop

NO_CUT = 1 << 62
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Operations:
    table: Numbers  # in the columns of `wal_loop`
    data: Buffer | None  # what its addresses point into


class WalReader:
    def __init__(self, wals: WalFollower, snapshot: DatabaseState, *, serving: bool) -> None:
        self.wals, self._snapshot, self._serving = wals, snapshot, serving
        wals.number = snapshot.first_needed_log
        self._next_sequence = wal_loop.ANY_SEQUENCE
        self.bytes_read = 0

    @property
    def last_sequence(self) -> int:
        """What the snapshot and the operations so far add up to."""
        return max(self._next_sequence - 1, self._snapshot.last_sequence)

    def read(self, cut: int = NO_CUT) -> Iterator[Operations]:
        """What has been synced since the last call, up to the sequence number `cut`."""
        for path, size, is_newest in self.wals.unread():
            status = wal_loop.END_OF_DATA
            for operations, status in self._read_file(path, size, cut):  # noqa: B007
                yield operations
            # With no engine since a power cut, a gap is where Kiwi's recovery would end too.
            # The comparison with RocksDB's own reading confirms that.
            if status == wal_loop.REACHED_CUT or (status == wal_loop.GAP and not self._serving):
                return
            if status == wal_loop.GAP:
                raise StartOver(f"writes after number {self.last_sequence} are in no held WAL")
            if status == wal_loop.UNKNOWN_OPERATION:
                raise unknown_row(f"another operation at byte {self.wals.offset} of {path}")
            # A power cut can tear a WAL's end. A serving engine has moved on to another since.
            if status == wal_loop.DAMAGED and self._serving and is_newest:
                raise StartOver(f"{path} is damaged at byte {self.wals.offset}")

    def _read_file(self, path: Path, size: int, cut: int) -> Iterator[tuple[Operations, int]]:
        families = self._families()
        with path.open("rb") as file:
            wanted = _CHUNK_BYTES
            while self.wals.offset < size:
                is_last_chunk = self.wals.offset + wanted >= size
                data = np.empty(min(wanted, size - self.wals.offset), np.uint8)
                file.seek(self.wals.offset)
                data = data[: file.readinto(data.data)]
                table = np.empty((len(data) // wal_loop.SHORTEST_KEY, wal_loop.COLUMNS), np.int64)
                status, used, count, self._next_sequence = wal_loop.decode(
                    data,
                    self.wals.offset,
                    families,
                    self._next_sequence,
                    self._snapshot.last_sequence + 1,
                    cut,
                    table,
                )
                self.wals.offset += used
                self.bytes_read += used
                yield Operations(table[:count], data if count else None), status
                if is_last_chunk or status != wal_loop.END_OF_DATA:
                    return
                wanted = _CHUNK_BYTES if used else 2 * wanted  # one batch can be any size

    def _families(self) -> Numbers:
        names = [family.name for family in FAMILIES]
        by_id = np.full(max(self._snapshot.families) + 1, wal_loop.ALREADY_COPIED, np.int64)
        for family_id, family in self._snapshot.families.items():
            if self.wals.number >= family.log_number:
                by_id[family_id] = names.index(family.name)
        return by_id
