"""Times the gate, in a running process and as `kiwi-store check`, and its check of the WALs.

python benchmarks/gate.py [--instances 8] [--tables 1000] [--wal-writes 70000]
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import click

from kiwi_model.topology.model import Topology
from kiwi_sidecar.files.wal_follower import WalFollower
from kiwi_sidecar.formats.families import META
from kiwi_sidecar.formats.manifest import read_manifest
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native import checked
from kiwi_sidecar.native.database import Mode, TableWriter
from kiwi_sidecar.native.kiwi.instance import FAMILY_OPTIONS, open_instance
from kiwi_sidecar.native.kiwi.rows import meta_key
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.gate.wal_scan import WalScanner
from kiwi_sidecar.volume.records import Recorder
from kiwi_sidecar.volume.store import Store, read_state
from kiwi_sidecar.volume.wal_checksums import RunningChecksums

VALUE = bytes(133)


def fill(directory: Path, tables: int, wal_writes: int) -> None:
    """Each table has a MANIFEST edit of its own, as after that many flushes."""
    with open_instance(directory, Mode.READ_WRITE) as database:
        for number in range(wal_writes):
            database.write([(META, meta_key(b"recent:%d" % number), VALUE)])
        for number in range(tables):
            writer = TableWriter(directory.parent / "new.sst", FAMILY_OPTIONS[META])
            key = meta_key(b"key:%08d" % number)
            checked("sstfilewriter_put", writer.handle, key, len(key), VALUE, len(VALUE))
            writer.finish()
            writer.close()
            database.ingest(META, [writer.path])
            writer.path.unlink()


def processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def report(title: str, action: Callable[[], object], repeats: int, scale: float = 1) -> None:
    """Processor time is the one to go by on a busy machine."""
    action()
    before = processor_seconds()
    times = [one * 1000 * scale for one in timeit.repeat(action, number=1, repeat=repeats)]
    used = (processor_seconds() - before) * 1000 * scale / repeats
    click.echo(
        f"{title}: median {statistics.median(times):.1f} ms, best {min(times):.1f} ms, "
        f"{used:.1f} ms of processor time"
    )


@click.command()
@click.option("--instances", default=8)
@click.option("--tables", default=1000, help="In all.")
@click.option("--wal-writes", default=70_000, help="In each instance.")
def main(instances: int, tables: int, wal_writes: int) -> None:
    topology = Topology(db_instance_num=instances)
    with tempfile.TemporaryDirectory() as directory:
        volume = Path(directory)
        for record in init(volume, topology).layout.instances:
            fill(volume / record.path, tables // instances, wal_writes)
        with Store.open(volume) as store:
            recorder = Recorder(store)
            synced = {one: WalFollower(volume, one).sync() for one in recorder.directories}
            recorder.record(synced)
        state = read_state(volume)
        sizes = {wal: size for one in synced.values() for wal, size in one.items()}
        mebibytes = sum(sizes.values()) / 2**20
        click.echo(
            f"{instances} instances, {len(list(volume.rglob('*.sst')))} tables, "
            f"{mebibytes:.0f} MiB of WALs"
        )
        databases = {one: read_manifest(volume / one.path) for one in state.layout.instances}

        def check_wals() -> None:
            scanner = WalScanner(volume)
            for one, database in databases.items():
                scanner.check(one.path, durable_sequence=one.durable_sequence, database=database)

        report("100 MiB of WALs, with no running checksums", check_wals, 5, 100 / mebibytes)
        checksums = RunningChecksums(volume)
        checksums.extend(sizes, lambda: True)
        checksums.save(at_once=True)
        report("100 MiB of WALs", check_wals, 30, 100 / mebibytes)
        report(
            "the gate",
            lambda: gate.check(volume, state, topologies=[topology], accept_former=False),
            repeats=30,
        )
        program = Path(sys.executable).with_name("kiwi-store")
        command = [str(program), "check", directory, f"--instances={instances}"]
        report("kiwi-store check", lambda: subprocess.check_output(command), repeats=10)


if __name__ == "__main__":
    main()
