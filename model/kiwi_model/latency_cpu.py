"""The CPU, in cores, that a store may spend on cutting the wait for Kiwi's batches."""

from collections.abc import Iterable

DEFAULT_CORES = 0.5
DEFAULT_QUANTITY = f"{DEFAULT_CORES * 1000:.0f}m"
# Kubernetes has other suffixes too, but `500M` is never what was meant.
PATTERN = "^([0-9]+[.]?[0-9]*|[.][0-9]+)m?$"
SPELLING = 'must be a number of CPUs that is not negative, such as 500m, "0.5" or 0'


def cores_of(quantity: str) -> float:
    """For one that matches `PATTERN`."""
    return float(quantity.removesuffix("m")) / (1000 if quantity.endswith("m") else 1)


def within(limits: Iterable[float], cores: float) -> float:
    """Leaves half of each CPU limit for requests, since throttling costs more than the wait."""
    return min([cores, *(limit / 2 for limit in limits)])
