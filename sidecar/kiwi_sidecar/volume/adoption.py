"""Makes a store of a plain Kiwi data directory, which stays as it was.

Tables never change, so they are hard-linked where the file system allows. Everything else is
copied, and only the copy is ever opened. The conversion is our own: it adds the vector family and
writes Kiwi's manifests, so Kiwi's upgrade, which can fail for good, never runs.
"""

from kiwi_sidecar.kiwi.instance import open_instance  # isort: skip

import os
import shutil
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
from kiwi_sidecar.volume.create import FIRST_EPOCH, create, first_state
from kiwi_sidecar.volume.legacy_count import likely_count
from kiwi_sidecar.volume.reasons import VolumeReason
from kiwi_sidecar.volume.records import last_sequence
from kiwi_sidecar.volume.source import ACCEPT_LOST_WRITES, Kind, SourceInstance, hold_source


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
    audits: list[Audit] = []
    with hold_source(source) as found:
        if found.kind is not Kind.LEGACY:
            _agreed_count(instances, len(found.instances), len(found.instances))

        def build(staging: Path) -> StoreState:
            paths = [layout.instance_path(FIRST_EPOCH, i) for i in range(len(found.instances))]
            for index, (instance, path) in enumerate(zip(found.instances, paths, strict=True)):
                advance(index / len(paths) / 2, f"taking over instance {index}")
                _take_over(instance.directory, staging / path)
            count = len(paths)
            if found.kind is Kind.LEGACY and instances != count:
                count = _agreed_count(instances, likely_count(staging, paths), count)
            state = _convert(staging, found.instances, count)
            audits.append(audit(staging, state, lambda share, text: advance((1 + share) / 2, text)))
            return state.model_copy(update={"warnings": audits[0].warnings})

        return Adoption(create(volume, build), found.kind, audits[0])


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
    written = last_sequence(directory)
    try:
        with open_instance(directory, Mode.ADD_FAMILIES) as database:
            recovered = database.latest_sequence
    except RocksError as error:
        if str(error).startswith("IO error"):
            raise
        raise _damaged(source, str(error).replace(str(directory), str(source))) from None
    if recovered < written:
        raise _damaged(source, f"a damaged WAL, which loses writes {recovered + 1} to {written}")


def _damaged(source: Path, found: str) -> Refusal:
    return Refusal(
        VolumeReason.SOURCE_INCOMPLETE,
        expected=f"RocksDB to recover every write in {source}",
        found=found,
        next_step=ACCEPT_LOST_WRITES,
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
