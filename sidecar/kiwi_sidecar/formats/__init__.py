"""Reads RocksDB's and Kiwi's files in plain Python, without opening a database.

Every reader is safe beside a running engine. `volume.gate` and `files` build on them, and whatever
needs rows goes to `native`.
"""


class RocksError(Exception):
    """RocksDB reported a failure, or one of its files is not what it writes."""
