"""A listing tells the good backup from the one after a mistake."""

import pytest
import redis

from kiwi_sidecar.formats.families import META
from kiwi_sidecar.maintenance import counting
from kiwi_sidecar.native.database import Mode
from kiwi_sidecar.native.kiwi import rows
from kiwi_sidecar.native.kiwi.instance import open_instance
from tests.support.serving import serving
from tests.support.volumes import kiwi_store

STRING = bytes([rows.STRING]) + b"value" + bytes(rows.PADDING + 16)


def test_the_backup_before_a_flushall_stays_and_can_be_told(folder, volume):
    with serving(volume, 1) as service, redis.Redis(*service.address, protocol=2) as client:
        for _ in range(50):
            client.incr("a counter")
        live = len(client.keys())
        good = folder.back_up(volume, daily=7).backup
        client.flushall()
        emptied = folder.back_up(volume, daily=7).backup
    _, head, *lines = kiwi_store("backups", folder.url).stdout.splitlines()
    keys = {line.split()[0]: line[head.index("KEYS") :].split()[0] for line in lines}
    assert keys == {good.id: f"~{live:,}", emptied.id: "~0"}


@pytest.mark.parametrize("flushed", [False, True])
def test_a_store_too_large_to_scan_is_estimated_with_its_wals(flushed, tmp_path, monkeypatch):
    def write(numbers, value):
        database.write((META, rows.meta_key(b"%d" % number), value) for number in numbers)

    def count():
        if flushed:
            database.flush()
        return counting.count_keys([tmp_path])

    monkeypatch.setattr(counting, "SCANNED_BYTES", 1000)
    with open_instance(tmp_path, Mode.CREATE) as database:
        write(range(5000), STRING)
        database.flush()
        write(range(5000, 6000), STRING)
        write([6000] * 3000, STRING)
        assert count() == 6001
        write(range(2000), None)
        assert count() == 4001
        write(range(2000, 6001), None)
        assert count() == 0
