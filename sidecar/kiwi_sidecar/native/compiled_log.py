"""Makes the functions of `log` callable from compiled loops."""

from typing import Any

import numpy as np

from kiwi_sidecar.formats import log
from kiwi_sidecar.native.functions import crc32c_extend, memmove
from kiwi_sidecar.native.jit import compiled_as, shared

little_endian = shared(log.little_endian)
next_record = shared(log.next_record)
varint = shared(log.varint)
widen = log.widen


@compiled_as(log.checksum)
def _checksum(data: Any, start: int, size: int) -> Any:
    return np.int64(crc32c_extend(0, data.ctypes.data + start, size))


@compiled_as(log.copy_bytes)
def _copy_bytes(source: Any, start: int, size: int, target: Any, target_start: int) -> None:
    memmove(target.ctypes.data + target_start, source.ctypes.data + start, size)


@compiled_as(widen)
def _widen(byte: int) -> Any:
    return np.int64(byte)
