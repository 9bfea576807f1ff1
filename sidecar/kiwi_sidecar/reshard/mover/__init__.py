"""The worker process: all of a reshard that reads or writes rows.

`mover` has the steps. `copying` splits the snapshots into tables for each new instance, which
`generation` ingests. `wal_reader` gives it the writes since, and `verification` checks both. The
modules that end in `_loop` are their compiled inner loops.

Only finished key ranges and held WALs survive a kill. Each worker builds the next generation from
them afresh, so a half-made generation is never continued.
"""

import kiwi_sidecar.native  # noqa: F401  # before numpy, numba and rocksdict
from kiwi_sidecar.limits import prepare_for_imports

prepare_for_imports()
