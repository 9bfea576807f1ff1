"""The files of a reshard, and their removal."""

import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kiwi_model.state import Layout, StoreState
from kiwi_model.topology.placement import Placement
from kiwi_model.topology.plans import Move
from kiwi_sidecar import durable
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, RootManifest
from kiwi_sidecar.paths import entries, exists
from kiwi_sidecar.volume import layout, requirements
from kiwi_sidecar.volume.reserve import OPEN_INSTANCE_BYTES, allocate

_RECORD_BYTES = 2 << 20


def reserve_bytes(move: Move) -> int:
    """Enough to record an abort or a failure on a full disk, and to start the sources again."""
    return _RECORD_BYTES + len(move.sources) * OPEN_INSTANCE_BYTES


@dataclass(frozen=True)
class Blueprint:
    """A new instance's place and identity."""

    path: Path
    root: RootManifest
    manifest: InstanceManifest

    def place_manifests(self, directory: Path) -> None:
        """Not synced."""
        (directory / self.manifest.FILE_NAME).write_bytes(self.manifest.encode())
        (directory.parent / self.root.FILE_NAME).write_bytes(self.root.encode())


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

    def clone_of(self, path: Path) -> Path:
        return self.rehearsal / path.relative_to(self.volume / layout.GENERATIONS)

    def next_instances(self, target: Placement, move: Move) -> dict[int, Path]:
        return {
            number: self.volume / layout.instance_path(self.epoch, number, target.routing)
            for number in move.targets
        }

    def next_hidden(self, source: int) -> Path:
        return self.volume / layout.QUARANTINE / f"{self.epoch}-{source}"

    def next_superseded(self, number: int) -> Path:
        return self.volume / layout.QUARANTINE / f"{self.epoch}-superseded-{number}"

    def create(self, source: Layout, target: Placement, move: Move) -> None:
        """Fixes the new instances' identities now, since copied vector rows embed them."""
        self.directory.mkdir(parents=True)
        requirements.check(self.directory)  # the store may have been copied here
        for number in move.sources:
            self.held(number).mkdir(parents=True)
        paths = self.next_instances(target, move)
        sizes = Counter(path.parent for path in paths.values())
        roots = {directory: RootManifest.new(size) for directory, size in sizes.items()}
        for number, path in paths.items():
            manifest = InstanceManifest.new(roots[path.parent], int(path.name))
            if number in move.successors:
                incarnation = source.instances[number].storage_incarnation
                manifest = manifest.model_copy(update={"storage_incarnation": incarnation})
            self._draft_of(path).mkdir(parents=True)
            Blueprint(path, roots[path.parent], manifest).place_manifests(self._draft_of(path))

    def blueprints(self, target: Placement, move: Move) -> dict[int, Blueprint]:
        return {
            number: Blueprint(
                path,
                RootManifest.read(self._draft_of(path).parent),
                InstanceManifest.read(self._draft_of(path)),
            )
            for number, path in self.next_instances(target, move).items()
        }

    def _draft_of(self, path: Path) -> Path:
        return self.directory / "manifests" / path.relative_to(self.volume / layout.GENERATIONS)

    def mark_resumable(self) -> None:
        durable.sync_tree(self.directory)
        durable.replace_file(self.directory / "resumable", b"")
        failpoint("snapshot-taken")

    @property
    def is_resumable(self) -> bool:
        return exists(self.directory / "resumable")

    def give_up_resuming(self, spent_wals: Iterable[Path]) -> None:
        (self.directory / "resumable").unlink(missing_ok=True)
        durable.sync(self.directory)
        for wal in spent_wals:
            wal.unlink()
        failpoint("spent-wals-released")

    def release_snapshot_tables(self, sources: Iterable[int]) -> None:
        """Kiwi may have compacted them away, and then only our links take up their space."""
        for source in sources:
            for table in self.snapshot(source).glob("*.sst"):
                table.unlink()
        failpoint("snapshot-released")

    def keep_reserve(self, move: Move) -> None:
        allocate(self._reserve, reserve_bytes(move))

    def release_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)

    @property
    def _reserve(self) -> Path:
        return self.volume / layout.WORK / "reserve"

    def pinned_bytes(self) -> int:
        """Of files that Kiwi has deleted and only our links keep."""
        patterns = ("held/*/*", "snapshot/*/*.sst")
        stats = [path.stat() for pattern in patterns for path in self.directory.glob(pattern)]
        return sum(stat.st_size for stat in stats if stat.st_nlink == 1)

    def remove_next_generation(self) -> None:
        _remove(self._next_directories())

    def discard(self) -> None:
        """For a generation that was never committed."""
        _remove([self.directory, *self._next_directories()])

    def remove_retired(self, state: StoreState) -> None:
        assert state.reshard and state.reshard.commit
        commit = state.reshard.commit
        retired = (*commit.retired.data_roots, *commit.retired_hidden, *commit.retired_superseded)
        kept = (*state.layout.data_roots, *state.hidden, *state.superseded)
        paths = {*(self.volume / path for path in retired), *self._next_directories()}
        _remove([self.directory, *sorted(paths - {self.volume / path for path in kept})])

    def _next_directories(self) -> list[Path]:
        return [
            Path(entry)
            for part in layout.DATA
            for entry in entries(self.volume / part)
            if entry.name.partition("-")[0] == str(self.epoch)
        ]


def _remove(directories: Iterable[Path]) -> None:
    for directory in directories:
        if exists(directory):
            shutil.rmtree(directory)
            durable.sync(directory.parent)
            failpoint("directory-removed")
