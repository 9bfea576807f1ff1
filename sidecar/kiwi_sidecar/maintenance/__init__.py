"""The jobs that open a volume's databases: create, adopt, audit, dump and accept.

Each runs in a `kiwi-store` command or in a child of the control process, never in that process.
Those that only read use a snapshot, so the store may serve meanwhile. Those that write commit the
metadata last, so they can be run again after a kill, and their result must pass `volume.gate`.
"""

import kiwi_sidecar.native  # noqa: F401  # before numpy, numba and rocksdict
