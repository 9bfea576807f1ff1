"""The disk and memory that a reshard needs, and may use.

`make_plan` sizes it from the files on the volume. It reads no rows and changes nothing.
"""

import errno
import heapq
import os
import shutil
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kiwi_model.engine_memory import rehearsal_bytes
from kiwi_model.reasons import ReshardReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.reshard.request import ReshardRequest
from kiwi_model.state import Plan, StoreState
from kiwi_model.topology import plans
from kiwi_model.topology.plans import Move
from kiwi_sidecar import memory
from kiwi_sidecar.files.pins import RESHARD_FLOOR, DiskGuard, Pins
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.formats.memtables import measure_memtables
from kiwi_sidecar.formats.tables import read_properties
from kiwi_sidecar.reshard.engine import Engine
from kiwi_sidecar.reshard.errors import RETRY, UNCHANGED
from kiwi_sidecar.reshard.tracking import Workload
from kiwi_sidecar.reshard.workspace import Workspace, reserve_bytes
from kiwi_sidecar.volume.reserve import OPEN_INSTANCE_BYTES, WAL_ALLOCATION

_MEBIBYTE = 1 << 20
_MOVER_BYTES = 400 * _MEBIBYTE
_MOVER_BYTES_PER_INSTANCE = _MEBIBYTE // 2
# A scan keeps the index of each table that it has open: of so many in each source, and later of
# about so many bytes of new tables.
_OPEN_TABLES = 16
_OPEN_NEW_TABLE_BYTES = 3072 * _MEBIBYTE
_GROWTH = 1.2  # for writes during the move
_TYPICAL_BYTES_PER_SECOND = 100 * _MEBIBYTE
_FIXED_SECONDS = 2
_PASSES = 3  # the copy, and the check of each side


@dataclass(frozen=True)
class _InstanceSize:
    tables: int
    unflushed: int
    memtable: int
    open_tables: int
    open_indexes: int
    rows: int  # in the tables, before compression


def make_plan(volume: Path, state: StoreState, request: ReshardRequest) -> Plan:
    source, target = state.layout.placement, plans.target_placement(state, request)
    move = Move.between(source, target, repair=request.repair, compact=request.compact)
    sizes = {one: _measure(volume / state.layout.instances[one].path) for one in move.sources}
    # The part of each instance's slots that leave it stands for the part of its data.
    old = source.slot_map()
    leaving = Counter(one for _, one, _ in plans.moving_slots(source, target))
    shares = {number: leaving[number] / max(old.count(number), 1) for number in sizes}
    moving = int(sum(shares[n] * (size.tables + size.unflushed) for n, size in sizes.items()))
    copied = sum(
        int(size.tables * (shares[number] if number in move.successors else 1)) + size.unflushed
        for number, size in sizes.items()
    )
    read = sum(size.tables + size.unflushed for size in sizes.values())
    if request.repair:
        copied += sum(_measure(volume / path).tables for path in state.hidden)
    rate = min(_TYPICAL_BYTES_PER_SECOND, (request.rate_limit_bytes or 1 << 62) / _PASSES)
    added = max(0, len(move.targets) - len(move.sources))
    memtable = max((size.memtable for size in sizes.values()), default=0)
    overhead = len(move.targets) * OPEN_INSTANCE_BYTES + added * memtable * WAL_ALLOCATION
    old_indexes = sum(size.open_indexes for size in sizes.values())
    index_share = old_indexes / max(sum(size.open_tables for size in sizes.values()), 1)
    indexes = max(old_indexes, int(index_share * min(read, _OPEN_NEW_TABLE_BYTES)))
    return Plan(
        source=source.topology,
        target=target.topology,
        digest=plans.plan_digest(state, target, repair=request.repair),
        moving_slots=leaving.total(),
        moving_bytes=moving,
        copied_bytes=copied,
        disk_bytes_needed=int(copied * _GROWTH + overhead)
        + reserve_bytes(move)
        + RESHARD_FLOOR.bytes_on(volume),
        memory_bytes_needed=_MOVER_BYTES
        + (len(move.sources) + len(move.targets)) * _MOVER_BYTES_PER_INSTANCE
        + max(indexes, *(size.unflushed for size in sizes.values()), 0),
        estimated_seconds=round(_FIXED_SECONDS + read / rate),
        behaviour_changes=plans.behaviour_changes(source.topology, target.topology),
    )


def workload(sources: Mapping[int, Path], move: Move) -> Workload:
    """The copy reads only tables. The check reads every row, in the sources and in their copy."""
    sizes = {number: _measure(directory) for number, directory in sources.items()}
    return Workload(
        copying=sum(sizes[number].rows for number in move.senders),
        verifying=2 * sum(size.rows + size.unflushed for size in sizes.values()),
    )


def _measure(directory: Path) -> _InstanceSize:
    state = read_manifest(directory)
    memtables = measure_memtables(directory, state)
    open_tables = open_indexes = open_rows = 0
    for table in heapq.nlargest(_OPEN_TABLES, state.tables, key=lambda table: table.size):
        with suppress(FileNotFoundError):  # compacted since
            if found := read_properties(directory / table.file_name):
                open_tables += table.size
                open_indexes += found.index_bytes
                open_rows += found.row_bytes
    tables = sum(table.size for table in state.tables)
    return _InstanceSize(
        tables=tables,
        unflushed=memtables.unflushed,
        memtable=memtables.size,
        open_tables=open_tables,
        open_indexes=open_indexes,
        rows=tables * open_rows // open_tables if open_tables else tables,
    )


def pins_for(workspace: Workspace, sources: Mapping[int, Path]) -> Pins:
    guard = DiskGuard(workspace.volume, RESHARD_FLOOR, lambda _: out_of_space(workspace))
    return Pins(guard, {source: workspace.held(number) for number, source in sources.items()})


def require_floor(workspace: Workspace) -> None:
    if RESHARD_FLOOR.is_crossed(workspace.volume):
        raise out_of_space(workspace)


def out_of_space(workspace: Workspace) -> Refusal:
    floor = RESHARD_FLOOR.bytes_on(workspace.volume)
    return Refusal(
        ReshardReason.NOT_ENOUGH_SPACE,
        expected=f"at least {_mebibytes(floor)} left free for the engine",
        found=(
            f"{_mebibytes(shutil.disk_usage(workspace.volume).free)}, with "
            f"{_mebibytes(workspace.pinned_bytes())} in deleted files that the reshard still held"
        ),
        next_step=f"{UNCHANGED} Grow the volume. {RETRY}",
    )


def is_out_of_space(error: BaseException) -> bool:
    """RocksDB gives only the text of an error."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))


def shortage(volume: Path, plan: Plan, engine: Engine | None, *, backs_up: bool) -> Finding | None:
    if (free := shutil.disk_usage(volume).free) < plan.disk_bytes_needed:
        return Finding(
            reason=ReshardReason.NOT_ENOUGH_SPACE,
            expected=f"{_mebibytes(plan.disk_bytes_needed)} free, for a second copy of the data",
            found=_mebibytes(free),
            next_step="Grow the volume (`spec.storage.size`).",
        )
    return memory_shortage(plan, engine, backs_up=backs_up)


def memory_shortage(plan: Plan, engine: Engine | None, *, backs_up: bool) -> Finding | None:
    """The switch waits for a backup, which would never start if the worker left it no room."""
    need = memory.Need("the reshard", plan.memory_bytes_needed)
    if backs_up:
        size = need.size + memory.BACKUP.size
        need = memory.Need("the reshard and the backup before its switch", size)
    return memory.shortage(need) or (rehearsal_shortage(plan, engine) if engine else None)


def rehearsal_shortage(plan: Plan, engine: Engine) -> Finding | None:
    if (spare := engine.spare_memory()) >= (needed := rehearsal_bytes(plan.target)):
        return None
    return Finding(
        reason=ReshardReason.NOT_ENOUGH_MEMORY,
        expected=f"{_mebibytes(needed)} of memory beside Kiwi, for a trial start on the new data",
        found=_mebibytes(int(max(spare, 0))),
        next_step="Raise Kiwi's limit (`spec.resources`), or lower its cache or write buffers.",
    )


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):,.0f} MiB"
