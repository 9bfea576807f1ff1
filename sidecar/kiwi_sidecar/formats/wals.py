"""Which writes a WAL holds, read from the ends of the file.

Each record is a batch: its first sequence number, and a count of writes that take one each.
"""

import itertools
import struct
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from kiwi_sidecar.formats.files import first_record, records_backward

_BATCH_HEADER = struct.Struct("<QI")


class Span(NamedTuple):
    first: int
    last: int


def span_of_batch(record: bytes | None) -> Span | None:
    if record is None or len(record) < _BATCH_HEADER.size:
        return None
    first, count = _BATCH_HEADER.unpack_from(record)
    return Span(first, first + count - 1)


def last_batch(wal: Path, size: int | None = None) -> Span | None:
    with closing(records_backward(wal, size)) as records:
        return span_of_batch(next(records, None))


def span_of(wal: Path, size: int | None = None) -> Span | None:
    """From the first batch to the last whole one, or None. Damage between them goes unseen."""
    opening = span_of_batch(first_record(wal))
    ending = opening and last_batch(wal, size)
    return Span(opening.first, ending.last) if opening and ending else None


def last_written(sizes: Mapping[Path, int]) -> int:
    """The end of these WALs, oldest first, if none has a hole. 0 if they are empty."""
    spans = (span_of(wal, size) for wal, size in reversed(list(sizes.items())))
    return next((span.last for span in spans if span), 0)


def last_unbroken(sizes: Mapping[Path, int], *, after: int, batch_limit: int | None = None) -> int:
    """How far these WALs go on from the write `after` with no hole, by every checksum.

    Kiwi does not sync, so a power cut can keep a later page and lose an earlier one, and recovery
    then stops at the hole. Returns `after` if more than `batch_limit` batches follow it.
    """
    end = following = None
    for batch in itertools.islice(_batches_backward(sizes), batch_limit):
        if end is None or batch.last + 1 != following:
            end = batch.last
        following = batch.first
        if batch.first <= after + 1:
            return max(end, after)
    return after


def _batches_backward(sizes: Mapping[Path, int]) -> Iterator[Span]:
    for wal, size in reversed(list(sizes.items())):
        yield from filter(None, map(span_of_batch, records_backward(wal, size)))
