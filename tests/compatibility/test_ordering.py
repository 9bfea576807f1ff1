"""Two orders that Redis keeps and a router could lose. test_linearizability.py looks for others."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.routing import Wire

KEYS = [f"k{number}" for number in range(12)]


@pytest.mark.parametrize("other", [("FLUSHALL",), ("KEYS", "k*")], ids=lambda words: words[0])
def test_an_mset_is_whole_beside(store, other):
    with Wire(store.address) as writer, Wire(store.address) as rival:
        for delay in [0, 0.0005, 0.002, 0.006] * 4:
            writer.ask("DEL", *KEYS)
            writer.send(["MSET", *(word for key in KEYS for word in (key, "value"))])
            time.sleep(delay)
            seen = rival.value(*other)
            assert writer.read() == b"+OK\r\n"
            count = len(seen) if other[0] == "KEYS" else writer.value("EXISTS", *KEYS)
            assert count in (0, len(KEYS))


def test_pipelined_reads_of_a_rising_counter_never_fall(store):
    is_over = threading.Event()

    def count():
        with Wire(store.address) as wire:
            while not is_over.is_set():
                wire.ask("INCR", "n")

    seen = []
    with Wire(store.address) as wire, ThreadPoolExecutor() as pool:
        wire.ask("SET", "n", 0)
        writers = [pool.submit(count) for _ in range(3)]
        try:
            for _ in range(10):
                wire.send(*[("GET", "n")] * 20)
                seen += [int(wire.read().split()[1]) for _ in range(20)]
        finally:
            is_over.set()
    assert not any(writer.exception() for writer in writers)
    assert seen == sorted(seen)
    assert seen[0] < seen[-1]
