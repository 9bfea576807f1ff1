"""The files of a reshard, and their removal."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kiwi_sidecar import durable
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.kiwi.manifests import InstanceManifest, RootManifest
from kiwi_sidecar.topology.state import StoreState
from kiwi_sidecar.volume import layout

RESERVE_BYTES = 4 << 20


@dataclass(frozen=True)
class Workspace:
    volume: Path
    epoch: int  # of the generation being built

    @property
    def directory(self) -> Path:
        return self.volume / layout.RESHARD_WORK

    @property
    def tables(self) -> Path:
        return self.directory / "tables"

    @property
    def ledger(self) -> Path:
        return self.directory / "ledger"

    @property
    def rehearsal(self) -> Path:
        return self.directory / "rehearsal"

    def held(self, source: int) -> Path:
        return self.directory / "held" / str(source)

    def snapshot(self, source: int) -> Path:
        return self.directory / "snapshot" / str(source)

    def cut(self, source: int) -> Path:
        return self.directory / "cut" / str(source)

    @property
    def next_root(self) -> Path:
        return self.volume / layout.generation_path(self.epoch)

    def next_hidden(self, source: int) -> Path:
        return self.volume / layout.QUARANTINE / f"{self.epoch}-{source}"

    def next_superseded(self, number: int) -> Path:
        return self.volume / layout.QUARANTINE / f"{self.epoch}-superseded-{number}"

    def create(self, source_count: int, target_count: int) -> None:
        """Fixes the new instances' identities now, since copied vector rows embed them."""
        for source in range(source_count):
            self.held(source).mkdir(parents=True)
        with (self.directory / "reserve").open("wb") as reserve:
            os.posix_fallocate(reserve.fileno(), 0, RESERVE_BYTES)
        root = RootManifest.new(target_count)
        for number in range(target_count):
            directory = self.directory / "manifests" / str(number)
            directory.mkdir(parents=True)
            manifest = InstanceManifest.new(root, number)
            (directory / manifest.FILE_NAME).write_bytes(manifest.encode())
        (self.directory / "manifests" / root.FILE_NAME).write_bytes(root.encode())

    def next_manifests(self) -> tuple[RootManifest, list[InstanceManifest]]:
        directory = self.directory / "manifests"
        root = RootManifest.read(directory)
        numbers = range(root.db_instance_num)
        return root, [InstanceManifest.read(directory / str(number)) for number in numbers]

    def mark_resumable(self) -> None:
        durable.sync_tree(self.directory)
        durable.replace_file(self.directory / "resumable", b"")
        failpoint("snapshot-taken")

    @property
    def is_resumable(self) -> bool:
        return (self.directory / "resumable").exists()

    def give_up_resuming(self, spent_wals: Iterable[Path]) -> None:
        (self.directory / "resumable").unlink(missing_ok=True)
        durable.sync(self.directory)
        for wal in spent_wals:
            wal.unlink()
        failpoint("spent-wals-released")

    def release_snapshot_tables(self) -> None:
        """Kiwi may have compacted them away, and then only our links take up their space."""
        for table in self.directory.glob("snapshot/*/*.sst"):
            table.unlink()
        failpoint("snapshot-released")

    def release_reserve(self) -> None:
        """Leaves room to record what happened, even on a full disk."""
        (self.directory / "reserve").unlink(missing_ok=True)

    def pinned_bytes(self) -> int:
        """Of files that Kiwi has deleted and only our links keep."""
        patterns = ("held/*/*", "snapshot/*/*.sst")
        stats = [path.stat() for pattern in patterns for path in self.directory.glob(pattern)]
        return sum(stat.st_size for stat in stats if stat.st_nlink == 1)

    def remove_next_generation(self) -> None:
        _remove([self.next_root, *self._next_quarantines()])

    def discard(self) -> None:
        """For a generation that was never committed."""
        _remove([self.directory, self.next_root, *self._next_quarantines()])

    def remove_retired(self, state: StoreState) -> None:
        assert state.reshard and state.reshard.commit
        commit = state.reshard.commit
        retired = (*commit.retired.data_roots, *commit.retired_hidden, *commit.retired_superseded)
        kept = (*state.layout.data_roots, *state.hidden, *state.superseded)
        paths = {*(self.volume / path for path in retired), *self._next_quarantines()}
        _remove([self.directory, *sorted(paths - {self.volume / path for path in kept})])

    def _next_quarantines(self) -> list[Path]:
        return list((self.volume / layout.QUARANTINE).glob(f"{self.epoch}-*"))


def _remove(directories: Iterable[Path]) -> None:
    for directory in directories:
        if directory.exists():
            shutil.rmtree(directory)
            durable.sync(directory.parent)
            failpoint("directory-removed")
