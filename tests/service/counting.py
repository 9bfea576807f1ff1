"""Clients that stay connected, and notice any request that fails, is lost or runs twice."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from kiwi_sandbox.readback import Client
from tests.support.serving import wait_until

KEYS = [f"key {number}" for number in range(12)]


@contextmanager
def counting(address, password=None):
    """Counts up each key on its own connection. An error, a drop or a wrong count fails."""
    stopping, counts = threading.Event(), dict.fromkeys(KEYS, 0)

    def count(key):
        with closing(Client(address, password=password)) as client:
            while not stopping.wait(0.01):
                assert client.ask("INCR", key) == counts[key] + 1
                counts[key] += 1

    def await_progress():
        before = dict(counts)
        wait_until(
            lambda: (
                any(one.done() for one in counters)
                or all(counts[key] > before[key] for key in KEYS)
            ),
            "every key to be counted",
        )

    with ThreadPoolExecutor(len(KEYS)) as pool:
        counters = [pool.submit(count, key) for key in KEYS]
        try:
            await_progress()
            yield await_progress
            await_progress()
        finally:
            stopping.set()
    for counter in counters:
        counter.result()
