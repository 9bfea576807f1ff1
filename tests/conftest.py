import random
import signal

import pytest

# RocksDB needs its own libstdc++, and the first one loaded in a process wins.
import kiwi_sidecar.native  # noqa: F401

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--tenth", metavar="SEED", help="Run a tenth of the tests, chosen by SEED.")


@pytest.hookimpl(trylast=True)  # after the selection by marks
def pytest_collection_modifyitems(config, items):
    if (seed := config.getoption("--tenth")) is not None:
        chosen = set(random.Random(seed).sample(items, len(items) // 10))
        items[:] = [item for item in items if item in chosen]
