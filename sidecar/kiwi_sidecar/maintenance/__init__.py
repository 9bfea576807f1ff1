"""The jobs that open a volume's databases: creating, adopting, auditing, dumping and mending.

Each runs in a `kiwi-store` command or in a child of the control process, never in that process.
Those that only read use a snapshot, so the store may serve meanwhile.
"""

import kiwi_sidecar.native  # noqa: F401  # before numpy, numba and rocksdict
