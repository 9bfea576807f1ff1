"""Makes a store of a plain Kiwi data directory, which stays as it was.

Tables never change, so they are hard-linked where the file system allows. Everything else is
copied, and only the copy is ever opened. The conversion is our own: it adds the vector family and
writes Kiwi's manifests, so Kiwi's upgrade, which can fail for good, never runs.
"""

from kiwi_sidecar.kiwi.instance import open_instance  # isort: skip

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from kiwi_sidecar import durable
from kiwi_sidecar.kiwi import families, rows
from kiwi_sidecar.kiwi.manifests import InstanceManifest, RootManifest
from kiwi_sidecar.refusal import Refusal
from kiwi_sidecar.rocks import RocksError
from kiwi_sidecar.rocks.database import Change, Mode
from kiwi_sidecar.rocks.manifest import with_database_id
from kiwi_sidecar.rocks.snapshot import take_snapshot
from kiwi_sidecar.topology.model import Topology
from kiwi_sidecar.topology.placement import Placement
from kiwi_sidecar.topology.state import QUARANTINE_INCARNATION, StoreState
from kiwi_sidecar.volume import layout
from kiwi_sidecar.volume.audit import Advance, Audit, audit, unreported
from kiwi_sidecar.volume.create import FIRST_EPOCH, creating, first_state, install
from kiwi_sidecar.volume.legacy_count import likely_count
from kiwi_sidecar.volume.reasons import VolumeReason
from kiwi_sidecar.volume.source import COPY_AGAIN, Kind, SourceInstance, hold_source


@dataclass(frozen=True)
class Adoption:
    state: StoreState
    kind: Kind
    audit: Audit


def adopt(
    volume: Path, source: Path, *, instances: int | None = None, advance: Advance = unreported
) -> Adoption:
    """`instances` is the count that Kiwi last ran with, where the user has said."""
    volume, source = volume.resolve(), source.resolve()
    _check_apart(volume, source)
    with hold_source(source) as found:
        if found.kind is not Kind.LEGACY:
            instances = _agreed_count(instances, len(found.instances), len(found.instances))
        with creating(volume) as staging:
            with _blaming(source, staging / layout.generation_path(FIRST_EPOCH)):
                state = _build(staging, found.instances, instances, advance)
                report = audit(staging, state, lambda share, text: advance((1 + share) / 2, text))
            state = state.model_copy(update={"warnings": report.warnings})
            install(staging, state)
    return Adoption(state, found.kind, report)


def _build(
    staging: Path, instances: list[SourceInstance], count: int | None, advance: Advance
) -> StoreState:
    paths = [layout.instance_path(FIRST_EPOCH, index) for index in range(len(instances))]
    for index, instance in enumerate(instances):
        advance(index / len(paths) / 2, f"taking over instance {index}")
        _take_over(instance.directory, staging / paths[index])
    if count != len(paths):
        count = _agreed_count(count, likely_count(staging, paths), len(paths))
    return _convert(staging, instances, count)


def _check_apart(volume: Path, source: Path) -> None:
    below = volume.relative_to(source).parts if volume.is_relative_to(source) else ()
    if source.is_relative_to(volume) or (below and below[0].isdecimal()):
        raise Refusal(
            VolumeReason.SOURCE_OVERLAPS,
            expected=f"a volume that neither holds {source} nor lies among its instances",
            found=str(volume),
            next_step="Name a new directory beside the source as the volume.",
        )


def _agreed_count(stated: int | None, likely: int, directories: int) -> int:
    if (stated or directories) == likely:
        return likely
    found = f"data last written with {likely}"
    if likely != directories:
        found += f", and {directories - likely} more directories left over from a higher count"
    raise Refusal(
        VolumeReason.INSTANCE_COUNT_MISMATCH,
        expected=f"{stated or directories} instances",
        found=found,
        next_step="State the `db-instance-num` that Kiwi last ran with, as `--instances` or "
        "`dbInstanceNum`. You can reshard afterwards.",
    )


def _link_or_copy(table: Path, destination: Path) -> None:
    try:
        os.link(table.resolve(), destination)
    except OSError:  # another file system, a read-only mount, or another user's file
        shutil.copyfile(table, destination)


def _take_over(source: Path, directory: Path) -> None:
    snapshot = take_snapshot(
        source, directory, place_table=_link_or_copy, place_wal=shutil.copyfile
    )
    # With an identity of its own, the gate can tell it from the source and from other adoptions.
    (directory / snapshot.file_name).write_bytes(with_database_id(snapshot, str(uuid4())))
    open_instance(directory, Mode.ADD_FAMILIES).close()


@contextmanager
def _blaming(source: Path, copy: Path) -> Iterator[None]:
    """Damage that RocksDB finds in the copy is the source's."""
    try:
        yield
    except RocksError as error:
        if str(error).startswith("IO error"):
            raise
        found = str(error)
    except Refusal as refusal:
        if refusal.reason != VolumeReason.TABLE_DAMAGED:
            raise
        found = refusal.finding.found
    else:
        return
    raise Refusal(
        VolumeReason.SOURCE_INCOMPLETE,
        expected=f"RocksDB to read {source}",
        found=found.replace(str(copy), str(source)),
        next_step=COPY_AGAIN,
    )


def _convert(staging: Path, instances: list[SourceInstance], count: int) -> StoreState:
    root, hidden = RootManifest.new(count), []
    for index, instance in enumerate(instances):
        directory = staging / layout.instance_path(FIRST_EPOCH, index)
        if index < count:
            kept = instance.vectors.model_dump(exclude={"version"}) if instance.vectors else {}
            InstanceManifest.new(root, index).model_copy(update=kept).write(directory)
            continue
        hidden.append(f"{layout.QUARANTINE}/{FIRST_EPOCH}-adopted-{index}")
        durable.make_directory(staging / layout.QUARANTINE)
        directory = directory.rename(staging / hidden[-1])
        if instance.vectors:
            _quarantine_vectors(directory, instance.vectors.storage_incarnation)
    root.write(staging / layout.generation_path(FIRST_EPOCH))
    placement = Placement.generate(Topology(db_instance_num=count), slot_map_version=1)
    return first_state(staging, placement).model_copy(update={"hidden": tuple(hidden)})


def _quarantine_vectors(directory: Path, incarnation: int) -> None:
    family = families.VECTOR_DATA

    def changes(key: bytes, value: bytes) -> list[Change]:
        is_known = rows.is_well_formed(family, key, len(key))
        if not is_known or rows.incarnation_of_row(key, len(key)) != incarnation:
            return [(family, key, None)]
        end = rows.prefix_end(family, key, len(key))
        moved = key[:end] + QUARANTINE_INCARNATION.to_bytes(8, "big") + key[end + 8 :]
        return [(family, key, None), (family, moved, value)]

    with open_instance(directory, Mode.READ_WRITE) as database:
        for row in database.rows(family):
            database.write(changes(*row), wal=False)
        database.flush()
