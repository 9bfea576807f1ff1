"""Checks the writes after the cut, which the full comparison has not seen."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kiwi_sidecar.formats.families import FAMILIES, VECTOR_DATA
from kiwi_sidecar.native import call, options, raise_error
from kiwi_sidecar.native.kiwi.routes import Buffer, Numbers, as_signed
from kiwi_sidecar.reshard.errors import mismatch
from kiwi_sidecar.reshard.mover import readback_loop
from kiwi_sidecar.reshard.mover.crew import run_all
from kiwi_sidecar.reshard.mover.verification import Instance
from kiwi_sidecar.reshard.mover.wal_loop import FAMILY


def confirm_applied(
    operations: Numbers,
    source: int,
    incarnation: int,
    owners: Buffer,
    targets: Sequence[Instance],
    pool: ThreadPoolExecutor,
) -> None:
    """Reads back the last operation on each row, from the instance that owns its key."""
    (signed,) = as_signed([incarnation])
    places = readback_loop.final_places(operations, source, signed, owners, targets[0].owners)
    groups = places * len(FAMILIES) + operations[:, FAMILY]
    by_number = {target.number: target for target in targets}

    def count(group: int) -> int:
        number, family = divmod(group, len(FAMILIES))
        return _count_unapplied(operations[groups == group], by_number[number], family)

    present = np.flatnonzero(np.bincount(groups[places != readback_loop.NOWHERE]))
    if wrong := sum(run_all(pool, count, present.tolist())):
        raise mismatch(
            f"the latest writes to instance {source} in the new generation",
            f"{wrong} rows that differ",
        )


def _count_unapplied(operations: Numbers, target: Instance, family: int) -> int:
    _, keys, key_sizes, values, value_sizes = operations.T.copy()
    if family == VECTOR_DATA:
        copies = np.empty(key_sizes.sum(), np.uint8)
        incarnation = np.array([target.incarnation], ">u8").view(np.uint8)
        readback_loop.set_incarnation(keys, key_sizes, incarnation, copies)
    found, errors, database = np.zeros_like(keys), np.zeros_like(keys), target.database
    place = (database.handle, options.configured("readoptions"), database.family_handles[family])
    arrays = (one.ctypes.data for one in (keys, key_sizes, found, errors))
    call("batched_multi_get_cf", *place, len(keys), *arrays, False)
    wrong = readback_loop.count_different(values, value_sizes, found, np.zeros(1, np.int64))
    raise_error(int(errors.max()))
    return wrong
