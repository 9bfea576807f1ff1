"""Times the versioned value beside other ways to keep one durable value.

    python benchmarks/metadata.py [--directory DIR]

The contenders take turns, a few operations each, so that a change in the machine's load falls on
all of them.
"""

import os
import platform
import random
import sqlite3
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import rocksdict

import kiwi_metadata
from kiwi_sidecar import durable

SIZES = {"64 B": 64, "4 KiB": 4 << 10, "128 KiB": 128 << 10}
WRITES_PER_TURN = 32  # Enough to include a change of segment at the largest size.
POLICIES: dict[str, kiwi_metadata.MetaPolicy] = {
    "meta disabled": kiwi_metadata.DisabledMeta(),
    "meta in chain": kiwi_metadata.TransportMeta(),
    "meta managed": kiwi_metadata.ManagedMeta(),
}
OURS, BARE, RENAME, SQLITE = "meta disabled", "bare append", "write-fsync-rename", "SQLite"
PADDED = "bare append, padded"


class Contender(NamedTuple):
    write: Callable[[bytes], object]
    read: Callable[[], object] | None = None


@contextmanager
def versioned(path: Path, meta: kiwi_metadata.MetaPolicy, *, reclaims: bool) -> Iterator[Contender]:
    sync = kiwi_metadata.SyncPersistence()
    with kiwi_metadata.VersionedValue(path, max_size=1 << 20, meta=meta, persistence=sync) as value:

        def write_and_reclaim(payload: bytes) -> None:
            value.write(payload)
            value.reclaim()

        yield Contender(write_and_reclaim if reclaims else value.write, value.read)


@contextmanager
def committing(path: Path) -> Iterator[Contender]:
    with kiwi_metadata.VersionedValue(path, max_size=1 << 20) as value:

        def commit(payload: bytes) -> None:
            sequence = value.last_committed + 1
            value.prepare(sequence, payload)
            value.confirm_committed(sequence)

        yield Contender(commit)


@contextmanager
def bare_append(path: Path, padding: int = 0) -> Iterator[Contender]:
    zeros = bytes(padding)
    with path.open("ab", buffering=0) as file:

        def write(payload: bytes) -> None:
            os.writev(file.fileno(), (payload, zeros))
            os.fdatasync(file.fileno())

        yield Contender(write)


@contextmanager
def renaming(path: Path) -> Iterator[Contender]:
    def write(payload: bytes) -> None:
        temporary = path.with_suffix(".tmp")
        with temporary.open("wb", buffering=0) as file:
            file.write(payload)
            os.fsync(file.fileno())
        temporary.replace(path)
        durable.sync(path.parent)

    yield Contender(write, path.read_bytes)


@contextmanager
def sqlite(path: Path) -> Iterator[Contender]:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "CREATE TABLE one (id INTEGER PRIMARY KEY, value BLOB); INSERT INTO one VALUES (1, '');"
        )
        run = database.cursor().execute
        yield Contender(
            lambda payload: run("UPDATE one SET value = ? WHERE id = 1", (payload,)),
            lambda: run("SELECT value FROM one WHERE id = 1").fetchone()[0],
        )


@contextmanager
def rocksdb(path: Path) -> Iterator[Contender]:
    synced = rocksdict.WriteOptions()
    synced.sync = True
    with closing(rocksdict.Rdict(str(path), rocksdict.Options(raw_mode=True))) as database:
        database.set_write_options(synced)
        yield Contender(partial(database.put, b"key"), partial(database.get, b"key"))


def take_turns(turns: Mapping[str, Callable[[], float]], seconds: float) -> dict[str, float]:
    """Each contender's median turn, in microseconds."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    order = random.Random(0)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name in order.sample(list(turns), len(turns)):
            times[name].append(turns[name]())
    return {name: statistics.median(each) * 1e6 for name, each in times.items()}


def per_call(call: Callable[[], object], number: int) -> float:
    return timeit.timeit(call, number=number) / number


def per_write(contender: Contender, payloads: list[bytes]) -> float:
    started = time.perf_counter()
    for payload in payloads:
        contender.write(payload)
    return (time.perf_counter() - started) / len(payloads)


def compare(root: Path, size: int, seconds: float) -> tuple[dict[str, float], dict[str, float]]:
    makers = {
        BARE: bare_append,
        PADDED: partial(bare_append, padding=42 + -(42 + size) % 4096),
        **{name: partial(versioned, meta=meta, reclaims=False) for name, meta in POLICIES.items()},
        "meta in chain, reclaiming": partial(
            versioned, meta=kiwi_metadata.TransportMeta(), reclaims=True
        ),
        "meta in chain, prepare and confirm": committing,
        RENAME: renaming,
        SQLITE: sqlite,
        "RocksDB": rocksdb,
    }
    payloads = [os.urandom(size) for _ in range(WRITES_PER_TURN)]
    with tempfile.TemporaryDirectory(dir=root) as directory, ExitStack() as stack:
        contenders = {
            name: stack.enter_context(make(Path(directory, name)))  # type: ignore[operator]
            for name, make in makers.items()
        }
        writes = take_turns(
            {name: partial(per_write, one, payloads) for name, one in contenders.items()}, seconds
        )
        readers = {name: one.read for name, one in contenders.items() if one.read}
        if any(read() != payloads[-1] for read in readers.values()):
            raise click.ClickException("A contender read back something else.")
        reads = take_turns({n: partial(per_call, read, 200) for n, read in readers.items()}, 0.5)
    return writes, reads


def recovery_by_age(root: Path, ages: tuple[int, ...]) -> dict[str, float]:
    def recover(path: Path) -> None:
        kiwi_metadata.VersionedValue(path, size=64, read_only=True).open().close()

    with tempfile.TemporaryDirectory(dir=root) as directory:
        turns = {}
        for age in ages:
            # Written in memory, where there are no flushes to wait for, and then copied.
            memory = kiwi_metadata.medium_at(f"memory:{age}")
            memory.sector_size = 4096
            with kiwi_metadata.VersionedValue(memory, size=64) as value:
                for number in range(age):
                    value.write(b"%d" % number, persist=True)
                    value.reclaim()
            path = Path(directory, str(age))
            source, target = (
                memory.segments("value"),
                kiwi_metadata.medium_at(path).segments("value"),
            )
            with closing(target):
                target.lock()
                for segment, size in source.sizes().items():
                    target.create(segment, source.read(segment, 0, size))
            name = f"{age:,} persists ({sum(source.sizes().values()) >> 10} KiB)"
            turns[name] = partial(per_call, partial(recover, path), 10)
        return take_turns(turns, 1)


def print_table(title: str, columns: Mapping[str, Mapping[str, float]], digits: int) -> None:
    click.echo(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in next(iter(columns.values())):
        cells = " | ".join(f"{column[row]:,.{digits}f}" for column in columns.values())
        click.echo(f"| {row} | {cells} |")


@click.command(help=__doc__)
@click.option(
    "--directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=Path(),
    help="On the disk to measure. Needs up to 3 GiB.",
)
@click.option("--seconds", default=10.0, show_default=True, help="Spent on writes of each size.")
def main(directory: Path, seconds: float) -> None:
    load = os.getloadavg()[0]
    click.echo(f"Python {platform.python_version()}, {os.cpu_count()} CPUs, load {load:.1f}")
    writes, reads, ratios = {}, {}, {}
    for label, size in SIZES.items():
        write, read = writes[label], reads[label] = compare(directory, size, seconds)
        ratios[label] = {
            "write / bare append (at most 1.15)": write[OURS] / write[BARE],
            "write / padded bare append": write[OURS] / write[PADDED],
            "write-fsync-rename / write (at least 2)": write[RENAME] / write[OURS],
            "SQLite read / read (at least 10)": read[SQLITE] / read[OURS],
        }
    print_table("Durable write, µs", writes, 0)
    print_table("Read, µs", reads, 2)
    print_table("With meta disabled", ratios, 2)
    print_table("Recovery after", {"µs": recovery_by_age(directory, (10, 100_000))}, 0)


if __name__ == "__main__":
    main()
