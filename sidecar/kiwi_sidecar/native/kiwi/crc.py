"""Both routings' CRC-16, for the row loops.

The usual byte-by-byte form must wait for each look-up before it can begin the next. Here each byte
of a stretch has a table for its distance from the stretch's end, so the look-ups overlap.
"""

import numpy as np
from numpy.typing import NDArray

from kiwi_model.topology.hashing import CRC16_ARC_TABLE, CRC16_XMODEM_TABLE
from kiwi_sidecar.native.compiled_log import widen
from kiwi_sidecar.native.jit import Bytes, shared

_STRETCH = 16


def _by_distance(table: NDArray[np.uint16]) -> list[NDArray[np.uint16]]:
    tables = [table]
    while len(tables) < _STRETCH:
        tables.append(tables[-1] >> 8 ^ table[tables[-1] & 0xFF])
    return tables


# With the bytes of its state swapped, XMODEM takes the same steps as ARC.
_TABLES = np.concatenate(
    _by_distance(np.array(CRC16_ARC_TABLE, np.uint16))
    + _by_distance(np.array(CRC16_XMODEM_TABLE, np.uint16).byteswap())
)


@shared
def continue_crc(crc: int, data: Bytes, start: int, end: int, is_xmodem: bool) -> int:
    while start < end:
        stop, total = min(start + _STRETCH, end), 0
        table = (is_xmodem * _STRETCH + stop - start) << 8
        for index in range(start, stop):
            table -= 256
            total ^= widen(_TABLES[table & 0x1F00 | (widen(data[index]) ^ crc) & 0xFF])
            crc >>= 8
        crc, start = crc ^ total, stop
    return crc


@shared
def finish_crc(crc: int, is_xmodem: bool) -> int:
    return crc >> 8 | (crc & 0xFF) << 8 if is_xmodem else crc
