"""Retention removes only what nobody needs, and only the volume's own."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from kiwi_model.backup.retention import Retention
from kiwi_sidecar.backup import locks
from kiwi_sidecar.backup.archive import Archive
from kiwi_sidecar.backup.storage.local import LocalObjects
from tests.backup.places import entry_key, framed, held_at, put_string, refused
from tests.support.serving import wait_until
from tests.support.volumes import assert_holds, kiwi_store


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({"last": 3}, "03-02 18, 03-02 06, 03-01 18"),
        ({"daily": 2}, "03-02 18, 03-01 18"),
        ({"weekly": 3}, "03-02 18, 02-28 18, 02-21 18"),  # 28 February 2027 is a Sunday
        ({"monthly": 9}, "03-02 18, 02-28 18, 01-31 18"),
        ({"last": 2, "monthly": 2}, "03-02 18, 03-02 06, 02-28 18"),
    ],
)
def test_the_rules(rules, kept):
    times = [datetime(2027, 1, 30, 6, tzinfo=UTC) + timedelta(hours=12 * n) for n in range(64)]
    backups = [
        SimpleNamespace(
            id=f"{one:%m-%d %H}", number=number, started_at=one, finished_at=one, epoch=1
        )
        for number, one in enumerate(times)
    ]
    now = times[-1] + timedelta(days=2)
    expired = Retention(**rules).expired(backups, now)
    assert [one.id for one in reversed(backups) if one not in expired] == kept.split(", ")
    assert Retention().expired(backups, now) == []


@pytest.mark.parametrize("rule", ["daily", "weekly", "monthly"])
def test_a_calendar_rule_keeps_everything_for_two_days(rule):
    noon = datetime(2027, 3, 10, 12, tzinfo=UTC)
    times = (noon, noon + timedelta(minutes=1))
    backups = [
        SimpleNamespace(id=number, number=number, started_at=one, finished_at=one, epoch=1)
        for number, one in enumerate(times)
    ]
    retention = Retention(**{rule: 1})
    assert retention.expired(backups, noon + timedelta(hours=47, minutes=59)) == []
    assert retention.expired(backups, noon + timedelta(hours=48)) == backups[:1]
    assert retention.expired(backups, noon - timedelta(days=400)) == []  # a clock that went back


def test_the_backup_before_a_switch_stays_for_a_week_from_the_switch(folder, volume):
    earlier, before = (folder.back_up(volume).backup for _ in range(2))
    for one in (earlier, before):
        folder.age(one, days=30)
    kiwi_store("reshard", volume, "--to", 2)  # with no sidecar, which could have marked it
    first = folder.back_up(volume, last=1)
    assert first.removed == (earlier.id,)

    folder.age(first.backup, days=6, hours=23)
    second = folder.back_up(volume, last=1)
    assert second.removed == (first.backup.id,)
    folder.age(second.backup, hours=2)
    assert folder.back_up(volume, last=1).removed == (before.id, second.backup.id)


def test_each_of_several_switches_keeps_its_backup_also_among_those_of_0_2_0():
    now = datetime(2027, 3, 10, tzinfo=UTC)
    backups = [
        SimpleNamespace(
            id=days, number=-days, started_at=now - timedelta(days), epoch=epoch, epoch_seen_at=None
        )
        for days, epoch in ((9, 1), (8, 2), (6, 3), (5, 3), (4, 5), (0, 5))
    ]
    assert [one.id for one in Retention(last=1).expired(backups, now)] == [9, 6, 4]


def test_it_keeps_exactly_what_the_kept_backups_need(place, volume, original, tmp_path):
    made = []
    for value in "abc":
        added = put_string(volume, "changed", value)
        made.append((place.back_up(volume, last=2).backup, original.expected | added))
    assert place.listed() == [backup.id for backup, _ in made[1:]]
    assert place.keys("pieces") == place.needs(made[1][0]) | place.needs(made[2][0])
    for backup, expected in made[1:]:
        place.restore(tmp_path / backup.id, backup.id)
        assert_holds(tmp_path / backup.id, expected)


def test_a_clock_that_went_back_changes_no_order(folder, volume, target):
    first = folder.back_up(volume).backup
    summary = folder.entry(first)["summary"] | {"started_at": "2099-01-01T00:00:00Z"}
    folder.rewrite(first, summary=summary)
    second = folder.back_up(volume).backup
    assert folder.restore(target).backup.id == second.id
    assert folder.back_up(volume, last=2).removed == (first.id,)


def test_a_restored_clone_prunes_nothing_of_its_source(bucket, volume, target, tmp_path):
    made = [bucket.back_up(volume).backup for _ in range(2)]
    before = bucket.keys()
    clone = bucket.restore(target)
    for _ in range(2):
        own = bucket.back_up(target, last=1, owner=made[0].owner).backup
    assert before < bucket.keys()
    assert set(bucket.listed()) == {made[0].id, made[1].id, own.id}
    with refused("BackupAmbiguous"):
        bucket.restore(tmp_path / "which")
    assert bucket.restore(tmp_path / "a", str(made[0].store_id)).backup.id == made[1].id
    assert bucket.restore(tmp_path / "b", str(clone.store_id)).backup.id == own.id


def test_a_copied_volume_prunes_nothing_of_its_source(folder, volume, original, target):
    made = [folder.back_up(volume).backup.id for _ in range(2)]
    copy = shutil.copytree(volume, volume.with_name("copy"))
    for value in "ab":
        put_string(copy, "only in the copy", value)
        result = folder.back_up(copy, last=1)
    assert folder.listed() == [*made, result.backup.id]
    assert [one.reason for one in result.warnings] == ["BackupsOfAnotherOwner"]
    with refused("BackupAmbiguous"):
        folder.restore(target)
    folder.restore(target, made[0])
    assert_holds(target, original.expected)


def test_a_restore_in_progress_keeps_its_backup(place, volume, original, target, failpoints):
    first = place.back_up(volume).backup
    put_string(volume, "new", "value")
    with held_at(failpoints, "restore-claimed", lambda: place.restore(target)) as restore:
        result = place.back_up(volume, last=1)
        assert (result.removed, result.warnings[0].reason) == ((), "BackupLocationBusy")
    assert restore.result().backup.id == first.id
    assert_holds(target, original.expected)


def test_a_backup_in_progress_keeps_its_pieces(place, volume, original, target, failpoints):
    with held_at(failpoints, "backup-pieces-flushed", lambda: place.back_up(volume)) as slow:
        put_string(volume, "new", "value")
        place.back_up(volume, last=1)
    place.restore(target, slow.result().backup.id)
    assert_holds(target, original.expected)


def test_a_backup_waits_for_a_pruning(bucket, proxy, volume, failpoints):
    def looks():
        return sum("claims%2F" in path for _, path in proxy.requests)

    with ThreadPoolExecutor(1) as pool:
        with held_at(failpoints, "prune-entries-flushed", lambda: bucket.back_up(volume)):
            put_string(volume, "new", "value")
            before = bucket.keys("pieces")
            proxy.requests.clear()
            second = pool.submit(bucket.back_up, volume)
            wait_until(lambda: looks() >= 2, "a second look at the claims")
            assert bucket.keys("pieces") == before
        assert second.result().backup.id in bucket.listed()


def test_the_claim_of_another_machine_holds_until_its_term_ends(folder, volume):
    first = folder.back_up(volume).backup
    key = f"{first.store_id}/claims/read-{'0' * 16}-999999999-{'0' * 8}"
    folder.write(key, b"")
    assert folder.back_up(volume, last=1).removed == ()
    os.utime(Path(folder.url.removeprefix("local://"), key), (0, time.time() - 305))
    assert len(folder.back_up(volume, last=1).removed) == 2


def test_a_pruning_that_slept_through_its_claim_stops(folder, volume, failpoints, monkeypatch):
    folder.back_up(volume)
    put_string(volume, "new", "value")
    with held_at(
        failpoints, "prune-entries-flushed", lambda: folder.back_up(volume, last=1)
    ) as run:
        before, later = folder.keys("pieces"), locks._now() + locks.EXPIRY_SECONDS
        monkeypatch.setattr(locks, "_now", lambda: later)
    assert run.result().warnings[0].reason == "BackupLocationBusy"
    assert folder.keys("pieces") == before


def test_an_unreadable_backup_is_neither_passed_over_nor_robbed(folder, volume, original, target):
    folder.back_up(volume)
    expected = original.expected | put_string(volume, "new", "a")
    second = folder.back_up(volume).backup
    content = folder.read(entry_key(second))
    folder.flip(entry_key(second))
    with refused("BackupDamaged"):
        folder.restore(target)
    put_string(volume, "new", "b")
    assert folder.back_up(volume, last=1).warnings[0].reason == "BackupDamaged"
    folder.write(entry_key(second), content)
    folder.restore(target, second.id)
    assert_holds(target, expected)


@pytest.mark.slow
def test_more_than_a_thousand_objects(bucket, volume, original, target):
    backup = bucket.back_up(volume).backup
    needed = bucket.keys("pieces")
    litter = [f"{backup.store_id}/pieces/{number:064}" for number in range(1001)]  # listed first
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: bucket.write(key, b"left by a killed backup"), litter))
    bucket.restore(target)
    assert_holds(target, original.expected)
    assert bucket.back_up(volume).backup.sent_bytes == 0
    assert bucket.keys("pieces") == needed


@pytest.mark.slow
def test_more_than_a_thousand_backups(bucket, volume, target):
    first = bucket.back_up(volume).backup
    entry, ids = bucket.entry(first), [f"20990101T000000Z-{n:08}" for n in range(2, 1103)]
    for number, backup_id in enumerate(ids, 2):
        summary = entry["summary"] | {"id": backup_id, "number": number}
        bucket.write(f"{first.store_id}/backups/{backup_id}", framed(entry | {"summary": summary}))
    assert bucket.listed() == [first.id, *ids]
    assert bucket.restore(target).backup.id == ids[-1]
    assert bucket.back_up(volume, last=2).removed == (first.id, *ids[:-1])


def test_a_listing_that_lags_costs_no_piece(folder, volume, original, target, monkeypatch):
    with monkeypatch.context() as lagging:
        lagging.setattr(Archive, "backup_ids", lambda _: [])
        result = folder.back_up(volume)
    folder.restore(target)
    assert_holds(target, original.expected)
    assert [one.reason for one in result.warnings] == ["BackupNotFound"]


def test_a_backup_that_slept_through_a_pruning_is_not_listed(folder, volume, monkeypatch):
    first = folder.back_up(volume).backup
    put_string(volume, "new", "value")
    put = LocalObjects.put

    def put_late(objects, key, content):
        if "/backups/" in key:
            for unused in folder.keys("pieces") - folder.needs(first):
                folder.remove(unused)
            later = locks._now() + locks.EXPIRY_SECONDS
            monkeypatch.setattr(locks, "_now", lambda: later)
        put(objects, key, content)

    monkeypatch.setattr(LocalObjects, "put", put_late)
    with refused("BackupIncomplete"):
        folder.back_up(volume, last=1)
    assert folder.listed() == [first.id]


def test_a_backup_that_was_overtaken_is_not_the_newest(
    folder, volume, original, target, failpoints
):
    with held_at(failpoints, "backup-snapshot-taken", lambda: folder.back_up(volume, last=1)):
        expected = original.expected | put_string(volume, "new", "value")
        folder.back_up(volume)
    folder.restore(target)
    assert_holds(target, expected)
