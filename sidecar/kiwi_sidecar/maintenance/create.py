"""Creates a store, whole or not at all.

It is built and synced in a directory of its own. Its data is then moved into place and its
metadata last, which is the commit. Until then the volume counts as empty, and the next attempt
clears it.
"""

import fcntl
import os
import shlex
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from kiwi_model.reasons import VolumeReason
from kiwi_model.refusal import Refusal
from kiwi_model.state import Layout, StoreState
from kiwi_model.topology.model import Topology
from kiwi_model.topology.placement import Placement
from kiwi_sidecar import durable
from kiwi_sidecar.failpoints import failpoint
from kiwi_sidecar.formats import RocksError
from kiwi_sidecar.paths import exists
from kiwi_sidecar.volume import epoch_floor, errors, gate, layout, requirements
from kiwi_sidecar.volume.records import describe_instance
from kiwi_sidecar.volume.store import write_first_state

FIRST_EPOCH = 1


def init(volume: Path, topology: Topology, former: tuple[Topology, ...] = ()) -> StoreState:
    """A store that is created with its reshard's target counts as having left `former`."""
    from kiwi_sidecar.native.kiwi.instance import create_data_root  # a restore needs no numba

    _refuse_inside_kiwi_data(volume.absolute())
    placement = Placement.generate(topology, slot_map_version=1)
    with creating(volume) as staging:
        roots = Counter((staging / path).parent for path in first_paths(topology))
        for root, count in roots.items():
            create_data_root(root, count)
        state = first_state(staging, placement).model_copy(update={"former_topologies": former})
        install(staging, state)
    return state


def _refuse_inside_kiwi_data(volume: Path) -> None:
    """As when an existing claim is given with no `bootstrap.adopt`. That Kiwi would not start."""
    with errors.reading(volume.parent):
        if layout.is_plain_kiwi(volume.parent):
            raise Refusal(
                VolumeReason.VOLUME_FOREIGN,
                expected=f"no other data around a new, empty store at {volume}",
                found=f"that {volume.parent} is a plain Kiwi data directory",
                next_step="Take that data over with `bootstrap.adopt`, or `kiwi-store adopt "
                f"VOLUME --from {shlex.quote(str(volume.parent))}`. Or name another place.",
            )


def first_paths(topology: Topology) -> list[str]:
    numbers = range(topology.db_instance_num)
    return [layout.instance_path(FIRST_EPOCH, number, topology.routing) for number in numbers]


def first_state(staging: Path, placement: Placement) -> StoreState:
    instances = tuple(describe_instance(staging, path) for path in first_paths(placement.topology))
    first = Layout(placement=placement, instances=instances)
    return StoreState(store_id=uuid4(), epoch=FIRST_EPOCH, layout=first)


@contextmanager
def creating(volume: Path) -> Iterator[Path]:
    """Gives a directory to lay out as a volume. What is not passed to `install` is removed."""
    try:
        with _lock_empty(volume):
            _clear(volume)
            try:
                (volume / layout.UNFINISHED).mkdir(0o770)
                requirements.check(volume / layout.UNFINISHED)
                requirements.make_private(volume)
                yield volume / layout.UNFINISHED
            finally:
                _clear(volume)
    except (OSError, RocksError) as error:
        raise errors.unwritable(volume, error) from error


def install(staging: Path, state: StoreState) -> None:
    volume = staging.parent
    epoch_floor.raise_to(staging, state.epoch)
    failpoint("create-built")
    write_first_state(staging, state)
    gate.check(staging, state, topologies=[state.topology], accept_former=False)
    requirements.make_private(staging)
    durable.sync_tree(staging)
    failpoint("create-staged")
    for name in (*layout.DATA, layout.META):
        if exists(staging / name):
            (staging / name).rename(volume / name)
            durable.sync(volume)
            durable.sync(staging)
            failpoint(f"create-moved-{name}")


def _clear(volume: Path) -> None:
    if layout.is_half_installed(volume):
        for name in layout.DATA:
            with suppress(FileNotFoundError):
                shutil.rmtree(volume / name)
        durable.sync(volume)
    # The metadata goes first, so that a kill here never looks like a half-finished move.
    for path in (volume / layout.UNFINISHED / layout.META, volume / layout.UNFINISHED):
        with suppress(FileNotFoundError):
            shutil.rmtree(path)


@contextmanager
def _lock_empty(volume: Path) -> Iterator[None]:
    """Locks an empty volume, and removes any directory that it made if that stays empty."""
    _require_empty(volume)
    made = [one for one in (volume, *volume.parents) if not exists(one)]
    with requirements.requiring(requirements.SYNCS):
        durable.make_directory(volume)
    descriptor = os.open(volume, os.O_RDONLY)
    try:
        try:
            with requirements.requiring(requirements.LOCKS):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            made.clear()
            raise errors.in_use(volume, "another process creating a store there") from None
        _require_empty(volume)
        yield
    finally:
        with suppress(OSError):
            for directory in made:
                directory.rmdir()
        os.close(descriptor)


def _require_empty(volume: Path) -> None:
    if names := layout.contents(volume):
        is_store = {layout.META, layout.GENERATIONS} <= names
        raise Refusal(
            VolumeReason.VOLUME_NOT_EMPTY,
            expected=f"an empty or new directory at {volume}",
            found="a store" if is_store else errors.some_of(names),
            next_step="Name another directory. Nothing is ever overwritten.",
        )
