"""Kiwi's own formats: manifests, column families, rows, comparators and settings.

`families`, `manifests` and `settings` are plain Python. The rest load RocksDB and numba.
"""
