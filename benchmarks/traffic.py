"""The fastest ways found to write to Kiwi and to read all of it, as a client."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle
from typing import NamedTuple

import numpy as np

from benchmarks import resp
from benchmarks.expected import require
from benchmarks.shapes import Group
from kiwi_sandbox.readback import Address, Client

# Each is tried, and Kiwi's best counts. It drops a connection on a much longer MGET or MSET.
SCAN_COUNTS = (1000, 5000)
_MGET_CONNECTIONS = 4
_DISTINCT_KEYS = 1_000_000


class Load(NamedTuple):
    connections: int
    mset_keys: int = 0  # with none, each connection pushes onto a list, which Kiwi rewrites whole

    def __str__(self) -> str:
        command = f"MSET of {self.mset_keys}" if self.mset_keys else "LPUSH onto a long list"
        return f"{command}, on {self.connections} connections"

    def commands(self, group: Group) -> list[list[bytes]]:
        """Those of each connection."""
        if not self.mset_keys:
            keys, element = np.arange(self.connections)[:, None], bytes(group.value_bytes)
            return [[resp.for_each_key(group, key, b"LPUSH", element)] for key in keys]
        each = _DISTINCT_KEYS // self.connections // self.mset_keys
        shape = (self.connections, each, self.mset_keys)
        numbers = np.random.default_rng(group.seed).integers(10**9, size=shape)
        return [[resp.mset(group, some) for some in own] for own in numbers]


# Kiwi runs a batch at 100 commands or after 10 ms, and spends more on each key of a longer MSET.
MSETS = (Load(200, 100), Load(100, 400), Load(16, 1000))
LIST_PUSHES = (Load(4), Load(12))


def write_flat_out(address: Address, commands: list[list[bytes]], seconds: float) -> float:
    """Repeats each list on a connection of its own. Returns the seconds until the last reply."""

    def repeat(stream: socket.socket, own: list[bytes]) -> None:
        with stream, stream.makefile("rb") as replies:
            for command in cycle(own):
                stream.sendall(command)
                if not (reply := replies.readline()).startswith((b"+", b":")):
                    raise ConnectionError(f"Kiwi answered a write with {reply!r}")
                if time.perf_counter() - started > seconds:
                    return

    streams = [socket.create_connection(address) for _ in commands]
    started = time.perf_counter()
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(repeat, streams, commands))
    return time.perf_counter() - started


def scan_with_mget(address: Address, count: int, seconds: float) -> tuple[float, int]:
    """Reads strings until the end, or for about `seconds`. Returns the time and their number."""

    def read(keys: list[str]) -> int:
        with closing(Client(address)) as client:
            require("the count of absent values", client.ask("MGET", *keys).count(None), 0)
        return len(keys)

    started, cursor, reads = time.perf_counter(), None, []
    with closing(Client(address)) as client, ThreadPoolExecutor(_MGET_CONNECTIONS) as pool:
        while cursor != "0" and time.perf_counter() - started < seconds:
            cursor, keys = client.ask("SCAN", cursor or 0, "COUNT", count)
            if keys:
                reads.append(pool.submit(read, keys))
            if len(reads) > _MGET_CONNECTIONS:
                reads[-_MGET_CONNECTIONS].result()
    return time.perf_counter() - started, sum(one.result() for one in reads)
