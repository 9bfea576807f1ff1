"""An instance's live keys as the lines of `kiwi-store dump`.

A line has `key`, `type`, `expire_at` (Unix seconds or null) and `value`. Each character of a string
stands for one byte. JSON has no infinity, so such a score is the string "inf" or "-inf".
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from kiwi_model.reasons import unknown_format
from kiwi_model.topology.hashing import KIWI_SLOTS
from kiwi_sidecar.formats.families import FAMILIES, META, VECTOR_DATA
from kiwi_sidecar.native import call, raise_error, sized_bytes
from kiwi_sidecar.native.database import Database
from kiwi_sidecar.native.kiwi import entry_loop, rows, values

Text = Iterator[bytes]  # in pieces, which need not end with a line

_PIECE_BYTES = 1 << 20
ALL_OF_NUMBER_ZERO = bytes(KIWI_SLOTS)


def entries(
    database: Database,
    *,
    incarnation: int,
    now_microseconds: int,
    owners: bytes = ALL_OF_NUMBER_ZERO,
    number: int = 0,
) -> Text:
    """Of the keys whose slots `number` owns. Exhaust or close it before closing the database."""
    with ExitStack() as stack:
        iterators = [
            stack.enter_context(database.iterator(family, bulk=True))
            for family in range(len(FAMILIES))
        ]
        metas = iterators[META]
        slot_map = np.frombuffer(owners, np.uint8)
        reading = entry_loop.Reading(np.array(iterators), slot_map, number, now_microseconds)
        notes, text = np.zeros(entry_loop.NOTES, np.int64), np.empty(_PIECE_BYTES, np.uint8)
        status = entry_loop.FULL
        while status != entry_loop.FINISHED:
            assert database.handle, "the database has been closed"
            status, length, error = entry_loop.write_entries(reading, notes, text)
            raise_error(error)
            if status == entry_loop.UNKNOWN_ROW:
                key = sized_bytes("iter_key", metas)
                raise unknown_format(f"an unknown row at the key {key!r} in {database.path}")
            if length:
                yield text[:length].tobytes()
            elif status == entry_loop.FULL:
                text = np.empty(2 * len(text), np.uint8)
            if status == entry_loop.AT_VECTORS:
                user_key = rows.user_key_of(META, sized_bytes("iter_key", metas))
                meta = sized_bytes("iter_value", metas)
                call("iter_next", metas)
                yield from _vectors(values.Collection(database, user_key, meta, incarnation))


def _vectors(stored: values.Collection) -> Text:
    """The rest of a line."""
    yield b"{"
    with closing(stored.named_rows(VECTOR_DATA)) as members:
        for index, (name, value) in enumerate(members):
            member = json.dumps({name.decode("latin-1"): values.vector_of(value)})[1:-1]
            yield f"{', ' if index else ''}{member}".encode()
    yield b"}}\n"


def parse_entries(text: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    line = bytearray()
    for piece in text:
        for part in piece.splitlines(keepends=True):
            line += part
            if part.endswith(b"\n"):
                yield json.loads(line)
                line.clear()
