"""Reads RocksDB's and Kiwi's files in plain Python, without opening a database.

All of it is safe beside a running engine. Whatever needs rows goes to `native`.
"""


class RocksError(Exception):
    """RocksDB reported a failure, or one of its files is not what it writes."""
