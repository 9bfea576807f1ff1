"""A table is sent and read once, and never taken for another of its name."""

import os
import shutil

import psutil
import pytest

from kiwi_sidecar.volume.store import read_state
from tests.backup.places import flipped, held_at, put_string, refused
from tests.support.volumes import assert_holds

LARGE = os.urandom(200_000).decode("latin-1")


def largest_table(volume):
    return max(volume.rglob("*.sst"), key=lambda one: one.stat().st_size)


def test_a_second_backup_sends_only_what_is_new(place, volume):
    put_string(volume, "large", LARGE)
    place.back_up(volume)
    assert place.back_up(volume).backup.sent_bytes == 0
    before = set(volume.rglob("*"))
    put_string(volume, "small", "value")
    new = sum(one.stat().st_size for one in set(volume.rglob("*")) - before if one.suffix == ".sst")
    assert new < place.back_up(volume).backup.sent_bytes < new + 20_000


def test_a_stored_table_is_not_read_again_so_later_rot_stays_out(folder, volume, original, target):
    expected = original.expected | put_string(volume, "large", LARGE)
    folder.back_up(volume)
    table = largest_table(volume)
    table.write_bytes(flipped(table.read_bytes()))
    folder.back_up(volume, last=1)
    folder.restore(target)
    assert_holds(target, expected)
    with refused("TableDamaged"):
        folder.back_up(volume, resend=True)


def test_histories_that_diverged_have_tables_of_one_name_and_size(folder, volume, original):
    copy = shutil.copytree(volume, volume.with_name("copy"))
    histories = {
        one: put_string(one, "large", start + LARGE) for one, start in ((volume, "a"), (copy, "b"))
    }
    ours, theirs = largest_table(volume), largest_table(copy)
    assert (ours.name, ours.stat().st_size) == (theirs.name, theirs.stat().st_size)
    for source, added in histories.items():
        backup = folder.back_up(source, owner="the same").backup
        folder.restore(volume.with_name(backup.id), backup.id)
        assert_holds(volume.with_name(backup.id), original.expected | added)


@pytest.mark.parametrize("harm", ["remove", "flip"])
def test_a_later_backup_mends_what_was_lost(harm, folder, volume, original, target):
    first = folder.back_up(volume).backup
    getattr(folder, harm)(folder.table_key(first))
    folder.back_up(volume, resend=harm == "flip")
    folder.restore(target, first.id)
    assert_holds(target, original.expected)


def test_a_restored_store_has_identities_of_its_own(folder, volume, target):
    folder.back_up(volume)
    folder.restore(target)
    source, restored = read_state(volume), read_state(target)
    assert restored.store_id != source.store_id
    assert restored.layout.instances[0].rocksdb_id != source.layout.instances[0].rocksdb_id


def test_tables_are_read_at_a_low_priority(folder, volume, failpoints):
    with held_at(failpoints, "backup-piece-stored", lambda: folder.back_up(volume)):
        threads = [psutil.Process(one.id) for one in psutil.Process().threads()]
        priorities = {(one.nice(), *one.ionice()) for one in threads}
    assert (max(10, os.nice(0)), psutil.IOPRIO_CLASS_BE, 7) in priorities
