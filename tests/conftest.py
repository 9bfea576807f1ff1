# RocksDB needs its own libstdc++, and the first one loaded in a process wins.
import kiwi_sidecar.native  # noqa: F401
