"""The compiled loops that check a replay. They share none of its routing, order or rewriting."""

import math

import numpy as np

from kiwi_sidecar.formats.families import VECTOR_DATA, ZSET_SCORE
from kiwi_sidecar.native import functions
from kiwi_sidecar.native.jit import address_of, bytes_at, compiled, float_at, per_row, shared
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.routes import Buffer, Numbers

NOWHERE = -1


@shared
def _identity(family: int, key: int, size: int) -> int:
    """A hash that is equal for keys that RocksDB takes as equal: 0 and -0 are one score."""
    if family == ZSET_SCORE:
        score_at = rows.prefix_end(family, bytes_at(key), size) + 8
        score = float_at(key + score_at)
        if score == 0 or math.isnan(score):
            before = functions.xxh3(key, score_at, -1 if score == 0 else -2)
            return functions.xxh3(key + score_at + 8, size - score_at - 8, before)
    return functions.xxh3(key, size, family)


@compiled
def final_places(
    operations: Numbers, source: int, incarnation: int, owners: Buffer, target_owners: Buffer
) -> Numbers:
    """The target that must show each operation. Only the last on a reachable row has one."""
    places = np.full(len(operations), NOWHERE)
    seen = {0}
    for index in range(len(operations) - 1, -1, -1):
        family, key, size, _, _ = operations[index]
        slot = rows.slot_of_row(family, bytes_at(key), size, len(owners))
        identity = _identity(family, key, size)
        if owners[slot] != source or identity in seen:
            continue
        seen.add(identity)
        if family == VECTOR_DATA and rows.incarnation_of_row(bytes_at(key), size) != incarnation:
            continue
        if len(target_owners) != len(owners):
            slot = rows.slot_of_row(family, bytes_at(key), size, len(target_owners))
        places[index] = target_owners[slot]
    return places


@per_row
def set_incarnation(keys: Numbers, sizes: Numbers, incarnation: Buffer, copies: Buffer) -> None:
    """Points `keys` at copies of these vector keys, which have the target's incarnation."""
    at = address_of(copies)
    for index in range(len(keys)):
        functions.memmove(at, keys[index], sizes[index])
        start = rows.prefix_end(VECTOR_DATA, bytes_at(at), sizes[index])
        functions.memmove(at + start, address_of(incarnation), 8)
        keys[index], at = at, at + sizes[index]


@per_row
def count_different(values: Numbers, sizes: Numbers, found: Numbers, found_size: Numbers) -> int:
    """Compares values with RocksDB's pinned ones, and frees those. 0 stands for none in both."""
    wrong = 0
    for index in range(len(values)):
        value, size, pinned = values[index], sizes[index], found[index]
        if pinned:
            stored = functions.pinned_value(pinned, address_of(found_size))
            wrong += (
                not value or found_size[0] != size or functions.memcmp(stored, value, size) != 0
            )
            functions.pinned_destroy(pinned)
        else:
            wrong += value != 0
    return wrong
