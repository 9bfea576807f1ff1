"""`kiwi-store`'s commands, timed from the start of their process to its end."""

import json
import resource
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from benchmarks.expected import check_keys, require, spread
from benchmarks.shapes import Dataset
from benchmarks.timing import Timing, median_of, run_timed
from benchmarks.traffic import SCAN_COUNTS, scan_with_mget
from kiwi_model.topology.model import Routing
from kiwi_sandbox.readback import Address, Client
from kiwi_sandbox.sandbox import scripts_directory
from kiwi_sidecar.formats.families import VECTOR_DATA
from kiwi_sidecar.formats.kiwi_manifests import InstanceManifest, RootManifest
from kiwi_sidecar.native import checked
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.volume.store import read_state
from tests.support.engines import Server
from tests.support.serving import Service, serving

KIWI_STORE = scripts_directory() / "kiwi-store"
_STARTS = 7
_KEYS_CHECKED = 5  # of each group; Kiwi takes 10 ms over a command
_SAMPLE_SECONDS = 0.2


def of_whole(dataset: Dataset, timing: Timing) -> Timing:
    return replace(timing, keys=dataset.live_keys, logical_bytes=dataset.live_bytes)


@contextmanager
def served(volume: Path) -> Iterator[Service]:
    topology = read_state(volume).topology
    with (
        redirect_stdout(None),
        serving(volume, topology.db_instance_num, routing=topology.routing) as service,
    ):
        yield service


def run_reshard(service: Service, to: int) -> Timing:
    """CPU time is that of the command, the sidecar and its workers. Memory is of the largest."""
    sidecar = psutil.Process(service.sidecar_pid)

    def cpu_seconds() -> float:
        return sum(sidecar.cpu_times()[:4]) + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu_before = cpu_seconds()
    with _peaks(sidecar) as peaks:
        command = (KIWI_STORE, "reshard", service.volume, "--to", to, "--json")
        seconds, output = run_timed(*command, env=service.env)
    ending = [json.loads(output)[name] for name in ("result", "phase", "db_instance_num")]
    require("the end of the reshard", ending, ["Finished", "Stable", to])
    return Timing(seconds, cpu_seconds=cpu_seconds() - cpu_before, peak_bytes=max(peaks))


def reshard(volume: Path, dataset: Dataset, to: int) -> Timing:
    """With Kiwi serving. Kiwi routing rewrites every key, and Redis routing those that move."""
    before = read_state(volume).layout.placement
    with served(volume) as service:
        timing = of_whole(dataset, run_reshard(service, to))
        check_sample(service.address, dataset)
    audit(volume, dataset)
    if before.routing is Routing.KIWI:
        return timing
    after = read_state(volume).layout.placement
    moves = np.frombuffer(before.slot_map(), np.uint8) != np.frombuffer(after.slot_map(), np.uint8)
    moved = {one: int(moves[one.slots(before.routing)[one.live()]].sum()) for one in dataset.groups}
    size = sum(count * group.logical_bytes for group, count in moved.items())
    return replace(timing, keys=sum(moved.values()), logical_bytes=size)


def check_sample(address: Address, dataset: Dataset, password: str | None = None) -> None:
    with closing(Client(address, password=password)) as client:
        for group in dataset.groups:
            check_keys(client, group, spread(np.arange(group.keys), _KEYS_CHECKED))


def audit(volume: Path, dataset: Dataset) -> Timing:
    seconds, output = run_timed(KIWI_STORE, "audit", volume, "--json")
    require("the audit's count of keys", json.loads(output)["reachable_keys"], dataset.live_keys)
    return of_whole(dataset, Timing(seconds))


def adopt_legacy(volume: Path, dataset: Dataset) -> Timing:
    """Turns the store's data into the oldest layout first: six families, and no manifests."""
    layout, adopted = read_state(volume).layout, volume.with_name("adopted")
    root = volume / layout.data_roots[0]
    (root / RootManifest.FILE_NAME).unlink()
    for instance in layout.instances:
        (volume / instance.path / InstanceManifest.FILE_NAME).unlink()
        with open_instance(volume / instance.path, Mode.READ_WRITE) as database:
            checked("drop_column_family", database.handle, database.family_handles[VECTOR_DATA])
    source = shutil.move(root, volume.with_name("legacy"))
    seconds, output = run_timed(KIWI_STORE, "adopt", adopted, "--from", source, "--json")
    found = json.loads(output)
    require("whether the source was legacy", "legacy" in found["source_kind"].lower(), True)
    require("the count of adopted keys", found["audit"]["reachable_keys"], dataset.live_keys)
    return of_whole(dataset, Timing(seconds))


def dump(volume: Path, dataset: Dataset) -> Timing:
    """Into a pipe, with Kiwi serving."""
    with served(volume):
        started = time.perf_counter()
        with subprocess.Popen([KIWI_STORE, "dump", volume], stdout=subprocess.PIPE) as process:
            lines = int(subprocess.check_output(["wc", "-l"], stdin=process.stdout))
        seconds = time.perf_counter() - started
    require("the dump's status and lines", (process.returncode, lines), (0, dataset.live_keys))
    return of_whole(dataset, Timing(seconds))


def scan(volume: Path, dataset: Dataset, most_seconds: float) -> Timing:
    """Straight from Kiwi, so that the router does not slow what `dump` is compared with."""
    (strings,), (root,) = dataset.groups, read_state(volume).layout.data_roots
    with Server(volume / root) as server:
        scans = [scan_with_mget(server.address, count, most_seconds) for count in SCAN_COUNTS]
    timings = [Timing(seconds, keys, keys * strings.logical_bytes) for seconds, keys in scans]
    return max(timings, key=lambda timing: timing.rate)


def start_up(*command: object, env: dict[str, str] | None = None) -> Timing:
    return median_of(_STARTS, lambda: Timing(run_timed(*command, env=env)[0]))


@contextmanager
def _peaks(sidecar: psutil.Process) -> Iterator[list[int]]:
    """The high-water marks of the sidecar and of the Python processes under it."""
    peaks, is_done, python = [], threading.Event(), sidecar.exe()

    def watch() -> None:
        while not is_done.wait(_SAMPLE_SECONDS):
            for process in (sidecar, *sidecar.children(recursive=True)):
                with suppress(OSError, IndexError, psutil.Error):
                    if process.exe() == python:
                        status = Path(f"/proc/{process.pid}/status").read_text()
                        peaks.append(int(status.split("VmHWM:")[1].split()[0]) << 10)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        is_done.set()
        watcher.join()
