"""The disk and memory that a reshard may use."""

import errno
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import psutil

from kiwi_model.reasons import ReshardReason
from kiwi_model.refusal import Finding, Refusal
from kiwi_model.state import Plan
from kiwi_sidecar.files.pins import RESHARD_FLOOR, DiskGuard, Pins
from kiwi_sidecar.reshard.errors import RETRY, UNCHANGED
from kiwi_sidecar.reshard.workspace import Workspace

_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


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


def shortage(volume: Path, plan: Plan) -> Finding | None:
    if (free := shutil.disk_usage(volume).free) < plan.disk_bytes_needed:
        return Finding(
            reason=ReshardReason.NOT_ENOUGH_SPACE,
            expected=f"{_mebibytes(plan.disk_bytes_needed)} free, for a second copy of the data",
            found=_mebibytes(free),
            next_step="Grow the volume (`spec.storage.size`).",
        )
    if (limit := _memory_limit()) < plan.memory_bytes_needed:
        return Finding(
            reason=ReshardReason.NOT_ENOUGH_MEMORY,
            expected=f"{_mebibytes(plan.memory_bytes_needed)} of memory for the sidecar",
            found=_mebibytes(limit),
            next_step="Raise its limit (`spec.sidecar.resources`).",
        )
    return None


def _memory_limit() -> int:
    limits = [path.read_text().strip() for path in map(Path, _MEMORY_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(one) for one in limits if one != "max")])


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):,.0f} MiB"
