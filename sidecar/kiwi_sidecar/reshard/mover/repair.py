"""Brings hidden keys back into a verified generation. A reachable key always wins."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from kiwi_model.state import QUARANTINE_INCARNATION
from kiwi_sidecar.formats.families import FAMILIES, META
from kiwi_sidecar.native.database import Change, Database
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.routes import Numbers
from kiwi_sidecar.reshard.errors import mismatch
from kiwi_sidecar.reshard.mover import wal_loop
from kiwi_sidecar.reshard.mover.generation import Generation
from kiwi_sidecar.reshard.mover.verification import Instance

_ROWS_PER_BATCH = 1000


class Repair:
    def __init__(
        self,
        hidden_sets: Sequence[Database],
        generation: Generation,
        targets: Sequence[Instance],
        *,
        vector_generation: int,
        now_microseconds: int,
    ) -> None:
        """`vector_generation` is one that no vector set has had, or will have before the switch."""
        self._hidden_sets, self._generation, self._targets = hidden_sets, generation, targets
        self.vector_generation, self._now = vector_generation, now_microseconds

    def restore(self, note_activity: Callable[[], None]) -> None:
        for number, hidden in enumerate(self._hidden_sets):
            for key, meta in hidden.rows(META):
                note_activity()
                if not self._is_live(meta):
                    continue
                target = self._targets[self._targets[0].owner_of(key)]
                if self._is_live(target.database.get(META, key)) or self._newest(key) != number:
                    self._supersede(number, key, meta)
                else:
                    self._copy(hidden, key, meta, target.database, target.incarnation)

    def supersede_overwritten(self, operations: Numbers) -> None:
        """A client has written these since `restore`, so they win too."""
        on_meta = operations[operations[:, wal_loop.FAMILY] == META]
        places = on_meta[:, [wal_loop.KEY, wal_loop.KEY_SIZE]].tolist()
        for key in {ctypes.string_at(address, size) for address, size in places}:
            for number, meta in self._live_copies(key).items():
                self._supersede(number, key, meta)

    def _is_live(self, meta: bytes | None) -> bool:
        return meta is not None and rows.is_live(meta, len(meta), self._now)

    def _live_copies(self, key: bytes) -> dict[int, bytes]:
        metas = enumerate(hidden.get(META, key) for hidden in self._hidden_sets)
        return {number: meta for number, meta in metas if meta and self._is_live(meta)}

    def _newest(self, key: bytes) -> int:
        """By the time that Kiwi stamped on each copy, and then the set that was hidden last."""
        copies = self._live_copies(key)
        return max(copies, key=lambda one: (int.from_bytes(copies[one][-16:-8], "little"), one))

    def _supersede(self, number: int, key: bytes, meta: bytes) -> None:
        losers = self._generation.superseded_set(number)
        self._copy(self._hidden_sets[number], key, meta, losers, QUARANTINE_INCARNATION)

    def _copy(
        self, hidden: Database, key: bytes, meta: bytes, target: Database, incarnation: int
    ) -> None:
        changes = self._rows_of_key(hidden, key, meta, incarnation)
        while batch := list(islice(changes, _ROWS_PER_BATCH)):
            target.write(batch, wal=False)
            if any(target.get(family, row_key) != value for family, row_key, value in batch):
                raise mismatch("each repaired row to read back as written", "one that does not")

    def _rows_of_key(
        self, hidden: Database, key: bytes, meta: bytes, incarnation: int
    ) -> Iterator[Change]:
        if meta[0] == rows.STRING:
            yield META, key, meta
            return
        user_key, version = rows.user_key_of(META, key), rows.version_of(meta)
        # Each instance counts its own generations, so the target may have dead rows with this one.
        new_version = self.vector_generation if meta[0] == rows.VECTOR_SET else version
        at = rows.VERSION_AT
        yield META, key, meta[:at] + new_version.to_bytes(8, "little") + meta[at + 8 :]
        for family in range(1, len(FAMILIES)):
            if rows.TYPE_OF_FAMILY[family] != meta[0]:
                continue
            old = rows.data_prefix(
                family, user_key, version=version, incarnation=QUARANTINE_INCARNATION
            )
            new = rows.data_prefix(family, user_key, version=new_version, incarnation=incarnation)
            for row_key, value in hidden.rows(family, prefix=old):
                yield family, new + row_key[len(old) :], value
