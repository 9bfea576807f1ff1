"""The worker process: all of a reshard that reads or writes rows.

Finished key ranges and held WALs are its only lasting work. Each worker builds the next generation
from them afresh, so a generation that a kill left half made is never continued.
"""

import kiwi_sidecar.native  # noqa: F401  # before numpy, numba and rocksdict
from kiwi_sidecar.limits import prepare_for_imports

prepare_for_imports()
