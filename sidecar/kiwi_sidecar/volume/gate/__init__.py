"""The gate: whether an engine may start on this volume.

It changes nothing, and reads no table. Before a start it reads the WALs whole, of which a reshard's
new generation has none. The checks go from the whole store to single files, so that a refusal names
the cause and not a symptom.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from kiwi_model.protocol import Declaration
from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import InstanceRecord, Layout, StoreState
from kiwi_model.topology.model import Topology
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.formats.files import is_locked
from kiwi_sidecar.formats.manifest import DatabaseState, current_manifest
from kiwi_sidecar.paths import is_directory
from kiwi_sidecar.volume import epoch_floor, errors, layout
from kiwi_sidecar.volume.gate import database_check, identity_check
from kiwi_sidecar.volume.gate.wal_scan import WalScanner
from kiwi_sidecar.volume.store import Result, on_current_state

_ATTEMPTS_WHILE_SERVING = 5
_FROM_THE_GATE = object()


class Permit:
    """Lets an engine start once on each data root that the gate has passed. `admit` makes it."""

    def __init__(
        self,
        key: object,
        directories: list[Path],
        warnings: tuple[Finding, ...],
        wal_ends: dict[Path, int],
    ) -> None:
        assert key is _FROM_THE_GATE
        self.wal_ends = wal_ends  # for `recovery.cut_wals`
        self.directories, self.warnings = directories, warnings
        self.roots = {directory.parent for directory in directories}  # those not yet started

    def spend(self, root: Path) -> None:
        self.roots.remove(root)


def admit(
    volume: Path, state: StoreState, declaration: Declaration, instances: Collection[int]
) -> Permit:
    """For instances that are about to start. Raises `Refusal` if they may not."""
    scanner = WalScanner(volume)
    warnings = _check_declared(volume, state, declaration, instances, scanner)
    directories = [volume / state.layout.instances[number].path for number in instances]
    return Permit(_FROM_THE_GATE, directories, warnings, scanner.ends)


def check_serving(volume: Path, state: StoreState, declaration: Declaration) -> tuple[Finding, ...]:
    return _check_declared(volume, state, declaration, None)


def _check_declared(
    volume: Path,
    state: StoreState,
    declaration: Declaration,
    starting: Collection[int] | None,
    scanner: WalScanner | None = None,
) -> tuple[Finding, ...]:
    return check(
        volume,
        state,
        topologies=[one for one in (declaration.topology, declaration.reshard_topology) if one],
        accept_former=True,
        store_id=declaration.store_id,
        serving=starting is None,
        instances=starting,
        scanner=scanner,
    )


def check(
    volume: Path,
    state: StoreState,
    *,
    topologies: Collection[Topology],
    accept_former: bool,
    store_id: UUID | None = None,
    serving: bool = False,
    instances: Collection[int] | None = None,
    scanner: WalScanner | None = None,
) -> tuple[Finding, ...]:
    """Returns warnings, or raises `Refusal`. `serving` says that our own engines are running.

    `instances` are those to be started while others have their engines. Of the data roots, only
    theirs are read, so a running engine can neither disturb nor lengthen the pass.
    """
    with errors.reading(volume):
        _check_store_id(state, store_id)
        identity_check.check_slot_map(state.layout)
        epoch_floor.check(volume, state)
        _check_topology(state, topologies, accept_former=accept_former)
        roots = state.layout.by_root()
        if instances is not None:
            wanted = {state.layout.instances[number].data_root for number in instances}
            roots = {root: records for root, records in roots.items() if root in wanted}
        checked = [record for records in roots.values() for record in records]
        if not serving:
            _check_unlocked(volume, checked)
        identity_check.check_no_extra_roots(volume, state)
        for root, records in roots.items():
            identity_check.check_only_declared_entries(volume / root, len(records))
        for record in checked:
            identity_check.check_present(volume / record.path)
        scanner = scanner or WalScanner(volume)
        for record in checked:
            if serving:
                _check_moving_database(volume, state.layout, record)
            else:
                database = _check_database(volume, state.layout, record)
                durable = record.durable_sequence
                scanner.check(record.path, durable_sequence=durable, database=database)
        for root, records in roots.items():
            identity_check.check_kiwi_manifests(volume, root, records)
        return _warnings(volume, state)


def on_sound_store(volume: Path, action: Callable[[StoreState], Result]) -> Result:
    """Passes the gate first, since the rows of a damaged store would give a wrong answer."""

    def checked(state: StoreState) -> Result:
        check(volume, state, topologies=[state.topology], accept_former=False, serving=True)
        return action(state)

    return on_current_state(volume, checked)


def _check_unlocked(volume: Path, records: Collection[InstanceRecord]) -> None:
    for record in records:
        if is_directory(volume / record.path) and is_locked(volume / record.path):
            raise errors.in_use(volume, f"that another process is serving {record.path}")


def _check_store_id(state: StoreState, store_id: UUID | None) -> None:
    if store_id not in (None, state.store_id):
        raise Refusal(
            VolumeReason.STORE_MISMATCH,
            expected=f"the volume of store {store_id}",
            found=f"that of store {state.store_id}",
            next_step="Attach this store's own volume, or serve this volume under another name.",
        )


def _check_topology(
    state: StoreState, topologies: Collection[Topology], *, accept_former: bool
) -> None:
    actual = state.topology
    if any(
        one == actual or (accept_former and one in state.former_topologies) for one in topologies
    ):
        return
    same_routing = any(one.routing is actual.routing for one in topologies)
    raise Refusal(
        VolumeReason.INSTANCE_COUNT_MISMATCH if same_routing else VolumeReason.ROUTING_MISMATCH,
        expected=" or ".join(dict.fromkeys(map(str, topologies))),
        found=f"a volume of {actual}",
        next_step=f"Declare {actual}, since any other topology would hide keys. "
        "To change it, use `spec.reshard` or `kiwi-store reshard`.",
    )


def _check_database(volume: Path, current: Layout, record: InstanceRecord) -> DatabaseState:
    directory = volume / record.path
    database = database_check.read_database(directory)
    identity_check.check_database_id(volume, current, record, database.database_id)
    database_check.check_families(directory, database)
    database_check.check_tables(directory, database)
    database_check.check_wals(directory, database, durable_sequence=record.durable_sequence)
    return database


def _check_moving_database(volume: Path, current: Layout, record: InstanceRecord) -> None:
    """RocksDB removes a file only after writing to its MANIFEST, so a fault counts only if that
    stood still. One that never does belongs to an engine that is plainly at work."""
    for _ in range(_ATTEMPTS_WHILE_SERVING):
        before = _manifest_position(volume / record.path)
        try:
            _check_database(volume, current, record)
        except (Refusal, FileNotFoundError):
            if _manifest_position(volume / record.path) == before:
                raise
        else:
            return


def _manifest_position(directory: Path) -> tuple[Path, int] | None:
    with suppress(FileNotFoundError, RocksError):
        manifest = current_manifest(directory)
        return manifest, manifest.stat().st_size
    return None


def _warnings(volume: Path, state: StoreState) -> tuple[Finding, ...]:
    warnings = []
    unused = layout.generations(volume) - set(state.layout.data_roots)
    if unused and not state.reshard:
        warnings.append(
            Finding(
                reason=VolumeReason.GENERATION_UNUSED,
                expected="one generation while no reshard is in progress",
                found=f"also {errors.some_of(unused)}",
                next_step="It is never served. Move it off the volume to free the space.",
            )
        )
    if lost := [one for one in state.hidden + state.superseded if not is_directory(volume / one)]:
        warnings.append(errors.quarantine_missing(f"no {errors.some_of(lost)}").finding)
    return tuple(warnings)
