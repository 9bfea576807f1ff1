"""The control process: it judges the volume, keeps the engine running and answers the API.

It lives as long as the pod, so nothing here may load RocksDB or numba.
"""
