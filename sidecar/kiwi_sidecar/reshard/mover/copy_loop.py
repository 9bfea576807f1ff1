"""The compiled loop of the copy: merges the sources' rows and deals them to table writers."""

from kiwi_sidecar.formats.families import VECTOR_DATA
from kiwi_sidecar.native import functions
from kiwi_sidecar.native.jit import per_row, shared
from kiwi_sidecar.native.kiwi.comparators import compare_rows
from kiwi_sidecar.native.kiwi.routes import (
    DEAD,
    Buffer,
    Numbers,
    Routes,
    destination_of,
    with_incarnation,
)
from kiwi_sidecar.native.kiwi.rows import MALFORMED

FINISHED, PAUSED, NEEDS_WRITER, NEEDS_SCRATCH, UNKNOWN_ROW, WRITE_FAILED = range(6)
NOTE_ROWS = 5


@shared
def _precedes(family: int, keys: Numbers, sizes: Numbers, a: int, b: int) -> bool:
    return compare_rows(family, keys[a], sizes[a], keys[b], sizes[b]) < 0


@shared
def _sift_down(
    family: int, heap: Numbers, count: int, parent: int, keys: Numbers, sizes: Numbers
) -> None:
    while 2 * parent + 1 < count:
        child = 2 * parent + 1
        if child + 1 < count and _precedes(family, keys, sizes, heap[child + 1], heap[child]):
            child += 1
        if not _precedes(family, keys, sizes, heap[child], heap[parent]):
            return
        heap[parent], heap[child] = heap[child], heap[parent]
        parent = child


@shared
def _load_key(iterators: Numbers, source: int, keys: Numbers, sizes: Numbers) -> bool:
    if not iterators[source] or not functions.iterator_valid(iterators[source]):
        return False
    keys[source] = functions.iterator_key(iterators[source], sizes.ctypes.data + 8 * source)
    return True


@per_row
def copy_rows(
    family: int,
    iterators: Numbers,
    routes: Routes,
    writers: Numbers,
    budget: int,
    notes: Numbers,
    scratch: Buffer,
) -> tuple[int, int, int, int]:
    """Goes on from where the iterators stand, for about `budget` bytes.

    Returns why it stopped; the destination, source, size or error message that this concerns; and
    the rows and bytes that it read. A source that is not read has an iterator of 0, and a writer
    of 0 is asked for when its first row comes. `notes` is zeros, NOTE_ROWS for each source.
    """
    keys, sizes, heap, value_size, error = notes[0], notes[1], notes[2], notes[3], notes[4]
    count = rows = read = 0
    for source in range(len(iterators)):
        if _load_key(iterators, source, keys, sizes):
            heap[count] = source
            count += 1
    for parent in range(count // 2, -1, -1):
        _sift_down(family, heap, count, parent, keys, sizes)

    while count and read < budget:
        source = heap[0]
        key, size = keys[source], sizes[source]
        destination = destination_of(routes, source, family, key, size)
        if destination == MALFORMED:
            return UNKNOWN_ROW, source, rows, read
        value = functions.iterator_value(iterators[source], value_size.ctypes.data)
        # A successor has the rows that stay, and needs a tombstone for each that leaves. Removing
        # only a key's meta row would let the others come back to life when the slot returns.
        stays = routes.has_successor[source] and destination == source
        needs_tombstone = routes.has_successor[source] and not stays
        if needs_tombstone and not writers[source]:
            return NEEDS_WRITER, source, rows, read
        if destination != DEAD and not stays:
            writer = writers[destination]
            if not writer:
                return NEEDS_WRITER, destination, rows, read
            if family == VECTOR_DATA:
                if size > len(scratch):
                    return NEEDS_SCRATCH, size, rows, read
                incarnation = routes.destination_incarnations[destination]
                key = with_incarnation(key, size, incarnation, scratch)
            functions.table_put(writer, key, size, value, value_size[0], error.ctypes.data)
        if needs_tombstone:
            functions.table_delete(writers[source], keys[source], size, error.ctypes.data)
        if error[0]:
            return WRITE_FAILED, error[0], rows, read
        rows += 1
        read += size + value_size[0]
        functions.iterator_next(iterators[source])
        if not _load_key(iterators, source, keys, sizes):
            count -= 1
            heap[0] = heap[count]
        _sift_down(family, heap, count, 0, keys, sizes)
    return PAUSED if count else FINISHED, 0, rows, read
