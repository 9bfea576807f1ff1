"""Kvrocks and Valkey going from three nodes to four, on loopback, tuned for that alone.

The fourth node takes the last quarter of each other node's slots. The clock runs from the first
migration command until that node holds them all. Loading, compaction and checking are outside it,
and so is removing the old copies.
"""

import os
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import psutil
import redis

from benchmarks import resp
from benchmarks.expected import check_keys, require, spread
from benchmarks.shapes import Dataset, Group
from benchmarks.timing import Timing, run_timed
from kiwi_model.topology.hashing import REDIS_SLOTS
from kiwi_model.topology.model import Routing
from kiwi_sandbox.processes import Daemon, python_environment
from kiwi_sandbox.readback import Client
from kiwi_sandbox.tools import install
from tests.support.engines import HOST, free_port
from tests.support.serving import is_listening, wait_until

SOURCES = 3
OWNED = [
    range(REDIS_SLOTS * node // SOURCES, REDIS_SLOTS * (node + 1) // SOURCES)
    for node in range(SOURCES)
]
MOVING = [slots[len(slots) * SOURCES // (SOURCES + 1) :] for slots in OWNED]
_PATIENCE_SECONDS = 600
_KEYS_CHECKED = 20


@dataclass(frozen=True)
class Node:
    port: int
    bus_port: int
    client: Client

    def info(self, *command: str) -> dict[str, str]:
        lines = self.client.ask(*command).splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)


class Peer(ABC):
    name: ClassVar[str]
    package: ClassVar[str]
    program: ClassVar[str]

    def __init__(self, directory: Path, stack: ExitStack) -> None:
        self.sources = [self._start(directory / str(one), stack) for one in range(SOURCES)]
        self.target = self._start(directory / "target", stack, is_target=True)

    @classmethod
    def path(cls) -> Path:
        return install(cls.package) / cls.program

    @classmethod
    def version(cls) -> str:
        return run_timed(cls.path(), "--version")[1].strip()

    @abstractmethod
    def arguments(self, node: Node, *, is_target: bool) -> list[str]: ...

    @abstractmethod
    def form_cluster(self) -> None: ...

    @abstractmethod
    def settle(self) -> None:
        """After loading."""

    @abstractmethod
    def migrate(self) -> None: ...

    @abstractmethod
    def arrived_keys(self) -> int: ...

    def _start(self, directory: Path, stack: ExitStack, *, is_target: bool = False) -> Node:
        directory.mkdir(parents=True)
        port = free_port()
        node = Node(port, free_port(), Client((HOST, port), timeout_seconds=_PATIENCE_SECONDS))
        common = {"bind": HOST, "port": port, "dir": directory, "cluster-enabled": "yes"}
        command = [self.path(), *_flags(common), *self.arguments(node, is_target=is_target)]
        daemon = Daemon(command, log=directory / "log", cwd=directory, env=python_environment())
        stack.enter_context(daemon)
        stack.enter_context(closing(node.client))
        wait_until(lambda: daemon.check_running() or is_listening((HOST, port)), self.name)
        return node


class Kvrocks(Peer):
    name, package, program = "Kvrocks", "kvrocks 2.*", "kvrocks"
    settings: ClassVar = {
        "workers": 2,
        "log-level": "warning",
        "migrate-type": "raw-key-value",
        "migrate-batch-rate-limit-mb": 1_000_000,  # it does not accept 0
        "migrate-batch-size-kb": 256,
        "rocksdb.compression": "no",
        "rocksdb.write_options.memtable_insert_hint_per_batch": "yes",
        "rocksdb.read_options.async_io": "no",
    }
    # It never waits for a compaction, and its last rows are only in memory when the clock stops.
    target_settings: ClassVar = {
        "rocksdb.write_options.disable_wal": "yes",
        "rocksdb.disable_auto_compactions": "yes",
        "rocksdb.write_buffer_size": 16,
        "rocksdb.max_write_buffer_number": 64,
    }

    def arguments(self, node: Node, *, is_target: bool) -> list[str]:
        return _flags(self.settings | (self.target_settings if is_target else {}))

    def form_cluster(self) -> None:
        nodes = [*self.sources, self.target]
        slots = [*(f" {one[0]}-{one[-1]}" for one in OWNED), ""]
        lines = [
            f"{self._id(node)} {HOST} {node.port} master -{owned}"
            for node, owned in zip(nodes, slots, strict=True)
        ]
        for node in nodes:
            node.client.ask("CLUSTERX", "SETNODEID", self._id(node))
            node.client.ask("CLUSTERX", "SETNODES", "\n".join(lines), 1)

    def settle(self) -> None:
        for node in self.sources:
            node.client.ask("COMPACT")
        wait_until(
            lambda: all(
                node.info("INFO", "rocksdb")["is_compacting"] == "no" for node in self.sources
            ),
            "the compaction",
            _PATIENCE_SECONDS,
        )

    def migrate(self) -> None:
        """A node imports from one other at a time."""
        for node, slots in zip(self.sources, MOVING, strict=True):
            moving = f"{slots[0]}-{slots[-1]}"
            node.client.ask("CLUSTERX", "MIGRATE", moving, self._id(self.target), "SYNC", 0)

    def arrived_keys(self) -> int:
        self.target.client.ask("DBSIZE", "SCAN")
        return wait_until(lambda: self.target.client.ask("DBSIZE"), "the count of keys")

    @staticmethod
    def _id(node: Node) -> str:
        return f"{node.port:040}"


class Valkey(Peer):
    name, package, program = "Valkey", "valkey-server 9.*", "valkey-server"
    settings: ClassVar = {
        "save": "",
        "appendonly": "no",
        "hz": 500,  # its timer moves a migration from step to step
        "cluster-node-timeout": 1000 * _PATIENCE_SECONDS,
        "repl-timeout": _PATIENCE_SECONDS,
    }

    def arguments(self, node: Node, *, is_target: bool) -> list[str]:
        return _flags(self.settings | {"cluster-port": node.bus_port})

    def form_cluster(self) -> None:
        nodes = [*self.sources, self.target]
        for epoch, node in enumerate(nodes, 1):
            node.client.ask("CLUSTER", "SET-CONFIG-EPOCH", epoch)
        for node, slots in zip(self.sources, OWNED, strict=True):
            node.client.ask("CLUSTER", "ADDSLOTSRANGE", slots[0], slots[-1])
        for index, node in enumerate(nodes):
            for other in nodes[:index]:
                node.client.ask("CLUSTER", "MEET", HOST, other.port, other.bus_port)
        wait_until(
            lambda: all(node.info("CLUSTER", "INFO")["cluster_state"] == "ok" for node in nodes),
            "the cluster",
        )

    def settle(self) -> None:
        self._target_id = self.target.client.ask("CLUSTER", "MYID")
        wait_until(
            lambda: all(
                self._target_id in node.client.ask("CLUSTER", "NODES") for node in self.sources
            ),
            "the new node to be known",
        )

    def migrate(self) -> None:
        """All three at once."""
        for node, slots in zip(self.sources, MOVING, strict=True):
            moving = ("SLOTSRANGE", slots[0], slots[-1], "NODE", self._target_id)
            node.client.ask("CLUSTER", "MIGRATESLOTS", *moving)
        wait_until(self._has_imported, "the migration", _PATIENCE_SECONDS)

    def _has_imported(self) -> bool:
        replies = self.target.client.ask("CLUSTER", "GETSLOTMIGRATIONS")
        jobs = [dict(zip(reply[::2], reply[1::2], strict=True)) for reply in replies]
        if failed := [job for job in jobs if job["state"] in ("failed", "cancelled")]:
            raise redis.ResponseError(f"Valkey's migration failed: {failed}")
        return sum(job["state"] == "success" for job in jobs) == SOURCES

    def arrived_keys(self) -> int:
        return self.target.client.ask("DBSIZE")


PEERS = (Kvrocks, Valkey)


def migration(kind: type[Peer], dataset: Dataset, scratch: Path, *, loads_all: bool) -> Timing:
    """Without `loads_all`, the sources hold only the slots that will move."""
    moved = {group: np.concatenate(_by_slot(group, *MOVING)) for group in dataset.groups}
    keys = sum(map(len, moved.values()))
    with ExitStack() as stack:
        peer = kind(scratch, stack)
        peer.form_cluster()
        for node, slots in zip(peer.sources, OWNED if loads_all else MOVING, strict=True):
            _load(node, dataset, slots)
        peer.settle()
        os.sync()
        cpu_before, started = _children_cpu_seconds(), time.perf_counter()
        peer.migrate()
        seconds, cpu_seconds = time.perf_counter() - started, _children_cpu_seconds() - cpu_before
        require(f"the number of keys that {kind.name} moved", peer.arrived_keys(), keys)
        for group, numbers in moved.items():
            check_keys(peer.target.client, group, spread(numbers, _KEYS_CHECKED), has_vectors=False)
    size = sum(len(numbers) * group.logical_bytes for group, numbers in moved.items())
    return Timing(seconds, keys, size, cpu_seconds)


def _by_slot(group: Group, *ranges: range) -> list[np.ndarray]:
    """The live keys of each slot in the ranges."""
    numbers = group.live()
    slots = group.slots(Routing.REDIS)[numbers]
    ordered = numbers[np.argsort(slots, kind="stable")]
    runs = np.split(ordered, np.cumsum(np.bincount(slots, minlength=REDIS_SLOTS)))
    return [runs[slot] for chosen in ranges for slot in chosen]


def _load(node: Node, dataset: Dataset, slots: range) -> None:
    command = [Valkey.path().with_name("valkey-cli"), "-h", HOST, "-p", str(node.port), "--pipe"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as loader:
        for group in dataset.groups:
            for numbers in _by_slot(group, slots):
                loader.stdin.writelines(resp.creation(group, numbers))
    require("the loader's exit status", loader.returncode, 0)


def _children_cpu_seconds() -> float:
    seconds = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def _flags(settings: Mapping[str, object]) -> list[str]:
    return [word for name, value in settings.items() for word in (f"--{name}", str(value))]
