"""The measurements behind `docs/performance.md`."""

import kiwi_sidecar.native  # noqa: F401  # before numpy, numba and rocksdict
