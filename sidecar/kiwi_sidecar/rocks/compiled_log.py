"""Makes the functions of `log` callable from compiled loops."""

from kiwi_sidecar.rocks.jit import shared  # isort: skip

from typing import Any

import numpy as np
from numba.extending import overload

from kiwi_sidecar.rocks import log
from kiwi_sidecar.rocks.native import crc32c_extend, memmove

little_endian = shared(log.little_endian)
next_record = shared(log.next_record)
varint = shared(log.varint)
widen = log.widen


def _checksum(data: Any, start: Any, size: Any) -> Any:
    return lambda data, start, size: np.int64(crc32c_extend(0, data.ctypes.data + start, size))


def _copy_bytes(source: Any, start: Any, size: Any, target: Any, target_start: Any) -> Any:
    return lambda source, start, size, target, target_start: memmove(
        target.ctypes.data + target_start, source.ctypes.data + start, size
    )


def _widen(byte: Any) -> Any:
    return lambda byte: np.int64(byte)


_NO_RUNTIME: Any = {"_nrt": False}
for _plain, _fast in ((log.checksum, _checksum), (log.copy_bytes, _copy_bytes), (widen, _widen)):
    overload(_plain, strict=False, jit_options=_NO_RUNTIME)(_fast)
