"""Damage inside a synced WAL, after which RocksDB would drop every later write in silence."""

import random

import pytest

from kiwi_model.refusal import Refusal
from kiwi_model.topology.model import Topology
from kiwi_sidecar.formats import whole_records
from kiwi_sidecar.formats.files import append_record
from kiwi_sidecar.maintenance.accept import accept
from kiwi_sidecar.maintenance.create import init
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi.instance import open_instance
from kiwi_sidecar.volume.layout import WAL_CHECKSUMS
from kiwi_sidecar.volume.records import describe_instance
from kiwi_sidecar.volume.wal_checksums import RunningChecksums, read_checksums
from tests.volume import harm
from tests.volume.harm import instance, pass_gate, refusal_of

BLOCK = 32768


@pytest.fixture
def volume(tmp_path):
    """RocksDB's own WAL, with a padded block, and records that are small or span blocks."""
    init(tmp_path, Topology(db_instance_num=1))
    chance = random.Random(1)
    with open_instance(instance(tmp_path, 0), Mode.READ_WRITE) as database:
        for size in (BLOCK - 30, *(chance.choice((9, 150, 150, 70_000)) for _ in range(16)), 9):
            database.write([(1, b"k", chance.randbytes(size))])
    harm.set_instances(tmp_path, lambda record: describe_instance(tmp_path, record.path))
    assert harm.wal(tmp_path, -1, 0).read_bytes()[BLOCK - 4 : BLOCK] == bytes(4)
    return tmp_path


def keep_checksum(volume, *sizes):
    """As the syncers of several control processes would, one after another."""
    for size in sizes:
        checksums = RunningChecksums(volume)
        checksums.extend({harm.wal(volume, -1, 0): size}, lambda: True)
        checksums.save(at_once=True)


def recovered(volume):
    with open_instance(instance(volume, 0), Mode.READ_ONLY) as database:
        return database.latest_sequence


@pytest.mark.parametrize("share", [0, 0.5, 1], ids=["no checksum", "half", "all"])
def test_the_gate_refuses_just_the_flips_after_which_rocksdb_drops_writes(volume, share):
    wal, chance, written = harm.wal(volume, -1, 0), random.Random(share), recovered(volume)
    size = wal.stat().st_size
    keep_checksum(volume, int(size * share))
    refused = set()
    for position in (BLOCK - 2, BLOCK, BLOCK + 4, size - 1, *chance.sample(range(size), 8)):
        harm.flip_byte(wal, position)
        try:
            pass_gate(volume, 1)
        except Refusal:
            refused.add(position)
        assert (position in refused) == (recovered(volume) < written), position
        harm.flip_byte(wal, position)
    assert len(refused) == 11


def test_zeroed_blocks_are_refused_and_named(volume):
    wal = harm.wal(volume, -1, 0)
    keep_checksum(volume, wal.stat().st_size)
    with wal.open("r+b") as file:
        file.seek(BLOCK)
        file.write(bytes(BLOCK))
    finding = refusal_of(pass_gate, volume, 1)
    assert (finding.reason, finding.expected) == ("WalDamaged", f"whole records in {wal}")


def test_a_checksum_never_takes_in_damage(volume):
    wal = harm.wal(volume, -1, 0)
    harm.flip_byte(wal)
    keep_checksum(volume, wal.stat().st_size, wal.stat().st_size)
    assert refusal_of(pass_gate, volume, 1).reason == "WalDamaged"


def test_a_checksum_that_was_kept_in_steps_spares_the_gate_every_record(volume, monkeypatch):
    size = harm.wal(volume, -1, 0).stat().st_size
    keep_checksum(volume, BLOCK - 2, *sorted(random.Random(2).sample(range(BLOCK, size), 20)), size)
    monkeypatch.delattr(whole_records, "_verify_block")
    assert pass_gate(volume, 1) == ()


def test_damaged_checksums_refuse_nothing(volume):
    keep_checksum(volume, harm.wal(volume, -1, 0).stat().st_size)
    file = volume / WAL_CHECKSUMS
    content = file.read_bytes()
    for position in range(len(content) - 24, len(content)):
        file.write_bytes(content[:position] + b"7" + content[position + 1 :])
        assert pass_gate(volume, 1) == ()


def test_the_checksum_of_a_wal_that_is_gone_is_dropped(volume):
    keep_checksum(volume, BLOCK)
    with open_instance(instance(volume, 0), Mode.READ_WRITE) as database:
        database.write([(1, b"k", b"v")])
    keep_checksum(volume, BLOCK)
    assert list(read_checksums(volume)) == [str(harm.wal(volume, -1, 0).relative_to(volume))]


def test_damage_in_synced_bytes_is_refused_before_they_are_recorded_as_durable(volume):
    wal = harm.wal(volume, -1, 0)
    harm.set_instances(volume, lambda record: record.model_copy(update={"durable_sequence": 0}))
    keep_checksum(volume, wal.stat().st_size)
    harm.flip_byte(wal, 100)
    assert refusal_of(pass_gate, volume, 1).reason == "WalDamaged"
    assert [loss.reason for loss in accept(volume)] == ["WalDamaged"]
    assert pass_gate(volume, 1) == ()


@pytest.mark.parametrize("case", ["hole after it", "shorter copy", "other file"])
def test_a_checksum_does_not_turn_a_power_cut_into_damage(volume, case):
    wal = harm.wal(volume, -1, 0)
    content = wal.read_bytes()
    harm.set_instances(volume, lambda record: record.model_copy(update={"durable_sequence": 0}))
    if case == "other file":
        append_record(other := bytearray(), bytes(2 * BLOCK))
        wal.write_bytes(other)
    keep_checksum(volume, BLOCK if case == "hole after it" else wal.stat().st_size)
    wal.write_bytes(content[:-1] if case == "shorter copy" else content)
    harm.flip_byte(wal, BLOCK + 10)
    assert pass_gate(volume, 1) == ()
