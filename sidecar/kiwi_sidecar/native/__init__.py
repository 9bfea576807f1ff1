"""RocksDB's C API, and the compiled loops that call it.

This module is the one place that loads RocksDB. It needs the newer `libstdc++` that lies beside
it, and the first one that a process loads wins. So numpy, numba and rocksdict are imported only
inside packages whose `__init__` imports this one, which `.importlinter` checks.

Every pointer, size and flag is an `int`: x86-64 passes them all in the same registers.
"""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kiwi_sidecar.formats import RocksError

# Global, so that compiled code finds the symbols by name and can be cached.
_LIBRARY = ctypes.CDLL(f"{Path(__file__).parent}/lib/librocksdb.so.11", ctypes.RTLD_GLOBAL)


@functools.cache
def _function(name: str) -> Any:
    function = _LIBRARY[f"rocksdb_{name}"]
    function.restype = ctypes.c_int64
    return function


def call(name: str, *arguments: object) -> int:
    """Calls `rocksdb_NAME`. The result has 64 bits: mask it if the function returns fewer."""
    converted = [ctypes.c_int64(one) if isinstance(one, int) else one for one in arguments]
    result: int = _function(name)(*converted)
    return result


def checked(name: str, *arguments: object) -> int:
    """Like `call`, for a function whose last parameter receives an error."""
    error = ctypes.c_int64()
    result = call(name, *arguments, ctypes.byref(error))
    raise_error(error.value)
    return result


def raise_error(message_address: int) -> None:
    if message_address:
        message = ctypes.string_at(message_address).decode(errors="replace")
        call("free", message_address)
        raise RocksError(message)


def sized_bytes(name: str, handle: int) -> bytes:
    """Calls a function that returns a pointer, and gives the length through its last parameter."""
    size = ctypes.c_size_t()
    address = call(name, handle, ctypes.byref(size))
    return ctypes.string_at(address, size.value)


def address_array(addresses: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(addresses))(*addresses)


def string_array(strings: Sequence[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(strings))(*strings)
