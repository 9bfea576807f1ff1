"""A stand-in for Kiwi: its config, its files and its core commands, quirks included."""

import kiwi_sidecar.native  # noqa: F401  # before numpy, numba and rocksdict


class StartError(Exception):
    """Kiwi would not start either, or needs something that the stand-in lacks."""
