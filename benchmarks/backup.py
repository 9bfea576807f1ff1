"""Backups and restores beside rclone, on the same files and the same S3 server on loopback.

    .venv/bin/python -m benchmarks.backup --size 500MB --size 2GB

Each figure is of a whole process, and is the median of rounds in which the two take turns. rclone
has its defaults. A restore syncs its files, so rclone's copy is followed by `sync`.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks.commands import KIWI_STORE, served
from benchmarks.generated import parse_size, write_store
from benchmarks.shapes import Dataset
from kiwi_model.topology.model import Topology
from kiwi_sandbox import tools
from kiwi_sandbox.readback import Client
from tests.support.s3 import S3Server, s3_server

RCLONE = "rclone 1.*"
_SHAPE = "strings-512"
_KEYS_PER_COMMAND = 1000
# A child's peak memory starts from its parent's, so a small parent does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    server_cpu_seconds: float
    output: str


class Bench:
    def __init__(self, server: S3Server) -> None:
        children = psutil.Process().children(recursive=True)
        (self._server,) = (child for child in children if child.name() == "weed")
        self._rclone = tools.install(RCLONE) / "rclone"
        others = {name: value for name, value in os.environ.items() if name[:4] != "AWS_"}
        self._environment = others | server.environment
        self._environment |= {
            "RCLONE_CONFIG": os.devnull,
            "RCLONE_S3_PROVIDER": "SeaweedFS",
            "RCLONE_S3_ENDPOINT": server.endpoint,
            "RCLONE_S3_ACCESS_KEY_ID": server.access_key,
            "RCLONE_S3_SECRET_ACCESS_KEY": server.secret_key,
        }

    def run(self, *command: object) -> Run:
        os.sync()
        before = sum(self._server.cpu_times()[:2])
        words = [sys.executable, "-Ic", _MEASURE, *map(str, command)]
        *output, figures = subprocess.check_output(
            words, env=self._environment, text=True
        ).splitlines()
        seconds, cpu_seconds, peak_bytes = map(float, figures.split())
        server_cpu_seconds = sum(self._server.cpu_times()[:2]) - before
        return Run(seconds, cpu_seconds, peak_bytes, server_cpu_seconds, "".join(output))

    def ours(self, volume: Path, place: str) -> dict[str, Run]:
        url, copy = f"s3://{place}", volume.with_name("copy")
        runs = {"backup": self.run(KIWI_STORE, "backup", volume, "--to", url, "--json")}
        runs["restore"] = self.run(KIWI_STORE, "restore", copy, "--from", url, "--json")
        _require_same_tables(volume, copy)
        return runs

    def theirs(self, volume: Path, place: str) -> dict[str, Run]:
        remote, copy = f":s3:{place}", volume.with_name("copy")
        runs = {"rclone up": self.run(self._rclone, "copy", "-q", volume, remote)}
        script = '"$0" copy -q "$1" "$2" && sync -f "$2"'
        runs["rclone down"] = self.run("sh", "-c", script, self._rclone, remote, copy)
        _require_same_tables(volume, copy)
        return runs

    def clear(self, place: str) -> None:
        self.run(self._rclone, "delete", "-q", f":s3:{place}")


def _files(volume: Path, *suffixes: str) -> dict[Path, int]:
    paths = (path for path in (volume / "generations").rglob("*") if path.suffix in suffixes)
    return {path.relative_to(volume): path.stat().st_size for path in paths}


def _require_same_tables(volume: Path, copy: Path) -> None:
    for table in _files(volume, ".sst"):
        subprocess.run(["cmp", volume / table, copy / table], check=True)
    shutil.rmtree(copy)


def _change_one_percent(volume: Path, dataset: Dataset) -> None:
    (group,) = dataset.groups
    random = np.random.default_rng(group.seed)
    numbers = random.choice(group.keys, group.keys // 100, replace=False)
    with served(volume) as service, closing(Client(service.address)) as client:
        client.connect()
        for first in range(0, len(numbers), _KEYS_PER_COMMAND):
            names = group.names(numbers[first : first + _KEYS_PER_COMMAND])
            pairs = ((bytes(name).decode(), secrets.token_hex(256)) for name in names)
            client.ask("MSET", *(word for pair in pairs for word in pair))
        service.stop()


def _show(name: str, run: Run, size: int) -> None:
    print(
        f"  {name:<14} {run.seconds:6.2f} s {size / run.seconds / 1e6:6.0f} MB/s"
        f"   CPU {run.cpu_seconds:5.2f} s, and the server's {run.server_cpu_seconds:5.2f} s"
        f"   peak {run.peak_bytes / 2**20:4.0f} MiB",
        flush=True,
    )


def _measure(directory: Path, live_bytes: float, rounds: int) -> None:
    volume, dataset = directory / "volume", Dataset.of(_SHAPE, live_bytes, secrets.randbits(32))
    write_store(volume, dataset, Topology(db_instance_num=3))
    _change_one_percent(volume, dataset)  # so that it has WALs, as a store in use has
    before = _files(volume, ".sst", ".log")
    size, runs = sum(before.values()), defaultdict(list)
    print(f"{size / 1e6:,.0f} MB in {len(before)} tables and WALs")
    (directory / "s3").mkdir()
    with s3_server(directory / "s3") as server:
        bench = Bench(server)
        for number in range(rounds):
            for measure in (bench.theirs, bench.ours):
                bench.clear(server.bucket)
                place = f"{server.bucket}/{measure.__name__}-{number}"
                for name, run in measure(volume, place).items():
                    runs[name].append(run)
        for name in ("backup", "rclone up", "restore", "rclone down"):
            _show(name, sorted(runs[name], key=lambda run: run.seconds)[(rounds - 1) // 2], size)
        _change_one_percent(volume, dataset)
        second = bench.run(KIWI_STORE, "backup", volume, "--to", f"s3://{place}", "--json")
    new = sum(size for _, size in _files(volume, ".sst", ".log").items() - before.items())
    sent = json.loads(second.output)["backup"]["sent_bytes"]
    _show("second backup", second, sent)
    print(
        f"  After 1% of the keys changed it sent {sent:,} bytes; new tables and WALs have {new:,}"
    )


@click.command(help=__doc__)
@click.option("--size", "sizes", type=parse_size, multiple=True, default=["500MB", "2GB"])
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(sizes: tuple[float, ...], rounds: int) -> None:
    for size in sizes:
        with tempfile.TemporaryDirectory(prefix="backup-benchmark-") as directory:
            _measure(Path(directory), size, rounds)


if __name__ == "__main__":
    main()
