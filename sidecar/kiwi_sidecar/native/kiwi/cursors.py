"""Moves an iterator from one wanted key to the next, for loops that join two families."""

from kiwi_sidecar.native import functions
from kiwi_sidecar.native.jit import shared
from kiwi_sidecar.native.kiwi.comparators import compare_rows
from kiwi_sidecar.native.kiwi.routes import Numbers

_STEPS_BEFORE_A_SEEK = 12  # they cost about the same


@shared
def skip_to(family: int, iterator: int, key: int, size: int, found_size: Numbers) -> None:
    """To the first row that is not before `key`. It never goes back, so a run of tombstones is
    passed only once, and an iterator that has failed keeps its error."""
    for _ in range(_STEPS_BEFORE_A_SEEK):
        if not functions.iterator_valid(iterator):
            return
        found = functions.iterator_key(iterator, found_size.ctypes.data)
        if compare_rows(family, found, found_size[0], key, size) >= 0:
            return
        functions.iterator_next(iterator)
    if functions.iterator_valid(iterator):
        functions.iterator_seek(iterator, key, size)
