"""Recognises what is to be adopted, and finds its instances. It only reads.

Kiwi has had three layouts: six column families and no manifest; seven, with a short manifest in
each instance; and today's, with a root manifest. An upgrade that stopped part-way mixes them. A
store that has lost its metadata is one or more of today's.
"""

import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt, ValidationError
from rocksdict import Rdict

from kiwi_model.reasons import TopologyReason, VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import MAX_INSTANCES, Frozen, Routing
from kiwi_sidecar.formats.families import FAMILIES, VECTOR_DATA
from kiwi_sidecar.formats.files import LockedError, hold_lock_as_reader
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, RootManifest
from kiwi_sidecar.maintenance.adoption import evidence
from kiwi_sidecar.paths import exists, is_directory
from kiwi_sidecar.volume import errors, layout
from kiwi_sidecar.volume.gate import database_check, identity_check
from kiwi_sidecar.volume.gate.wal_scan import scan_wals

COPY_AGAIN = "Stop Kiwi and copy its data directory again, with every file."
_RUN_ONCE = "start and stop the Kiwi that wrote it on the copy, and adopt that."
_NEXT_STEPS: dict[str, str] = {
    VolumeReason.WAL_MISSING: f"{COPY_AGAIN} To give up the writes instead, copy it, {_RUN_ONCE}",
    VolumeReason.WAL_DAMAGED: f"{COPY_AGAIN} To give up the writes instead, copy it, truncate "
    f"that file at that byte, {_RUN_ONCE}",
}
_WITH_A_FITTING_STEP = (
    VolumeReason.SOURCE_NOT_KIWI,
    VolumeReason.CURRENT_LOST,
    TopologyReason.FORMAT_UNKNOWN,
)
# From here on Kiwi may have served the upgraded copies, so the originals are out of date.
_SERVED_PHASES = ("committed", "rollback_window_closed")


class Kind(StrEnum):
    CURRENT = "current"
    UPGRADED = "upgraded"
    UNFINISHED_UPGRADE = "unfinished upgrade"
    LEGACY = "legacy"
    STORE = "store without metadata"


class VectorIdentity(Frozen):
    """What an instance's vector rows depend on. It is also the whole legacy manifest."""

    version: Literal[1] = 1
    storage_incarnation: PositiveInt
    next_generation: PositiveInt


@dataclass(frozen=True)
class SourceInstance:
    directory: Path
    vectors: VectorIdentity | None  # None where there is no vector family
    endless_headers: dict[str, int]  # as `scan_wals` gives them


@dataclass(frozen=True)
class Source:
    kind: Kind
    instances: list[SourceInstance]
    routing: Routing = Routing.KIWI
    quarantines: list[Path] = field(default_factory=list)


@contextmanager
def hold_source(path: Path) -> Iterator[Source]:
    """Keeps Kiwi from starting on the directory until the block ends."""
    with ExitStack() as locks:
        with _access_to(path):
            if is_directory(path / layout.GENERATIONS):
                source = _hold_store(path, locks)
            else:
                _refuse_part_of_store(path)
                source = _hold_root(path, locks)
        yield source


def _hold_store(volume: Path, locks: ExitStack) -> Source:
    evidence.require_lost_metadata(volume)
    roots = evidence.data_roots(volume)
    instances = [one for root in roots for one in _hold_root(volume / root, locks).instances]
    quarantines = [volume / path for path in evidence.quarantines(volume)]
    with _not_a_store_yet():
        for directory in quarantines:
            database_check.check_quarantine(directory)
    routing = Routing.KIWI if layout.number_of(roots[0]) is None else Routing.REDIS
    return Source(Kind.STORE, instances, routing, quarantines)


def _refuse_part_of_store(path: Path) -> None:
    root = f"{path.parent.name}/{path.name}"
    if path.name == layout.GENERATIONS and not exists(path / "0"):
        volume, found = path.parent, "a store's generations"
    elif layout.is_data_root(root) and layout.number_of(root) is not None:
        volume, found = path.parent.parent, "one instance of a store with Redis routing"
    else:
        return
    raise Refusal(
        VolumeReason.SOURCE_PARTIAL,
        expected=f"a whole store at {path}",
        found=found,
        next_step=f"Name the volume: `--from {shlex.quote(str(volume))}`.",
    )


def _hold_root(root: Path, locks: ExitStack) -> Source:
    with _not_a_store_yet():
        manifest = _root_manifest(root)
        kind = _kind_of(manifest)
        directories = _directories(root, manifest, kind)
        for directory in directories:
            locks.enter_context(hold_lock_as_reader(directory))
        return Source(kind, [_inspect(directory, manifest, kind) for directory in directories])


@contextmanager
def _access_to(path: Path) -> Iterator[None]:
    try:
        yield
    except LockedError as error:
        raise Refusal(
            VolumeReason.SOURCE_IN_USE,
            expected=f"no Kiwi to be running on {path}",
            found=f"that {error}",
            next_step="Stop that Kiwi, and adopt again.",
        ) from None
    except OSError as error:
        raise Refusal(
            VolumeReason.SOURCE_UNREADABLE,
            expected=f"to read every file of {path}",
            found=str(error),
            next_step=f"Let user {os.geteuid()} read it: `chmod -R a+rX`, or a pod's `fsGroup`.",
        ) from None


@contextmanager
def _not_a_store_yet() -> Iterator[None]:
    """Replaces the gate's next steps, which are for a store."""
    try:
        yield
    except Refusal as refusal:
        if refusal.reason in _WITH_A_FITTING_STEP:
            raise
        next_step = _NEXT_STEPS.get(refusal.reason, COPY_AGAIN)
        raise Refusal(**refusal.finding.model_dump() | {"next_step": next_step}) from None


def _not_kiwi(root: Path, found: str, next_step: str = "") -> Refusal:
    return Refusal(
        VolumeReason.SOURCE_NOT_KIWI,
        expected=f"Kiwi's data directory at {root}, with instances named 0, 1 and so on",
        found=found,
        next_step=next_step or "Name the directory that Kiwi's `data-dir` setting names.",
    )


def _incomplete(expected: str, found: str) -> Refusal:
    return Refusal(
        VolumeReason.SOURCE_INCOMPLETE, expected=expected, found=found, next_step=COPY_AGAIN
    )


def _root_manifest(root: Path) -> RootManifest | None:
    if not is_directory(root):
        raise _not_kiwi(root, "a file" if exists(root) else "no such directory")
    marker = (
        root.with_name(f".{root.name}.snapshot-install-in-progress.json") if root.name else None
    )
    if marker and exists(marker):
        raise _incomplete(f"{root} to be at rest", f"a Raft snapshot half installed ({marker})")
    if not exists(root / RootManifest.FILE_NAME):
        return None
    manifest = identity_check.read_kiwi_manifest(RootManifest, root)
    identity_check.check_root_manifest(
        root, manifest.model_copy(update={"migration": None}), manifest.db_instance_num
    )
    return manifest


def _kind_of(manifest: RootManifest | None) -> Kind:
    if manifest is None:
        return Kind.LEGACY
    if manifest.migration is None:
        return Kind.CURRENT
    served = manifest.migration.get("phase") in _SERVED_PHASES
    return Kind.UPGRADED if served else Kind.UNFINISHED_UPGRADE


def _directories(root: Path, manifest: RootManifest | None, kind: Kind) -> list[Path]:
    names = {entry.name for entry in root.iterdir()}
    numbered = {name for name in names if name.isdecimal()}
    if not manifest and not any(exists(root / name / "CURRENT") for name in numbered):
        raise _not_kiwi(root, errors.some_of(names) or "an empty directory")
    count = manifest.db_instance_num if manifest else len(numbered)
    if not 1 <= count <= MAX_INSTANCES:
        raise _not_kiwi(root, f"{count} instances", f"A store has at most {MAX_INSTANCES}.")
    directories = [root / str(index) for index in range(count)]
    if manifest and manifest.migration and kind is Kind.UNFINISHED_UPGRADE:
        # Between two renames an instance is only in the backup. A shadow may be half copied.
        backup = root / Path(str(manifest.migration.get("backup_name"))).name
        directories = [one if exists(one) else backup / one.name for one in directories]
    for directory in directories:
        identity_check.check_present(directory.resolve())
    if extra := numbered - {one.name for one in directories}:
        raise _incomplete(f"{count} instances in {root}", f"also {errors.some_of(extra)}")
    return directories


def _inspect(directory: Path, root: RootManifest | None, kind: Kind) -> SourceInstance:
    database = database_check.read_database(directory)
    may_be_legacy = kind in (Kind.LEGACY, Kind.UNFINISHED_UPGRADE)
    required = FAMILIES[:VECTOR_DATA] if may_be_legacy else FAMILIES
    database_check.check_families(directory, database, required)
    database_check.check_tables(directory, database)
    database_check.check_wal_sequences(directory, database, durable_sequence=0)
    endless_headers = scan_wals(directory, durable_sequence=None).endless
    for table in database.tables:
        (directory / table.file_name).open("rb").close()
    if FAMILIES[VECTOR_DATA].name not in Rdict.list_cf(str(directory)):
        return SourceInstance(directory, None, endless_headers)
    legacy = _legacy_identity(directory) if may_be_legacy else None
    return SourceInstance(directory, legacy or _current_identity(directory, root), endless_headers)


def _legacy_identity(directory: Path) -> VectorIdentity | None:
    try:
        content = (directory / InstanceManifest.FILE_NAME).read_bytes()
        return VectorIdentity.model_validate_json(content)
    except (FileNotFoundError, ValidationError):
        return None


def _current_identity(directory: Path, root: RootManifest | None) -> VectorIdentity:
    manifest = identity_check.read_kiwi_manifest(InstanceManifest, directory)
    if root is None:
        raise _incomplete(f"{RootManifest.FILE_NAME} beside {directory}", "no such file")
    # Not the root's digest: an upgrade that stopped may not have brought it up to date.
    wanted = {"instance_id": int(directory.name), "root_manifest_id": root.manifest_id}
    identity_check.compare(directory / manifest.FILE_NAME, wanted, manifest.model_dump())
    return VectorIdentity(
        storage_incarnation=manifest.storage_incarnation, next_generation=manifest.next_generation
    )
