"""What can happen to a volume. Each function takes the volume of three instances."""

import errno
import hashlib
import json
import os
import resource
import shutil
from contextlib import contextmanager
from unittest import mock

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sidecar.files.wal_follower import SyncFailed, WalFollower
from kiwi_sidecar.formats.files import append_record, list_wals, records_backward
from kiwi_sidecar.formats.manifest import current_manifest, read_manifest
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native import checked
from kiwi_sidecar.native.database import Database, Mode
from kiwi_sidecar.native.kiwi.instance import FAMILY_OPTIONS, open_instance
from kiwi_sidecar.native.options import FamilyOptions
from kiwi_sidecar.volume import gate
from kiwi_sidecar.volume.records import describe_instance
from kiwi_sidecar.volume.store import Store, open_value, read_state

ROOT = "generations/1"
ROOT_MANIFEST = f"{ROOT}/__kiwi_root_storage_manifest"
INSTANCE_MANIFEST = f"{ROOT}/1/__kiwi_storage_manifest"


def pass_gate(volume, count=3, **options):
    options = {"topologies": [Topology(db_instance_num=count)], "accept_former": False} | options
    return gate.check(volume, read_state(volume), **options)


def sync_and_record(volume, recorder):
    recorder.record({one: WalFollower(volume, one).sync() for one in recorder.directories})


def refusal_of(action, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        action(*arguments, **options)
    return caught.value.finding


def instance(volume, index=1):
    return volume / ROOT / str(index)


def wal(volume, position, index=1):
    return list(list_wals(instance(volume, index)).values())[position]


def table(volume):
    return max(instance(volume).glob("*.sst"), key=lambda path: path.stat().st_size)


def set_state(volume, **fields):
    with Store.open(volume) as store:
        store.update(lambda state: state.model_copy(update=fields))


def set_instances(volume, change):
    layout = read_state(volume).layout
    instances = tuple(map(change, layout.instances))
    set_state(volume, layout=layout.model_copy(update={"instances": instances}))


def edit_state(volume, path, value):
    """Writes a well-formed metadata record, with any content."""
    with open_value(volume) as stored:
        fields = inner = json.loads(stored.read())
        *parents, name = path.split(".")
        for parent in parents:
            inner = inner[parent]
        inner[name] = value
        stored.write(json.dumps(fields).encode(), persist=True)


def resign(path, **changes):
    """Edits one of Kiwi's manifests, and gives it the digest that Kiwi would accept."""
    fields = json.loads(path.read_bytes()) | changes
    del fields["digest"]
    fields["digest"] = hashlib.sha256(json.dumps(fields, separators=",:").encode()).hexdigest()
    path.write_text(json.dumps(fields, separators=",:"))


def replace_bytes(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def flip_byte(path, position=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if position is None else position] ^= 0xFF
    path.unlink()  # it may be a hard link
    path.write_bytes(content)


def shorten(path, by):
    os.truncate(path, path.stat().st_size - by)


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


def remove(*paths):
    for path in paths:
        (shutil.rmtree if path.is_dir() else os.unlink)(path)


def swap(first, second, pattern=None):
    aside = first.with_name("aside")
    if pattern is None:
        moves = [(first, aside), (second, first), (aside, second)]
        for source, destination in moves:
            source.rename(destination)
        return
    aside.mkdir()
    for source, destination in [(first, aside), (second, first), (aside, second)]:
        for path in list(source.glob(pattern)):
            path.rename(destination / path.name)
    aside.rmdir()


def take_from_another_store(volume):
    other = volume.with_name("other")
    init(other, Topology(db_instance_num=3))
    remove(instance(volume))
    instance(other).rename(instance(volume))


def restore_an_older_copy(volume):
    older = shutil.copytree(instance(volume), volume.with_name("older"))
    with open_instance(instance(volume), Mode.READ_WRITE) as database:
        database.write([(1, b"a later write", None)])
    set_instances(volume, lambda record: describe_instance(volume, record.path))
    remove(instance(volume))
    older.rename(instance(volume))


def restore_older_metadata(volume):
    older = shutil.copytree(volume / "meta", volume.with_name("older"))
    shutil.copytree(volume / ROOT, volume / "generations/2")
    with Store.open(volume) as store:
        store.commit(lambda state: state.model_copy(update={"epoch": 2}))
    remove(volume / "meta")
    older.rename(volume / "meta")


def add_family(volume):
    families = [*FAMILY_OPTIONS, FamilyOptions("stream_data_cf", 0, False, 4096)]
    Database(instance(volume), families, Mode.ADD_FAMILIES).close()


def drop_family(volume):
    with open_instance(instance(volume), Mode.READ_WRITE) as database:
        checked("drop_column_family", database.handle, database.family_handles[2])


def add_unknown_edit(volume):
    manifest = current_manifest(instance(volume))
    content = bytearray(manifest.read_bytes())
    append_record(content, b"\x90\x03\x00")  # tag 400, which adds a blob file
    manifest.write_bytes(content)


def damage_metadata(volume):
    for path in (volume / "meta").glob("*.chain"):
        path.write_bytes(b"\xaa" * path.stat().st_size)


def forget_unflushed(volume):
    """As if the last WALs had not been synced, so that a power cut may take them."""

    def lowered(record):
        flushed = read_manifest(volume / record.path).last_sequence
        return record.model_copy(update={"durable_sequence": flushed})

    set_instances(volume, lowered)


def split_last_wal(volume):
    """As when a memtable fills and is not yet flushed. Returns the two files."""
    older = wal(volume, -1)
    newer, batches = older.with_name("000900.log"), list(records_backward(older))[::-1]
    middle = len(batches) // 2
    for path, part in [(older, batches[:middle]), (newer, batches[middle:])]:
        content = bytearray()
        for batch in part:
            append_record(content, batch)
        path.write_bytes(content)
    return older, newer


def zero_a_page(path):
    with path.open("r+b") as file:
        file.seek(1024)
        file.write(bytes(512))


POWER_CUTS = {
    "the last WAL is torn": lambda v: shorten(wal(v, -1), 11),
    "the last WAL is empty": lambda v: os.truncate(wal(v, -1), 0),
    "the last WAL ends in zeros": lambda v: (
        shorten(wal(v, -1), 100),
        append(wal(v, -1), bytes(70_000)),
    ),
    "the last WAL ends in stale bytes": lambda v: append(wal(v, -1), b"stale\0\1 data" * 4000),
    "a page inside the last WAL was lost": lambda v: zero_a_page(wal(v, -1)),
    "a closed WAL is torn and the next is whole": lambda v: shorten(split_last_wal(v)[0], 11),
    "a new WAL was lost": lambda v: remove(split_last_wal(v)[1]),
    "an edit of the MANIFEST is torn": lambda v: append(
        current_manifest(instance(v)), b"\1\2\3\4\xc8\0\1abc"
    ),
    "the MANIFEST ends in zeros": lambda v: append(current_manifest(instance(v)), bytes(300)),
}


@contextmanager
def file_size_limit(size):
    """Stands in for a full disk, which only root could mount. Python ignores the signal."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def fail_one_sync(volume, directory, call="fdatasync"):
    """One EIO, for the oldest WAL. Returns the `WalFollower` that met it."""
    sync, failures = WalFollower(volume, directory), [OSError(errno.EIO, os.strerror(errno.EIO))]
    real = getattr(os, call)

    def failing_once(descriptor):
        if failures:
            raise failures.pop()
        real(descriptor)

    with mock.patch.object(os, call, failing_once), pytest.raises(SyncFailed):
        sync.sync()
    return sync
