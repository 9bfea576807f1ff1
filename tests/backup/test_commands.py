"""`kiwi-store backup`, `backups` and `restore`, and the backups that earlier releases stored."""

import json
import subprocess
import sys
import time

import pytest

from kiwi_sandbox.readback import differences, read_server
from kiwi_sidecar.volume.store import read_state
from tests.backup.places import Place
from tests.support.fixtures import read_expected, unpack
from tests.support.serving import serving
from tests.support.volumes import assert_holds, kiwi_store, kiwi_store_json


def test_from_a_serving_store_into_another_count(bucket, volume, original, target):
    with serving(volume, 1):
        done = kiwi_store("backup", volume, "--to", bucket.url, "--json", "--progress-lines")
    backup = json.loads(done.stdout)["backup"]
    shares = [json.loads(line)["share"] for line in done.stderr.splitlines()]
    assert shares == sorted(shares) and 0 == shares[0] < shares[-1] == 1
    assert kiwi_store_json("backups", bucket.url) == {"backups": [backup], "warnings": []}

    options = ("--from", bucket.url, "--backup", backup["id"].lower(), "--to", 3)
    restored = kiwi_store_json("restore", target, *options)
    assert (restored["db_instance_num"], restored["backup"]) == (3, backup)
    with serving(target, 3) as service:
        assert differences(original.expected, read_server(service.address)) == []


def test_listing_verifying_and_deleting(folder, volume):
    first, second = (folder.back_up(volume).backup for _ in range(2))
    lines = kiwi_store("backups", folder.url).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["Store", "BACKUP", first.id, second.id]
    assert second.id in kiwi_store("backups", folder.url, "--verify", second.store_id).stdout
    kiwi_store("backups", folder.url, "--delete", second.store_id, status=2)
    kiwi_store("backups", folder.url, "--delete", first.id)
    assert folder.listed() == [second.id]
    folder.flip(folder.table_key(second))
    refusal = kiwi_store_json("backups", folder.url, "--verify", second.id, status=3)
    assert refusal["reason"] == "BackupDamaged"


def test_each_removal_is_printed(folder, volume):
    made = [folder.back_up(volume).backup.id for _ in range(2)]
    lines = kiwi_store("backup", volume, "--to", folder.url, "--keep-last", 1).stdout.splitlines()
    assert lines[1:] == [f"Removed the expired backup {one}." for one in made]


def test_a_rate_limit_spreads_the_reading(folder, volume, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    size = folder.back_up(volume, rate_limit=1).backup.size_bytes
    assert size / 2 < sum(waits) <= size


def test_help_loads_nothing_heavy():
    program = (
        "import sys; from kiwi_sidecar.cli import backup;"
        "print(*sys.modules.keys() & {'boto3', 'numba', 'kiwi_sidecar.native'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.slow
def test_the_quarantine_goes_along(bucket, tmp_path, target):
    volume = unpack("format-1", tmp_path) / "quarantined"
    bucket.back_up(volume)
    bucket.restore(target)
    assert_can_be_repaired(target, tmp_path)


def test_backups_of_format_1_restore(tmp_path):
    """Never regenerate this archive."""
    place = Place(f"local://{unpack('backups-1', tmp_path)}")
    assert kiwi_store("backups", place.url).stdout.count(" unknown ") == 2  # how many keys
    place.restore(tmp_path / "quarantined", "20270102T095439Z-310378e4")
    assert_can_be_repaired(tmp_path / "quarantined", tmp_path)
    place.restore(tmp_path / "routed", "20270102T095442Z-9c960f9b")
    assert read_state(tmp_path / "routed").topology.routing == "Redis"
    expected = read_expected(unpack("kiwi-1-killed", tmp_path) / "expected.jsonl")
    assert_holds(tmp_path / "routed", expected)


def assert_can_be_repaired(volume, directory):
    source = unpack("misplaced-3-to-4", directory)
    expected = read_expected(source / "expected.jsonl")
    assert_holds(volume, expected)
    kiwi_store_json("audit", volume, "--repair")
    assert_holds(volume, expected | read_expected(source / "hidden.jsonl"))
