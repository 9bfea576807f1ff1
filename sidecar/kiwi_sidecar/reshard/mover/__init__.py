"""The worker process: all of a reshard that reads or writes rows.

Finished key ranges and held WALs are its only lasting work. Each worker builds the next generation
from them afresh, so a generation that a kill left half made is never continued.
"""

import kiwi_sidecar.rocks.library  # noqa: F401  # before numba and rocksdict
from kiwi_sidecar.allowance import prepare_for_imports

prepare_for_imports()
