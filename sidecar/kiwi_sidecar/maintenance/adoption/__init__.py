"""Makes a store of a Kiwi data directory, or of a store without metadata, which stays as it was.

Tables never change, so they are hard-linked where the file system allows. Everything else is
copied, and only the copy is ever opened. The conversion is our own: it adds the vector family and
writes Kiwi's manifests, so Kiwi's upgrade, which can fail for good, never runs.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from uuid import uuid4

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import QUARANTINE_INCARNATION, StoreState
from kiwi_model.topology.model import Routing, Topology
from kiwi_model.topology.placement import Placement
from kiwi_sidecar import durable
from kiwi_sidecar.files.snapshot import take_snapshot
from kiwi_sidecar.formats import RocksError, families, log
from kiwi_sidecar.formats.kiwi_manifests import write_manifests
from kiwi_sidecar.formats.manifest import with_database_id
from kiwi_sidecar.maintenance.adoption import evidence
from kiwi_sidecar.maintenance.adoption.source import (
    COPY_AGAIN,
    Kind,
    Source,
    SourceInstance,
    hold_source,
)
from kiwi_sidecar.maintenance.audit import Advance, Audit, audit, unreported
from kiwi_sidecar.maintenance.create import FIRST_EPOCH, creating, first_paths, first_state, install
from kiwi_sidecar.native.database import Change, Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.volume import layout

_ADOPTED = f"{layout.QUARANTINE}/{FIRST_EPOCH}-adopted"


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
        whole = Topology(db_instance_num=len(found.instances), routing=found.routing)
        if found.kind is not Kind.LEGACY and instances not in (None, whole.db_instance_num):
            raise _other_count(instances, str(whole))
        originals = dict(zip(first_paths(whole), found.instances, strict=True))
        with creating(volume) as staging, _as_source_damage(source, staging, originals):
            for index, (path, instance) in enumerate(originals.items()):
                advance(index / len(originals) / 2, f"taking over instance {index}")
                _take_over(instance.directory, staging / path, instance.endless_headers)
            placement, doubts = _recognise(staging, found, whole, instances)
            state = _convert(staging, found, placement)
            report = audit(staging, state, lambda share, text: advance((1 + share) / 2, text))
            state = state.model_copy(update={"warnings": doubts + report.warnings})
            install(staging, state)
    return Adoption(state, found.kind, report)


def _check_apart(volume: Path, source: Path) -> None:
    below = volume.relative_to(source).parts if volume.is_relative_to(source) else ()
    is_among = below and (below[0].isdecimal() or below[0] in (*layout.DATA, layout.META))
    if source.is_relative_to(volume) or is_among:
        raise Refusal(
            VolumeReason.SOURCE_OVERLAPS,
            expected=f"a volume that neither holds {source} nor lies among its instances",
            found=str(volume),
            next_step="Name a new directory beside the source as the volume.",
        )


def _recognise(
    staging: Path, found: Source, whole: Topology, stated: int | None
) -> tuple[Placement, tuple[Finding, ...]]:
    """A doubt about the count is a refusal, and a warning once the user has stated the count."""
    paths = first_paths(whole)
    if found.kind is Kind.LEGACY and stated != len(paths):
        count = evidence.likely_count(staging, paths)
        if count != (stated or len(paths)):
            raise _other_count(stated, f"data last written with {count} of its {len(paths)}")
        return Placement.generate(Topology(db_instance_num=count), slot_map_version=1), ()
    placement = Placement.generate(whole, slot_map_version=1)
    # An instance of a store with Redis routing looks like a whole Kiwi with one instance.
    if whole.routing is Routing.KIWI and (found.kind, len(paths)) != (Kind.CURRENT, 1):
        return placement, ()
    keys = evidence.count_keys(staging, paths)
    if whole.routing is Routing.REDIS:
        evidence.refuse_retired(keys, [one.directory.parent for one in found.instances])
        placement = Placement.of(whole, evidence.slot_map_of(keys), slot_map_version=1)
    doubt = evidence.sign_of_missing_instances(keys)
    if doubt and not stated:
        raise Refusal.of(doubt)
    return placement, (doubt,) if doubt else ()


def _other_count(stated: int | None, found: str) -> Refusal:
    return Refusal(
        VolumeReason.INSTANCE_COUNT_MISMATCH,
        expected=f"{stated} instances" if stated else "data written with all its instances",
        found=found,
        next_step="State the `db-instance-num` that Kiwi last ran with, as `--instances` or "
        "`dbInstanceNum`. You can reshard afterwards.",
    )


def _link_or_copy(table: Path, destination: Path) -> None:
    try:
        os.link(table.resolve(), destination)
    except OSError:  # another file system, a read-only mount, or another user's file
        shutil.copyfile(table, destination)


def _take_over(source: Path, directory: Path, endless_headers: Mapping[str, int]) -> None:
    snapshot = take_snapshot(
        source, directory, place_table=_link_or_copy, place_wal=shutil.copyfile
    )
    for name, position in endless_headers.items():  # torn, it ends recovery as other garbage does
        os.truncate(directory / name, position + log.HEADER_SIZE - 1)
    # With an identity of its own, the gate can tell it from the source and from other adoptions.
    (directory / snapshot.file_name).write_bytes(with_database_id(snapshot, str(uuid4())))
    open_instance(directory, Mode.ADD_FAMILIES).close()


@contextmanager
def _as_source_damage(
    source: Path, staging: Path, originals: dict[str, SourceInstance]
) -> Iterator[None]:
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
    for path, instance in reversed(originals.items()):  # 10 before 1
        found = found.replace(str(staging / path), str(instance.directory))
    raise Refusal(
        VolumeReason.SOURCE_INCOMPLETE,
        expected=f"RocksDB to read {source}",
        found=found,
        next_step=COPY_AGAIN,
    )


def _convert(staging: Path, found: Source, placement: Placement) -> StoreState:
    kept = list(zip(first_paths(placement.topology), found.instances, strict=False))
    for root, members in groupby(kept, lambda member: (staging / member[0]).parent):
        own = [instance.vectors for _, instance in members]
        write_manifests(root, [one.model_dump(exclude={"version"}) if one else {} for one in own])
    hidden, superseded = [], list[str]()
    for index in range(len(kept), len(found.instances)):  # left over from a higher legacy count
        hidden.append(f"{_ADOPTED}-{index}")
        durable.make_directory(staging / layout.QUARANTINE)
        (staging / layout.instance_path(FIRST_EPOCH, index)).rename(staging / hidden[-1])
        if vectors := found.instances[index].vectors:
            _quarantine_vectors(staging / hidden[-1], vectors.storage_incarnation)
    for index, directory in enumerate(found.quarantines):
        is_superseded = "superseded" in directory.name
        path = f"{_ADOPTED}{'-superseded' if is_superseded else ''}-{index}"
        _take_over(directory, staging / path, {})
        (superseded if is_superseded else hidden).append(path)
    quarantines = {"hidden": tuple(hidden), "superseded": tuple(superseded)}
    return first_state(staging, placement).model_copy(update=quarantines)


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
