"""RocksDB: its C API, and the files of a database that may be in use.

`log`, `manifest`, `files` and `snapshot` are plain Python. The rest load `library`, which must
happen before anything else in the process loads a `libstdc++` (numba, rocksdict and aiohttp do).
"""


class RocksError(Exception):
    """RocksDB reported a failure, or one of its files is not what it writes."""
