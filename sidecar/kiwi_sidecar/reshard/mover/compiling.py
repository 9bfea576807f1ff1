"""Compiles every loop, or loads it from the cache, so that none of that happens in the pause."""

from typing import Any

import numba
import numpy as np

from kiwi_sidecar.native.kiwi.routes import Routes
from kiwi_sidecar.reshard.mover import copy_loop, digest_loop, readback_loop, wal_loop


def compile_loops() -> None:
    owners, buffer = np.frombuffer(b"\0", np.uint8), np.zeros(1, np.uint8)
    numbers, table = np.zeros(1, np.int64), np.zeros((1, 1), np.int64)
    routes = Routes(owners, owners, numbers, numbers, numbers)
    subject = digest_loop.Subject(0, 0, 0, owners)
    _compile(copy_loop.copy_rows, 0, numbers, routes, numbers, 0, table, buffer)
    _compile(wal_loop.decode, buffer, 0, numbers, 0, 0, 0, table)
    _compile(wal_loop.route, table, 0, routes)
    _compile(wal_loop.sort_keys, table)
    _compile(wal_loop.fill_batch, table, 0, numbers, 0, buffer)
    scratch = digest_loop.new_scratch(0)
    _compile(digest_loop.tally_rows, subject, 0, 0, 0, table, 0, numbers, scratch)
    _compile(readback_loop.final_places, table, 0, 0, owners, owners)
    _compile(readback_loop.set_incarnation, numbers, numbers, buffer, buffer)
    _compile(readback_loop.count_different, numbers, numbers, numbers, numbers)


def _compile(loop: Any, *examples: object) -> None:
    loop.compile(tuple(map(numba.typeof, examples)))
    loop.disable_compile()  # a call with other types fails, where it would quietly take seconds
