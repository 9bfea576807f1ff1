"""Loads the RocksDB that the build put beside this file."""

import ctypes
from pathlib import Path

# Global, so that compiled code finds the symbols by name and can be cached.
LIBRARY = ctypes.CDLL(str(Path(__file__).with_name("lib") / "librocksdb.so.11"), ctypes.RTLD_GLOBAL)
