"""Where a reshard sends a row. The copy and the WAL replay both ask here.

Destinations are numbered: first the new instances, then one quarantine for each source.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kiwi_sidecar.formats.families import VECTOR_DATA
from kiwi_sidecar.native.functions import memmove
from kiwi_sidecar.native.jit import address_of, bytes_at, shared
from kiwi_sidecar.native.kiwi.rows import MALFORMED, incarnation_of_row, prefix_end, slot_of_row

DEAD = -2

Numbers = NDArray[np.int64]
Buffer = NDArray[np.uint8]


class Routes(NamedTuple):
    source_owners: Buffer  # by slot
    target_owners: Buffer
    source_incarnations: Numbers
    destination_incarnations: Numbers
    has_successor: Numbers  # by source: whether a target already has links to all its tables


def as_signed(incarnations: Sequence[int]) -> Numbers:
    """Compiled code keeps every number signed."""
    return np.array(incarnations, dtype=np.uint64).view(np.int64)


@shared
def destination_of(routes: Routes, source: int, family: int, key: int, size: int) -> int:
    """A destination, MALFORMED, or DEAD for a vector row that no Kiwi would ever show."""
    slot = slot_of_row(family, bytes_at(key), size, len(routes.source_owners))
    if slot == MALFORMED:
        return MALFORMED
    incarnation = routes.source_incarnations[source]
    if family == VECTOR_DATA and incarnation_of_row(bytes_at(key), size) != incarnation:
        return DEAD
    if routes.source_owners[slot] != source:
        return len(routes.destination_incarnations) - len(routes.source_incarnations) + source
    if len(routes.target_owners) != len(routes.source_owners):
        slot = slot_of_row(family, bytes_at(key), size, len(routes.target_owners))
    return int(np.int64(routes.target_owners[slot]))


@shared
def with_incarnation(key: int, size: int, incarnation: int, scratch: Buffer) -> int:
    """Copies a vector key into `scratch`, which must be long enough, and returns its address."""
    memmove(scratch.ctypes.data, key, size)
    start = prefix_end(VECTOR_DATA, bytes_at(key), size)
    for index in range(8):
        scratch[start + index] = incarnation >> 8 * (7 - index) & 0xFF
    return address_of(scratch)
